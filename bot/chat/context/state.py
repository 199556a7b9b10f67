"""Keeps an author's JSON values in the store: the bot's, each channel's and each person's."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from pydantic import JsonValue

from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.calls import Call
from trunkline.bot.chat.context.scene import Scene
from trunkline.bot.engine.posts import digest
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.errors import ContextError, Refused
from trunkline.bot.store.record import SWEEP, Erase, Record, Stored
from trunkline.bot.store.writes import Write

MAX_BYTES = 64_000
"""The most that one value may take as JSON."""
MAX_KEY = 500
_MAX_DEPTH = 50


@value_class
class _Kept:
    """Wraps a value, so that a stored None differs from none at all."""

    data: JsonValue


def _drop_if_theirs(stored: Stored[_Kept], person: str) -> tuple[Sequence[Write], int]:
    return (stored.drop(), 1) if stored.name.rpartition("/")[0] == person else ([], 0)


SHARED_STATE = Record("state/", _Kept, erase=SWEEP)
"""By `bot` or a channel's ID, and then a digest of the key, which may be someone's words."""
PERSON_STATE = Record(
    "person-state/", _Kept, erase=Erase(remove=_drop_if_theirs, counted_as="values")
)
"""Likewise, by a person's ID."""


class State:
    """Holds JSON values by key. They outlast a restart, and every replica sees the same ones."""

    def __init__(self, scene: Scene, record: Record[_Kept], owner: str) -> None:
        self._scene = scene
        self._record = record
        self._owner = owner

    async def get(self, key: str, default: Any = None) -> Any:
        """Read a value, or return `default` if there is none."""
        name = self._name(key)

        async def do(_: str) -> tuple[_Kept | None, Sequence[Write]]:
            return await self._record.get(self._scene.store, name), ()

        kept = await self._scene.calls.make(Call("state", "get", self._at(key), _Kept | None, do))
        return kept.data if kept else default

    async def set(self, key: str, value: object) -> None:
        """Store a value in place of any other. To change one that you have read, use `update`."""
        name, kept = self._name(key), self._checked(key, value)

        async def do(_: str) -> tuple[None, Sequence[Write]]:
            return None, [self._record.put(name, kept)]

        arguments = {**self._at(key), "data": kept.data}
        await self._scene.calls.make(Call("state", "set", arguments, None, do))

    async def update(self, key: str, function: Callable[[Any], object], default: Any = None) -> Any:
        """Store what `function` makes of a value, or of `default`, and return that.

        It is atomic. If someone else changes the value meanwhile, `function` is called again with
        theirs, so it must have no other effect. If it raises, nothing is stored.
        """
        name = self._name(key)

        async def do(_: str) -> tuple[_Kept, Sequence[Write]]:
            stored = await self._record.read(self._scene.store, name)
            try:
                value = function(stored.value.data if stored.value else deepcopy(default))
            except Refused:
                raise
            except Exception as error:  # a workflow can record only its own kinds of failure
                failure = self._scene.redact(f"The function that updates {key!r} raised {error!r}.")
                raise ContextError(failure) from error
            kept = self._checked(key, value)
            return kept, stored.put(kept)

        return (
            await self._scene.calls.make(Call("state", "update", self._at(key), _Kept, do))
        ).data

    async def delete(self, key: str) -> None:
        """Remove a value, if there is one."""
        name = self._name(key)

        async def do(_: str) -> tuple[None, Sequence[Write]]:
            return None, [self._record.drop(name)]

        await self._scene.calls.make(Call("state", "delete", self._at(key), None, do))

    def _name(self, key: str) -> str:
        if not isinstance(key, str):
            raise ContextError(f"A state's key is a str, and not {type(key).__name__}.")
        if len(key) > MAX_KEY:
            raise ContextError(f"A state's key has at most {MAX_KEY} characters.")
        return f"{self._owner}/{digest(self._scene.with_ids(key))}"

    def _at(self, key: str) -> dict[str, JsonValue]:
        return {"of": self._owner, "label": self._scene.redact(self._scene.with_ids(key))}

    def _checked(self, key: str, value: object) -> _Kept:
        """Copy a value for the store. One that would not come back as it is, is refused."""
        subject = self._scene.redact(f"The value for {key!r}")
        try:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
            size = len(text.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise ContextError(f"{subject} is not JSON: {error}.") from None
        if size > MAX_BYTES:
            raise ContextError(f"{subject} takes {size:,} bytes, and the limit is {MAX_BYTES:,}.")
        if _is_deeper(value, _MAX_DEPTH):
            raise ContextError(f"{subject} is nested more than {_MAX_DEPTH} deep.")
        if json.loads(text) != value:
            raise ContextError(f"{subject} is not JSON: use lists for tuples, and str for keys.")
        if conceal_json(text, self._scene.redact) != text:
            raise ContextError(f"{subject} holds one of the bot's secrets, so it is not stored.")
        return _Kept(json.loads(self._scene.with_ids(text)))


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(each, levels - 1) for each in inside)
