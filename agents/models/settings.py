"""Declares the `[providers.NAME]` and `[models."PROVIDER/NAME"]` tables."""

from collections import deque
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from trunkline.agents.models.protocol import Price
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Secret, Settings, Word

Api = Literal["chat", "responses", "messages"]

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_KEYS_KEPT = 200  # at the default pace, more than the 12 hours that a cloud's key lasts


def _address(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        raise ValueError("it should be an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc:
        raise ValueError("it must not hold a user or a password; put the key in api_key")
    return url


def _alias(alias: str) -> str:
    if not alias[:1].isalnum() or "/" in alias or " " in alias or not alias.isprintable():
        raise ValueError("it should be one word without a slash, such as fast")
    if alias.lower() == "reset":
        raise ValueError("`/model reset` clears a choice, so pick another word")
    return alias


def _through_shell(command: object) -> object:
    return ("/bin/sh", "-c", command) if isinstance(command, str) else command


class ProviderSettings(Settings):
    """A server of models. A table named after a built-in provider changes only what it gives."""

    base_url: Annotated[str, AfterValidator(_address)] | None = None
    """The address before `/chat/completions`, `/responses` or `/messages`. A bare host, or one
    with `/anthropic`, gets `/v1`. A provider of your own needs it."""
    api_key: Secret | None = None
    """Sent as a bearer token. The `messages` wire tries `x-api-key` first."""
    api_key_command: Annotated[tuple[str, ...], BeforeValidator(_through_shell)] = ()
    """In place of `api_key`, for a key that expires: a command that prints one. It is a line for
    the shell, or a list of a program and its arguments."""
    api_key_seconds: Seconds = 240
    """How long a key from `api_key_command` is used before the command is run again."""
    api: Word[Api] = "chat"
    """The wire: chat completions, OpenAI's Responses or Anthropic's Messages."""
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Secret] = {}  # noqa: RUF012
    """Sent with every request, for a server that wants its key under another name."""
    max_tokens_field: Word[Literal["max_tokens", "max_completion_tokens"]] = "max_tokens"
    """The output cap's name on the `chat` wire. OpenAI refuses the first, and Ollama ignores the
    second."""
    cache_key: bool = False
    """Whether the `chat` wire sends `prompt_cache_key`, which strict servers refuse."""
    pdfs: bool = True
    """Whether a model with vision gets PDFs as well as images. Turn it off for vLLM."""
    reports_cost: bool = False
    """Whether it is a gateway that tells each call's cost, so that a budget needs no price."""
    connect_seconds: Seconds = 10
    """The deadline for connecting, and for `api_key_command`."""
    silence_seconds: Seconds = 300
    """The longest wait for the next byte. Reasoning can be silent for minutes."""
    total_seconds: Seconds = 1200
    """The deadline for one whole attempt."""

    _fetched_keys: deque[str] = PrivateAttr(default_factory=lambda: deque(maxlen=_KEYS_KEPT))

    @property
    def fetched_keys(self) -> deque[str]:
        """What `api_key_command` has printed. It is kept here, where every redactor can see it."""
        return self._fetched_keys

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.api_key and self.api_key_command:
            raise ValueError("give api_key or api_key_command, not both")
        if "api_key_seconds" in self.model_fields_set and not self.api_key_command:
            raise ValueError("api_key_seconds has no effect without api_key_command")
        return self


class ModelSettings(Settings):
    """One model. What is left out comes from what is known of its family."""

    alias: Annotated[str, AfterValidator(_alias)] | None = None
    """One word to use in place of the name, in any letter case."""
    context: int | None = Field(default=None, gt=0)
    """The window, in tokens. Default: by family."""
    max_output: int | None = Field(default=None, gt=0)
    """The cap on one answer, reasoning included. Default: by family, at most a quarter of
    `context`."""
    price: Price | None = None
    """USD for a million tokens: `input`, `output`, and optionally `cache_read` and `cache_write`.
    Default: the price table's."""
    vision: bool | None = None
    """Whether it reads images and PDFs, or is told only their names. Default: by family."""
    tools: bool | None = None
    """Without them it is offered no tools, and reads earlier calls as text. Default: `true`."""
    fallback: str | None = None
    """The model or alias to try when this one fails. It may have a fallback of its own."""
    role: Word[Role] = "member"
    """The least role that may use it."""

    @model_validator(mode="after")
    def _room_for_input(self) -> Self:
        if self.context and self.max_output and self.max_output >= self.context:
            raise ValueError("max_output must be less than context, which holds the input too")
        return self
