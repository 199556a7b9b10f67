"""Finds the thinking and the tool calls that a server left, unparsed, at the start of a text."""

import re
from collections.abc import Collection

from trunkline.agents.messages import Usage
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.protocol import Delta

_THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_CALLS = (
    *("<tool_call>", "<tool_calls>", "<TOOLCALL>", "<minimax:tool_call>", "<seed:tool_call>"),
    *("<function=", "<function_call>", "<function_calls>", "[TOOL_CALLS]", "[TOOL_REQUEST]"),
    *("<|python_tag|>", "<|tool_call>", "<|tool_call|>", "<|tool_call_start|>"),
    *("<|tool_calls_section_begin|>", "<\uff5ctool▁calls▁begin\uff5c>", "<\uff5cDSML\uff5c"),
)
# After the tag, a call has a bracket or a tool's name and a bracket. A sentence about it has words.
_TAGGED_CALL = re.compile(
    rf"(?:{'|'.join(map(re.escape, _CALLS))})\s*+[\w.:-]*+\s*+(?:[\[({{<>]|$)"
)
# Llama writes no tag at all.
_BARE = '{"name"'
_BARE_CALL = re.compile(_BARE + r': ?"([^"]+)",\s*"(?:arguments|parameters)":')


class Opening:
    """Reads an answer in pieces, and holds back what may turn out to be thinking or a call."""

    def __init__(self, tools: Collection[str] = ()) -> None:
        """Take the names of `tools`. Bare JSON counts as a call only if it names one."""
        self.wrote_call = False
        """Whether the text was a tool call, once it has ended."""
        self._tools = tools
        self._calls = (*_CALLS, _BARE) if tools else _CALLS
        self._held: list[str] = []
        self._closing = ""
        """The tag that ends the thought under way."""
        self._thought = self._in_call = self._in_words = False

    def feed(self, piece: str, *, whole: bool = False) -> list[Delta]:
        """Take a piece, and return what to show. In a `whole` text, an unclosed tag is words."""
        if self._in_words:
            return [Delta(piece)]
        self._held.append(piece)
        if self._in_call:
            return []
        text = "".join(self._held)
        if self._closing:
            return self._think(text)
        start = text.lstrip()
        for tag, closing in _THOUGHTS.items():
            if start.startswith(tag) and not self._thought and (closing in start or not whole):
                self._closing, self._thought = closing, True
                return self._think(start.removeprefix(tag))
        self._held = [start if self._thought else text]
        self._in_call = start.startswith(self._calls)
        if self._in_call or any(tag.startswith(start) for tag in (*_THOUGHTS, *self._calls)):
            return []
        self._in_words = True
        return [Delta(self._held.pop())]

    def end(self) -> list[Delta]:
        """Return what was held back, unless it is a call."""
        text, self._held = "".join(self._held), []
        self.wrote_call = self._in_call and self._is_call(text.lstrip())
        return [Delta(text, bool(self._closing))] if text and not self.wrote_call else []

    def _think(self, text: str) -> list[Delta]:
        thought, closed, rest = text.partition(self._closing)
        if closed:
            self._closing, self._held = "", []
            after = self.feed(rest)
        else:
            cut = thought.rfind(self._closing[0])
            if cut < 0 or not self._closing.startswith(thought[cut:]):
                cut = len(thought)
            thought, self._held, after = thought[:cut], [thought[cut:]], []
        return [Delta(thought, thinking=True), *after] if thought else after

    def _is_call(self, text: str) -> bool:
        if bare := _BARE_CALL.match(text):
            return bare[1] in self._tools
        return bool(_TAGGED_CALL.match(text))


def unparsed_call(model: str, usage: Usage | None) -> ModelError:
    """Return the error for a call written as text. Asked again, a model often gets it right."""
    return ModelError(
        f"The model {model} wrote a tool call as plain text, so nothing was run. "
        "Its server may not be set up to parse tool calls.",
        retryable=True,
        maybe_billed=True,
        usage=usage,
    )
