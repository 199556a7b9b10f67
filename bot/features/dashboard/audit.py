"""Reads the page of the audit trail."""

from contextlib import aclosing
from dataclasses import replace

from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.audit import AuditRow, audit_trail
from trunkline.bot.services.services import Services

_PAGE = 50
_WORDLESS = (
    *("access", "approval", "bind", "budget", "cancel"),
    *("delete", "overspend", "question", "revert"),
)
"""The actions whose rows hold only IDs and settings. Another's may quote what was typed."""


class Audit:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._direct_chats = DirectChats(services.config)

    async def page(self, asked: Parameters) -> dict[str, object]:
        number = asked.number("page", 1)
        rows: list[AuditRow] = []
        async with aclosing(audit_trail(self._store, skip=(number - 1) * _PAGE)) as trail:
            async for row in trail:
                if len(rows) == _PAGE:
                    return {"rows": rows, "number": number, "more": True}
                rows.append(self._row(row))
        return {"rows": rows, "number": number, "more": False}

    def _row(self, row: AuditRow) -> AuditRow:
        if row.action in _WORDLESS or not self._direct_chats.hides(row.where):
            return row
        return replace(row, subject="", before=None, after=None)
