"""Lists the built-in providers, and works out each one's settings and key."""

import asyncio
import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from pydantic import ValidationError

from trunkline.agents.executors.process import run_process
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.settings import ProviderSettings
from trunkline.bindings.values import value_class

_MOST_READ = 2**14
_ONE_KEY = re.compile(rf"[!-~]{{1,{_MOST_READ}}}")


@value_class
class BuiltIn:
    """A provider that needs no table."""

    settings: Mapping[str, object] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    """The settings that it cannot do without, and the environment variable of each."""
    headers: Mapping[str, str] = field(default_factory=dict)
    pick: str | None = None
    """The model to use when there is a key and no config. Its price must be in the table."""


BUILT_IN: Mapping[str, BuiltIn] = {
    "anthropic": BuiltIn(
        {"base_url": "https://api.anthropic.com/v1", "api": "messages"},
        {"api_key": "ANTHROPIC_API_KEY"},
        pick="claude-sonnet-5-5",
    ),
    "openai": BuiltIn(
        {
            "base_url": "https://api.openai.com/v1",
            "api": "responses",
            "max_tokens_field": "max_completion_tokens",
            "cache_key": True,
        },
        {"api_key": "OPENAI_API_KEY"},
        pick="gpt-6.2-sol",
    ),
    "openrouter": BuiltIn(
        {"base_url": "https://openrouter.ai/api/v1"},
        {"api_key": "OPENROUTER_API_KEY"},
        pick="anthropic/claude-sonnet-5.5",
    ),
    "llmgateway": BuiltIn(
        {"max_tokens_field": "max_completion_tokens"},
        {"base_url": "LLM_GATEWAY_BASE_URL", "api_key": "LLM_GATEWAY_KEY"},
        headers={"x-litellm-include-cost-in-streaming-usage": "true"},
        pick="claude-sonnet-5-5",
    ),
    "ollama": BuiltIn({"base_url": "http://127.0.0.1:11434/v1", "pdfs": False}),
    "local": BuiltIn(),
}


@value_class
class Provider:
    """How to reach one provider."""

    name: str
    settings: ProviderSettings
    headers: Mapping[str, str]
    missing: str | None
    """An environment variable that it needs, and that is unset or unusable."""
    command: "KeyCommand | None" = None

    def secrets(self) -> list[str]:
        """Return its keys and the values of its configured headers."""
        held = [self.settings.api_key, *self.settings.headers.values()]
        fetched = self.command.fetched if self.command else ()
        return [*(secret.get_secret_value() for secret in held if secret), *fetched]


def read_provider(
    name: str, table: ProviderSettings | None, environ: Mapping[str, str]
) -> Provider:
    """Lay a table over the environment, and that over the built-in settings."""
    built_in = BUILT_IN.get(name, BuiltIn())
    given = table.model_dump(exclude_unset=True, exclude_none=True) if table else {}
    values = {**built_in.settings, **given}
    command = KeyCommand(name, table) if table and table.api_key_command else None
    missing = None
    for key, variable in built_in.variables.items():
        if key in given or (key == "api_key" and command):
            continue
        try:
            read = ProviderSettings.model_validate({key: environ.get(variable, "")})
        except ValidationError:
            missing = missing or variable
        else:
            values[key] = getattr(read, key)
    settings = ProviderSettings.model_validate(values)
    return Provider(name, settings, built_in.headers, missing, command)


class KeyCommand:
    """Runs a provider's `api_key_command`. Callers that ask during a run share its outcome."""

    def __init__(self, provider: str, settings: ProviderSettings) -> None:
        self.fetched = settings.fetched_keys
        self._provider = provider
        self._settings = settings
        self._key = ""
        self._renew_at = -math.inf
        self._failure: tuple[str, str] | None = None
        self._runs = 0
        self._running = asyncio.Lock()

    async def key(self, *, refused: str | None = None) -> str:
        """Return the current key, or fetch a new one if that is too old or the one `refused`."""
        runs = self._runs
        async with self._running:
            # The wall clock, since a key also ages while the machine sleeps.
            if runs == self._runs and (self._key == refused or time.time() >= self._renew_at):
                self._renew_at = -math.inf
                self._failure = await self._run()
                self._runs += 1
            if self._failure:
                what, detail = self._failure
                message = f"The api_key_command of {self._provider} {what}."
                raise ModelError(message, detail=detail, retryable=True)
            return self._key

    async def _run(self) -> tuple[str, str] | None:
        """Fetch a key, or say what went wrong: for the chat, and for the log."""
        settings = self._settings
        try:
            finished = await run_process(
                settings.api_key_command,
                cwd=Path(),
                env=os.environ,
                timeout=settings.connect_seconds,
                apart=True,
            )
        except (OSError, ValueError) as error:
            return "could not be started", str(error)
        printed = finished.output.strip()
        if finished.status == 0 and _ONE_KEY.fullmatch(printed):
            self._key, self._renew_at = printed, time.time() + settings.api_key_seconds
            if printed not in self.fetched:
                self.fetched.append(printed)
            return None
        # Whatever it printed may be a key, and `set -x` would repeat that on stderr.
        detail = bytes(finished.stderr)[:_MOST_READ].decode(errors="replace")
        for word in re.findall(r"[\w.~+/=-]{8,}", printed[:_MOST_READ]):
            detail = detail.replace(word, "[secret]")
        if finished.status is None:
            return "did not finish within connect_seconds", detail
        if finished.status:
            return f"failed with status {finished.status}", detail
        return "should print the key and nothing else", detail
