"""Sets up a process of our own: its event loop, and its log on stderr.

The log holds no secrets, and no escape codes that could harm a terminal.
"""

import asyncio
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import TextIO, TypeVar

import uvloop

from trunkline.adapters.terminal.text import harmless
from trunkline.bindings.errors import ConfigError
from trunkline.bot.app.assembly import read_catalog, redactor
from trunkline.bot.config.load import Config
from trunkline.bot.engine import logs
from trunkline.bot.services.events import BotEvent, LogStored

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LEVELS = ("debug", "info", "warning", "error")
_FORMATS = ("text", "json")
_YOUNG_OBJECTS = 100_000
"""Allocations between two collections. At Python's 700, a burst is walked again and again."""


def run(main: Coroutine[object, object, T]) -> T:
    gc.freeze()  # what has been imported stays, so no collection need walk it
    gc.set_threshold(_YOUNG_OBJECTS)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(main)


def log_to_stderr(config: Config, *, service: bool) -> None:
    """Set up the log. A service logs what it does, with times, and a command only what fails."""
    level = _choice("TRUNKLINE_LOG", _LEVELS, "info" if service else "warning")
    redact = redactor(config, read_catalog(config))
    handler = _Handler()
    handler.setFormatter(_Json(redact) if is_structured() else _Text(redact, service=service))
    # Libraries stay at WARNING: below that they log addresses and bodies, tokens included.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("trunkline").setLevel(level.upper())


def is_structured() -> bool:
    return _choice("TRUNKLINE_LOG_FORMAT", _FORMATS, "text") == "json"


def log_turn(event: BotEvent) -> None:
    """Log the end of each turn, with its usage as fields of their own."""
    if not (isinstance(event, LogStored) and event.result):
        return
    session, result, usage = event.session, event.result, event.result.usage
    fields = {
        "status": result.status,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost_usd": None if usage.cost is None else float(usage.cost),
    }
    logger.info("%s: a turn ended as %s.", session, result.status, extra={"turn": fields})


def _choice(variable: str, choices: tuple[str, ...], default: str) -> str:
    chosen = os.environ.get(variable, "").strip().lower() or default
    if chosen not in choices:
        raise ConfigError(f"{variable} should be one of {', '.join(choices)}.")
    return chosen


class _Handler(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # `chat` swaps it, to print above what it is drawing
        super().emit(record)


class _Text(logging.Formatter):
    def __init__(self, redact: Callable[[str], str], *, service: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s" if service else None)
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return harmless(self._redact(super().format(record)))


class _Json(logging.Formatter):
    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        """Redact each text before encoding it, since a JSON escape could disguise a secret."""
        texts = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "conversation": logs.conversation.get(),
            "session": logs.session.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
        }
        line = {name: self._redact(text) for name, text in texts.items() if text}
        return json.dumps({**line, **getattr(record, "turn", {})})
