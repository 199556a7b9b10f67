"""Calling a function that somebody else wrote."""

import asyncio
import inspect
import logging
from functools import partial

from trunkline.agents.threads import detached
from trunkline.bot.errors import Refused

logger = logging.getLogger(__name__)


class Broke(Exception):
    """The function raised, or ran out of time. The log has the details."""


def is_generator(function: object) -> bool:
    """Whether calling it would run none of its body."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


async def call_within(seconds: float, call: partial[object], subject: str) -> object:
    """Run it, in a thread unless it is async. It raises only `Refused` and `Broke`."""
    try:
        async with asyncio.timeout(seconds) as limit:
            is_async = inspect.iscoroutinefunction(call)
            value = call() if is_async else await detached(call, name=subject)
            return await value if inspect.isawaitable(value) else value
    except Refused as refusal:
        raise Refused(str(refusal).strip() or "That is not allowed.") from None
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # One that calls sys.exit, or awaits something cancelled, must not take us with it.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        if limit.expired():
            logger.error("%s did not finish in %g s.", subject, seconds)
            raise Broke(f"did not finish in {seconds:g} s") from None
        logger.exception("%s failed.", subject)
        raise Broke(f"failed with {type(error).__name__}") from None
