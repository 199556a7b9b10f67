"""Gives each adapter a place of its own in the store."""

from trunkline.adapters.shelf import Shelf
from trunkline.bindings.values import value_class
from trunkline.bot.errors import Conflict
from trunkline.bot.store.protocol import BackEnd
from trunkline.bot.store.record import KEEP, Record
from trunkline.bot.store.writes import Expect

_SHELVED = Record("shelf/", str, erase=KEEP)


@value_class
class StoreShelf(Shelf):
    store: BackEnd
    adapter: str

    @property
    def risk(self) -> str:
        return self.store.risk

    async def get(self, name: str) -> str | None:
        return await _SHELVED.get(self.store, f"{self.adapter}/{name}")

    async def put(self, name: str, value: str) -> None:
        await self.store.commit([_SHELVED.put(f"{self.adapter}/{name}", value)])

    async def swap(self, name: str, old: str | None, new: str, ttl: float | None = None) -> bool:
        put = _SHELVED.put(f"{self.adapter}/{name}", new, ttl)
        try:
            await self.store.commit([Expect(put.key, None if old is None else old.encode()), put])
        except Conflict:
            return False
        return True
