"""Reads the page of the audit trail."""

from dataclasses import fields

from trunkline.bot.errors import Refused
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.audit import AuditFilter, AuditSearch
from trunkline.bot.services.audit import ACTIONS
from trunkline.bot.services.services import Services

_ROWS = 50


class Audit:
    def __init__(self, services: Services) -> None:
        self._names = services.names
        self._search = AuditSearch(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        if not asked.viewer.oversees:
            raise Refused("Only an owner of the whole bot may read the audit trail.")
        typed = {each.name: asked.text(each.name) for each in fields(AuditFilter)}
        wanted, after = AuditFilter(**typed), asked.number("after", 0)
        rows, more = await self._search.page(wanted, asked.viewer.sight, after, _ROWS)
        return {
            "rows": rows,
            "typed": typed,
            "searching": any(typed.values()),
            "after": after,
            "more": more,
            "cut_short": bool(more) and len(rows) < _ROWS,
            "why_none": wanted.why_none(),
            "actions": sorted(ACTIONS),
            "ids_in": self._names.ids_in,
        }
