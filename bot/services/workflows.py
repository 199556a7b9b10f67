"""Keeps the list of unfinished workflows, and makes the writes that wake one or stop it."""

from dataclasses import replace

from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import STOP
from trunkline.bot.engine.posts import plain, reply
from trunkline.bot.engine.work import Origin, Proceed, Work
from trunkline.bot.services.approvals.closing import the_bot
from trunkline.bot.services.audit import audited
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import KEEP, Erase, Record, Stored
from trunkline.bot.store.writes import Enqueue, Signal, Write


@value_class(kw_only=True)
class Unfinished:
    """Describes a workflow that runs or waits. All that it has done is in its session's log."""

    session: str
    title: str
    """What people call its handler, such as `/deploy`."""
    origin: Origin
    """The starter's. Its posts, cards and spending are there."""
    secret: str
    """Seeds the tokens of its mentions."""
    at: float

    @property
    def id(self) -> str:
        return SessionId.parse(self.session).delivery.channel

    @property
    def label(self) -> str:
        return f"{self.title} (workflow {self.id})"

    def enlist(self) -> Write:
        return _BY_CHANNEL.put(f"{self.origin.channel_id} {self.session}", b"")

    def unlist(self) -> Write:
        return _BY_CHANNEL.drop(f"{self.origin.channel_id} {self.session}")

    def wake(self) -> Enqueue:
        """Make the write that runs it again, with no news."""
        return Work(self.origin, Proceed(session=self.session)).enqueue(
            "turn", self.session, "wake"
        )


def session_of(id: str) -> str:
    return f"workflow:{id}@1"


async def in_channel(store: Store, channel: str) -> list[tuple[Stored[Unfinished], Unfinished]]:
    """List the workflows that were started in a channel, oldest first."""
    if await _BY_CHANNEL.get(store) is None:  # an earlier version may have left some unmarked
        marks = [each.value.enlist() async for each in WORKFLOWS.scan(store) if each.value]
        await store.commit([*marks, _BY_CHANNEL.put("", b"")])
    sessions = [each.name.split()[-1] async for each in _BY_CHANNEL.scan(store, f"{channel} ")]
    found = [(it, it.value) async for it in WORKFLOWS.read_each(store, sessions) if it.value]
    here = (pair for pair in found if pair[1].origin.channel_id == channel)
    return sorted(here, key=lambda pair: pair[1].at)


def stop_workflow(stored: Stored[Unfinished], who: Origin, why: str = "") -> list[Write]:
    """Make the writes that stop a workflow. Its last wake then closes whatever it has open.

    With `why`, a notice where it was started says so. That and the wake name only `who`, so that
    an erasure of the starter leaves them alone.
    """
    workflow = stored.value
    assert workflow
    there = replace(workflow.origin, person=who.person, name="")
    notice = plain(f"I have stopped {workflow.label}, because {why}.")
    return [
        *stored.drop(),
        workflow.unlist(),
        Signal(SessionId.parse(workflow.session).conversation, STOP, before=0),
        replace(workflow, origin=there).wake(),
        audited(who, "workflow", workflow.label, "running", "stopped"),
        *(reply(there, f"{workflow.session}/stopped", notice, aside=True) if why else ()),
    ]


def _stop_if_theirs(stored: Stored[Unfinished], person: str) -> tuple[list[Write], int]:
    if not stored.value or stored.value.origin.person != person:
        return [], 0
    who = the_bot(stored.value.origin)
    return stop_workflow(stored, replace(who, name=""), "the person who started it was erased"), 1


WORKFLOWS = Record(
    "workflow/",
    Unfinished,
    erase=Erase(remove=_stop_if_theirs, counted_as="workflows"),
    per_session=True,
)
"""By session. A workflow that has none does nothing more."""
_BY_CHANNEL = Record("workflow-in/", bytes, erase=KEEP)
"""Marks each under its channel and its session. The mark with no name says that none is missing."""
