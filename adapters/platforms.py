"""Lists the platforms, and answers the questions about them that the rest of the bot has."""

from collections.abc import Mapping
from inspect import isabstract
from urllib.parse import unquote

from trunkline.adapters.discord.settings import DISCORD
from trunkline.adapters.matrix.settings import MATRIX
from trunkline.adapters.settings import AdapterSettings, PlatformInfo
from trunkline.adapters.slack.settings import SLACK
from trunkline.adapters.telegram.settings import TELEGRAM
from trunkline.bindings.delivery import DeliveryId, person_id, with_escapes
from trunkline.bindings.errors import BindingError, ConfigError, nearest

BUILT_IN: Mapping[str, PlatformInfo] = {
    "slack": SLACK,
    "discord": DISCORD,
    "telegram": TELEGRAM,
    "matrix": MATRIX,
}
"""In the order in which `init` offers them."""

PLATFORMS = {name: BUILT_IN[name].settings for name in sorted(BUILT_IN)}
"""The config table of each."""

_OTHER = PlatformInfo(settings=AdapterSettings)  # type: ignore[type-abstract]

ENTRY_POINTS = "trunkline.adapters"


def platform_info(platform: str) -> PlatformInfo:
    """Describes a platform. One that is not built in gets the defaults."""
    return BUILT_IN.get(platform) or _OTHER


def platform_of(adapter: str, adapters: Mapping[str, AdapterSettings] | None) -> str:
    """Names an adapter's platform. A name that is not among `adapters` is taken for one."""
    return adapters[adapter].platform if adapters and adapter in adapters else adapter


def may_be_direct(id: DeliveryId, adapters: Mapping[str, AdapterSettings]) -> bool:
    """Tells from its ID alone whether a conversation is in a direct chat. In doubt, it is."""
    return bool(id.adapter) and platform_info(platform_of(id.adapter, adapters)).may_be_direct(id)


def find_platform(name: str) -> type[AdapterSettings]:
    """Finds the config table of a platform that is built in, or that a package offers."""
    if name in PLATFORMS:
        return PLATFORMS[name]
    from importlib.metadata import entry_points  # it reads every installed package, which is slow

    installed = {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINTS)}
    if name not in installed:
        hint = nearest(name, [*PLATFORMS, *installed])
        raise ConfigError(
            f"there is no platform {name}. {hint} To keep this name, add the key `platform`. "
            "For another platform, install its package."
        )
    entry = installed[name]
    try:
        kind = entry.load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"the platform {name} ({entry.value}) failed to load: {cause}") from error
    if not (isinstance(kind, type) and issubclass(kind, AdapterSettings)) or isabstract(kind):
        raise ConfigError(f"{entry.value} should be an AdapterSettings class with a build method.")
    return kind


def any_token_variable() -> str:
    """Names the variables that each switch a platform on: "A, B or C"."""
    last, *others = (next(iter(each.token_variables.values())) for each in BUILT_IN.values())
    return f"{', '.join(reversed(others))} or {last}"


def where_to_find(variable: str) -> str | None:
    """Says where the value of a platform's environment variable comes from."""
    for info in BUILT_IN.values():
        for key, known in info.settings.environment.items():
            if known == variable:
                return info.where_to_find.get(key)
    return None


def parse_person(text: str, adapters: Mapping[str, AdapterSettings] | None = None) -> str:
    """Checks a person's ID that somebody typed, and spells it as `spell_id` does."""
    adapter, _, user = (unquote(part.strip()) for part in text.partition(":"))
    is_username = user.startswith("@") and ":" not in user  # it would match nobody
    if not adapter or not user or is_username:
        raise BindingError(
            f"{text!r} is not a person's ID. Write one like slack:U01 or telegram:42."
        )
    return spell_id(person_id(adapter, user), adapters)


def spell_id(typed: str, adapters: Mapping[str, AdapterSettings] | None = None) -> str:
    """Gives a person's, conversation's or session's typed ID the case and escapes that are stored.

    `adapters` are the config's, by name. A name that is not among them is taken for a platform's.
    """
    if ":" not in typed:
        return typed
    name, *parts = with_escapes(typed).split(":")
    name = name.lower()
    platform = platform_of(name, adapters)
    parts[::2] = map(platform_info(platform).spell, parts[::2])  # between them is t or u
    return ":".join([name, *parts])


def written_id(stored: str) -> str:
    """Gives a stored ID as a person would type it: without the escapes that it can do without."""
    plain = unquote(stored)
    return plain if with_escapes(plain) == stored else stored
