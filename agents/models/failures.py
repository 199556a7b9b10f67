"""Turns what a provider says of a failure into a `ModelError`."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from trunkline.agents.models.errors import ContextOverflow, MediaRefused, ModelError, StaleThinking

# Providers agree on neither statuses nor codes, so these are sought anywhere in the error.
_OVERFLOW = (
    "context_length_exceeded",
    "contextwindowexceedederror",
    "exceed_context_size_error",
    "maximum context length",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "exceeds the available context size",
    "longer than the model's context length",
    "input tokens exceed the configured limit",
    "exceeds the maximum number of tokens allowed",
    "maximum context limit",
    "maximum input length is",
    "input too long:",
    "`inputs` tokens + `max_new_tokens` must be",
    "maximum prompt length",
    "input is too long",
    "prompt too long",
    "exceeded max context length",
    "greater than the context length",
    "exceed model maximum",
    "context length exceeded",
    "context window exceeds limit",
    "exceeds model context window",
    "model_context_window_exceeded",
    "exceeded model token limit",
    "model_max_prompt_tokens_exceeded",
    "reduce the length of the messages",
    "range of input length should be",
    "prompt exceeds max length",
    "longer than the maximum model length",
    "context size has been exceeded",
)
_STALE = (
    "`signature` in `thinking` block",
    "`data` in `redacted_thinking` block",
    "bound to a different conversation",
    "blocks in the latest assistant message cannot be modified",
    "invalid_encrypted_content",
    "without its required",
    "thought signature",
)
_BAD_MEDIA = (
    "invalid_image",
    "invalid image",
    "invalid_file",
    "image_parse_error",
    "image_too_",
    "image_file_",
    "image_content_policy",
    "unsupported_image",
    "a valid image",
    "could not process image",
    "could not process pdf",
    "image exceeds",
    "image dimensions exceed",
    "the pdf specified",
    "pdf pages",
)
_NO_MONEY = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "organization_usage_limit_exceeded",
    "budget_exceeded",
    "billing_error",
    "credit balance is too low",
    "specified api usage limits",
    "specified workspace api usage limits",
    "perdayperproject",  # Gemini's daily quota, which its `retryDelay` does not lift
)
_FLAGGED = (
    "content_filter",
    "content filtering policy",
    "content_policy_violation",
    "contentpolicyviolationerror",
    "responsibleaipolicyviolation",
    "flagged as potentially violating",
    "requires moderation",
    "bio_policy",
    "cyber_policy",
    "data_inspection_failed",
    "content exists risk",
)
_SETTINGS = {
    "image input is not supported": "cannot read images; set vision = false for it",
    "does not support tools": "cannot call tools; set tools = false for it",
    "--enable-auto-tool-choice": "is served without tools; set tools = false for it",
    "does not support thinking": "cannot reason; ask for no `thinking` level",
    "support the effort parameter": "takes no effort; ask for no `thinking` level",
    "verified to generate reasoning": "takes a `thinking` level only from a verified organisation",
    "use /v1/responses": 'needs api = "responses" for its provider',
    "use 'max_completion_tokens'": 'needs max_tokens_field = "max_completion_tokens"',
}
_STATUSES = {
    401: "refused the API key; check the one that its provider was given",
    403: "refused access to this request",
    404: "was not found; check its name and the provider's base_url",
    408: "did not answer in time",
    409: "is busy",
    429: "is getting too many requests",
    503: "is unavailable",
    504: "did not answer in time",
    529: "is overloaded",
}
_STREAMED_STATUSES = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit": 429,
    "too_many_requests": 429,
    "overloaded": 529,
    "unavailable": 503,
    "insufficient_system_resource": 503,
    "server_error": 500,
    "api_error": 500,
    "timeout_error": 504,
    "invalid_": 400,
    "policy": 400,
    "image": 400,
    "data_residency": 400,
    "content_filter": 400,
}
# Gemini's wait. Its quotation marks are escaped if a gateway passes it on.
_RETRY_DELAY = re.compile(r'retryDelay\\*": ?\\*"(\d{1,6}(?:\.\d+)?)s')


class KeyRefused(ModelError):
    """The key is wrong, has expired, or came in a header that the server does not read."""


class BadRequest(ModelError):
    """The server did not take the request as it was written."""


class Flagged(ModelError):
    """A content filter stopped the call. The caller is given this as a refused answer."""


def refusal(model: str, status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """Return the error for an answer whose status is not 200."""
    error = _classify(model, status, body)
    request_id = headers.get("x-request-id") or headers.get("request-id")
    error.detail = f"HTTP {status}{f' ({request_id})' if request_id else ''}: {body}"
    error.retry_after = _retry_after(headers, body)
    error.maybe_billed = status in (504, 524)  # a gateway gave up on a model at work
    error.no_output = not error.maybe_billed
    if headers.get("x-should-retry") in ("true", "false"):
        error.retryable = headers["x-should-retry"] == "true"
        error.outage &= error.retryable
    return error


def interruption(model: str, said: object) -> ModelError:
    """Return the error for a failure reported under status 200."""
    fields = said if isinstance(said, dict) else {"type": said}
    code = str(fields.get("code"))
    kind = f"{fields.get('type')} {code}"
    status = next((status for sign, status in _STREAMED_STATUSES.items() if sign in kind), None)
    if len(code) == 3 and code.isdecimal():
        status = int(code)
    body = json.dumps(said, default=str)
    error = _classify(model, status or 500, body)
    error.detail = f"in the stream: {body}"
    error.retry_after = _retry_after({}, body)
    error.outage &= status is not None  # an unknown fault may lie in this one answer
    error.maybe_billed = error.retryable
    return error


def _classify(model: str, status: int, body: str) -> ModelError:
    text = body.lower()
    if '"tool_use_failed"' in text:  # first, since Groq quotes the call, which may say anything
        message = f"The model {model} wrote a tool call that its server refused."
        return ModelError(message, retryable=True)
    if "model_not_found" in text:
        status = 404
    if status == 403 and "expired" in text:  # AWS
        status = 401
    if "openrouter_in_flight_budget" in text:  # a 402 that passes once other calls have ended
        status = 429
    if status == 402 or any(sign in text for sign in _NO_MONEY):
        return ModelError(f"The account for {model} is out of credit or over its spending limit.")
    if status == 413 or any(sign in text for sign in _OVERFLOW):
        return ContextOverflow(f"The conversation is too long for {model}.")
    if any(sign in text for sign in _STALE):
        return StaleThinking(f"The model {model} refused its earlier reasoning.")
    for sign, advice in _SETTINGS.items():
        if sign in text:
            return BadRequest(f"The model {model} {advice}.")
    if any(sign in text for sign in _BAD_MEDIA):
        return MediaRefused(f"The model {model} could not read an image or a PDF.")
    if status in (400, 403, 422) and any(sign in text for sign in _FLAGGED):
        return Flagged(f"The content filter of {model} stopped the request.")
    if status in _STATUSES:
        what = _STATUSES[status]
    elif status < 400:
        what = "is not at that address; check the provider's base_url"
    else:
        what = "refused the request" if status < 500 else "failed on the provider's side"
    outage = status == 429 or status >= 500
    retryable = outage or status in (408, 409)
    kind = {400: BadRequest, 401: KeyRefused, 422: BadRequest}.get(status, ModelError)
    return kind(f"The model {model} {what}.", retryable=retryable, outage=outage)


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else None
