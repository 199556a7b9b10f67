"""Runs the bot of a rehearsal, on a store of its own and by a clock that can be moved."""

import asyncio
import hmac
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aiohttp.test_utils import TestClient, TestServer

from trunkline.adapters.protocol import Inbox
from trunkline.adapters.settings import UNSET
from trunkline.agents.models.catalog import InstalledProviders
from trunkline.agents.models.providers import BUILT_IN
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.bindings.errors import nearest
from trunkline.bot.app.assembly import load_config, open_bot
from trunkline.bot.app.bot import Bot
from trunkline.bot.app.http import application
from trunkline.bot.app.runtime import Runtime
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import StoreTable
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.services.events import BotEvent, HandlerFailed
from trunkline.bot.store.protocol import StoredItem
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.testing.model import ScriptedModel
from trunkline.bot.testing.rehearsal.room import Room

_PAUSE_SECONDS = 1
"""Work that has been put off for no longer than this is only waiting for other work."""


@dataclass(slots=True)
class MovableClock:
    """Runs with the real time, but some seconds ahead of it or behind."""

    ahead: float = 0

    def __call__(self) -> float:
        return time.time() + self.ahead


def rehearsed_config(bot: Bot, model: ScriptedModel, folder: Path) -> Config:
    """Load the bot's config, less all that leads to its data or to a paid model."""
    folder = folder.resolve()
    config = load_config(bot._file, lambda key, variable: UNSET)
    tables, scripted = config.tables, ProviderSettings.model_validate(model.settings())
    for table in config.feature_tables:
        if not (table.program or table.is_local):  # what calls out goes
            tables = table.replaced(tables, table.default())
    named = {*BUILT_IN, *InstalledProviders().entries, *tables.providers, "scripted"}
    changes: dict[str, object] = {
        "bot": tables.bot.model_copy(update={"model": tables.bot.model or "scripted/model"}),
        "providers": dict.fromkeys({name.lower() for name in named} - {"local"}, scripted),
        "store": StoreTable(),
        "limits": tables.limits.model_copy(update={"messages_per_minute": 0}),
    }
    if not tables.bot.model:  # a budget refuses a model that has no price
        free = ModelSettings.model_validate({"price": {"input": 0, "output": 0}})
        changes["models"] = {**tables.models, "scripted/model": free}
    return replace(
        config,
        tables=tables.model_copy(update=changes),
        data_dir=folder,
        store_file=folder / "trunkline.db",
        workspace=folder / "workspace",
    )


class Stage:
    """Runs a bot from `start` to `stop`, in a task of its own, so that any task may stop it."""

    def __init__(
        self, bot: Bot, config: Config, rooms: Sequence[Room], clock: MovableClock
    ) -> None:
        self._declared = bot._declared
        self._config = config
        self._platforms = [Platform(name=room.name, adapter=room, stream=False) for room in rooms]
        self._clock = clock
        self._store = SqliteStore(config.store_file, clock)
        self._faults: list[BaseException] = []
        self._stopping = asyncio.Event()

    async def start(self) -> None:
        started = asyncio.Event()
        self._running = asyncio.create_task(self._run(started))
        self._running.add_done_callback(lambda _: started.set())
        try:
            await started.wait()
        except asyncio.CancelledError:
            self._running.cancel()
            raise
        if self._running.done():
            self._running.result()

    async def stop(self) -> None:
        self._stopping.set()
        if not self._running.done():
            await self._running

    def inbox(self, room: Room) -> Inbox:
        return self._runtime.inboxes[room.name]

    async def settle(self, timeout: float) -> None:
        """Wait until the bot is idle, and then raise the first error of any handler."""
        deadline = time.monotonic() + timeout
        while busy := await self._under_way():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The bot is still busy after {timeout:g} s, with {busy}.")
            await asyncio.sleep(0.005)
        if self._faults:
            first, *others = self._faults
            self._faults.clear()
            for other in others:
                first.add_note(f"After it came {other!r}.")
            raise first

    async def advance(self, seconds: float, timeout: float) -> None:
        """Move the clock, stopping at each moment at which something falls due.

        The real time that the bot takes there does not count, or two sleeps in a row would end
        later than their sum.
        """
        await self._extensions.prepare()  # only now, or a timer could go off in any test
        while True:
            await self.settle(timeout)
            if seconds <= 0:
                return
            dues = [each.due - self._clock() for each in await self._items()]
            step = max(min([seconds, *dues]), 0)
            self._clock.ahead += step
            seconds -= step
            self._store.wake()

    async def call_hook(self, name: str, payload: object, headers: Mapping[str, str]) -> None:
        """Post to a hook's route with its secret, as a token and as a signature."""
        hooks: Mapping[str, Any] = getattr(self._config.tables, "hooks", {})
        if name not in hooks:
            raise ValueError(f"The config has no [hooks.{name}]. {nearest(name, hooks)}")
        secret, body = hooks[name].secret.get_secret_value(), json.dumps(payload).encode()
        signed = {
            "Authorization": f"Bearer {secret}",
            "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
        }
        server = TestServer(application(self._extensions.features.values(), {}))
        async with TestClient(server) as client:
            answer = await client.post(f"/hooks/{name}", data=body, headers={**signed, **headers})
            if not answer.ok:
                reason = (await answer.json())["error"]
                raise ValueError(f"The hook {name} answered {answer.status}. {reason}")

    async def _run(self, started: asyncio.Event) -> None:
        async with open_bot(
            self._config,
            self._platforms,
            sandbox=self._config.tables.shell.sandbox,
            store=self._store,
            declared=self._declared,
        ) as (services, self._extensions):
            services.access.several_workspaces = False  # each room only plays one
            self._extensions.handlers.check()
            self._runtime = runtime = Runtime(services, self._extensions)
            runtime.workflows().replays_each_wake = True
            with services.events.listening(self._note_fault):
                async with runtime.connected(), alongside(runtime.work()):
                    for platform in self._platforms:
                        await platform.connected.wait()
                    started.set()
                    await self._stopping.wait()

    def _note_fault(self, event: BotEvent) -> None:
        """Keep a handler's error. That of a bare command is left to be its reply."""
        if isinstance(event, HandlerFailed):
            named = [each for each in self._extensions.plugins.handlers if each.name == event.name]
            if not all(map(_is_bare_command, named)):
                self._faults.append(event.error)

    async def _under_way(self) -> str:
        """Name some work that the bot is doing. It is empty if there is none."""
        if self._running.done():
            self._running.result()
            raise RuntimeError("This rehearsal is over.")
        for each in filter(self._is_under_way, await self._items()):
            return f"work for {each.item.conversation}"
        return "a job that is ending" if self._runtime.worker.busy else ""

    async def _items(self) -> list[StoredItem]:
        items: list[StoredItem] = []
        while page := await self._store.list_items(items[-1].number if items else 0):
            items += page
        return items

    def _is_under_way(self, each: StoredItem) -> bool:
        """Say whether an item is served, due, or about to be. Only an outage puts a turn off."""
        pauses = each.token > 0 and each.item.queue != "turn"
        return each.held or each.due <= self._clock() + _PAUSE_SECONDS * pauses


def _is_bare_command(handler: DeclaredHandler) -> bool:
    return handler.trigger.kind == "command" and not (handler.wants_context or handler.is_workflow)
