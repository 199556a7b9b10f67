"""Reads one session's page: a stretch of its log and its subagents', as the viewer may see it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from trunkline.agents.events import TextDelta
from trunkline.agents.log import entries as e
from trunkline.agents.mcp.settings import wire_names
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import ADDRESSED
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.engine.work import workflow_of
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.steps import Deliveries, Step, Words, is_enough, lay_out
from trunkline.bot.features.dashboard.viewer import Viewer
from trunkline.bot.operations.logs import LogReader, stored_pages
from trunkline.bot.operations.sessions import NoSuchSession, SessionReader
from trunkline.bot.services.ratings import ratings_of
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import top_of

_ROWS = 50
_ENTRIES = 120
_SUBAGENTS = 6
"""How many are unfolded in their parent's page. Each has a page of its own too."""
_SUBAGENT_ENTRIES = 30
_LOOK_BACK = 32
"""How many entries before a page are read at first, for the turn that it begins in."""


@value_class
class Timeline:
    session: str
    start: int
    steps: Sequence[Step]
    running: bool


async def find_in_sight(sessions: SessionReader, asked: Parameters) -> tuple[SessionId, bool]:
    """Find the session that is asked for, and say whether its words are hidden from the viewer."""
    typed, viewer = asked.text("id"), asked.viewer
    unknown = NoSuchSession(f"There is no session {typed} that you may see.")
    try:
        session = await sessions.find(typed, must_exist=True)
    except NoSuchSession as error:  # its hint names other sessions
        raise (unknown if viewer.person else error) from None
    if (sight := await viewer.sight(str(session))) == "nothing":
        raise unknown
    return session, sight != "words"


@value_class
class _Screen:
    """Takes out of a step what one viewer may not read, though they may see its session.

    Of someone else's turn, a member reads what the chat was shown. Whoever oversees the bot reads
    the rest too, except what is one person's own.
    """

    viewer: Viewer
    hidden: bool
    personal_tools: tuple[str, ...]
    """How the names begin of the tools that run on a person's own connection."""
    is_errand: bool
    """Whether a handler asked for it, whose reply may have been private."""

    def apply(self, step: Step, *, in_subagent: bool) -> Step:
        words = self._words(step, in_subagent)
        is_less = words.text != step.words.text or words.arguments != step.words.arguments
        return replace(step, words=words, withheld=is_less)

    def _words(self, step: Step, in_subagent: bool) -> Words:
        person, words = self.viewer.person, step.words
        if self.hidden:
            return Words()
        if person in (None, step.person):
            return words
        if step.audience == "operator" or self.is_errand:
            return Words()
        tool = (step.name or words.unknown_tool) if step.type == "call" else ""
        if self.viewer.oversees and not tool.startswith(self.personal_tools):
            return words
        if step.audience == "chat" and not in_subagent:
            return replace(words, aside="")
        if (step.decisions or step.state == "waiting") and not step.child:
            return Words(arguments=words.arguments if step.on_card else "", reasons=words.reasons)
        return Words()


class SessionPage:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._redact = services.redact
        self._sessions = SessionReader(services)
        self._logs = LogReader(services)
        servers = services.config.tables.mcp.items()
        personal = (name for name, server in servers if server.oauth == "person")
        # A long name is cut short, and ends in a hash.
        self._personal_tools = tuple(wire_names(name, [""], ())[""][:50] for name in personal)

    async def page(self, asked: Parameters) -> dict[str, object]:
        viewer = asked.viewer
        session, hidden = await find_in_sight(self._sessions, asked)
        screen = _Screen(viewer, hidden, self._personal_tools, bool(top_of(session).path))
        details = await self._sessions.details(session)
        row = replace(details.row, title="") if hidden else details.row
        length = await self._store.length(row.id)
        end = min(asked.number("end", length), length)
        timeline = await self._timeline(session, end, _ENTRIES, screen)
        subagents = {}
        for number in [step.child for step in timeline.steps if step.child][-_SUBAGENTS:]:
            child = replace(session, path=(*session.path, number))
            last = await self._store.length(str(child))
            subagents[str(child)] = await self._timeline(child, last, _SUBAGENT_ENTRIES, screen)
        timelines = [timeline, *subagents.values()]
        running = end == length and any(each.running for each in timelines)
        drafts = await self._drafts(row.id) if running and not hidden else {}
        return {
            "row": row,
            "hidden": hidden,
            "parent": row.id.rpartition("/")[0],
            "conversation": session.conversation,
            "workflow": await self._workflow(session),
            "timeline": timeline,
            "ratings": await ratings_of(self._store, row.id),
            "subagents": subagents,
            "later": min(end + _ENTRIES, length) if end < length else None,
            "length": length,
            "running": running,
            "drafts": {
                each.session: drafts[each.session]
                for each in timelines
                if each.session in drafts and _shows_draft(each, screen)
            },
            "queued": [
                replace(work, text="")
                if hidden or viewer.person not in (None, work.person)
                else work
                for work in details.queued[:_ROWS]
                if not work.started
            ],
        }

    async def _workflow(self, session: SessionId) -> e.WorkflowStarted | None:
        """Read how the workflow began that a session is, or is within."""
        root = workflow_of(str(session))
        entries = map(e.ENTRY.decode, await self._store.read(root, 1, 2) if root else ())
        return next((each for each in entries if isinstance(each, e.WorkflowStarted)), None)

    async def _timeline(
        self, session: SessionId, end: int, count: int, screen: _Screen
    ) -> Timeline:
        """Lay out the entries up to `end`. All later ones are read, as they may undo or decide."""
        id, start = str(session), max(end - count + 1, 1)
        first = max(start - _LOOK_BACK, 1)
        entries = await self._read(id, first, None)
        while first > 1 and not await asyncio.to_thread(is_enough, entries, first, start):
            last, first = first - 1, max(first - 3 * (start - first), 1)
            entries = await self._read(id, first, last) + entries
        shown, deliveries = range(start, end + 1), await self._deliveries(session)

        def screened() -> Timeline:
            steps, running = lay_out(id, entries, first, shown, deliveries)
            for step in steps:  # now, since a template cuts them short
                arguments = conceal_json(step.words.arguments, self._redact)
                step.words = replace(step.words, arguments=arguments)
            steps = [screen.apply(step, in_subagent=bool(session.path)) for step in steps]
            return Timeline(id, start, steps, running)

        return await asyncio.to_thread(screened)

    async def _read(self, session: str, first: int, last: int | None) -> list[e.Entry]:
        entries: list[e.Entry] = []
        async for _, page in stored_pages(self._store, session, first, last):
            try:
                entries += await asyncio.to_thread(list, map(e.ENTRY.decode, page))
            except ValueError:  # its text would quote what is stored
                raise BadCommand(f"This version cannot read an entry of {session}.") from None
        return entries

    async def _deliveries(self, session: SessionId) -> Deliveries:
        if session.path:  # a subagent answers its parent
            return Deliveries({}, ())
        items = (each.item for each in await self._store.queued(session.conversation))
        posts = (ADDRESSED.decode(item.body).post for item in items if item.queue == "outbox")
        queued = {post.answers.ended for post in posts if post.answers}
        return Deliveries(await self._logs.refusals(session), queued)

    async def _drafts(self, session: str) -> dict[str, str]:
        """Read the text that is being written, by session. It is shared once somebody looks."""
        feed = await self._logs.follow(session)
        drafts: defaultdict[str, str] = defaultdict(str)
        async for id, event in feed.events(done=lambda: True):
            if isinstance(event, TextDelta):
                drafts[id] += event.text
        return dict(drafts)


def _shows_draft(timeline: Timeline, screen: _Screen) -> bool:
    """Say whether the viewer may read the newest message, and so the answer that it gets."""
    messages = [step for step in timeline.steps if step.type == "message"]
    return not messages[-1].withheld if messages else screen.viewer.person is None
