"""Reports bindings to an operator: all that are set, and what wins at one place."""

from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from os.path import commonprefix
from urllib.parse import quote

from trunkline.adapters.platforms import spell_id
from trunkline.bindings.delivery import GLOBAL, SessionId
from trunkline.bindings.errors import BindingError
from trunkline.bindings.kinds import KINDS, MODEL, Binding
from trunkline.bindings.levels import Position
from trunkline.bot.engine.names import NAMES
from trunkline.bot.engine.work import Options
from trunkline.bot.operations.naming import NAME_HINT, Directory, within
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.binding_reader import BINDINGS, InForce
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES

_BATCH = 500


class BindingReport:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._bindings = services.bindings
        self._sessions = services.sessions
        self._adapters = services.config.adapters
        self._reader = SessionReader(services)
        self._directory = Directory(services)
        self._names = services.names
        self._zone = services.config.tables.bot.zone

    async def rows(self, channel: str = "") -> list[dict[str, object]]:
        """Describe every binding, or those in the channel of that name or ID."""
        bindings = await self._bindings.everything()
        pairs = sorted([*bindings.stored.items(), *bindings.configured.items()], key=lambda p: p[0])
        if places := await self._directory.places(channel):
            is_there = within(places)
            pairs = [(slot, each) for slot, each in pairs if is_there(slot.partition(" ")[0])]
        return await self._rows(pairs)

    async def slots(self, after: str, among: Collection[str] = ()) -> AsyncGenerator[str]:
        """Yield the slots that have a binding, in order: all, or those in these channels."""
        is_there, start = within(among), commonprefix(list(among))  # noqa: RUF071 (IDs, not paths)
        while True:
            page = await self._store.scan(BINDINGS.key(start), after and BINDINGS.key(after))
            stored = [key.removeprefix(BINDINGS.prefix) for key in page]
            ahead = [slot for slot in self._bindings.configured if slot > after]
            for slot in sorted({*stored, *(it for it in ahead if not stored or it < stored[-1])}):
                if not among or is_there(slot.partition(" ")[0]):
                    yield slot
            if not stored:
                return
            after = stored[-1]

    async def named(self, typed: str) -> list[str]:
        """List the channels that have this name. An ID that is in use is not taken for a name."""
        id = self._directory.as_id(typed)
        if not id or id == GLOBAL or await self._is_in_use(id):
            return []
        found = await self._directory.places(typed) - {id}
        # A person's ID is a place only where it is their direct chat's too.
        return [
            each
            for each in sorted(found)
            if (name := await NAMES.get(self._store, each))
            and (name.person != each or await self._reader.ids(f"{each}:", limit=1))
        ]

    async def in_force(self, at: str) -> InForce:
        """Resolve the bindings at a typed ID or name. A conversation means its current session."""
        named = await self.named(at)
        if len(named) > 1:
            raise BindingError(f"Several places are called {at}. Give an ID: {', '.join(named)}.")
        if (
            not named
            and at.strip().startswith("#")
            and not await self._is_in_use(quote(at.strip()))
        ):
            raise BindingError(f"No channel is known as {at}. {NAME_HINT}")
        position = await self.position(named[0] if named else at)
        if position.delivery and not position.session:
            current = await self._sessions.current(str(position.delivery))
            position = replace(position, session=current)
        return await self._bindings.at(position, Options())

    async def explained(self, now: InForce) -> dict[str, object]:
        return {
            kind.name: {
                "value": resolution.value,
                "level": resolution.level,
                "locked": bool(resolution.lock),
                "hits": await self._rows([(hit.slot, hit.binding) for hit in resolution.hits]),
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

    async def _is_in_use(self, name: str) -> bool:
        prefixes = (SUMMARIES.key(f"{name}@"), BINDINGS.key(f"{name} "), BINDINGS.key(f"{name}@"))
        if any([await self._store.scan(prefix, limit=1) for prefix in prefixes]):
            return True
        return any(slot.startswith(f"{name} ") for slot in self._bindings.configured)

    async def _check_name(self, name: str) -> None:
        """Refuse a plain name that is not in use, since any mistyped word would be one."""
        if await self._is_in_use(name):
            return
        raise BindingError(
            f"There is no conversation {name}. Write `global`, or an ID such as "
            f"{self._reader.adapters[0]}:CHANNEL. "
            f"`trunkline session new {name}` makes a conversation of that name."
        )

    async def _rows(self, pairs: Sequence[tuple[str, Binding]]) -> list[dict[str, object]]:
        rows = []
        for start in range(0, len(pairs), _BATCH):
            some = pairs[start : start + _BATCH]
            ids = {id for slot, each in some for id in (slot.partition(" ")[0], each.by) if id}
            names = await self._names.of(ids)
            rows += [self._row(slot, binding, names) for slot, binding in some]
        return rows

    def _row(self, slot: str, binding: Binding, names: Mapping[str, str]) -> dict[str, object]:
        at, kind, *agent = slot.split(" ")
        when = binding.set_at and datetime.fromtimestamp(int(binding.set_at), self._zone)
        return {
            "at": at,
            "level": Position.parse(at).finest,
            "kind": kind,
            "for_agent": agent[0] if agent else None,
            "value": binding.value,
            "locked": binding.locked,
            "by": binding.by or "config",
            "stale": not self._bindings.exists(KINDS.get(kind, MODEL), binding),
            "set_at": when.isoformat() if when else None,
            "name": names.get(at),
            "by_name": names.get(binding.by or ""),
        }
