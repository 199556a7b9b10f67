"""How a process that is all ours runs its event loop."""

import asyncio
import gc
import sys
from collections.abc import Coroutine

import uvloop

_YOUNG_OBJECTS = 100_000
"""Allocations between two collections. At Python's 700, a burst is walked again and again."""


def run(main: Coroutine[object, object, None]) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    # httpx does without its own command line if that will not load, which takes 0.1 s.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main)
