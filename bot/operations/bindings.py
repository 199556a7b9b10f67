"""Reports bindings to an operator: all that are set, and what wins at one place."""

from dataclasses import replace

from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import BindingError
from trunkline.bindings.kinds import KINDS, MODEL, Binding
from trunkline.bindings.levels import Position
from trunkline.bot.engine.work import Options
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.binding_reader import BINDINGS, InForce
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES


class BindingReport:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._bindings = services.bindings
        self._sessions = services.sessions
        self._adapters = services.config.adapters
        self._reader = SessionReader(services)

    async def rows(self) -> list[dict[str, object]]:
        bindings = await self._bindings.everything()
        pairs = sorted([*bindings.stored.items(), *bindings.configured.items()], key=lambda p: p[0])
        return [self._row(slot, binding) for slot, binding in pairs]

    async def in_force(self, at: str) -> InForce:
        """Resolve the bindings at a typed ID. A conversation's ID means its current session."""
        position = await self.position(at)
        if position.delivery and not position.session:
            current = await self._sessions.current(str(position.delivery))
            position = replace(position, session=current)
        return await self._bindings.at(position, Options())

    def explained(self, now: InForce) -> dict[str, object]:
        return {
            kind.name: {
                "value": resolution.value,
                "level": resolution.level,
                "locked": bool(resolution.lock),
                "hits": [self._row(hit.slot, hit.binding) for hit in resolution.hits],
            }
            for kind, resolution in now.resolved.items()
        }

    async def position(self, at: str) -> Position:
        position = Position.parse(spell_id(at, self._adapters))
        if position.session and SessionId.parse(at).path:
            raise BindingError("A subagent's session has no bindings. Use `global submodel`.")
        if delivery := position.delivery:
            self._reader.check_adapter(delivery)
            if not delivery.adapter:
                await self._check_name(str(delivery))
        if position.session:
            await self._reader.find(at, must_exist=False)
        return position

    async def _check_name(self, name: str) -> None:
        """Refuse a plain name that is not in use, since any mistyped word would be one."""
        prefixes = (SUMMARIES.key(f"{name}@"), BINDINGS.key(f"{name} "), BINDINGS.key(f"{name}@"))
        if any([await self._store.scan(prefix, limit=1) for prefix in prefixes]):
            return
        if any(slot.startswith(f"{name} ") for slot in self._bindings.configured):
            return
        raise BindingError(
            f"There is no conversation {name}. Write `global`, or an ID such as "
            f"{self._reader.adapters[0]}:CHANNEL. "
            f"`trunkline session new {name}` makes a conversation of that name."
        )

    def _row(self, slot: str, binding: Binding) -> dict[str, object]:
        at, kind, *agent = slot.split(" ")
        return {
            "at": at,
            "level": Position.parse(at).finest,
            "kind": kind,
            "for_agent": agent[0] if agent else None,
            "value": binding.value,
            "locked": binding.locked,
            "by": binding.by or "config",
            "stale": not self._bindings.exists(KINDS.get(kind, MODEL), binding),
        }
