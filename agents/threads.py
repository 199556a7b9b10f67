"""Runs blocking work that may take long, or never end."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


async def detached(work: Callable[[], T], *, name: str) -> T:
    """Run `work` in a thread of its own. Those of `to_thread` are few, and exit waits for them."""
    future: Future[T] = Future()

    def run() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(work())
        except StopIteration as error:  # an asyncio future cannot hold one, and would never end
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name=name, daemon=True).start()
    return await asyncio.wrap_future(future)
