"""What is true of SQLite alone."""

import asyncio
import json
import resource
import sqlite3
import sys
from contextlib import closing

import pytest

from trunkline.bot.errors import StoreError
from trunkline.bot.store import writes as w
from trunkline.bot.store.open import open_store

FILL_THE_DISK = """
import asyncio, json, resource, sys
from trunkline.bot.errors import StoreError
from trunkline.bot.store import writes as w
from trunkline.bot.store.open import open_store

async def main():
    async def write(n):
        try:
            await store.commit([w.Put(f"key/{n}", bytes(20_000)), w.Append("log", b"%d" % n)])
        except StoreError as error:
            return str(error)

    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_store(sys.argv[1]) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, hard))
        errors = []
        for start in range(0, 40, 4):
            errors += await asyncio.gather(*map(write, range(start, start + 4)))
        readable = await store.length("log")
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        errors.append(await write(40))
    print(json.dumps([errors, readable]))

asyncio.run(main())
"""


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


async def test_it_does_not_wait_out_the_lease_of_a_process_that_is_gone(url):
    async def claim(store):
        return (await store.claim(await store.join(3600), w.SHARED, {"turn": 1})).leases

    item = w.Item(queue="turn", lane="a", key="a1", conversation="a", body=b"")
    async with open_store(url) as store:
        await store.commit([w.Enqueue(item)])
        async with open_store(url) as gone:
            assert await claim(gone)
            assert not await claim(store)
        assert [lease.item for lease in await claim(store)] == [item]


async def test_a_newer_format_is_refused_by_name(tmp_path, url):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("PRAGMA user_version = 7")
    with pytest.raises(StoreError, match="format 7"):
        await open_store(url).__aenter__()


async def test_a_full_disk_acknowledges_nothing_and_the_store_recovers(url):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", FILL_THE_DISK, url, stdout=asyncio.subprocess.PIPE
    )
    errors, readable = json.loads((await process.communicate())[0])
    acknowledged = [n for n, error in enumerate(errors) if error is None]

    assert acknowledged[0] == 0
    assert "store.db failed" in errors[39]
    assert acknowledged[-1] == 40
    assert readable == len(acknowledged) - 1
    async with open_store(url) as store:
        assert [int(entry) for entry in await store.read("log")] == acknowledged
        assert set(await store.scan("key/")) == {f"key/{n}" for n in acknowledged}


async def test_a_link_to_the_file_shows_the_same_holders(tmp_path, url):
    (tmp_path / "link.db").symlink_to(tmp_path / "store.db")
    async with open_store(url) as store, open_store(f"sqlite:///{tmp_path}/link.db") as linked:
        holder = await store.join(3600)
        assert await linked.is_served()
        await linked.join(3600)
        await store.heartbeat(holder, 3600)


async def test_a_holder_that_the_store_does_not_know_keeps_no_file_open(tmp_path, url):
    async with open_store(url) as store:
        for _ in range(3):
            await store.join(0)
        holder = await store.join(3600)
        assert [path.name for path in (tmp_path / "store.db-holders").iterdir()] == [holder]


async def test_running_out_of_open_files_is_an_outage_that_ends_no_lease(url):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with open_store(url) as store:
        holder = await store.join(3600)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            (error,) = await asyncio.gather(store.heartbeat(holder, 3600), return_exceptions=True)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert isinstance(error, StoreError)
        assert "Too many open files" in str(error)
        await store.heartbeat(holder, 3600)


async def test_one_read_takes_more_keys_than_a_statement_does(url):
    with closing(sqlite3.connect(":memory:")) as db:
        keys = [str(n) for n in range(db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))]
    async with open_store(url) as store:
        await store.commit([w.Put(keys[0], b"first"), w.Put(keys[-1], b"last")])
        assert await store.get(keys) == {keys[0]: b"first", keys[-1]: b"last"}
