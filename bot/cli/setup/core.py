"""What `doctor` checks of the bot itself: its parts, its store, its port and its people."""

import errno
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from trunkline.adapters.messages import Finding
from trunkline.agents.turn import Toolkit
from trunkline.bot.app.assembly import assemble, has_several_workspaces, make_private
from trunkline.bot.app.runtime import Service
from trunkline.bot.cli.setup.ids import ANY_IDS, IDS
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import split_address
from trunkline.bot.engine.heartbeat import is_served
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.errors import StoreError
from trunkline.bot.features.schedules.configured import start_configured
from trunkline.bot.services.binding_reader import BINDINGS, read_binding
from trunkline.bot.services.budgets.accounts import LIMITS, OFF
from trunkline.bot.store.open import SQLITE, open_store
from trunkline.bot.store.protocol import Records, all_records
from trunkline.bot.store.writes import Drop, Put


@dataclass(slots=True)
class InUse:
    """What the config says. The checks of the agents' files and of the store add to it."""

    models: list[str]
    has_budget: bool
    is_served: bool = False
    kit: Toolkit | None = None
    mcp_tools: dict[str, list[str]] = field(default_factory=dict)
    """The names of the tools of each server that answered."""


async def check_parts(config: Config, platforms: Sequence[Platform], use: InUse) -> list[Finding]:
    """Put the bot together as `serve` does, but on a scratch store: the real one may be down, and
    would hide a broken agent file behind its last good revision."""
    with TemporaryDirectory() as scratch:
        store = open_store(f"{SQLITE}{scratch}/scratch.db")
        async with assemble(config, platforms, store=store) as parts:
            agents = parts.kit.agents
            use.models += [a.model for a in agents.values() if isinstance(a.model, str)]
            use.kit = parts.kit
            await start_configured(parts)
            for name, inbox in Service(parts).inboxes.items():
                if inbox.platform.adapter.routes(inbox) and not config.tables.http:
                    fix = 'it needs a port. Add [http] with listen = "127.0.0.1:8080".'
                    raise config.error(f"adapters.{name}", fix)
    return [
        Finding("", "ok", f"Read {config.source}. Agents: {', '.join(sorted(agents))}."),
        *(Finding("agents", "warning", each) for each in parts.definitions.warnings),
    ]


async def check_store(config: Config, use: InUse) -> list[Finding]:
    key = f"doctor/{secrets.token_hex(8)}"
    make_private(config)
    try:
        async with open_store(config.store_url, config.tables.store.prefix) as store:
            await store.commit([Put(key, b"", 60)])
            await store.commit([Drop(key)])
            use.is_served = await is_served(store)
            use.has_budget |= any([limit != OFF async for _, limit in all_records(store, LIMITS)])
            use.models += await _bound_models(store)
    except StoreError as error:
        keys = "bot.data_dir" if config.store_url.startswith(SQLITE) else "that Redis is running"
        return [Finding("", "failed", f"{error} Check store.url, and {keys}.")]
    where = config.store_file if config.store_url.startswith(SQLITE) else "Redis"
    served = " A `trunkline serve` is using it." if use.is_served else ""
    return [Finding("", "ok", f"{where} can be read and written.{served}")]


async def _bound_models(store: Records) -> list[str]:
    """Those that an owner has named from chat. A session's own is left out: it may be long over."""
    models = []
    async for slot, value in all_records(store, BINDINGS):
        key, kind, *_ = slot.split(" ")
        binding = read_binding(value)
        if kind in ("model", "submodel") and "@" not in key and not binding.listed:
            models.append(binding.value)
    return models


def check_workspace(folder: Path) -> list[Finding]:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):  # noqa: PTH112
        return [Finding("", "ok", f"Tools can work in {folder}.")]
    return [Finding("", "failed", f"{nearest} is not a writable folder. Set bot.workspace.")]


def check_shared(folders: Sequence[Path]) -> list[Finding]:
    fix = "Make it, or correct bot.shared_dirs."
    missing = [folder for folder in folders if not folder.is_dir()]
    return [Finding("", "failed", f"{folder} is not a folder. {fix}") for folder in missing]


def check_port(listen: str, use: InUse) -> list[Finding]:
    try:
        family, *_, address = socket.getaddrinfo(*split_address(listen))[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE and use.is_served:
            return [Finding("", "ok", f"{listen} is in use, as it is while the bot runs.")]
        return [Finding("", "failed", f"{listen}: {error.strerror}. Change http.listen.")]
    return [Finding("", "ok", f"{listen} is free.")]


def check_access(config: Config, platforms: Sequence[Platform]) -> Iterator[Finding]:
    if has_several_workspaces(config, platforms) and not config.owners:
        fix = "With several workspaces, only they can use /audit or change the whole bot."
        yield Finding("access.owners", "warning", f"Name at least one. {fix}")
    for platform in platforms:
        name, kind = platform.name, config.adapters[platform.name].platform
        ids = IDS.get(kind, ANY_IDS)
        owners = [o.partition(":")[2] for o in config.owners if o.startswith(f"{name}:")]
        if not all(map(ids.person.fullmatch, owners)):
            fix = f"One in access.owners or TRUNKLINE_OWNERS matches nobody. {ids.hint}"
            yield Finding(f"{name} owners", "failed", fix)
        elif owners or platform.adapter.traits.workspace:
            yield Finding(f"{name} owners", "ok", ", ".join(sorted(owners)) or "The workspace's.")
        else:
            fix = f'There is none. Add "{name}:ID" to access.owners. {ids.hint}'
            yield Finding(f"{name} owners", "warning", fix)
        # Telegram's own check-up goes through its list.
        if kind != "telegram" and not all(map(ids.anything.fullmatch, platform.allow or ())):
            fix = f"One in adapters.{name}.allow matches nobody. {ids.hint}"
            yield Finding(f"{name} allow", "failed", fix)
