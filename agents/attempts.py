"""One model call, whatever it takes: retries, then fallbacks, each of them metered."""

import asyncio
import logging
import random
from collections.abc import Callable
from dataclasses import replace

from trunkline.agents.events import Retrying, TextDelta, ThinkingDelta
from trunkline.agents.log.entries import MediaDropped, ReasoningDropped
from trunkline.agents.messages import NO_USAGE, Usage, without_raw, without_refused_media
from trunkline.agents.meter import Estimate, Purpose
from trunkline.agents.models.errors import ContextOverflow, MediaRefused, ModelError, StaleThinking
from trunkline.agents.models.protocol import Delta, Model, ModelInfo, Request, Response
from trunkline.agents.turn import Turn

logger = logging.getLogger(__name__)

ATTEMPTS = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 60
LONGEST_WAIT_BEFORE_FALLBACK = 5

InputBound = Callable[[ModelInfo], int]
"""The most input tokens that a request can come to, for a given model."""


async def call_model(
    turn: Turn, request: Request, bound: InputBound, purpose: Purpose
) -> tuple[str, Response]:
    """The name of the model that answered, and its answer, with the cost filled in."""
    *preferred, last = turn.seat.models
    for model in preferred:
        try:
            return await _persist(
                turn, model, request, bound, purpose, LONGEST_WAIT_BEFORE_FALLBACK
            )
        except ContextOverflow:
            raise
        except ModelError as error:
            _start_over(turn, error)
    return await _persist(turn, last, request, bound, purpose, LONGEST_WAIT)


async def _persist(
    turn: Turn, model: Model, request: Request, bound: InputBound, purpose: Purpose, patience: float
) -> tuple[str, Response]:
    attempt = 0
    while True:
        attempt += 1
        try:
            return model.info.name, await _attempt(turn, model, request, bound, purpose)
        except ModelError as error:
            logger.warning("%s: %s %s", turn.journal.log.id, error, error.detail)
            wait = error.retry_after
            if wait is None:
                wait = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1)
            stale = isinstance(error, StaleThinking)
            unreadable = isinstance(error, MediaRefused) and bool(request.blobs)
            if attempt == ATTEMPTS or wait > patience:
                raise
            if not (stale or unreadable or error.retryable):
                raise
            _start_over(turn, error)
        if stale:
            turn.record(ReasoningDropped())
            request = replace(request, messages=without_raw(request.messages))
        elif unreadable:
            turn.record(MediaDropped())
            request = replace(request, messages=without_refused_media(request.messages))
        else:
            await turn.journal.log.flush()  # or the attempt's reservation is held while we wait
            await asyncio.sleep(wait)


async def _attempt(
    turn: Turn, model: Model, request: Request, bound: InputBound, purpose: Purpose
) -> Response:
    def on_delta(delta: Delta) -> None:
        if purpose != "step":
            return
        if delta.thinking:
            turn.emit(ThinkingDelta(delta.text))
        else:
            turn.draft.append(delta.text)
            turn.emit(TextDelta(delta.text))

    reservation = await turn.meter.reserve(
        Estimate(
            model=model.info,
            agent=turn.agent.name,
            purpose=purpose,
            input_tokens=bound(model.info),
            output_tokens=min(request.max_output, model.info.max_output),
        )
    )
    used: Usage | None = NO_USAGE
    try:
        await turn.journal.log.flush()
        used = None  # from here on, the provider may bill us whatever happens
        if reservation.max_output != request.max_output:
            request = replace(request, max_output=reservation.max_output)
        response = await model.respond(request, on_delta)
        used = response.usage
    except ModelError as error:
        used = None if error.maybe_billed else NO_USAGE
        raise
    finally:
        settled = reservation.settle(used)
        turn.spent += settled
    return Response(response.message, settled if response.usage else None, response.stop)


def _start_over(turn: Turn, error: ModelError) -> None:
    turn.draft.clear()
    turn.emit(Retrying(str(error)))
