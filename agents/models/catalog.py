"""Finds models by name, and shares one connection pool among them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

from trunkline.agents.models.connections import Connections
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.families import describe
from trunkline.agents.models.protocol import Model, ModelInfo
from trunkline.agents.models.providers import BUILT_IN, Provider, read_provider
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.bindings.errors import ConfigError, nearest

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "trunkline.providers"
STARTER = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
"""The model that runs when there is no key at all."""
_LONGEST_NAME = 500


class Catalog:
    """Turns a name or an alias into a model. Use it in `async with`, which closes connections."""

    def __init__(
        self,
        providers: Mapping[str, ProviderSettings] = MappingProxyType({}),
        models: Mapping[str, ModelSettings] = MappingProxyType({}),
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._installed = InstalledProviders()
        self._providers = _read_providers(providers, environ, self._installed)
        self._entries: dict[str, ModelSettings] = {}
        self._spellings: dict[str, str] = {}
        for written, entry in models.items():
            self._add(written, entry)
        self._fallbacks = {
            name: self.known(entry.fallback, f'models."{name}".fallback')
            for name, entry in self._entries.items()
            if entry.fallback is not None
        }
        for name in self._fallbacks:
            self._follow(name)
        self._connections = Connections()
        self._remote = lru_cache(maxsize=256)(self._make_remote)
        self._local: dict[str, Model] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._connections.close()

    @property
    def entries(self) -> Mapping[str, ModelSettings]:
        """The configured models, by canonical name."""
        return self._entries

    def canonical(self, name: str) -> str | None:
        """Resolve an alias or a typed name to PROVIDER/NAME, or None if it names no model."""
        name = name.strip()
        if configured := self._spellings.get(name.lower()):
            return configured
        provider, _, rest = name.partition("/")
        provider = provider.lower()
        if not 0 < len(rest) <= _LONGEST_NAME or not self._has_provider(provider):
            return None
        if not rest.isprintable() or (" " in rest and provider != "local"):  # it may be a folder
            return None
        return f"{provider}/{rest}"

    def known(self, name: str, place: str) -> str:
        """Resolve a name from a file, like `canonical`. A `ConfigError` begins with `place`."""
        if canonical := self.canonical(name):
            return canonical
        raise ConfigError(f"{place}: there is {self._no_such(name)}")

    def unknown_provider(self, name: str) -> str | None:
        """Describe a name whose provider is unknown, in words that follow "There is"."""
        provider, slash, _ = name.strip()[:100].partition("/")
        if not slash or self._has_provider(provider.lower()):
            return None
        hint = nearest(provider, {*self._providers, *self._installed.entries})
        return f"no provider {provider!r}. {hint}"

    def label(self, name: str) -> str:
        """Return a model as people see it, such as `fast (acme/small)`."""
        name = self.canonical(name) or name
        entry = self._entries.get(name)
        return f"{entry.alias} ({name})" if entry and entry.alias else name

    def get(self, name: str) -> Model:
        """Return the model of that name. It connects or loads only when it is asked something."""
        name = self._require(name)
        if not name.startswith("local/"):
            return self._remote(name)
        if name not in self._local:
            from trunkline.agents.models.local import LocalModel

            entry = self._entries.get(name) or ModelSettings()
            self._local[name] = LocalModel(
                name, context=entry.context, max_output=entry.max_output, tools=entry.tools
            )
        return self._local[name]

    async def warm_up(self, name: str) -> None:
        """Make the HTTP client, if that model needs it, so that its first call need not wait."""
        if not self._require(name).startswith("local/"):
            with suppress(ModelError):  # each call raises it again
                await self._connections.client()

    def chain(self, name: str) -> list[Model]:
        """List a model, then its fallbacks in the order to try them."""
        return [self.get(link) for link in self._follow(self._require(name))]

    def missing_key(self, name: str) -> str | None:
        """Return the environment variable that must be set before this model can answer, if any."""
        name = self.canonical(name) or ""
        return self._provider_of(name).missing if name else None

    def default(self) -> str:
        """Choose a model of the first provider that has a key, or else the starter."""
        for name, built_in in BUILT_IN.items():
            if built_in.pick and not self._providers[name].missing:
                return f"{name}/{built_in.pick}"
        return STARTER

    def secrets(self) -> list[str]:
        """Return every key in use: from the config, the environment or an `api_key_command`."""
        return [secret for provider in self._providers.values() for secret in provider.secrets()]

    def _add(self, written: str, entry: ModelSettings) -> None:
        place = f'models."{written}"'
        if "/" not in written:
            raise ConfigError(f'{place}: name it PROVIDER/NAME, such as "openai/gpt-6-luna"')
        name = self.known(written, place)
        if name in self._entries:
            raise ConfigError(f"{place}: this model has two tables; merge them")
        self._entries[name] = entry
        self._spellings[name.lower()] = name
        if entry.alias:
            owner = self._spellings.setdefault(entry.alias.lower(), name)
            if owner != name:
                raise ConfigError(f"{place}.alias: {entry.alias} already means {owner}; change one")

    def _require(self, name: str) -> str:
        if canonical := self.canonical(name):
            return canonical
        raise ModelError(f"There is {self._no_such(name)}")

    def _no_such(self, name: str) -> str:
        if fault := self.unknown_provider(name):
            return fault
        hint = nearest(name, self._spellings) if self._spellings else "Write it as PROVIDER/NAME."
        return f"no model {name[:100]!r}. {hint}"

    def _follow(self, name: str) -> list[str]:
        names = [name]
        while fallback := self._fallbacks.get(names[-1]):
            if fallback in names:
                circle = " -> ".join([*names, fallback])
                raise ConfigError(
                    f'models."{names[-1]}".fallback: {circle} goes in a circle; remove one'
                )
            names.append(fallback)
        return names

    def _has_provider(self, provider: str) -> bool:
        return provider in self._providers or provider in self._installed.entries

    def _provider_of(self, name: str) -> Provider:
        provider = name.partition("/")[0]
        return self._providers.get(provider) or read_provider(provider, None, {})

    def _make_remote(self, name: str) -> Model:
        info = describe(name, self._entries.get(name) or ModelSettings())
        provider = self._provider_of(name)
        if provider.name not in BUILT_IN and not provider.settings.base_url:
            key = provider.settings.api_key
            return self._installed.make(info, key.get_secret_value() if key else None)
        from trunkline.agents.models.remote import RemoteModel  # httpx is slow to import

        return RemoteModel(replace(info, pdfs=provider.settings.pdfs), provider, self._connections)


async def ready(model: Model) -> Model:
    """Get a model whose `info` is exact. One that runs in process is loaded for that."""
    if load := getattr(model, "load", None):
        await load()
    return model


class InstalledProviders:
    """Finds the providers that other packages offer. That is slow, so ask it last."""

    @cached_property
    def entries(self) -> "dict[str, EntryPoint]":
        from importlib.metadata import entry_points

        return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINTS)}

    def make(self, info: ModelInfo, api_key: str | None) -> Model:
        entry = self.entries[info.name.partition("/")[0]]
        try:
            model: Model = entry.load()(info, api_key)
        except ModelError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ModelError(f"{entry.value} could not make {info.name}: {cause}") from error
        # Prices, roles and budgets all go by this name.
        if getattr(getattr(model, "info", None), "name", None) != info.name:
            raise ModelError(f"{entry.value} should give a model whose info.name is {info.name}.")
        return model


def _read_providers(
    tables: Mapping[str, ProviderSettings],
    environ: Mapping[str, str],
    installed: InstalledProviders,
) -> dict[str, Provider]:
    named: dict[str, ProviderSettings] = {}
    for written, table in tables.items():
        name = written.strip().lower()
        if not name or "/" in name or " " in name:
            raise ConfigError(f'providers."{written}": name it with one word, without a slash')
        if name in named:
            raise ConfigError(f"providers.{written}: this provider has two tables; merge them")
        if name == "local":
            raise ConfigError(
                f"providers.{written}: this name means models that run in process; pick another"
            )
        if name not in BUILT_IN and not table.base_url and name not in installed.entries:
            raise ConfigError(
                f"providers.{written}.base_url: this key is required for a provider that is not "
                f"built in ({', '.join(BUILT_IN)}), unless a package offers it; add it"
            )
        if name not in BUILT_IN and not table.base_url and table.api_key_command:
            raise ConfigError(
                f"providers.{written}.api_key_command: a provider from a package is given its key "
                "once; use api_key"
            )
        named[name] = table
    return {name: read_provider(name, named.get(name), environ) for name in {**BUILT_IN, **named}}
