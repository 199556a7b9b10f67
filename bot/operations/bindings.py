"""Bindings as an operator reads them: all that are set, and what wins at one place."""

from dataclasses import replace

from trunkline.adapters.platforms import PLATFORMS
from trunkline.bindings.delivery import SessionId, spell_id
from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.kinds import KINDS, MODEL, Binding
from trunkline.bindings.levels import Position
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.engine.work import Options
from trunkline.bot.operations.targets import find_session
from trunkline.bot.services.binding_reader import BINDINGS, InForce
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES


async def all_bindings(parts: Services) -> list[dict[str, object]]:
    bindings = await parts.choices.everything()
    pairs = sorted([*bindings.stored.items(), *bindings.configured.items()], key=lambda p: p[0])
    return [_row(parts, slot, binding) for slot, binding in pairs]


async def in_force(parts: Services, at: str) -> InForce:
    """A delivery ID means its current session."""
    position = await read_position(parts, at)
    if position.delivery and not position.session:
        position = replace(position, session=await parts.sessions.current(str(position.delivery)))
    return await parts.choices.at(position, Options())


def explained(parts: Services, now: InForce) -> dict[str, object]:
    return {
        kind.name: {
            "value": resolution.value,
            "level": resolution.level,
            "locked": bool(resolution.lock),
            "hits": [_row(parts, hit.slot, hit.binding) for hit in resolution.hits],
        }
        for kind, resolution in now.resolved.items()
    }


async def read_position(parts: Services, at: str) -> Position:
    position = Position.parse(spell_id(at, parts.config.adapters))
    if position.session and SessionId.parse(at).path:
        raise BindingError("A subagent's session has no bindings. Use `global submodel`.")
    known = [*(parts.config.adapters or PLATFORMS), TERMINAL]
    if position.delivery and (adapter := position.delivery.adapter) and adapter not in known:
        raise BindingError(f"There is no adapter {adapter}. {nearest(adapter, known)}")
    if (delivery := position.delivery) and not delivery.adapter:
        await _check_name(parts, str(delivery), known)
    if position.session:
        await find_session(parts, at, must_exist=False)
    return position


async def _check_name(parts: Services, name: str, adapters: list[str]) -> None:
    """Any word can name a conversation, so one that is not in use is taken for a slip."""
    prefixes = (f"{SUMMARIES}{name}@", f"{BINDINGS}{name} ", f"{BINDINGS}{name}@")
    if any([await parts.store.scan(prefix, limit=1) for prefix in prefixes]):
        return
    if any(slot.startswith(f"{name} ") for slot in parts.choices.configured):
        return
    raise BindingError(
        f"There is no conversation {name}. Write `global`, or an ID such as {adapters[0]}:CHANNEL. "
        f"`trunkline session new {name}` makes a conversation of that name."
    )


def _row(parts: Services, slot: str, binding: Binding) -> dict[str, object]:
    at, kind, *agent = slot.split(" ")
    return {
        "at": at,
        "level": Position.parse(at).finest,
        "kind": kind,
        "for_agent": agent[0] if agent else None,
        "value": binding.value,
        "locked": binding.locked,
        "by": binding.by or "config",
        "stale": not parts.choices.exists(KINDS.get(kind, MODEL), binding),
    }
