"""Reads the sessions' logs for the tool calls that were judged, and the verdict that each got."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.adapters.platforms import may_be_direct
from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import calls_of
from trunkline.agents.log.turns import Follower
from trunkline.agents.messages import ToolCall
from trunkline.agents.tools.tool import Verdict
from trunkline.bindings.delivery import DeliveryId, SessionId, adapter_of
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.access import Program
from trunkline.bot.services.erasure.sweep import ERASED
from trunkline.bot.services.sessions import SUMMARIES, top_of
from trunkline.bot.store.protocol import Store, all_entries

_DENIED = "The permission rules deny this call"
"""How the result of a denied call starts in the first release's logs, which have no flag for it."""
_NOBODY_TO_ASK = "This call was denied at once"
"""How the result starts if the verdict was to ask, and nobody could have approved."""


@value_class(kw_only=True)
class PastTurn:
    """Says for whom, where and by which agent a call was made."""

    person: str
    agents: tuple[str, ...]
    """The conversation's own agent, and then each subagent down to the one that made the call."""
    where: e.Where | None
    """None in the first release's logs."""
    shared: bool
    """Whether other people could write in the conversation."""


@value_class(kw_only=True)
class PastCall:
    session: str
    at: float
    turn: PastTurn
    tool: str
    arguments: str
    """As the model wrote them."""
    verdict: Verdict | None
    """None if it ran unasked, and the log does not say whether asking was waived."""
    needs: tuple[e.Need, ...] | None
    """Whose approval the rules asked for, if a card was made."""


class PastCalls:
    """Yields each call since a time once, session by session. It holds one page of a log."""

    def __init__(self, store: Store, since: float) -> None:
        self._store = store
        self._since = since
        self.erased = 0
        """How many calls have been left out because their arguments were erased."""
        self.unreadable = 0
        """How many entries this version could not read."""

    async def __aiter__(self) -> AsyncIterator[PastCall]:
        async for stored in SUMMARIES.scan(self._store):
            is_recent = stored.value and stored.value.updated >= self._since
            if is_recent and (id := SessionId.parse(stored.name)) == top_of(id):
                async for call in self._read(stored.name, None):
                    yield call

    async def _read(self, session: str, parent: PastTurn | None) -> AsyncIterator[PastCall]:
        """Read a log and its subagents'. What a revert took back did happen, so it counts."""
        turns, begun, index = Follower(), dict[int, PastTurn](), 0
        unjudged: dict[str, tuple[ToolCall, bool]] = {}
        async for data in all_entries(self._store, session):
            index += 1
            try:
                entry = e.ENTRY.decode(data)
            except ValueError:
                self.unreadable += 1
                continue
            turn = begun.get(turns.follow(index, entry).start)
            match entry:
                case e.Prompted():
                    begun[index] = turn_of(entry, parent)
                case e.Responded(message=message):
                    for ref, call in calls_of(index, entry):
                        is_erased = message.text == ERASED or ERASED in call.arguments
                        unjudged[ref] = (call, is_erased)
                case e.TaskStarted():
                    async for past in self._read(f"{session}/{entry.child}", turn):
                        yield past
            if not isinstance(entry, e.ToolStarted | e.ToolFinished | e.Asked):
                continue
            if isinstance(entry, e.Asked) and not _own_approval(entry, session):
                continue
            if not (turn and entry.call in unjudged):
                continue
            call, is_erased = unjudged.pop(entry.call)
            if entry.at < self._since or not _was_judged(entry):
                continue
            if is_erased:
                self.erased += 1
                continue
            ask = _own_approval(entry, session) if isinstance(entry, e.Asked) else None
            yield PastCall(
                session=session,
                at=entry.at,
                turn=turn,
                tool=call.name,
                arguments=call.arguments,
                verdict=_verdict(entry),
                needs=ask.needs if ask else None,
            )


def turn_of(prompt: e.Prompted, parent: PastTurn | None = None) -> PastTurn:
    if parent:
        return replace(parent, agents=(*parent.agents, prompt.agent))
    shared = bool(prompt.speaker)
    return PastTurn(person=prompt.person, agents=(prompt.agent,), where=prompt.where, shared=shared)


def origin_of(
    session: str, turn: PastTurn, config: Config, programs: Mapping[str, Program]
) -> Origin:
    """Work out who started a past turn, and where."""
    here = SessionId.parse(session).delivery
    if turn.where and turn.where.conversation:  # a workflow's agent acts where that began
        here = DeliveryId.parse(turn.where.conversation)
    adapter = adapter_of(turn.person)
    origin = Origin(
        conversation=str(here), person=turn.person, key="", operator=adapter == TERMINAL
    )
    if where := turn.where:
        place = Place(
            channel=where.channel,
            thread=where.thread,
            direct=where.direct,
            group=where.group,
            former=here.channel if here.channel != where.channel else None,
        )
        return replace(origin, adapter=here.adapter, place=place) if where.channel else origin
    # The first release logged no place, so the session's ID has to tell.
    program = programs.get(turn.person)
    if adapter != here.adapter and not (program and program.to):
        return origin
    direct = origin.operator or (may_be_direct(here, config.adapters) and not turn.shared)
    place = Place(channel=here.channel, thread=here.thread, direct=direct)
    return replace(origin, adapter=here.adapter, place=place)


def _own_approval(asked: e.Asked, session: str) -> e.Ask | None:
    """Find the request to approve this very call, as against a question or a subagent's."""
    own = (session, asked.call, "approval")
    return next((ask for ask in asked.asks if (ask.session, ask.call, ask.type) == own), None)


def _was_judged(entry: e.ToolStarted | e.ToolFinished | e.Asked) -> bool:
    """Say whether a call's first entry shows a verdict, and not wrong arguments or a veto."""
    if isinstance(entry, e.ToolFinished):
        return entry.denied or entry.text.startswith((_DENIED, _NOBODY_TO_ASK))
    return True


def _verdict(entry: e.ToolStarted | e.ToolFinished | e.Asked) -> Verdict | None:
    match entry:
        case e.ToolStarted(verdict=""):
            return None
        case e.ToolStarted(verdict="allow"):
            return "allow"
        case e.ToolFinished() if not entry.text.startswith(_NOBODY_TO_ASK):
            return "deny"
    return "ask"
