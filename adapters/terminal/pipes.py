"""Talks to a script: it reads a message from each line, and prints only answers on stdout."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TextIO

from trunkline.adapters.markdown import is_escaped, unescape
from trunkline.adapters.messages import MenuEntry, Outgoing
from trunkline.adapters.terminal.text import harmless, listed


class Pipes:
    """Displays a conversation with no prompt, no colour and no redrawing."""

    def __init__(self) -> None:
        self._input: TextIO | None = None
        self._ended = sys.stdin is None or sys.stdout is None
        self._calls_told: dict[str, int] = {}

    async def read(self, menu: Sequence[MenuEntry]) -> str | None:
        if self._ended:
            return None
        # A read cannot be cancelled, so it gets a thread that exit does not wait for.
        line: Future[str] = Future()
        threading.Thread(target=self._read_into, args=(line,), daemon=True).start()
        return await asyncio.wrap_future(line) or None

    def waiting(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def preview(self, message_id: str, message: Outgoing) -> None:
        told = self._calls_told.get(message_id, 0)
        self._calls_told[message_id] = max(told, len(message.activity))
        await self._write(sys.stderr, "\n".join(message.activity[told:]))

    async def show(self, message_id: str, message: Outgoing) -> None:
        await self.preview(message_id, message)
        self.discard(message_id)
        await self._write(sys.stdout, _readable(message))
        await self._write(sys.stderr, listed(message.buttons))
        await self._write(sys.stderr, message.footer)

    def discard(self, message_id: str) -> None:
        self._calls_told.pop(message_id, None)

    async def spin(self) -> None:
        await asyncio.Event().wait()

    def _read_into(self, line: Future[str]) -> None:
        if not line.set_running_or_notify_cancel():
            return
        try:
            # Not sys.stdin: Python aborts at exit if a thread is still reading from that.
            self._input = self._input or open(  # noqa: SIM115
                sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False
            )
            line.set_result(self._input.readline())
        except OSError as error:
            line.set_exception(error)

    async def _write(self, stream: TextIO | None, text: str) -> None:
        if stream is None or self._ended or not text.strip():
            return
        try:
            # A slow reader, such as a pager, would otherwise stop the whole bot.
            await asyncio.to_thread(print, harmless(text).rstrip(), file=stream, flush=True)
        except BrokenPipeError:
            self._ended = stream is sys.stdout
            # Python flushes again at exit, and would complain.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, stream.fileno())
            os.close(nowhere)


def _readable(message: Outgoing) -> str:
    """Unescapes the bot's own words. A model's may be JSON or TeX, and stay as written.

    Only a turn's answer has a footer. The bot's words in one are the sentences that end it.
    """
    if not message.footer:
        return unescape(message.text)
    paragraphs, notes = message.text.split("\n\n"), list[str]()
    while paragraphs and paragraphs[-1].endswith(".") and is_escaped(paragraphs[-1]):
        notes.append(unescape(paragraphs.pop()))
    return "\n\n".join([*paragraphs, *reversed(notes)])
