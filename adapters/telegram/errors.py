"""Turns a failed Bot API call into the error that says whether it may be made again."""

from collections.abc import Iterator
from contextlib import contextmanager

from telegram.error import TelegramError

from trunkline.adapters.errors import (
    MessageGone,
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
)

_GONE = ("message to edit not found", "message to delete not found", "message_id_invalid")
_NO_MEMBER = ("user not found", "member not found", "participant_id_invalid")


class NotConnected(TelegramError):
    """The request never left this machine."""


class Declined(TelegramError):
    """An answer other than success. The SDK's own errors drop the status, so we raise this."""

    def __init__(
        self,
        status: int,
        reason: str,
        retry_after: float | None = None,
        moved_to: int | None = None,
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after
        self.moved_to = moved_to


class BadToken(TelegramError):
    """Telegram does not know the token."""


class NotModified(Rejected):
    """The edit would change nothing."""


class NoSuchMember(Rejected):
    """The chat does not know the person."""


class BadMarkup(Rejected):
    """Telegram could not read the HTML, or it holds too much markup."""


class Moved(MessageGone):
    """The group has become a supergroup. What was posted in it can no longer be changed."""

    def __init__(self, to: int) -> None:
        super().__init__(f"The Telegram group has become the supergroup {to}.")
        self.to = to


class WebhookActive(TryLater):
    """Telegram cannot be polled while it has a webhook to call."""


@contextmanager
def translated(adapter: str) -> Iterator[None]:
    """Raise a `PlatformError` for whatever the SDK raises inside."""
    try:
        yield
    except TelegramError as error:
        raise _translate(error, adapter) from None


def _translate(error: TelegramError, adapter: str) -> PlatformError:
    match error:
        case BadToken():
            return Misconfigured(
                f"Telegram refused the token in adapters.{adapter}.token. "
                "Copy the current one from @BotFather."
            )
        case NotConnected():
            return TryLater(f"Telegram cannot be reached: {error}")
        case Declined(status=429):
            return TryLater("Telegram is limiting the bot's calls.", error.retry_after)
        case Declined(status=409) if "webhook is active" in error.message:
            return WebhookActive(
                f"A webhook was set, but adapters.{adapter} polls, so it is removed."
            )
        case Declined(status=409) if "setWebhook" in error.message:
            return TryLater("Another program is setting a webhook with this token.")
        case Declined(status=409):
            return TryLater("Another program is polling Telegram with this token. Stop one.")
        case Declined(moved_to=int(chat)):
            return Moved(chat)
        case Declined() if error.status < 500 and error.status != 408:
            return _rejection(error.message)(f"Telegram refused the call: {error}")
        case _:
            return OutcomeUnknown(f"Telegram gave no clear answer: {error}")


def _rejection(reason: str) -> type[Rejected]:
    # All of these are status 400, and differ only in their wording.
    reason = reason.lower()
    if "message is not modified" in reason:
        return NotModified
    if "can't parse entities" in reason or "entities_too_long" in reason:
        return BadMarkup
    if any(words in reason for words in _NO_MEMBER):
        return NoSuchMember
    return MessageGone if any(words in reason for words in _GONE) else Rejected
