"""Redis's own failures, on real servers."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from redis import Redis

from trunkline.bot.engine.job import Job
from trunkline.bot.errors import Conflict, LeaseLost, StoreError
from trunkline.bot.store import writes as w
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import Fence
from trunkline.bot.store.redis.server import Server, read_url
from trunkline.bot.testing import until

ROOM = {"turn": 10}


def enqueue(lane):
    return w.Enqueue(w.Item(queue="turn", lane=lane, key=lane, conversation=lane, body=b""))


def tell(server, *command):
    with Redis(port=server.port, host="127.0.0.1") as client:
        return client.execute_command(*command)


async def claim(store, holder):
    return (await store.claim(holder, w.SHARED, ROOM)).leases


async def refusal(url):
    with pytest.raises(StoreError) as error:
        await open_store(url).__aenter__()
    return str(error.value)


async def assert_woken(store, holder, url):
    """Work from another process reaches a holder that waits with no timeout to speak of."""

    async def next_work():
        while not (leases := await claim(store, holder)):
            await store.changed(3600)
        return leases

    waiting = asyncio.create_task(next_work())
    await asyncio.sleep(0.5)
    async with open_store(url) as other:
        await other.commit([enqueue("new")])
    assert [lease.item.key for lease in await asyncio.wait_for(waiting, 30)] == ["new"]


class Network:
    """A relay to a server, which counts round trips, and loses replies or holds back requests."""

    def __init__(self, port):
        self.port = port
        self.replies_to_lose = 0
        self.requests = 0
        self.hold_next = None

    async def relay(self, reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self.port)
        scripted = False

        async def up():
            nonlocal scripted
            while data := await reader.read(1 << 20):
                scripted = b"EVALSHA" in data
                self.requests += 1
                if scripted and (held := self.hold_next):
                    self.hold_next = None
                    await held.wait()
                to_redis.write(data)
            to_redis.write_eof()

        going_up = asyncio.create_task(up())
        with suppress(OSError):
            while data := await from_redis.read(1 << 20):
                if scripted and self.replies_to_lose:
                    self.replies_to_lose -= 1
                    break
                writer.write(data)
        going_up.cancel()
        writer.close()
        to_redis.close()


@pytest.fixture
async def network(redis_server):
    network = Network(redis_server.port)
    listener = await asyncio.start_server(network.relay, "127.0.0.1", 0)
    network.url = f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}?timeout=0.4"
    yield network
    listener.close()


async def test_steps_that_arrive_together_share_a_round_trip(network):
    async with open_store(network.url) as store:
        before = network.requests
        await asyncio.gather(
            *(store.commit([w.Add("sum", 1)]) for _ in range(20)), store.get(["a"])
        )
        assert network.requests - before == 1


async def test_commits_whose_replies_were_lost_keep_their_first_results(network):
    async with open_store(network.url) as store:
        network.replies_to_lose = 2
        early, first, second = await asyncio.gather(
            store.commit([w.Expect("seen", b""), w.Add("sum", 100)]),
            store.commit([w.Expect("seen", None), w.Put("seen", b""), w.Add("sum", 1)]),
            store.commit([w.Add("sum", 1)]),
            return_exceptions=True,
        )
        assert network.replies_to_lose == 0
        assert isinstance(early, Conflict)
        assert (first, second, await store.get(["sum"])) == ({"sum": 1}, {"sum": 2}, {"sum": b"2"})


async def test_a_claim_that_failed_strands_nothing_and_a_final_commit_can_be_repeated(network):
    async with open_store(network.url) as store:
        holder = await store.join(60)
        await store.commit([enqueue("a")])
        network.replies_to_lose = 1000
        with pytest.raises(StoreError):
            await claim(store, holder)
        network.replies_to_lose = 0
        (lease,) = await claim(store, holder)
        assert (lease.attempt, await claim(store, holder)) == (1, [])

        final = [w.Add("sum", 1), w.Finish()], Fence(lease.number, lease.token, 1)
        network.replies_to_lose = 1000
        with pytest.raises(StoreError):
            await store.commit(*final)
        network.replies_to_lose = 0
        await store.commit([w.Add("sum", 10)])
        assert await store.commit(*final) == {"sum": 1}
        assert (await store.get(["sum"]), await store.queued(None)) == ({"sum": b"11"}, [])


async def test_a_job_that_is_cancelled_in_an_outage_makes_no_write_twice(network):
    async with open_store(network.url) as store:
        await store.commit([enqueue("a")])
        (lease,) = await claim(store, await store.join(60))
        outages = asyncio.Queue()
        job = Job(lease, store, lambda: True, outages.put_nowait)
        job.add(w.Add("spent", 5))
        network.replies_to_lose = 1000
        committing = asyncio.create_task(job.commit())
        await outages.get()
        committing.cancel()  # as a stop or a time limit does
        await asyncio.wait([committing])

        network.replies_to_lose = 0
        job.add(w.Add("spent", 1))
        await job.finish()
        assert (await store.get(["spent"]), await store.queued(None)) == ({"spent": b"6"}, [])


async def test_a_request_that_arrives_long_after_its_repeat_changes_nothing(network, redis_server):
    async with open_store(network.url) as store:
        network.hold_next = late = asyncio.Event()
        for value in (b"old", b"newer", b"newest"):
            await store.commit([w.Put("key", value)])
        late.set()
        await until(lambda: tell(redis_server, "INFO", "stats")["total_error_replies"])
        assert await store.get(["key"]) == {"key": b"newest"}


async def test_a_restart_in_a_stream_of_commits_loses_and_repeats_none(redis_server):
    async with open_store(redis_server.url) as store:
        holder, entries, sending = await store.join(60), [b"%d" % n for n in range(300)], []
        for entry in entries:
            sending.append(asyncio.create_task(store.commit([w.Append("log", entry)])))
            await asyncio.sleep(0)
            if entry in (b"100", b"200"):
                redis_server.kill()
                redis_server.start()
        await asyncio.gather(*sending)
        assert await store.read("log") == entries
        await assert_woken(store, holder, redis_server.url)


async def test_a_flushed_script_cache_is_filled_again(redis_server):
    async with open_store(redis_server.url) as store:
        tell(redis_server, "SCRIPT", "FLUSH")
        sums = await asyncio.gather(*(store.commit([w.Add("sum", 1)]) for _ in range(3)))
    assert sums == [{"sum": 1}, {"sum": 2}, {"sum": 3}]


async def test_a_step_waits_while_redis_loads_its_data(redis_server):
    async with open_store(f"{redis_server.url}?timeout=30") as store:
        await store.commit([w.Put(f"key/{n}", bytes(2000)) for n in range(100)])
        await store.scrub()  # the delay below applies to a snapshot
        redis_server.stop()
        redis_server.configure("key-load-delay 8000", "loading-process-events-interval-bytes 1024")
        redis_server.start(wait_for_data=False)
        assert await store.commit([w.Add("sum", 1)]) == {"sum": 1}
        assert len(await store.scan("key/")) == 100
    assert tell(redis_server, "INFO", "errorstats")["errorstat_LOADING"]["count"]


@pytest.mark.parametrize(("fail", "mend"), [("freeze", "thaw"), ("kill", "start")])
async def test_steps_fail_while_redis_is_away_and_work_once_it_is_back(redis_server, fail, mend):
    async with open_store(f"{redis_server.url}?timeout=0.3") as store:
        holder = await store.join(60)
        getattr(redis_server, fail)()
        steps = [store.get(["key"]), store.heartbeat(holder, 60), claim(store, holder)]
        steps += [store.commit([w.Put("key", b"")]) for _ in range(600)]
        errors = await asyncio.wait_for(asyncio.gather(*steps, return_exceptions=True), 30)
        assert {type(error) for error in errors} == {StoreError}
        getattr(redis_server, mend)()
        await assert_woken(store, holder, redis_server.url)


async def test_a_holder_starts_over_when_redis_forgets_what_it_acknowledged(start_redis):
    server = start_redis("appendonly no")
    async with open_store(server.url) as store:
        holder = await store.join(60)
        await store.commit([enqueue("a")])
        (old,) = await claim(store, holder)
        tell(server, "SAVE")
        await store.commit([w.Finish()], Fence(old.number, old.token, 1))
        await store.commit([enqueue("b")])
        (forgotten,) = await claim(store, holder)
        server.kill()
        server.start()

        with pytest.raises(LeaseLost):
            await store.heartbeat(holder, 60)
        await store.commit([enqueue("c")])
        again, new = await claim(store, await store.join(60))
        assert (again.item.key, new.number) == ("a", forgotten.number)
        assert not await store.is_held(forgotten.number, forgotten.token)


async def test_a_full_redis_refuses_whole_commits_and_still_lets_work_end(redis_server):
    async with open_store(redis_server.url) as store:
        holder = await store.join(60)
        await store.commit([enqueue("a"), w.Put("old", b""), w.Append("log", b"")])
        tell(redis_server, "CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(StoreError, match="out of memory"):
            await store.commit([w.Drop("old"), w.Put("new", b"")])
        await store.heartbeat(holder, 60)
        (lease,) = await claim(store, holder)
        await store.commit([w.DropLog("log"), w.Finish()], Fence(lease.number, lease.token, 1))
        assert await store.scan("") == {"old": b""}

        room = tell(redis_server, "INFO", "memory")["used_memory"] + 1_500_000
        tell(redis_server, "CONFIG", "SET", "maxmemory", room)
        await store.commit([w.Put(f"big/{n}", bytes(100_000)) for n in range(10)])
        assert len(await store.scan("big/")) == 10


async def test_finished_and_expired_things_leave_nothing_behind(redis_server):
    async with open_store(redis_server.url, "mine:") as store:
        holder = await store.join(60)
        await store.commit([enqueue("a"), w.Put("brief", b"", 0.001), w.PutBlob("log", "b", b"")])
        (lease,) = await claim(store, holder)
        ending = [w.Signal("a", "stop", 9), w.Finish(), w.DropLog("log")]
        await store.commit(ending, Fence(lease.number, lease.token, 1))
        await store.reserve_send("chat", 1, 60)
        await asyncio.sleep(1.05)
        await store.heartbeat(holder, 60)
        await store.leave(holder)
    lasting = [key for key in tell(redis_server, "KEYS", "*") if tell(redis_server, "TTL", key) < 0]
    assert lasting == [b"mine:store"]


async def test_prefixes_keep_two_bots_apart(redis_server):
    async with open_store(redis_server.url, "a:") as one, open_store(redis_server.url, "b:") as two:
        await one.commit([enqueue("a"), w.Put("key", b""), w.Append("log", b"")])
        assert (await two.queued(None), await two.scan(""), await two.read("log")) == ([], {}, [])


async def test_scrubbing_takes_erased_text_off_the_disk(start_redis):
    server = start_redis("rdbcompression no", "save 3600 1")

    def files_that_hold_it():
        files = [path for path in server.folder.rglob("*") if path.is_file()]
        return [path for path in files if b"private words" in path.read_bytes()]

    async with open_store(server.url) as store:
        await store.commit([w.Append("log", b"private words"), w.Append("log", b"kept")])
        tell(server, "SAVE")
        await store.commit([w.Rewrite("log", 1, b"erased")])
        assert len(files_that_hold_it()) == 2
        await store.scrub()
    assert files_that_hold_it() == []


async def test_a_failed_scrub_is_an_error_and_a_refused_one_a_warning(start_redis, caplog):
    server = start_redis("save 3600 1", 'rename-command BGREWRITEAOF ""')
    async with open_store(server.url) as store:
        await store.scrub()
        assert "may hold old text" in caplog.text
        (server.folder / "dump.rdb").unlink()
        (server.folder / "dump.rdb").mkdir()
        with pytest.raises(StoreError, match="could not finish BGSAVE"):
            await store.scrub()


async def test_an_expired_record_that_redis_has_not_collected_is_scrubbed_too(start_redis):
    server = start_redis("rdbcompression no", "enable-debug-command yes")
    tell(server, "DEBUG", "SET-ACTIVE-EXPIRE", 0)  # among many keys, it takes as long to find one
    async with open_store(server.url) as store:
        await store.commit([w.Put("draft", b"private words", ttl=0.001)])
        await asyncio.sleep(1.05)
        await store.heartbeat(await store.join(60), 60)
        assert await store.list_records("") == []
        await store.scrub()
    files = [path for path in server.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"private words" in path.read_bytes()] == []


@pytest.mark.parametrize("password", ["", ":wrong-word@"])
async def test_a_wrong_password_is_named_but_not_shown(start_redis, password):
    server = start_redis("requirepass right/word")
    error = await refusal(f"redis://{password}127.0.0.1:{server.port}")
    assert "refused the user or the password" in error
    assert "wrong-word" not in error
    async with open_store(f"REDIS://:right%2Fword@127.0.0.1:{server.port}/3") as store:
        assert await store.length("log") == 0


async def test_a_user_limited_to_the_prefix_is_enough(start_redis):
    server = start_redis("user bot on >word ~trunkline:* &trunkline:* +@all -@dangerous +info")
    url = f"redis://bot:word@127.0.0.1:{server.port}"
    async with open_store(url) as store:
        await assert_woken(store, await store.join(60), url)


async def test_the_commands_that_the_manual_lists_are_enough(rig, telegram, start_redis):
    manual = (Path(__file__).parents[3] / "docs/store.md").read_text()
    server = start_redis()
    tell(server, "ACL", *manual.partition("```text\nACL")[2].partition("```")[0].split())
    url = f"redis://trunkline:PASSWORD@127.0.0.1:{server.port}/1"
    await rig.start(store={"url": url}, adapters={"telegram": {"rate_limit": True}})
    await telegram.ask(telegram.member, telegram.channel, "hello", "hello")
    assert (await rig.cli("store", "backup", "copy.db")).code == 0
    assert tell(server, "ACL", "LOG") == []


def test_valkeys_sentinel_is_named_as_one():
    """Valkey 9.1 gives these, and no `redis_mode`."""
    info = {"redis_version": "7.2.4", "server_name": "valkey", "server_mode": "sentinel"}
    with pytest.raises(StoreError, match="is a Sentinel"):
        Server(read_url("redis://127.0.0.1:26379")).vet(info)


async def test_a_policy_that_evicts_is_refused_even_without_config(start_redis):
    server = start_redis("maxmemory-policy volatile-lru", 'rename-command CONFIG ""')
    assert "maxmemory-policy volatile-lru" in await refusal(server.url)


async def test_a_newer_format_is_refused_by_name(redis_server):
    tell(redis_server, "HSET", "trunkline:store", "format", 7)
    assert "format 7" in await refusal(redis_server.url)


@pytest.mark.parametrize(
    "url",
    [
        "redis://",
        "redis://:hunter/2@127.0.0.1",
        "redis://user:hunter#2@127.0.0.1",
        "redis://127.0.0.1:99999",
        "redis://127.0.0.1/hunter",
        "redis://127.0.0.1:1,127.0.0.1:2",
        "redis://127.0.0.1?hunter=2",
        "redis://127.0.0.1?timeout=hunter",
        "redis+sentinel://:hunter@127.0.0.1:1",
        "postgres://:hunter@127.0.0.1",
        "sqlite:///",
    ],
)
def test_a_malformed_url_is_explained_without_repeating_it(url):
    with pytest.raises(StoreError, match="URL") as error:
        open_store(url)
    assert "hunter" not in str(error.value)


async def test_tls_checks_the_certificate(start_redis, tmp_path):
    if not shutil.which("openssl") and not os.environ.get("CI"):
        pytest.skip("This needs openssl: apt-get install openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    where = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, ["openssl", *request.split(), *where], check=True)
    spare = start_redis()
    spare.kill()
    files = [f"tls-key-file {key}", f"tls-cert-file {certificate}"]
    start_redis(f"tls-port {spare.port}", "tls-auth-clients no", *files)

    url = f"rediss://127.0.0.1:{spare.port}?ssl_ca_certs={certificate}"
    async with open_store(url) as store:
        await assert_woken(store, await store.join(60), url)
    assert "certificate" in await refusal(f"rediss://127.0.0.1:{spare.port}?timeout=1")


async def test_a_primary_that_was_made_a_replica_is_named_and_then_used_again(start_redis):
    server, other = start_redis(), start_redis()
    other.kill()
    async with open_store(f"{server.url}?timeout=0.3") as store:
        tell(server, "REPLICAOF", "127.0.0.1", other.port)
        with pytest.raises(StoreError, match="read-only replica"):
            await store.commit([w.Add("sum", 1)])
        tell(server, "REPLICAOF", "NO", "ONE")
        assert await store.commit([w.Add("sum", 1)]) == {"sum": 1}


@pytest.mark.parametrize("cause", ["crash", "command"])
async def test_it_follows_a_sentinel_failover(start_redis, cause):
    secret = ("requirepass word", "masterauth word", "repl-diskless-sync-delay 0")
    primary = start_redis(*secret)
    replica = start_redis(*secret, f"replicaof 127.0.0.1 {primary.port}")
    old, new = (Redis("127.0.0.1", each.port, password="word") for each in (primary, replica))
    await until(lambda: new.info("replication")["master_link_status"] == "up")
    gone = start_redis()
    sentinel = start_redis(
        f"sentinel monitor bots 127.0.0.1 {primary.port} 1",
        "sentinel auth-pass bots word",
        "sentinel down-after-milliseconds bots 1000",
    )
    gone.kill()
    url = (
        f"redis+sentinel://:word@127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}/bots/2?timeout=15"
    )

    async with open_store(url) as store:
        holder = await store.join(60)
        await store.commit([w.Add("sum", 1)])
        sent = old.info("replication")["master_repl_offset"]
        await until(lambda: new.info("replication")["slave_repl_offset"] >= sent)
        await until(lambda: b"ok" in tell(sentinel, "SENTINEL", "REPLICAS", "bots")[0].values())
        if cause == "crash":
            primary.kill()
        else:  # the old primary lives on, and would take writes for a while
            tell(sentinel, "SENTINEL", "FAILOVER", "bots")
            await until(lambda: "+switch-master" in (sentinel.folder / "redis.log").read_text())
            await asyncio.sleep(1.5)
        assert await store.commit([w.Add("sum", 1)]) == {"sum": 2}
        new.select(2)
        assert new.get("trunkline:record:sum") == b"2"
        if cause == "crash":
            await assert_woken(store, holder, url)
    assert "is a Sentinel" in await refusal(sentinel.url)
