"""Changes a file's text while keeping its line ends, its BOM and bytes that are not UTF-8."""

import re
from collections.abc import Sequence
from typing import Self

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.tools.workspace.calls import Replacement
from trunkline.bindings.values import value_class

MAX_FILE = 20 * 1024 * 1024
"""The largest file that the file tools read or make."""

_BOM = "\ufeff"


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192]


@value_class
class Text:
    """A file as a model sees it, and what it takes to write that back unharmed."""

    body: str
    """With no BOM, and with \\n for every line end."""
    ends: Sequence[str]
    """What each \\n of the body stands for."""
    bom: str = ""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        text = data.decode(errors="surrogateescape")
        body = text.removeprefix(_BOM).replace("\r\n", "\n")
        if "\r\n" in text:
            ends = ["\r\n" if line.endswith("\r") else "\n" for line in text.split("\n")[:-1]]
        else:
            ends = ["\n"] * body.count("\n")
        return cls(body, ends, _BOM if text.startswith(_BOM) else "")

    def encode(self) -> bytes:
        text = self.body
        if "\r\n" in self.ends:
            lines = zip(text.split("\n"), [*self.ends, ""], strict=True)
            text = "".join(line + end for line, end in lines)
        return (self.bom + text).encode(errors="surrogateescape")

    def end_near(self, line: int) -> str:
        """Return the line end for a new line at this index."""
        return self.ends[min(line, len(self.ends) - 1)] if self.ends else "\n"


def rewrite(old: Text, content: str) -> Text:
    """Write new content in the old file's conventions, unless it brings its own."""
    new = Text.decode(content.encode())
    ends = new.ends if "\r\n" in new.ends else [old.end_near(0)] * len(new.ends)
    return Text(new.body, ends, old.bom or new.bom)


def substitute(text: Text, edit: Replacement) -> Text:
    """Make one edit, or raise a `ToolError` that says how to put it right."""
    old, new = (part.replace("\r\n", "\n") for part in (edit.old_string, edit.new_string))
    if old == new:
        raise ToolError("old_string and new_string are the same.")
    first = text.body.find(old)
    if first < 0:
        raise ToolError(f"old_string is not in the file. {_why_missing(text.body, old)}")
    if not edit.replace_all and text.body.find(old, first + 1) >= 0:
        raise ToolError(
            "old_string occurs more than once. Include more of the lines around it, "
            "or set replace_all."
        )
    if len(text.body) + text.body.count(old) * (len(new) - len(old)) > MAX_FILE:
        raise ToolError("The result would be over 20 MiB, the limit for a file.")
    kept = text.body.split(old)
    removed, added = old.count("\n"), new.count("\n")
    ends: list[str] = []
    at = 0
    for piece in kept[:-1]:
        start = at + piece.count("\n")
        ends += text.ends[at : start + min(removed, added)]
        at = start + removed
        ends += [text.end_near(at)] * (added - removed)
    return Text(new.join(kept), [*ends, *text.ends[at:]], text.bom)


def _why_missing(body: str, old: str) -> str:
    if re.match(r"\d+\t", old):
        return "Leave out the line numbers that read shows."
    if "\ufffd" in old:
        return "\ufffd stands for bytes that are not UTF-8: match the text beside them."
    if "".join(old.split()) in "".join(body.split()):
        return "It is there with other whitespace: copy the spaces and tabs exactly."
    return "Read the file again, and copy the text exactly."
