"""Reads the list of sessions, and the page of one session with its subagents."""

from collections import defaultdict
from dataclasses import replace

from trunkline.adapters.platforms import spell_id
from trunkline.agents.events import TextDelta
from trunkline.bindings.delivery import SessionId
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.timeline import Timeline, timeline_of
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.sessions import Row, SessionReader
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.budgets.ledger import newest_calls
from trunkline.bot.services.services import Services

_ROWS = 50
_RECENT_CALLS = 1000
_ENTRIES = 120
_SUBAGENTS = 6
"""How many are unfolded in their parent's page. Each has a page of its own too."""
_SUBAGENT_ENTRIES = 30


class SessionPages:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._adapters = services.config.adapters
        self._direct_chats = DirectChats(services.config)
        self._sessions = SessionReader(services)
        self._logs = LogReader(services)

    async def list_page(self, asked: Parameters) -> dict[str, object]:
        prefix = spell_id(asked.key("q"), self._adapters)
        after, more = asked.key("after"), ""
        recent = not (prefix or after or asked.text("all"))
        if recent:
            rows = await self._recent()
        else:
            ids = await self._sessions.ids(prefix, after, _ROWS + 1)
            rows = await self._sessions.rows(ids[:_ROWS])
            more = ids[_ROWS - 1] if len(ids) > _ROWS else ""
        return {
            "rows": [self._shown(row) for row in rows],
            "recent": recent,
            "prefix": prefix,
            "more": more,
        }

    async def session_page(self, asked: Parameters) -> dict[str, object]:
        session = await self._sessions.find(asked.text("id"), must_exist=True)
        details = await self._sessions.details(session)
        row, hidden = self._shown(details.row)
        length = await self._store.length(row.id)
        end = min(asked.number("end", length), length)
        timeline = await self._timeline(session, end, _ENTRIES, hidden=hidden)
        numbers = [step.child for step in timeline.steps if step.child][-_SUBAGENTS:]
        subagents = {}
        for number in numbers:
            child = replace(session, path=(*session.path, number))
            last = await self._store.length(str(child))
            subagents[str(child)] = await self._timeline(
                child, last, _SUBAGENT_ENTRIES, hidden=hidden
            )
        running = end == length and any(each.running for each in (timeline, *subagents.values()))
        return {
            "row": row,
            "hidden": hidden,
            "parent": row.id.rpartition("/")[0],
            "conversation": session.conversation,
            "timeline": timeline,
            "subagents": subagents,
            "later": min(end + _ENTRIES, length) if end < length else None,
            "length": length,
            "running": running,
            "drafts": await self._drafts(row.id) if running and not hidden else {},
            "queued": [
                replace(work, text="") if hidden else work
                for work in details.queued[:_ROWS]
                if not work.started
            ],
        }

    async def _recent(self) -> list[Row]:
        """Find the active sessions at the ledger's end, since summaries are in the order of IDs."""
        calls = await newest_calls(self._store, _RECENT_CALLS)
        ids = list(dict.fromkeys(str(SessionId.parse(call.session).root) for call in calls))
        rows = await self._sessions.rows(ids[:_ROWS])
        return sorted(rows, key=lambda row: row.updated, reverse=True)

    def _shown(self, row: Row) -> tuple[Row, bool]:
        return self._direct_chats.without_title(row), self._direct_chats.hides(row.id)

    async def _timeline(
        self, session: SessionId, end: int, count: int, *, hidden: bool
    ) -> Timeline:
        start = max(end - count + 1, 1)
        pages = self._logs.pages(session, start=start, end=end)
        lines = [line async for page in pages for line in page]
        return timeline_of(str(session), start, lines, hidden=hidden)

    async def _drafts(self, session: str) -> dict[str, str]:
        """Read the text that is being written, by session. It is shared once somebody looks."""
        feed = await self._logs.follow(session)
        drafts: defaultdict[str, str] = defaultdict(str)
        async for id, event in feed.events(done=lambda: True):
            if isinstance(event, TextDelta):
                drafts[id] += event.text
        return dict(drafts)
