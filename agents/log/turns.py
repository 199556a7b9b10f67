"""Works out which person's message led to each entry of a session's log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trunkline.agents.log import entries as e
from trunkline.agents.log.fold import standing


@dataclass(slots=True)
class Follower:
    """Tracks, entry by entry, which message a log is answering, and whose it is.

    A decision or a task's result goes on with the turn that waited for it.
    """

    start: int = 0
    """The index of the message that led to the last entry, or 0 if that was not seen."""
    person: str = ""
    _waiting: dict[str | int, tuple[int, str]] = field(default_factory=dict)

    def follow(self, index: int, entry: e.Entry | None) -> "Follower":
        match entry:
            case e.Prompted():
                self.start, self.person = index, entry.person
            case e.Asked():
                self._waiting |= {ask.id: (self.start, ask.person) for ask in entry.asks}
            case e.TaskStarted():
                self._waiting[entry.child] = self.start, self.person
            case e.Decided(ask=key) | e.TaskFinished(child=key):
                self.start, self.person = self._waiting.get(key, (0, ""))
        return self


def by_message(entries: Sequence[e.Entry]) -> Iterator[tuple[e.Prompted, dict[int, e.Entry]]]:
    """Yield each message that no revert took back, with all that came of it, by index."""
    turns, found = Follower(), dict[int, dict[int, e.Entry]]()
    for index in sorted(standing(entries)):
        entry = entries[index - 1]
        found.setdefault(turns.follow(index, entry).start, {})[index] = entry
    for start, own in found.items():
        if isinstance(prompt := own.get(start), e.Prompted):
            yield prompt, own
