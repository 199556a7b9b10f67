"""Lays a message out as styled lines: its tool calls, its Markdown, its choices, its footer."""

from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from trunkline.adapters.markdown.parser import cjk_emphasis
from trunkline.adapters.messages import Outgoing
from trunkline.adapters.terminal.choices import listed
from trunkline.adapters.terminal.text import harmless


class _WholeTable(TableElement):
    """Wraps a long word, where rich would cut it short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _ChatMarkdown(Markdown):
    """Markdown as chat means it: a line break is one, and `<pod-name>` is text."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "table_open": _WholeTable,
    }

    def __init__(self, text: str) -> None:
        # A link shows its address, so that its words cannot disguise where it leads.
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
        parser.use(cjk_emphasis)
        self.parsed = parser.disable(["image", "reference"]).parse(text)
        for block in self.parsed:
            for token in block.children or ():
                if token.type == "softbreak":
                    token.type = "hardbreak"


def lay_out(console: Console, message: Outgoing) -> list[Text]:
    """The message's lines, none of them wider than the console."""
    lines = _lines(console, Text(harmless("\n".join(message.activity)), "dim"))
    lines += _lines(console, _ChatMarkdown(harmless(message.text)))
    if message.final:
        lines += _lines(console, Text(listed(message.buttons), "bold"))
        lines += _lines(console, Text(harmless(message.footer), "dim"))
    return lines


def _lines(console: Console, part: Text | Markdown) -> list[Text]:
    lines: list[Text] = []
    for segments in Segment.split_lines(console.render(part)):
        # Again, since parsing decodes entities and the %1B in an address.
        line = Text.assemble(*((harmless(each.text), each.style or "") for each in segments))
        line.rstrip()
        if line or lines:
            lines.append(line)
    while lines and not lines[-1]:
        lines.pop()
    return lines
