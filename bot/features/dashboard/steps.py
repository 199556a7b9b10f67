"""Lays a log's entries out as steps, with no I/O. How each call stands is the fold's to say."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from trunkline.agents.log import entries as e
from trunkline.agents.log import fold
from trunkline.agents.log.turns import Follower
from trunkline.bindings.values import value_class
from trunkline.bot.chat.workflows.log import History

Type = Literal["message", "answer", "call", "note"]

_WORKFLOW_CALLS = {"approve": "approval", "ask": "question", "now": "time"}
_POSTS = ("post", "reply", "react", "edit")
_AT_A_PLACE = (*_POSTS, "receipt", "history", "ask", "form")
"""The calls of a workflow that are named after a conversation or a person."""


@value_class
class Words:
    """Holds all that a person, a model or a tool wrote in a step. No other field may quote them."""

    text: str = ""
    aside: str = ""
    """A message's quoted context, or an answer's reasoning."""
    arguments: str = ""
    files: Sequence[str] = ()
    speaker: str = ""
    unknown_tool: str = ""
    """What a model called, until the log shows that there is such a tool."""
    reasons: Sequence[str] = ()
    """What came with its decisions."""


@dataclass(slots=True, kw_only=True)
class Step:
    key: str
    index: int
    type: Type
    at: float
    person: str
    """Whose turn it is part of. Empty if that is not known."""
    name: str = ""
    """The model, the tool, or what happened."""
    about: str = ""
    """The ID of a person or a place that goes with its name."""
    words: Words = field(default_factory=Words)
    audience: Literal["chat", "asker", "operator"] = "asker"
    """Who has been shown its text, or could ask to be."""
    on_card: bool = False
    """Whether a card has shown its arguments. One that asks to connect an account does not."""
    withheld: bool = False
    state: str = ""
    remark: str = ""
    decisions: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)
    """What became of each of its requests, and by whom."""
    tokens: int | None = None
    cost: Decimal | None = None
    seconds: float | None = None
    child: int | None = None
    agent: str = ""
    undone: bool = False
    opens: bool = False
    """Whether it is a message on a platform."""
    turn_end: int | None = None
    """For a turn's last answer, the index of the `TurnEnded` that follows."""


@value_class
class Deliveries:
    """Says which answers have not arrived, by the time of their turn's end."""

    refusals: Mapping[float, str]
    queued: Collection[float]


def is_enough(entries: Sequence[e.Entry], first: int, start: int) -> bool:
    """Say whether entries from the index `first` on hold all that those from `start` refer to.

    They must reach back to the message that began the turn, so a workflow's log is read whole.
    """
    needed, asked = start, dict[str, int]()
    for index, entry in enumerate(entries, first):
        if isinstance(entry, e.Asked):
            asked |= {ask.id: fold.made_at(entry.call) or index for ask in entry.asks}
        match entry if index >= start else None:
            case e.ToolStarted(call=ref) | e.ToolFinished(call=ref) | e.TaskStarted(call=ref):
                needed = min(needed, fold.made_at(ref))
            case e.Asked(call=ref) if ref:
                needed = min(needed, fold.made_at(ref))
            case e.Decided(ask=id):
                needed = min(needed, asked.get(id, 0))
            case e.Reverted(to=to, outcomes=outcomes) if outcomes:
                needed = min(needed, to)
    earlier = entries[: max(needed - first + 1, 0)]
    return any(isinstance(each, e.Prompted) for each in earlier)


def lay_out(
    session: str, entries: Sequence[e.Entry], first: int, shown: range, deliveries: Deliveries
) -> tuple[list[Step], bool]:
    """Give the steps of the entries in `shown`, as they stand now, and whether work is under way.

    The entries run from the index `first` to the log's end, and pass `is_enough`.
    """
    layout, turns = _Layout(session, first, shown, deliveries), Follower()
    for index, entry in enumerate(entries, first):
        layout.read(entry, turns.follow(index, entry).person)
    steps, standing = layout.finish(), set(fold.standing(entries, first))
    for step in steps:
        step.undone = step.index not in standing
    return steps, layout.running


class _Layout:
    """Joins each call to its requests and its result, while the loop's own folds follow along."""

    def __init__(self, session: str, first: int, shown: range, deliveries: Deliveries) -> None:
        self._state = fold.State(length=first - 1, start=first)
        self._workflow = History(session)
        self._shown = shown
        self._deliveries = deliveries
        self._steps: dict[str, Step] = {}
        self._on_page: set[str] = set()
        self._calls: dict[str, fold.OpenCall] = {}
        self._asks: dict[str, Step] = {}
        self._started: dict[str, float] = {}
        self._said: list[Step] = []
        """The answers that the next post will hold."""
        self._posts: list[Step] = []
        """A workflow's posts whose receipts are still to come."""
        self._person, self._at = "", 0.0
        self._unposted: set[str] = set()
        """Whose newest turn was answered to a program, and not in a chat."""

    @property
    def running(self) -> bool:
        if self._workflow.start:
            return not isinstance(self._workflow.last, e.TurnEnded)
        return self._state.running

    def read(self, entry: e.Entry, person: str) -> None:
        if self._workflow.start or isinstance(entry, e.WorkflowStarted):
            self._workflow.apply(entry)
        # Even what was reverted is folded, to learn how it ended. A revert closes all that is open.
        self._state.apply(entry)
        start = self._workflow.start
        self._person, self._at = start.person if start else person, entry.at
        match entry:
            case e.Prompted():
                self._prompt(entry)
            case e.Responded():
                self._respond(entry)
            case e.Asked(call=""):
                for ask in entry.asks:
                    words = Words(ask.question)
                    self._asks[ask.id] = self._add("call", ask.type, words, key=ask.id)
            case e.ToolStarted() | e.ToolFinished() | e.TaskStarted() | e.Asked():
                self._follow(entry)
            case e.CallStarted() | e.CallFinished():
                self._follow_workflow(entry)
            case e.Decided():
                self._decide(entry)
            case e.TaskFinished() if start:
                if call := self._asks.get(f"{self._workflow.session}/{entry.child}"):
                    call.state = "done" if entry.status in ("completed", "exited") else entry.status
                    call.words = replace(call.words, text=entry.text)
            case e.TurnEnded():
                self._end(entry)
            case _:
                self._note(entry)

    def finish(self) -> list[Step]:
        """Give each call that has no result its state, and return the steps of the page."""
        steps = [step for key, step in self._steps.items() if key in self._on_page]
        for step in steps:
            if step.type == "call" and not step.state:
                step.state = self._without_result(step)
        return steps

    def _without_result(self, step: Step) -> str:
        state = self._state
        if self._workflow.start:
            call = self._workflow.open.get(step.key)
            is_step = call is not None and call.type == "step"
            if call and not self._workflow.is_over:
                return "running" if is_step else "waiting"
            return "unknown" if is_step else "cancelled"
        if not (made := self._calls.get(step.key)):
            return "waiting" if step.key in state.held else "closed"
        has_begun = made.started or made.child
        if not any(made is each for each in (*state.step, *state.parked)):
            return "unknown" if has_begun else "not run"
        if made.waiting:
            return "waiting"
        return "running" if has_begun else "queued"

    def _add(self, type: Type, name: str, words: Words | None = None, key: str = "") -> Step:
        index = self._state.length
        step = Step(key=key or str(index), index=index, type=type, at=self._at, person=self._person)
        step.name, step.words = name, words or step.words
        self._steps[step.key] = step
        return self._touch(step)

    def _touch(self, step: Step) -> Step:
        """Put a step on the page if the entry that is being read is, wherever the step began."""
        if self._state.length in self._shown:
            self._on_page.add(step.key)
        return step

    def _in_chat(self, step: Step) -> Step:
        if step.person not in self._unposted:
            step.audience = "chat"
        return step

    def _prompt(self, entry: e.Prompted) -> None:
        self._said = []
        self._unposted.discard(entry.person)
        if entry.where and not entry.where.channel:
            self._unposted.add(entry.person)
        files = [media.name for media in entry.media]
        words = Words(entry.text, entry.context, files=files, speaker=entry.speaker)
        step = self._in_chat(self._add("message", "", words))
        step.opens = bool(entry.where and entry.where.message)

    def _respond(self, entry: e.Responded) -> None:
        message, usage = entry.message, entry.usage
        step = self._in_chat(
            self._add("answer", entry.model, Words(message.text, message.thinking))
        )
        self._said.append(step)
        step.remark = "" if entry.stop == "done" else entry.stop.replace("_", " ")
        if usage:
            step.tokens, step.cost = usage.input_tokens + usage.output_tokens, usage.cost
        for made in self._state.step:
            self._calls[made.ref] = made
            words = Words(arguments=made.call.arguments, unknown_tool=made.call.name)
            self._add("call", "", words, made.ref)

    def _follow(self, entry: e.ToolStarted | e.ToolFinished | e.TaskStarted | e.Asked) -> None:
        step = self._touch(self._steps.get(entry.call) or self._add("call", "", key=entry.call))
        match entry:
            case e.ToolStarted():
                self._started[step.key], step.name = entry.at, entry.tool
                step.words = replace(step.words, arguments=entry.arguments)
            case e.TaskStarted():
                step.name, step.child, step.agent = "task", entry.child, entry.agent
            case e.Asked():
                for ask in entry.asks:
                    step.name, self._asks[ask.id] = step.name or ask.tool, step
                    step.on_card |= ask.type in ("approval", "question")
            case e.ToolFinished():
                step.state = fold.outcome_of(entry)
                if entry.is_error and step.decisions and step.key not in self._started:
                    step.state = "not run"
                files = [media.name for media in (*entry.media, *entry.unseen)]
                step.words = replace(
                    step.words, text=entry.text, files=files, unknown_tool=entry.tool
                )
                self._time(step)

    def _follow_workflow(self, entry: e.CallStarted | e.CallFinished) -> None:
        post = next((each for each in self._posts if each.about == entry.name), None)
        if post and entry.type == "receipt" and isinstance(entry, e.CallFinished):
            self._posts.remove(post)
            if entry.status != "done":
                post.state, post.words = "not delivered", replace(post.words, text=entry.text)
            return
        if not (step := self._steps.get(entry.call)):
            name = _WORKFLOW_CALLS.get(entry.type, entry.type)
            step = self._add("call", name, Words(arguments=entry.arguments), entry.call)
            if entry.type in _AT_A_PLACE:
                step.about = entry.name
            elif entry.type == "step":
                step.name = entry.name
            elif entry.type != "approve":
                step.name = f"{name} {entry.name}".strip()
        self._touch(step)
        if isinstance(entry, e.CallStarted):
            step.state, self._asks[entry.key], self._started[step.key] = "", step, entry.at
            return
        step.state = "cancelled" if entry.status == "dropped" else entry.status
        self._time(step)
        if entry.type in _POSTS and entry.status == "done":
            self._posts.append(step)
        elif entry.text != "null":
            step.words = replace(step.words, text=entry.text)

    def _time(self, step: Step) -> None:
        if step.key in self._started:
            step.seconds = max(self._at - self._started[step.key], 0)

    def _decide(self, entry: e.Decided) -> None:
        self._said = []
        call = self._asks.get(entry.ask)
        steps = [self._touch(call)] if call else []
        if call and self._workflow.start:
            call.state = "done"
        elif not call or self._state.progress.start == self._state.length:
            # The conversation had moved on, so this is what the next answer follows from.
            steps.append(self._add("note", f"Decision on {call.name}" if call else "Decision"))
        for step in steps:
            step.decisions.append((entry.verb, entry.deciders))
        if entry.text:
            steps[0].words = replace(steps[0].words, reasons=[*steps[0].words.reasons, entry.text])

    def _end(self, entry: e.TurnEnded) -> None:
        said, self._said = self._said, []
        if said:
            said[-1].turn_end = self._state.length
        if entry.status not in ("completed", "suspended"):
            name = f"{'Workflow' if self._workflow.start else 'Turn'} {entry.status}"
            step = self._in_chat(self._add("note", name, Words(entry.reason)))
            step.state = "failed" if entry.status == "failed" else ""
        elif self._workflow.is_over:
            self._add("note", "Workflow completed")
        state = "not yet delivered" if entry.at in self._deliveries.queued else ""
        if why := self._deliveries.refusals.get(entry.at):
            state, key = state or "not delivered", f"{self._state.length}-reply"
            self._add("note", "The reply was not delivered", Words(why), key).state = "failed"
        for step in said:
            step.state = state if step.words.text.strip() else ""

    def _note(self, entry: e.Entry) -> None:
        match entry:
            case e.WorkflowStarted():
                self._add("message", "", Words(entry.text or entry.handler))
            case e.Reverted():
                self._add("note", f"Reverted to entry {entry.to}")
            case e.Compacted():
                name = f"Compacted, which freed {entry.freed_tokens:,} tokens"
                self._add("note", name, Words(entry.summary)).person = ""  # it holds everybody's
            case e.TaskFinished():
                self._said = []
                name = f"Background task of {entry.agent}: {entry.status}"
                self._add("note", name, Words(entry.text))
            case e.Warned():
                self._in_chat(self._add("note", "Warning", Words(entry.text)))
            case e.Nudged():
                self._add("note", "Nudge", Words(entry.text))
            case e.Exited():
                self._add("note", f"Exit: {entry.status}", Words(entry.message))
            case e.ShellRan():
                is_new = entry.status is None
                name = "Shell command" if is_new else f"Exit status {entry.status}"
                step = self._add("note", name, Words(entry.command if is_new else entry.text))
                step.person = step.about = entry.person
                step.audience = "operator"
