"""Defines the ways in which a model call fails."""

from trunkline.agents.messages import Usage
from trunkline.bindings.errors import TrunklineError


class ModelError(TrunklineError):
    """One attempt failed. The text is one plain sentence of ours, fit for a chat."""

    def __init__(
        self,
        message: str,
        *,
        detail: str = "",
        retryable: bool = False,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        no_output: bool = False,
        outage: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.detail = detail
        """What the provider said, for the log."""
        self.retryable = retryable
        self.retry_after = retry_after
        """The seconds that the provider asked us to wait."""
        self.maybe_billed = maybe_billed
        """Whether the provider may have started work: a timeout or a broken stream."""
        self.no_output = no_output
        """Whether the provider itself ended the stream before any text, thought or call."""
        self.outage = outage
        """Whether the provider is overloaded, rate-limited or down, which waiting will cure."""
        self.usage = usage
        """What the provider counted, if the answer came whole but was of no use."""


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


class StaleThinking(ModelError):
    """Replayed reasoning was refused, because what came before it has changed."""


class MediaRefused(ModelError):
    """An image or a PDF in the request was refused, as it would be in every later one."""
