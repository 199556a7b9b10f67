"""The built-in providers, and a provider's settings once the environment has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import ValidationError

from trunkline.agents.models.keys import KeyCommand
from trunkline.agents.models.settings import ProviderSettings


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Provider:
    """How to reach one provider."""

    name: str
    settings: ProviderSettings
    headers: Mapping[str, str]
    missing: str | None
    """An environment variable that it needs, and that is unset or unusable."""
    command: KeyCommand | None = None

    def secrets(self) -> list[str]:
        """Its keys and the values of its configured headers."""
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
