"""Runs `trunkline store`: erases a person, shows undelivered replies, copies and backs up."""

import asyncio
import json
import logging
import os
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from trunkline.adapters.platforms import parse_person
from trunkline.bindings.paths import from_home
from trunkline.bot.cli.opening import blocking, bot_of, configure, history_files, services_of
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.errors import BadCommand, StoreError
from trunkline.bot.operations.printing import one_line, print_json, print_table
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.operations.submitting import operator
from trunkline.bot.services.audit import audited
from trunkline.bot.store.copy import KINDS, Progress, is_empty, transfer, verify
from trunkline.bot.store.open import SQLITE, open_store
from trunkline.bot.store.protocol import BackEnd

logger = logging.getLogger(__name__)


@blocking
async def erase_person(file: Path | None, typed: str, as_json: bool) -> None:
    async with bot_of(file) as (services, extensions):
        config, is_api = services.config, typed.strip().lower() == API_PERSON
        person = API_PERSON if is_api else parse_person(typed, config.adapters)
        done = await services.eraser.erase(person, operator())
        await extensions.clear_derived()
    if person.startswith(f"{TERMINAL}:"):  # a history's lines have no author, so all of it goes
        for history in [config.chat_history, *history_files(extensions)]:
            try:
                history.unlink(missing_ok=True)
            except OSError as error:
                fix = "Run this as the user who owns it."
                raise BadCommand(f"{history} cannot be removed: {error.strerror}. {fix}") from None
    if as_json:
        print_json({"person": person, **done.as_json()})
    elif done.sessions or done.queued or any(done.removed.values()):
        counts = f"Messages: {done.messages}. Sessions: {done.sessions}. Queued: {done.queued}."
        print(f"Erased what {person} wrote. {counts}")
        print(*(f"{name.capitalize()}: {count}." for name, count in done.removed.items()))
    else:
        print(
            f"Found nothing to erase of {person}. `trunkline usage --by user` lists people's IDs."
        )
    if done.busy:
        print(f"Run this again once {', '.join(done.busy)} is idle.", file=sys.stderr)


@blocking
async def show_undelivered(file: Path | None, as_json: bool) -> None:
    table: list[list[object]] = [["at", "to", "why", "text"]]
    async with services_of(file) as services:
        async for reply in SessionReader(services).undelivered():
            at, to, why = reply.at.isoformat("T", "seconds"), reply.to, reply.why
            if as_json:
                print_json(
                    {"at": at, "to": to, "person": reply.person, "why": why, "text": reply.text}
                )
            else:
                table.append([at, to, why, reply.text[:60]])
    if not as_json:
        print_table(table)


def copy_store(file: Path | None, url: str, as_json: bool) -> None:
    config, url, setting = configure(file), url.strip(), "it"
    if url.lower().startswith(SQLITE) and (path := url[len(SQLITE) :]):
        # A relative path starts here, but in `store.url` it would start at the config's folder.
        url = f"{SQLITE}{from_home(path).absolute()}"
        setting = json.dumps(url, ensure_ascii=False)
    source, target = _source(config), open_store(url, config.tables.store.prefix)
    counts = asyncio.run(_copy(source, target))
    if as_json:
        print_json({"from": source.name, "to": target.name, **counts})
    else:
        done = f"Copied to {target.name}, and verified. {_tally(counts)}"
        print(one_line(f"{done} Set store.url to {setting}, and start the bot."))


def back_up(config: Path | None, file: Path, as_json: bool) -> None:
    source, file = _source(configure(config)), from_home(file).absolute()
    taken = BadCommand(f"{file} exists, and a backup never overwrites. Name a new file.")
    try:
        if file.exists():
            raise taken
        # The name is taken last, so that a backup cut short never looks like a whole one.
        with TemporaryDirectory(prefix=".trunkline-backup-", dir=file.parent) as folder:
            made = Path(folder, "store.db")
            consistent = asyncio.run(_back_up(source, made))
            with made.open("rb") as written:
                os.fsync(written.fileno())
            file.touch(mode=0o600, exist_ok=False)
            made.replace(file)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        fix = "Name a file in a folder that exists, has room, and that you may write to."
        raise BadCommand(f"{file} cannot be written: {error.strerror}. {fix}") from None
    if as_json:
        print_json({"file": str(file), "bytes": file.stat().st_size, "consistent": consistent})
    else:
        print(one_line(f"Backed up {source.name} to {file}."))
    if not consistent:
        warning = "The store changed meanwhile, so turns that were under way may be half recorded."
        print(warning, file=sys.stderr)


def _source(config: Config) -> BackEnd:
    if config.store_url.startswith(SQLITE) and not config.store_file.exists():
        raise BadCommand(f"There is no store at {config.store_file}. Is this the right config?")
    return open_store(config.store_url, config.tables.store.prefix)


async def _back_up(source: BackEnd, file: Path) -> bool:
    await asyncio.to_thread(file.touch, 0o600)
    async with source:
        consistent = await source.back_up(file)
    async with open_store(f"{SQLITE}{file}"):  # it must open as a store
        return consistent


async def _copy(source: BackEnd, target: BackEnd) -> Counter[str]:
    async with source:
        await _refuse_if_served(source)
        async with target:
            await _refuse_if_served(target)
            if not await is_empty(target):
                raise BadCommand(
                    f"{target.name} is not empty, and a copy never overwrites. Name another store."
                )
            try:
                await transfer(source, target, _progress("Copying"))
                counts = await verify(source, target, _progress("Verifying"))
                await _refuse_if_served(source)
            except (StoreError, BadCommand) as error:
                raise StoreError(
                    f"{error} The original is whole. Empty {target.name} before you try again."
                ) from None
            await _audit(source, target)
    return counts


async def _refuse_if_served(store: BackEnd) -> None:
    if await store.is_served():
        raise BadCommand(
            f"A bot is working on {store.name}. Stop it first, and if it was killed, wait for "
            "store.lease_seconds."
        )


async def _audit(source: BackEnd, target: BackEnd) -> None:
    row = audited(operator(), "copy", "store", source.name, target.name)
    await target.commit([row])
    try:
        await source.commit([row])
    except StoreError as error:  # being full may be why it is left
        logger.warning("%s So only the copy has the audit row.", error)


def _progress(doing: str) -> Progress:
    print(f"{doing}...", file=sys.stderr)
    shown = time.monotonic()

    def show(counts: Counter[str]) -> None:
        nonlocal shown
        if time.monotonic() > shown + 1:
            shown = time.monotonic()
            print(f"{doing}... {_tally(counts)}", file=sys.stderr)

    return show


def _tally(counts: Counter[str]) -> str:
    return " ".join(f"{kind.capitalize()}: {counts[kind]:,}." for kind in KINDS.values())
