"""Reads the list of sessions."""

from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import SessionId
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.sessions import Row, SessionReader
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.budgets.ledger import newest_calls
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import top_of

_ROWS = 50
_RECENT_CALLS = 1000


class SessionList:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._adapters = services.config.adapters
        self._direct_chats = DirectChats(services.config)
        self._sessions = SessionReader(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        prefix = spell_id(asked.key("q"), self._adapters)
        after, more = asked.key("after"), ""
        recent = not (prefix or after or asked.text("all"))
        if recent:
            rows = await self._recent()
        else:
            ids = await self._sessions.ids(prefix, after, _ROWS + 1)
            rows = await self._sessions.rows(ids[:_ROWS])
            more = ids[_ROWS - 1] if len(ids) > _ROWS else ""
        shown = [self._shown(row) for row in rows]
        return {"rows": shown, "recent": recent, "prefix": prefix, "more": more}

    async def _recent(self) -> list[Row]:
        """Find the active sessions at the ledger's end, since summaries are in the order of IDs."""
        calls = await newest_calls(self._store, _RECENT_CALLS)
        ids = list(dict.fromkeys(str(top_of(SessionId.parse(call.session))) for call in calls))
        rows = await self._sessions.rows(ids[:_ROWS])
        return sorted(rows, key=lambda row: row.updated, reverse=True)

    def _shown(self, row: Row) -> tuple[Row, bool]:
        return self._direct_chats.without_title(row), self._direct_chats.hides(row.id)
