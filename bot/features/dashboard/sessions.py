"""The list of sessions, and one session with its subagents."""

from collections import defaultdict
from dataclasses import replace

from trunkline.agents.events import TextDelta
from trunkline.bindings.delivery import SessionId, spell_id
from trunkline.bot.features.dashboard.query import Query
from trunkline.bot.features.dashboard.timeline import Timeline, timeline_of
from trunkline.bot.operations.following import Follower
from trunkline.bot.operations.listing import Row, get_session, rows_of
from trunkline.bot.operations.oplog import read_oplog
from trunkline.bot.operations.targets import find_session
from trunkline.bot.operations.web_access import is_hidden
from trunkline.bot.services.budgets.ledger import newest_calls
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES

_ROWS = 50
_RECENT_CALLS = 1000
_ENTRIES = 120
_SUBAGENTS = 6
"""How many are unfolded in their parent's page. Each has a page of its own too."""
_SUBAGENT_ENTRIES = 30


async def sessions_page(parts: Services, query: Query) -> dict[str, object]:
    prefix = spell_id(query.key("q"), parts.config.adapters)
    after, more = query.key("after"), ""
    recent = not (prefix or after or query.text("all"))
    if recent:
        rows = await _recent(parts)
    else:
        keys = await parts.store.scan(SUMMARIES + prefix, after and SUMMARIES + after, _ROWS + 1)
        ids = [key.removeprefix(SUMMARIES) for key in keys]
        rows = await rows_of(parts, ids[:_ROWS])
        more = ids[_ROWS - 1] if len(ids) > _ROWS else ""
    return {
        "rows": [_shown(parts, row) for row in rows],
        "recent": recent,
        "prefix": prefix,
        "more": more,
    }


async def session_page(parts: Services, query: Query) -> dict[str, object]:
    session = await find_session(parts, query.text("id"), must_exist=True)
    details = await get_session(parts, session)
    row, hidden = _shown(parts, details.row)
    length = await parts.store.length(row.id)
    end = min(query.number("end", length), length)
    timeline = await _timeline(parts, session, end, _ENTRIES, hidden=hidden)
    numbers = [step.child for step in timeline.steps if step.child][-_SUBAGENTS:]
    subagents = {}
    for number in numbers:
        child = replace(session, path=(*session.path, number))
        last = await parts.store.length(str(child))
        subagents[str(child)] = await _timeline(
            parts, child, last, _SUBAGENT_ENTRIES, hidden=hidden
        )
    running = end == length and any(each.running for each in (timeline, *subagents.values()))
    return {
        "row": row,
        "hidden": hidden,
        "parent": row.id.rpartition("/")[0],
        "conversation": str(session.delivery),
        "timeline": timeline,
        "subagents": subagents,
        "later": min(end + _ENTRIES, length) if end < length else None,
        "length": length,
        "running": running,
        "drafts": await _drafts(parts, row.id) if running and not hidden else {},
        "queued": [
            replace(work, text="") if hidden else work
            for work in details.queued[:_ROWS]
            if not work.started
        ],
    }


async def _recent(parts: Services) -> list[Row]:
    """Summaries are kept in the order of their IDs, but the ledger's end names the active ones."""
    calls = await newest_calls(parts.store, _RECENT_CALLS)
    ids = list(dict.fromkeys(call.session.partition("/")[0] for call in calls))
    rows = await rows_of(parts, ids[:_ROWS])
    return sorted(rows, key=lambda row: row.updated, reverse=True)


def _shown(parts: Services, row: Row) -> tuple[Row, bool]:
    hidden = is_hidden(parts.config, row.id)
    return replace(row, title="") if hidden else row, hidden


async def _timeline(
    parts: Services, session: SessionId, end: int, count: int, *, hidden: bool
) -> Timeline:
    start = max(end - count + 1, 1)
    pages = read_oplog(parts, session, start=start, end=end)
    lines = [line async for page in pages for line in page]
    return timeline_of(str(session), start, lines, hidden=hidden)


async def _drafts(parts: Services, session: str) -> dict[str, str]:
    """The text that is being written, by session. It is shared only once somebody has looked."""
    follower = Follower(parts, session)
    await follower.start()
    drafts: defaultdict[str, str] = defaultdict(str)
    async for id, event in follower.events(done=lambda: True):
        if isinstance(event, TextDelta):
            drafts[id] += event.text
    return dict(drafts)
