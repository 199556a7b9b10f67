"""Turns Slack's and aiohttp's failures into ours, without their texts, which quote secret URLs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError

from trunkline.adapters.errors import (
    MessageGone,
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
)
from trunkline.adapters.slack.settings import WHERE_TO_FIND

BAD_TOKEN = (
    "account_inactive",
    "invalid_auth",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
)
BUSY = (
    "org_login_required",
    "ratelimited",
    "rate_limited",
    "service_unavailable",
    "team_added_to_org",
)
# Slack says of these that some of the operation may have succeeded.
BROKEN = ("fatal_error", "internal_error", "request_timeout")
NOT_INVITED = ("channel_not_found", "not_in_channel")


class SlackRefusal(Rejected):
    """Slack refused a call. It keeps Slack's code, since some are harmless to some callers."""

    def __init__(self, code: str) -> None:
        fix = " Invite the bot to the channel." if code in NOT_INVITED else ""
        super().__init__(f"Slack refused the request ({code}).{fix}")
        self.code = code


class MissingScope(Misconfigured):
    """The token lacks a scope, which some callers can do without."""


@contextmanager
def translated(adapter: str, key: str = "bot_token") -> Iterator[None]:
    """Raise a `PlatformError` for a failed call that was made with the config's token `key`."""
    try:
        yield
    except SlackApiError as error:
        raise _from_response(error.response, adapter, key) from None
    except aiohttp.ClientConnectorError as error:
        raise TryLater(f"Slack cannot be reached: {error}") from None
    except (aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        raise TryLater(f"Slack cannot be reached ({type(error).__name__}).") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise OutcomeUnknown(f"Slack did not answer ({type(error).__name__}).") from None


def from_status(status: int, headers: Mapping[str, str]) -> PlatformError:
    """Choose the error for a failure of which only the HTTP status is known."""
    if status == 429:
        return _busy("rate limit", headers)
    if 400 <= status < 500:
        return SlackRefusal(f"HTTP {status}")
    return OutcomeUnknown(f"Slack gave no usable answer (HTTP {status}).")


def _from_response(response: Any, adapter: str, key: str) -> PlatformError:
    if isinstance(response, aiohttp.ClientResponse):  # the SDK could not parse its body
        return from_status(response.status, response.headers)
    code = response.data.get("error") if isinstance(response.data, dict) else None
    if not code or response.status_code >= 500:
        return from_status(response.status_code, response.headers)
    if code in BAD_TOKEN:
        return Misconfigured(
            f"Slack refused adapters.{adapter}.{key} ({code}). Use {WHERE_TO_FIND[key]}."
        )
    if code == "missing_scope":
        fix = "Add it, and install the app again." if key == "bot_token" else "Make one with it."
        return MissingScope(
            f"Slack says that adapters.{adapter}.{key} lacks the scope {response['needed']}. {fix}"
        )
    if code in BUSY:
        return _busy(code, response.headers)
    if code in BROKEN:
        return OutcomeUnknown(f"Slack failed while it handled the request ({code}).")
    if code == "message_not_found":
        return MessageGone("The Slack message no longer exists.")
    if code == "edit_window_closed":  # the answer is better posted anew than lost
        return MessageGone("The workspace no longer lets this Slack message be edited.")
    return SlackRefusal(code)


def _busy(reason: str, headers: Mapping[str, str]) -> TryLater:
    seconds = headers.get("Retry-After", "")
    retry_after = float(seconds) if seconds.isdecimal() else None
    return TryLater(f"Slack asks the bot to wait ({reason}).", retry_after)
