"""What `trunkline run` prints, and its exit code."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from trunkline.adapters.terminal.text import harmless
from trunkline.agents.events import Event
from trunkline.agents.log.entries import Ask, Decided, Status
from trunkline.agents.messages import NO_USAGE, Usage
from trunkline.agents.result import Result
from trunkline.agents.schemas import unfenced
from trunkline.bot.engine.work import Options
from trunkline.bot.operations.printing import print_json

Form = Literal["json", "plain", "events"]

_CODES: dict[Status, int] = {"failed": 3, "cancelled": 4, "suspended": 5}


@dataclass(slots=True)
class Outcome:
    """A run may take several turns, when background tasks wake it. The last one decides."""

    form: Form
    options: Options = field(default_factory=Options)
    """Those of the turn that decides."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    session: str | None = None
    pending: list[Ask] = field(default_factory=list)
    _result: Result = field(default_factory=lambda: Result(status="completed"))
    _usage: Usage = NO_USAGE
    _warnings: list[str] = field(default_factory=list)

    def hear(self, session: str, news: Event | Result) -> None:
        if isinstance(news, Result):
            self._usage += news.usage
            self._warnings += news.warnings
            if "/" not in session:
                self._result = news
            return
        if isinstance(news, Decided) and not news.approved:
            self._warnings.append(f"A waiting call was denied. {news.text}".strip())
        if self.form == "events":
            with self._stopping_if_unread():
                print_json({"kind": news.kind, "session": session, **asdict(news)})

    def end(self, status: Status, reason: str) -> None:
        self._result = replace(self._result, status=status, reason=reason)

    def print(self) -> int:
        """Returns the exit code."""
        result = self._result
        if self.pending and result.status in ("completed", "suspended"):
            result = replace(result, status="suspended", reason=self._how_to_go_on())
        elif self.options.until_exit and result.status == "completed":
            result = replace(result, reason="The agent never called `exit`.")
        last_word = result.exit.message if result.exit and self.form == "plain" else ""
        for note in filter(None, (*self._warnings, result.reason, last_word)):
            print(harmless(note), file=sys.stderr)
        with self._stopping_if_unread():
            if self.form != "plain":
                kind = {"kind": "result"} if self.form == "events" else {}
                print_json({**kind, **self._fields(result)})
            elif text := result.text.encode(errors="replace").decode():
                print(harmless(text) if sys.stdout.isatty() else text, flush=True)
        if result.status in _CODES:
            return _CODES[result.status]
        if result.exit:
            return 0 if result.exit.status == "success" else 1
        return 2 if self.options.until_exit else 0

    @contextmanager
    def _stopping_if_unread(self) -> Iterator[None]:
        """As in `run --events | head`."""
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.stopping.set()

    def _fields(self, result: Result) -> dict[str, object]:
        usage, left = asdict(self._usage), result.exit
        checked = left.status == "success" if left else not self.options.until_exit
        structured = self.options.schema is not None
        has_output = structured and checked and result.status in ("completed", "exited")
        return {
            "status": result.status,
            "text": result.text,
            "output": _json(unfenced(result.answer)) if has_output else None,
            "exit": left and {"status": left.status, "message": left.message},
            "session": self.session,
            "cost_usd": usage.pop("cost"),
            "usage": usage,
            "error": result.reason if result.status == "failed" else None,
            "warnings": self._warnings,
            "pending": [
                {"id": a.id, "type": a.type, "tool": a.tool, "arguments": _json(a.arguments)}
                for a in self.pending
            ],
        }

    def _how_to_go_on(self) -> str:
        waits = "; ".join(f"{ask.tool} {ask.arguments[:200]}" for ask in self.pending)
        how = "--yes" if self.pending[0].type == "approval" else "ANSWER"
        return f"Waiting for: {waits}\nGo on with: trunkline run --session {self.session} {how}"


def _json(text: str) -> object:
    try:
        return json.loads(text.strip() or "{}")
    except ValueError:
        return None
