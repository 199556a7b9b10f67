"""A scripted reply, made ready for one request."""

from dataclasses import dataclass
from enum import Enum

from trunkline.bot.testing.model.script import Asked, Call, Json, Reply


class Cue(Enum):
    """A place among a stream's events at which the server may wait or stop."""

    PAUSE = "between two pieces of text"
    HOLD = "after half of the text"
    END = "before the closing events"


Event = Json | Cue | str


@dataclass(frozen=True, slots=True)
class Answer:
    """What a wire needs to write its events."""

    asked: Asked
    reply: Reply
    number: int
    """Counts the server's requests, to make IDs from."""
    input_tokens: int
    output_tokens: int

    @property
    def calls(self) -> list[Call]:
        """The calls, each with an ID and its arguments as text."""
        return [
            Call(call.name, call.json, id=f"call_{self.number}_{n}" if call.id is None else call.id)
            for n, call in enumerate(self.reply.calls, 1)
        ]

    @property
    def cost(self) -> Json:
        """The field that a gateway adds to the usage."""
        return {} if self.reply.cost is None else {"cost": float(self.reply.cost)}

    def pieces(self) -> list[str | Cue]:
        """The text as deltas, with the cues between them."""
        text, count = self.reply.text, self.reply.pieces
        if self.reply.hold is None:
            return _paced(text, count)
        half = len(text) // 2
        return [
            *_paced(text[:half], count // 2),
            Cue.HOLD,
            *_paced(text[half:], count - count // 2),
        ]


def split(text: str, count: int = 2) -> list[str]:
    """The text in at most `count` pieces, none of them empty."""
    count = min(max(count, 1), len(text))
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]


def _paced(text: str, count: int) -> list[str | Cue]:
    paced: list[str | Cue] = []
    for piece in split(text, count):
        paced += [Cue.PAUSE, piece]
    return paced[1:]
