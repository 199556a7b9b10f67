"""Talks to a person at a terminal, with a prompt and answers that are drawn as they grow."""

import asyncio
import sys
import termios
import tty
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from trunkline.adapters.markdown.parser import cjk_emphasis
from trunkline.adapters.messages import MenuEntry, Outgoing
from trunkline.adapters.terminal.prompt import Prompt
from trunkline.adapters.terminal.text import harmless, listed

FRAME_SECONDS = 0.08


class Screen:
    """Displays a conversation on a terminal.

    Lines that have scrolled away cannot be redrawn. So a preview shows only as much of its end as
    fits, and the whole message is printed once, when it is final.
    """

    def __init__(self, history: Path | None) -> None:
        self._console = Console(highlight=False)
        self._prompt = Prompt(history)
        self._previews: dict[str, Outgoing] = {}
        self._lines: dict[str, list[Text]] = {}
        self._changed: set[str] = set()
        self._spinner = Spinner("dots", Text("Ctrl+C stops it", "dim"), style="cyan")
        self._spinning = 0

    async def read(self, menu: Sequence[MenuEntry]) -> str | None:
        return await self._prompt.read(menu)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        live = Live(self, console=self._console, auto_refresh=False, transient=True)
        with _no_echo(), live:
            animation = asyncio.create_task(self._animate(live))
            try:
                yield
            finally:
                animation.cancel()
                await asyncio.wait([animation])
                for message_id, message in list(self._previews.items()):
                    await self.show(message_id, message)
                if not animation.cancelled():
                    animation.result()

    async def preview(self, message_id: str, message: Outgoing) -> None:
        self._previews[message_id] = message
        self._changed.add(message_id)

    async def show(self, message_id: str, message: Outgoing) -> None:
        lines = await asyncio.to_thread(lay_out, self._console, message)
        self.discard(message_id)
        if lines:
            self._console.print(Text("\n").join([*lines, Text()]), crop=False, soft_wrap=True)

    def discard(self, message_id: str) -> None:
        self._previews.pop(message_id, None)
        self._lines.pop(message_id, None)
        self._changed.discard(message_id)

    async def spin(self) -> None:
        self._spinning += 1
        try:
            await asyncio.Event().wait()
        finally:
            self._spinning -= 1

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Yield the part of the screen that is redrawn."""
        lines = [line for preview in self._lines.values() for line in preview]
        yield from lines[-max(console.height - 2, 1) :]
        if self._spinning:
            yield self._spinner

    async def _animate(self, live: Live) -> None:
        while True:
            if self._changed:
                message_id = self._changed.pop()
                lines = await asyncio.to_thread(lay_out, self._console, self._previews[message_id])
                if message_id in self._previews:
                    self._lines[message_id] = lines
            live.refresh()
            await asyncio.sleep(FRAME_SECONDS)


@contextmanager
def _no_echo() -> Iterator[None]:
    """Keep what is typed early for the next prompt. Echoed, it would displace the drawing."""
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


class _WholeTable(TableElement):
    """Wraps a long word, where rich would cut it short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _ChatMarkdown(Markdown):
    """Renders Markdown as chat means it: a line break is one, and `<pod-name>` is text."""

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
    """Lays out a message's tool calls, text, choices and footer, as lines that fit the console."""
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
