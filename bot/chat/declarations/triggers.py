"""Defines what can start a handler, and reads each from its decorator's arguments."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal, Self

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import ConfigError, TrunklineError
from trunkline.bindings.values import value_class
from trunkline.bot.config.timing import read_cron, read_zone

Kind = Literal["command", "message", "reaction", "join", "hook", "timer"]
Places = str | Iterable[str] | None
"""What an author gives as `at`."""


@value_class
class OnCommand:
    kind: ClassVar[Kind] = "command"
    private: bool = False


@value_class
class OnMessage:
    kind: ClassVar[Kind] = "message"
    pattern: str
    flags: int
    bots: bool
    at: tuple[str, ...]
    """Adapters, channels, threads or `direct`, as in a rule. Empty means anywhere."""

    @classmethod
    def read(cls, pattern: str | re.Pattern[str], bots: bool, at: Places) -> Self:
        _text(getattr(pattern, "pattern", pattern), "on_message", "a pattern", r'r"\bhello\b"')
        try:
            compiled = re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ConfigError(f"on_message: {pattern!r} is not a pattern: {error}.") from None
        return cls(compiled.pattern, compiled.flags, bots, _places(at, "on_message"))


@value_class
class OnReaction:
    kind: ClassVar[Kind] = "reaction"
    emoji: str
    """As the author wrote it."""
    at: tuple[str, ...]

    @classmethod
    def read(cls, emoji: str, at: Places) -> Self:
        if not (emoji := _text(emoji, "on_reaction", "an emoji", '"ticket"')).strip(":"):
            raise ConfigError('on_reaction: name the emoji, such as "ticket".')
        return cls(emoji, _places(at, "on_reaction"))


@value_class
class OnJoin:
    kind: ClassVar[Kind] = "join"
    at: tuple[str, ...]

    @classmethod
    def read(cls, at: Places) -> Self:
        return cls(_places(at, "on_join"))


@value_class
class OnHook:
    kind: ClassVar[Kind] = "hook"
    hook: str

    @classmethod
    def read(cls, hook: str) -> Self:
        return cls(_text(hook, "on_hook", "a hook's name", '"alerts"').lower())


@value_class
class OnTimer:
    kind: ClassVar[Kind] = "timer"
    cron: str
    to: str
    zone: str | None
    """None means the config's `bot.timezone`."""

    @classmethod
    def read(cls, cron: str, to: str, zone: str | None) -> Self:
        cron = _text(cron, "every", "a cron expression", '"0 9 * * MON-FRI", to="slack:C01"')
        with _as_mistake_in("every"):
            place = DeliveryId.parse(str(to))
            timer = cls(read_cron(cron, min_minutes=1), str(place), zone and read_zone(str(zone)))
        if not place.adapter or place.channel.startswith("#"):
            raise ConfigError("every: to should be an adapter and an ID, such as slack:C01.")
        return timer


Trigger = OnCommand | OnMessage | OnReaction | OnJoin | OnHook | OnTimer


def _text(given: object, decorator: str, what: str, example: str) -> str:
    """Refuse anything but text, such as the function itself under a decorator with no brackets."""
    if not isinstance(given, str):
        raise ConfigError(f"{decorator} takes {what}: write @{decorator}({example}).")
    return given.strip()


def _places(at: Places, decorator: str) -> tuple[str, ...]:
    if at is None:
        return ()
    listed = at if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    places = [str(each).strip() for each in listed]
    with _as_mistake_in(decorator):
        if not places:
            raise ConfigError("an empty at would match nothing. Fill it, or leave it out.")
        if named := [each for each in places if "#" in each]:
            raise ConfigError(f"at takes IDs such as slack:C01, and {named[0]} is a name.")
        return tuple(str(DeliveryId.parse(one)) if ":" in one else one.lower() for one in places)


@contextmanager
def _as_mistake_in(decorator: str) -> Iterator[None]:
    try:
        yield
    except TrunklineError as error:
        raise ConfigError(f"{decorator}: {error}") from None
