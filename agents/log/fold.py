"""Works out a session's history, status and next move from its entries, with no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trunkline.agents.log import entries as e
from trunkline.agents.messages import (
    Media,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
    without_raw,
    without_refused_media,
)
from trunkline.agents.tokens import weigh

SUMMARY_HEADING = "[A summary of the conversation so far]"

_MAY_WRITE = "[You were read-only until now. You may now make changes with your tools.]"
_AWAITING = "This call is awaiting approval or an answer, and has not run. You will be told."
_NOT_REACHED = "This call did not run, because an earlier one is awaiting approval."
_CANCELLED = "This call was cancelled before it ran."
_CUT_SHORT = "This call was cancelled while it ran, so its outcome is unknown."
_DROPPED = "[The background tasks were stopped. What they had done by then stands.]"
_LEFT_OUT = "[A turn that was refused is left out here. These did run, and their effects stand: {}]"


def calls_of(index: int, entry: e.Responded) -> list[tuple[str, ToolCall]]:
    """List the calls of the response at `index`, each with the ref that later entries use."""
    return [(f"{index}.{number}", call) for number, call in enumerate(entry.message.calls)]


def made_at(ref: str) -> int:
    """Give the index of the response that made a call, or 0 if the ref names none."""
    index = ref.partition(".")[0]
    return int(index) if index.isdecimal() else 0


def outcome_of(result: e.ToolFinished) -> str:
    """Say how a call came out: `done`, `failed`, or `refused` by the rules."""
    return "refused" if result.denied else "failed" if result.is_error else "done"


@dataclass(slots=True)
class OpenCall:
    """A call whose result the model has not been given."""

    ref: str
    call: ToolCall
    turn_start: int
    started: bool = False
    waits_for: tuple[e.Ask, ...] = ()
    """What is undecided. A `task` call can wait for several things."""
    waiting: bool = False
    """Whether none of them has been decided since it last ran."""
    decisions: list[tuple[e.Ask, e.Decided]] = field(default_factory=list)
    child: int | None = None
    result: ToolResult | None = None

    def cancelled(self, not_run: str = _CANCELLED) -> str:
        """Write what the model reads in place of a result. A subagent may have acted already."""
        return _CUT_SHORT if self.started or self.child else not_run


@dataclass(frozen=True, slots=True)
class Held:
    """A turn that waits for an ask of its own."""

    ask: e.Ask
    refusal: str
    turn_start: int


@dataclass(slots=True)
class Progress:
    """How far the newest turn has come."""

    start: int = 1
    steps: int = 0
    nudges: int = 0
    limit: str = ""
    repeats: dict[tuple[str, str], int] = field(default_factory=dict)
    """For each call of the last step, in how many steps in a row it was made."""
    answer: e.Responded | None = None
    """The last step, while nothing has followed it that the model should answer."""
    exit: e.Exited | None = None
    said: list[str] = field(default_factory=list)
    """The model's words since a person last acted."""
    warnings: list[str] = field(default_factory=list)
    refused: bool = False
    """Whether the last response was a refusal."""
    messages: int = 0
    """How many of the history's newest messages are this turn's."""
    ran: list[str] = field(default_factory=list)
    """The tools that it has started, and the background task whose result it was given."""
    denied: str = ""
    """The reason to end it with, since its own ask was denied."""
    overdue: e.Ask | None = None
    """An earlier turn's own ask, which has been allowed. The model has yet to be told."""
    pieces: list[str] = field(default_factory=list)
    """The parts of the last answer, if it was cut off and continued."""
    continuing: bool = False

    @property
    def last_words(self) -> str:
        return "".join(self.pieces or self.said[-1:])


@dataclass(slots=True)
class State:
    """A session after `length` entries."""

    length: int = 0
    start: int = 1
    """Folding from this index on gives the same state."""
    history: list[Message] = field(default_factory=list)
    weight: int = 0
    """The history's size in bytes."""
    measured: tuple[str, int, int] | None = None
    """The last model to count the history, its count of tokens, and the weight at the time."""
    cached_at: float = 0
    """When that model answered, if its provider said that it had cached the request."""
    step: list[OpenCall] = field(default_factory=list)
    """The last step's calls, until all have results and join the history together."""
    parked: list[OpenCall] = field(default_factory=list)
    """Calls that still wait for a person, though the conversation has moved on."""
    held: dict[str, Held] = field(default_factory=dict)
    """The turns that wait for an ask of their own, by its ID. All but one have been overtaken."""
    progress: Progress = field(default_factory=Progress)
    running: bool = False
    ended: e.TurnEnded | None = None
    """How the last turn ended, unless one is running."""
    read_only: bool = False
    children: int = 0
    background: set[int] = field(default_factory=set)

    @property
    def asks(self) -> list[e.Ask]:
        """List what is undecided. Several subagents can wait for one ask."""
        of_calls = (ask for call in (*self.parked, *self.step) for ask in call.waits_for)
        return list(dict.fromkeys([*of_calls, *(each.ask for each in self.held.values())]))

    @property
    def midway(self) -> bool:
        """Whether the newest turn has calls open, or waits for an ask of its own."""
        return bool(self.step) or any(map(self._is_newest, self.held.values()))

    def catch_up(self, entries: Sequence[e.Entry]) -> bool:
        """Apply those of the next entries that still count.

        False, with nothing applied, if one of them reverts the session to before this state.
        """
        first = self.length + 1
        counted = list(standing(entries, first))[::-1]
        oldest = entries[counted[0] - first] if counted else None
        if isinstance(oldest, e.Reverted) and oldest.kept is None and oldest.to < self.length:
            return False
        for index in counted:
            self.length = index - 1
            self.apply(entries[index - first])
        return True

    def apply(self, entry: e.Entry) -> None:
        """Take in the next entry. A log that may hold reverts is read with `catch_up`."""
        self.length += 1
        match entry:
            case e.Created():
                self._remember(*entry.history)
            case e.Prompted():
                self._begin(_prompt(entry, was_read_only=self.read_only))
                self.read_only = entry.read_only
            case e.TaskFinished():
                heading = f"[Background task {entry.child} ({entry.agent}) is {entry.status}]"
                self._begin(UserMessage(f"{heading}\n{entry.text}"))
                self.progress.ran.append(f"background task {entry.child}")
                self.background.discard(entry.child)
            case e.Nudged():
                self._nudge(entry)
            case e.Asked(call=""):
                for ask in entry.asks:
                    self.held[ask.id] = Held(ask, entry.refusal, self.progress.start)
            case e.Responded():
                self._respond(entry)
            case e.ToolStarted() | e.ToolFinished() | e.Asked() | e.TaskStarted():
                self._follow_call(entry)
            case e.Decided():
                self._decide(entry)
            case e.Exited():
                self.progress.exit = entry
            case e.Warned():
                self.progress.warnings.append(entry.text)
            case e.Compacted():
                self._compact(entry)
            case e.Reverted():
                self._revert(entry)
            case e.ReasoningDropped():
                self.history = without_raw(self.history)
            case e.MediaDropped():
                self.history = without_refused_media(self.history)
            case e.TurnEnded():
                self._end(entry)

    def _remember(self, *messages: Message) -> None:
        self.history += messages
        self.weight += sum(map(weigh, messages))
        self.progress.answer = None
        self.progress.messages += len(messages)

    def _begin(self, message: UserMessage) -> None:
        self._park()
        self.progress = Progress(start=self.length)
        self._remember(message)
        self.running, self.ended = True, None

    def _nudge(self, entry: e.Nudged) -> None:
        progress = self.progress
        if entry.continues and progress.answer:
            progress.pieces = progress.pieces or [progress.answer.message.text]
            progress.continuing = True
        else:
            progress.nudges += 1
        progress.limit, progress.overdue = entry.limit, None
        self._remember(UserMessage(entry.text))

    def _respond(self, entry: e.Responded) -> None:
        self._remember(entry.message)
        if (usage := entry.usage) and usage.input_tokens:
            self.measured = (entry.model, usage.input_tokens + usage.output_tokens, self.weight)
            self.cached_at = entry.at if usage.cache_read_tokens or usage.cache_write_tokens else 0
        progress, calls = self.progress, entry.message.calls
        self.step = [OpenCall(ref, c, progress.start) for ref, c in calls_of(self.length, entry)]
        made = ((call.name, call.arguments) for call in calls)
        progress.repeats = {call: progress.repeats.get(call, 0) + 1 for call in made}
        progress.steps += 1
        progress.refused = entry.stop == "refused"
        progress.answer = None if calls else entry
        text = entry.message.text
        progress.pieces = [*progress.pieces, text] if progress.continuing else []
        if progress.continuing and progress.said and progress.pieces[-2].strip():
            progress.said[-1] += text
        elif text.strip():
            progress.said.append(text)
        progress.continuing = False

    def _follow_call(self, entry: e.ToolStarted | e.ToolFinished | e.Asked | e.TaskStarted) -> None:
        call = next((c for c in (*self.parked, *self.step) if c.ref == entry.call), None)
        if isinstance(entry, e.ToolStarted):
            self.progress.ran.append(entry.tool)
        if call is None:  # it was made before `start`, and a later compaction has its result
            self.progress.messages += isinstance(entry, e.ToolFinished)
            return
        match entry:
            case e.ToolStarted():
                call.started = True
            case e.Asked():
                call.started, call.waiting, call.waits_for = False, True, entry.asks
            case e.TaskStarted():
                call.child = self.children = entry.child
                if entry.background:
                    self.background.add(entry.child)
            case e.ToolFinished() if call in self.parked:
                self._unpark(call, entry.text, entry.media)
            case e.ToolFinished():
                call.waits_for = ()
                call.result = ToolResult(call.call.id, entry.text, entry.is_error, entry.media)
                if all(each.result for each in self.step):
                    self._close_step()

    def _decide(self, entry: e.Decided) -> None:
        held = self.held.pop(entry.ask, None)
        in_step = any(ask.id == entry.ask for call in self.step for ask in call.waits_for)
        if not (in_step or (held and self._is_newest(held))):
            # A late decision starts a turn, so its result cannot part other calls from theirs.
            self._park()
            self.progress = Progress(start=self.length, overdue=held.ask if held else None)
        if held and not entry.approved:
            self.progress.denied = held.refusal
        for call in (*self.parked, *self.step):
            if ask := next((ask for ask in call.waits_for if ask.id == entry.ask), None):
                call.decisions.append((ask, entry))
                call.waits_for = tuple(other for other in call.waits_for if other is not ask)
                call.waiting = False
        self.progress.said, self.progress.warnings = [], []
        self.running, self.ended = True, None

    def _is_newest(self, held: Held) -> bool:
        return held.turn_start == self.progress.start

    def _park(self) -> None:
        waiting = [call for call in self.step if call.waiting]
        for call in waiting:
            call.result = ToolResult(call.call.id, _AWAITING)
        self.parked += waiting
        self._close_step(_NOT_REACHED if waiting else _CANCELLED)

    def _unpark(self, call: OpenCall, text: str, media: tuple[Media, ...] = ()) -> None:
        self.parked.remove(call)
        heading = f"[The result of your earlier {call.call.name} call {call.call.id}]"
        self._remember(UserMessage(f"{heading}\n{text}", media))

    def _close_step(self, not_run: str = _CANCELLED) -> None:
        for call in self.step:
            why = call.cancelled(not_run)
            self._remember(call.result or ToolResult(call.call.id, why, is_error=True))
        self.step = []

    def _compact(self, entry: e.Compacted) -> None:
        answer, messages = self.progress.answer, min(self.progress.messages, len(entry.kept))
        self.history, self.weight, self.measured, self.cached_at = [], 0, None, 0
        self._remember(UserMessage(f"{SUMMARY_HEADING}\n{entry.summary}"), *entry.kept)
        self.progress.answer, self.progress.messages = answer, messages
        self.children, self.background = entry.children, set(entry.background)
        self.read_only = entry.read_only
        unfinished = [call.turn_start for call in (*self.parked, *self.step)]
        unfinished += [each.turn_start for each in self.held.values()]
        self.start = min(self.progress.start, *unfinished, self.length)

    def _revert(self, entry: e.Reverted) -> None:
        """Close what was open at a revert. The entries that it takes back were skipped."""
        if entry.kept is None:
            self._end(e.TurnEnded(status="cancelled"))
            for call in list(self.parked):
                self._unpark(call, call.cancelled())
            if self.background:
                self._remember(UserMessage(_DROPPED))
        else:
            self.history, self.weight, self.measured, self.cached_at = [], 0, None, 0
            self.start, self.read_only = self.length, False
            self._remember(*entry.kept)
        self.step, self.parked, self.background, self.held = [], [], set(), {}
        self.progress = Progress(start=self.length + 1)
        self.running, self.ended, self.children = False, None, entry.children

    def _end(self, entry: e.TurnEnded) -> None:
        if entry.status != "suspended":
            self._close_step()
            self.held = {id: each for id, each in self.held.items() if not self._is_newest(each)}
            for call in [call for call in self.parked if not call.waiting]:
                self._unpark(call, call.cancelled())
            if self.progress.refused:
                self._leave_out_turn()
            self.progress.refused, self.progress.messages = False, 0
        self.running, self.ended = False, entry

    def _leave_out_turn(self) -> None:
        """Drop a refused turn from the history, or every later request is refused too."""
        progress = self.progress
        self.history = self.history[: len(self.history) - progress.messages]
        self.weight, self.measured = sum(map(weigh, self.history)), None
        if progress.ran:  # only names, as the arguments or a result may be what was refused
            self._remember(UserMessage(_LEFT_OUT.format(", ".join(dict.fromkeys(progress.ran)))))


def standing(entries: Sequence[e.Entry], first: int = 1) -> Iterator[int]:
    """Return the indexes of the entries that no revert has taken back, newest first.

    `first` is the index of the first that is given. A revert can itself be reverted.
    """
    index = first + len(entries) - 1
    while index >= first:
        yield index
        entry = entries[index - first]
        if not isinstance(entry, e.Reverted):
            index -= 1
        elif (index := entry.to) >= first - 1:
            yield from reversed(entry.outcomes)


def _prompt(entry: e.Prompted, *, was_read_only: bool) -> UserMessage:
    text = entry.text
    if entry.speaker:
        # People choose their own names, so the ID is given too, and a name stays on its line.
        name = " ".join(entry.speaker.replace("[", "(").replace("]", ")").split())[:80]
        text = f"[{name}, {entry.person}] {text}"
    if entry.local_time:
        text = f"[{entry.local_time}]\n{text}"
    if entry.context:
        text = f"{entry.context}\n\n{text}"
    if was_read_only and not entry.read_only:
        text = f"{_MAY_WRITE}\n{text}"
    return UserMessage(text, entry.media)
