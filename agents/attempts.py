"""Makes one model call, with retries and then fallbacks, and meters each attempt."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from trunkline.agents.events import Retrying, TextDelta, ThinkingDelta
from trunkline.agents.log.entries import MediaDropped, ReasoningDropped
from trunkline.agents.messages import NO_USAGE, Usage, without_raw, without_refused_media
from trunkline.agents.meter import Estimate, LimitReached, Purpose
from trunkline.agents.models.errors import ContextOverflow, MediaRefused, ModelError, StaleThinking
from trunkline.agents.models.protocol import Delta, Model, ModelInfo, Request, Response
from trunkline.agents.tokens import Size
from trunkline.agents.turn import Turn
from trunkline.bindings.backoff import pause_after
from trunkline.bindings.errors import Unavailable

logger = logging.getLogger(__name__)

ATTEMPTS = 3
FIRST_WAIT = 0.5
LONGEST_WAIT = 60
SHORT_WAIT = 5
"""The longest wait when there is something better to do: a fallback, or giving the turn back."""

InputSize = Callable[[ModelInfo], Size]
"""The size of a request's input, for a given model."""


class Outage(Unavailable):
    """No model answered, and waiting should help. The turn is left running, to be advanced later.

    Only a turn that has `patience` raises it. Any other fails with the `ModelError`.
    """

    def __init__(self, error: ModelError) -> None:
        super().__init__(str(error))
        self.retry_after = error.retry_after or 0


class Unfinished(Response):
    """An answer that a budget has cut off, and that the next step is to go on with."""


async def call_model(
    turn: Turn, request: Request, size: InputSize, purpose: Purpose
) -> tuple[str, Response]:
    """Ask the models in turn. Return the name of the one that answered, and its priced answer."""
    errors: list[ModelError] = []
    refusal = None
    for tried, model in enumerate(turn.assignment.models, 1):
        name, has_fallback = model.info.name, tried < len(turn.assignment.models)
        try:
            response = await _persist(turn, model, request, size, purpose, has_fallback)
        except (ContextOverflow, LimitReached):
            if not refusal:
                raise
        except ModelError as error:
            errors.append(error)
            if has_fallback or refusal:
                _start_over(turn, str(error))
        else:
            if response.stop != "refused" or not has_fallback:
                return name, response
            refusal = name, response
            _start_over(turn, f"The model {name} declined to answer.")
    if refusal:  # it has to be recorded, or what was refused would be sent again
        return refusal
    outages = (Outage(error) for error in errors if error.outage)
    outage = min(outages, key=lambda each: each.retry_after, default=None)
    if outage and outage.retry_after < turn.patience:
        _start_over(turn, str(outage))
        await turn.journal.log.flush()  # which gives the last reservation back
        raise outage
    raise errors[-1]


async def _persist(
    turn: Turn,
    model: Model,
    request: Request,
    size: InputSize,
    purpose: Purpose,
    has_fallback: bool,
) -> Response:
    attempt = 0
    while True:
        attempt += 1
        try:
            async with turn.model_calls:
                return await _attempt(turn, model, request, size(model.info), purpose)
        except ModelError as error:
            logger.warning("%s: %s %s", turn.journal.log.id, error, error.detail)
            has_choice = has_fallback or (error.outage and turn.patience)
            wait, longest_wait = error.retry_after, SHORT_WAIT if has_choice else LONGEST_WAIT
            if wait is None:
                wait = pause_after(attempt, first=FIRST_WAIT, longest=longest_wait)
            stale = isinstance(error, StaleThinking)
            unreadable = isinstance(error, MediaRefused) and bool(request.blobs)
            if attempt == ATTEMPTS or wait > longest_wait:
                raise
            if not (stale or unreadable or error.retryable):
                raise
            _start_over(turn, str(error))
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
    turn: Turn, model: Model, request: Request, size: Size, purpose: Purpose
) -> Response:
    def on_delta(delta: Delta) -> None:
        reservation.received(len(delta.text.encode(errors="replace")))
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
            input_tokens=size.most,
            uncounted=size.uncounted,
            output_tokens=min(request.max_output, model.info.max_output),
            continuable=purpose == "step" and request.may_call and not request.schema,
        )
    )
    used: Usage | None = NO_USAGE
    failure = None
    try:
        await turn.journal.log.flush()
        if reservation.max_output != request.max_output:
            request = replace(request, max_output=reservation.max_output)
        async with reservation.under_way():
            used = None  # from here on, the provider may bill us whatever happens
            response = await model.respond(request, on_delta)
            used = response.usage
            reservation.received(sum(len(call.arguments) for call in response.message.calls))
    except ModelError as error:
        # An overload that is told in the stream is the same refusal as one told by the status.
        turned_away = error.no_output and error.outage
        used = error.usage or (None if error.maybe_billed and not turned_away else NO_USAGE)
        failure = error
        raise
    finally:
        settled = reservation.settle(used, failure)
        turn.spent += settled
    kind = Unfinished if response.stop == "cut_off" and reservation.to_be_continued else Response
    return kind(response.message, settled if response.usage else None, response.stop)


def _start_over(turn: Turn, reason: str) -> None:
    turn.draft.clear()
    turn.emit(Retrying(reason))
