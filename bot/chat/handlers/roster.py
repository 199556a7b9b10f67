"""Lists the handlers that events start, and says which of them listen where."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from trunkline.adapters.emoji import is_emoji, plain_emoji
from trunkline.adapters.events import Wants
from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import ConfigError, capital, nearest
from trunkline.bindings.roles import reaches
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.triggers import (
    OnHook,
    OnJoin,
    OnMessage,
    OnReaction,
    OnTimer,
    Trigger,
)
from trunkline.bot.config.load import TERMINAL, TIMER, Config
from trunkline.bot.config.rules import DIRECT
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.access import Program
from trunkline.bot.services.rules.policy import places_of

T = TypeVar("T", bound=Trigger)
Listening = OnMessage | OnReaction | OnJoin


@value_class
class Roster:
    """Holds the handlers of events, with their IDs and emoji spelt as the platforms spell them."""

    handlers: Sequence[DeclaredHandler]
    """Of one function's, the one that most people may start comes first."""

    @classmethod
    def of(cls, declared: Iterable[DeclaredHandler], config: Config) -> "Roster":
        """Take all but the commands. It raises `ConfigError` if two functions share a name."""
        handlers = [_spelt(each, config) for each in declared if each.trigger.kind != "command"]
        first: dict[str, DeclaredHandler] = {}
        for each in handlers:
            if first.setdefault(each.name, each).function != each.function:
                raise ConfigError(f"Two handlers are called {each.name}. Give one another name=.")
        handlers.sort(
            key=lambda each: [reaches(each.role, r) for r in ("member", "admin", "owner")]
        )
        return cls(handlers)

    def having(self, kind: type[T]) -> list[tuple[DeclaredHandler, T]]:
        return [(each, each.trigger) for each in self.handlers if isinstance(each.trigger, kind)]

    def wants(self, adapters: Collection[str]) -> Wants:
        """Say what these adapters must pass on."""
        triggers = (each.trigger for each in self.handlers)
        here = [t for t in triggers if isinstance(t, Listening) and _may_be_on(adapters, t.at)]
        messages = [each for each in here if isinstance(each, OnMessage)]
        named = (DeliveryId.parse(at) for each in here for at in each.at if ":" in at)
        return Wants(
            chatter=any(each.at != (DIRECT,) for each in messages),
            bots=any(each.bots for each in messages),
            reactions=frozenset(each.emoji for each in here if isinstance(each, OnReaction)),
            joins=any(isinstance(each, OnJoin) for each in here),
            channels=frozenset(each.channel for each in named if each.adapter in adapters),
        )

    def programs(self) -> Iterator[Program]:
        """Make the person `timer:NAME` of each timer."""
        made: dict[str, Program] = {}
        for handler, timer in self.having(OnTimer):
            program = Program(id=timer_id(handler), role=handler.role or "member", to=timer.to)
            if made.setdefault(program.id, program).role != program.role:
                raise ConfigError(f"{program.id} is one person. Give each of its timers one role.")
        yield from made.values()

    def check(self, adapters: Collection[str], programs: Collection[Program]) -> None:
        """Raise `ConfigError` for a handler that could never run in a bot that serves these."""
        for handler in self.handlers:
            for fix in _mistakes(handler, adapters, {each.id: each for each in programs}):
                raise ConfigError(f"{capital(handler.title)}: {fix}")


def timer_id(handler: DeclaredHandler) -> str:
    return f"{TIMER}:{handler.name}"


def is_at(trigger: Listening, origin: Origin, *, any_thread: bool = False) -> bool:
    """Say whether a handler listens there. With `any_thread`, the thread is not known yet."""
    if not trigger.at:
        return True
    group = origin.place and origin.place.group
    here = places_of(origin) | ({str(DeliveryId(origin.adapter, group))} if group else set())
    named = (":".join(at.split(":")[:2]) if any_thread else at for at in trigger.at)
    return not here.isdisjoint(named)


def _may_be_on(adapters: Collection[str], places: Sequence[str]) -> bool:
    return not places or any(at.partition(":")[0] in (*adapters, DIRECT) for at in places)


def _spelt(handler: DeclaredHandler, config: Config) -> DeclaredHandler:
    trigger = handler.trigger
    if isinstance(trigger, Listening):
        trigger = replace(trigger, at=tuple(spell_id(at, config.adapters) for at in trigger.at))
    if isinstance(trigger, OnReaction):
        if not is_emoji(trigger.emoji):
            fix = f'{trigger.emoji} is not one emoji. Write a name like "ticket", or the emoji.'
            raise ConfigError(f"{capital(handler.title)}: {fix}")
        trigger = replace(trigger, emoji=plain_emoji(trigger.emoji))
    if isinstance(trigger, OnTimer):
        zone = trigger.zone or config.tables.bot.timezone
        trigger = replace(trigger, to=spell_id(trigger.to, config.adapters), zone=zone)
    return replace(handler, trigger=trigger)


def _mistakes(
    handler: DeclaredHandler, adapters: Collection[str], programs: dict[str, Program]
) -> Iterator[str]:
    match handler.trigger:
        case OnHook(name) if f"hook:{name}" not in programs:
            hooks = [id.removeprefix("hook:") for id in programs if id.startswith("hook:")]
            fix = nearest(name, hooks) if hooks else "Add it."
            yield f"the config has no [hooks.{name}]. {fix}"
        case OnHook(name) if not reaches(programs[f"hook:{name}"].role, handler.role or "member"):
            yield f'it needs a higher role. Set role = "{handler.role}" under [hooks.{name}].'
        case OnTimer() if TIMER in adapters:
            yield f"it runs as {timer_id(handler)}, so no adapter may be called {TIMER}."
        case OnTimer(to=to) if (adapter := to.partition(":")[0]) not in adapters:
            yield f"to: there is no adapter {adapter}. {nearest(adapter, adapters)}"
        case OnMessage(at=places) | OnReaction(at=places) | OnJoin(at=places):
            for adapter in (at.partition(":")[0] for at in places):
                if adapter not in (*adapters, DIRECT, TERMINAL):
                    yield f"at: there is no adapter {adapter}. {nearest(adapter, adapters)}"
