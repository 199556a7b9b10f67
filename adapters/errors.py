"""Lists the ways in which a call to a platform fails. Each says whether to call again."""

from collections.abc import Iterator
from contextlib import contextmanager

from trunkline.bindings.errors import TrunklineError


class PlatformError(TrunklineError):
    """A platform failed. The text names the platform, and holds no token."""


class Misconfigured(PlatformError):
    """A token, scope or intent is wrong, so trying again is useless. The text names the fix."""


class TryLater(PlatformError):
    """The call had no effect: a rate limit, or no connection was made."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class OutcomeUnknown(PlatformError):
    """The call may have had its effect: a timeout, a cut connection or a 5xx."""


class Rejected(PlatformError):
    """The platform will never take this call, as when the bot was removed from the channel."""


class MessageGone(Rejected):
    """The message to edit no longer exists."""


@contextmanager
def repeatable() -> Iterator[None]:
    """Turns `OutcomeUnknown` into `TryLater`, for calls that do no harm when made twice."""
    try:
        yield
    except OutcomeUnknown as error:
        raise TryLater(str(error)) from None
