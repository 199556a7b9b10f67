"""Tests what every back end of the store must do. Its author inherits the tests."""

import asyncio

import pytest
import pytest_asyncio

from trunkline.bot.errors import Conflict, LeaseLost, StoreError
from trunkline.bot.store import writes as w
from trunkline.bot.store.protocol import Backlog, Fence

ROOM = {"turn": 10, "control": 10, "outbox": 10, "listen": 10}


def enqueue(lane, key, *, queue="turn", body=b"", cap=None, **rest):
    item = w.Item(queue=queue, lane=lane, key=key, conversation=lane, body=body, **rest)
    return w.Enqueue(item, cap)


def fence(lease, step=1):
    return Fence(lease.number, lease.token, step)


async def claim(store, holder, pool=w.SHARED):
    return {lease.item.key: lease for lease in (await store.claim(holder, pool, ROOM)).leases}


@pytest.mark.asyncio
class StoreContract:
    """Subclass it as `TestYours`, with a fixture `connect`.

    That is a function which gives a new back end, not yet entered, of the test's one empty store.
    """

    @pytest_asyncio.fixture
    async def store(self, connect):
        async with connect() as store:
            yield store

    @pytest_asyncio.fixture
    async def holder(self, store):
        return await store.join(60)

    async def test_a_lane_is_served_in_order_and_lanes_at_once(self, store, holder):
        await store.commit([enqueue("a", "a1"), enqueue("a", "a2"), enqueue("b", "b1")])
        leases = await claim(store, holder)
        assert list(leases) == ["a1", "b1"]
        assert await claim(store, holder) == {}

        await store.commit([w.Finish()], fence(leases["a1"]))
        assert list(await claim(store, holder)) == ["a2"]

    async def test_a_long_lane_takes_turns_with_the_others(self, store, holder):
        await store.commit([enqueue("a", "a1"), enqueue("a", "a2"), enqueue("b", "b1")])
        order = []
        for _ in range(3):
            (lease,) = (await store.claim(holder, w.SHARED, {"turn": 1})).leases
            order.append(lease.item.key)
            await store.commit([w.Finish()], fence(lease))
        assert order == ["a1", "b1", "a2"]

    async def test_a_message_waits_for_earlier_commands_but_not_for_later_ones(self, store, holder):
        await store.commit(
            [
                enqueue("a", "before", gate="c"),
                enqueue("c", "command", queue="control"),
                enqueue("b", "after", gate="c"),
            ]
        )
        leases = await claim(store, holder)
        assert set(leases) == {"before", "command"}
        await store.commit([w.Finish()], fence(leases["command"]))
        assert list(await claim(store, holder)) == ["after"]

    async def test_a_private_pool_is_never_claimed_by_the_shared_one(self, store, holder):
        await store.commit([enqueue("mine", "private", pool="mine"), enqueue("other", "shared")])
        assert list(await claim(store, holder)) == ["shared"]
        assert list(await claim(store, holder, "mine")) == ["private"]

    async def test_a_holder_past_its_lease_writes_nothing_and_another_carries_on(self, store):
        await store.commit([enqueue("a", "a1")])
        frozen = await store.join(0.5)
        old = (await claim(store, frozen))["a1"]
        await store.commit([w.Mark("half way")], fence(old))
        await asyncio.sleep(0.55)

        successor = await store.join(60)
        with pytest.raises(LeaseLost):
            await store.commit([w.Append("log", b"late")], fence(old, 2))
        with pytest.raises(LeaseLost):
            await store.heartbeat(frozen, 60)
        new = (await claim(store, successor))["a1"]
        with pytest.raises(LeaseLost):
            await store.commit([w.Append("log", b"late")], fence(old, 3))

        assert (new.attempt, new.mark) == (2, "half way")
        assert await store.read("log") == []
        assert not await store.is_held(old.number, old.token)
        assert await store.is_held(new.number, new.token)

    async def test_after_a_silence_of_all_holders_each_keeps_its_leases(self, store):
        await store.commit([enqueue("a", "a1")])
        first, second = await asyncio.gather(store.join(0.5), store.join(0.5))
        lease = (await claim(store, second))["a1"]
        await asyncio.sleep(0.55)

        await store.commit([w.Mark("still mine")], fence(lease))
        await store.heartbeat(first, 60)
        assert await claim(store, first) == {}
        await store.heartbeat(second, 60)
        await store.commit([w.Finish()], fence(lease, 2))

    async def test_leaving_hands_work_over_without_counting_an_attempt(self, store, holder):
        await store.commit([enqueue("a", "a1")])
        await claim(store, holder)
        await store.leave(holder)
        assert (await claim(store, await store.join(60)))["a1"].attempt == 1

    async def test_a_commit_sent_twice_is_applied_once(self, store, holder):
        await store.commit([enqueue("a", "a1")])
        lease = (await claim(store, holder))["a1"]
        for _ in range(2):
            sums = await store.commit([w.Append("log", b"x"), w.Add("sum", 5)], fence(lease))
            assert sums == {"sum": 5}
        assert await store.read("log") == [b"x"]
        assert await store.get(["sum"]) == {"sum": b"5"}

    @pytest.mark.parametrize(
        "unmet",
        [w.Expect("key", b"other"), w.Add("sum", 2, limit=1), w.Append("log", b"", index=5)],
    )
    async def test_a_conflict_undoes_its_own_commit_and_no_neighbour(self, store, unmet):
        async def commit(*writes):  # a task, as `join` becomes, so that all go in one batch
            return await store.commit(writes)

        sums, holder, failed, _ = await asyncio.gather(
            commit(w.Add("once", 1), w.Append("earlier", b"x")),
            store.join(30),
            commit(w.Put("undone", b"1"), w.Append("log", b"x"), unmet),
            commit(w.Put("kept", b"1")),
            return_exceptions=True,
        )
        assert isinstance(failed, Conflict)
        assert failed.write == unmet
        assert await store.get(["undone", "kept"]) == {"kept": b"1"}
        assert await store.length("log") == 0
        assert (sums, await store.length("earlier")) == ({"once": 1}, 1)
        await store.heartbeat(holder, 30)
        await store.heartbeat(holder, 30)  # the first would have dropped it, were it not alive

    async def test_a_full_lane_refuses_more(self, store):
        await store.commit([enqueue("a", key, cap=2) for key in ("first", "second", "third")])
        with pytest.raises(Conflict):
            await store.commit([enqueue("a", "fourth", cap=2)])

    async def test_a_newer_body_replaces_a_waiting_one_and_outlasts_a_held_one(self, store, holder):
        await store.commit([enqueue("a", "post", body=b"1"), enqueue("a", "post", body=b"2")])
        held = (await claim(store, holder))["post"]
        await store.commit([enqueue("a", "post", body=b"3")])
        await store.commit([w.Finish()], fence(held))
        again = (await claim(store, holder))["post"]
        await store.commit([w.Finish()], fence(again))

        assert (held.item.body, again.item.body, again.attempt) == (b"2", b"3", 1)
        assert await store.queued("a") == []

    async def test_a_postponed_item_holds_its_lane_until_it_is_due(self, store, holder):
        await store.commit([enqueue("a", "a1"), enqueue("a", "a2")])
        await store.commit([w.Postpone(0.5)], fence((await claim(store, holder))["a1"]))
        early = await store.claim(holder, w.SHARED, ROOM)
        assert not early.leases
        await asyncio.sleep(early.next_due + 0.01)
        assert (await claim(store, holder))["a1"].attempt == 2

    async def test_only_an_item_that_nobody_holds_can_be_withdrawn(self, store, holder):
        await store.commit([enqueue("a", "a1"), enqueue("a", "a2")])
        await claim(store, holder)
        await store.commit([w.Withdraw("turn", "a", "a1"), w.Withdraw("turn", "a", "a2")])
        assert [(q.item.key, q.held) for q in await store.queued("a")] == [("a1", True)]

    async def test_a_signal_reaches_the_holder_but_no_later_message(self, store, holder):
        await store.commit([enqueue("a", "a1", gate="c"), enqueue("b", "b1", gate="c")])
        leases = await claim(store, holder)
        between = leases["b1"].number
        await store.commit([w.Signal("a", "stop", between), w.Signal("b", "stop", between)])
        assert (await store.claim(holder, w.SHARED, ROOM)).signals == {leases["a1"].number: "stop"}

    async def test_a_stop_reaches_all_that_was_set_going_and_what_comes_of_it(self, store, holder):
        line = [enqueue("a", "now", gate="c"), enqueue("a", "said", gate="c"), enqueue("a", "next")]
        await store.commit(line)
        lease = (await claim(store, holder))["now"]
        await store.commit([w.NotStopped()], fence(lease))
        await store.commit([w.Signal("a", w.STOP, 99), w.Signal("a", "pause", 99)])
        with pytest.raises(Conflict):
            await store.commit([w.NotStopped()], fence(lease, 2))
        await store.commit([enqueue("a", "follows"), w.Finish()], fence(lease, 3))

        signals = {each.item.key: each.signal for each in await store.list_items(0)}
        assert signals == {"said": "", "next": w.STOP, "follows": w.STOP}

    @pytest.mark.parametrize("write", [w.Hasten("a"), w.Signal("a", w.STOP, 99)])
    async def test_a_postponed_turn_can_be_made_due(self, store, holder, write):
        timer = enqueue("a", "timer", queue="control", delay=60)
        await store.commit([enqueue("a", "a1", delay=60), enqueue("b", "b1", delay=60), timer])
        await store.commit([write])
        assert list(await claim(store, holder)) == ["a1"]

    async def test_records_expire_and_are_scanned_in_pages(self, store):
        await store.commit([w.Put(key, b"v") for key in ("a/1", "a/2", "a/3", "b/1")])
        await store.commit([w.Put("a/0", b"v", ttl=0.01), w.Drop("a/3")])
        await asyncio.sleep(0.02)
        await store.commit([w.Expect("a/0", None)])
        assert list(await store.scan("a/", limit=1)) == ["a/1"]
        assert list(await store.scan("a/", after="a/1")) == ["a/2"]

    async def test_a_log_keeps_entries_and_blobs_until_it_is_dropped(self, store):
        await store.commit(
            [w.Append("log", b"1", 1), w.Append("log", b"2"), w.PutBlob("log", "b", b"x")]
        )
        await store.commit([w.Rewrite("log", 1, b"erased")])
        assert await store.read("log") == [b"erased", b"2"]
        assert await store.read("log", start=2) == [b"2"]
        assert await store.blob("log", "b") == b"x"

        await store.commit([w.DropLog("log")])
        assert (await store.length("log"), await store.blob("log", "b")) == (0, None)

    async def test_a_limit_holds_across_connections(self, store, connect):
        async with connect() as other:
            tries = [each.commit([w.Add("sum", 3, limit=100)]) for each in [store, other] * 50]
            await asyncio.gather(*tries, return_exceptions=True)
        assert await store.get(["sum"]) == {"sum": b"99"}

    async def test_work_from_another_connection_wakes_a_worker(self, store, holder, connect):
        async def next_work():
            while not (leases := await claim(store, holder)):
                await store.changed(3600)
            return list(leases)

        waiting = asyncio.create_task(next_work())
        await asyncio.sleep(0.2)
        async with connect() as other:
            await other.commit([enqueue("a", "a1")])
        assert await asyncio.wait_for(waiting, 10) == ["a1"]

    async def test_a_withdrawal_that_must_happen_conflicts_once_the_item_has_begun(
        self, store, holder
    ):
        await store.commit([enqueue("a", "a1"), enqueue("a", "a2")])
        await store.commit(
            [w.Mark("begun"), w.Postpone(0)], fence((await claim(store, holder))["a1"])
        )
        assert [each.begun for each in await store.queued("a")] == [True, False]
        await store.commit([w.Withdraw("turn", "a", "a2", must=True)])
        with pytest.raises(Conflict):
            await store.commit([w.Withdraw("turn", "a", "a1", must=True)])

    async def test_a_claim_can_keep_to_one_conversation(self, store, holder):
        later = enqueue("mine", "later", queue="control", delay=60)
        await store.commit(
            [enqueue("other", "o1"), enqueue("mine", "m1"), enqueue("mine", "m2"), later]
        )
        claimed = await store.claim(holder, w.SHARED, ROOM, only="mine")
        assert [lease.item.key for lease in claimed.leases] == ["m1"]
        assert list(await claim(store, holder)) == ["o1"]

    @pytest.mark.parametrize("queue", list(ROOM))
    async def test_a_worker_learns_when_the_next_item_of_any_queue_is_due(
        self, store, holder, queue
    ):
        await store.commit([enqueue("a", "a1", queue=queue, delay=100)])
        assert 50 < (await store.claim(holder, w.SHARED, {})).next_due <= 100

    async def test_connections_share_one_pace(self, store, connect):
        async with connect() as other:
            waits = [await each.reserve_send("chat", 2, 100) for each in [store, other] * 3]
            assert await other.recent_sends({"chat": 100, "quiet": 100}) == {"chat": 6, "quiet": 0}
        assert waits == pytest.approx([0, 0, 100, 100, 200, 200], abs=20)

    async def test_a_booking_stops_counting_when_its_window_has_passed(self, store):
        await store.reserve_send("chat", 1, 0.01)
        await asyncio.sleep(0.02)
        assert await store.recent_sends({"chat": 0.01}) == {"chat": 0}
        assert await store.reserve_send("chat", 1, 0.01) == 0

    @pytest.mark.parametrize(
        ("amounts", "limit"),
        [
            ([2**53, 1, 1], 2**53 + 2),
            ([2**62, -(2**62) - 1, 10**9, -(10**9)], 2**62),
            ([-1, -999_999_999, 1_000_000_000, 999_999_999, 1], 10**9),
        ],
    )
    async def test_sums_and_limits_are_exact(self, store, amounts, limit):
        total = 0
        for amount in amounts:
            total += amount
            assert await store.commit([w.Add("sum", amount, limit)]) == {"sum": total}
        with pytest.raises(Conflict):
            await store.commit([w.Add("sum", limit - total + 1, limit)])
        assert await store.get(["sum"]) == {"sum": b"%d" % total}

    async def test_a_sum_expires_from_its_first_addition_and_then_starts_over(self, store):
        await store.commit([w.Add("sum", 1, ttl=0.05), w.Add("sum", 1, ttl=100)])
        await asyncio.sleep(0.06)
        assert await store.commit([w.Add("sum", 5)]) == {"sum": 5}

    async def test_steps_are_applied_in_the_order_given(self, store):
        entries = [b"%d" % n for n in range(1000)]
        *_, length = await asyncio.gather(
            *(store.commit([w.Append("log", entry)]) for entry in entries), store.length("log")
        )
        assert (length, await store.read("log")) == (1000, entries)

    async def test_lists_longer_than_a_page_are_whole(self, store):
        keys = [f"{n:04}" for n in range(1100)]
        await store.commit([enqueue("a", key) for key in keys])
        await store.commit([w.Put(f"k/{key}", b"", ttl=0.001) for key in keys])
        await store.commit([w.Put("k/last", b""), *(w.Append("log", key.encode()) for key in keys)])
        await store.commit([w.Rewrite("log", 1100, b"erased")])
        await asyncio.sleep(0.01)

        assert [each.item.key for each in await store.queued(None)] == keys
        assert await store.scan("k/") == {"k/last": b""}
        assert await store.read("log", limit=2000) == [
            *(key.encode() for key in keys[:-1]),
            b"erased",
        ]

    async def test_text_that_cannot_be_stored_fails_alone(self, store):
        broken, _ = await asyncio.gather(
            store.commit([w.Put("\ud83d", b"")]),
            store.commit([w.Put("kept", b"")]),
            return_exceptions=True,
        )
        assert isinstance(broken, UnicodeError)
        assert await store.scan("") == {"kept": b""}

    async def test_the_backlog_counts_one_pools_items_by_what_they_do(self, store, holder):
        assert await store.backlog(w.SHARED) == {}
        await store.commit([enqueue("a", "a1"), enqueue("c", "c1", queue="control", delay=60)])
        await claim(store, holder)
        await store.commit([enqueue("a", "a2"), enqueue("mine", "private", pool="mine")])
        await asyncio.sleep(0.05)
        await store.commit([enqueue("b", f"b{n}") for n in range(600)])

        backlog = await store.backlog(w.SHARED)
        assert backlog.pop("control") == Backlog(delayed=1)
        assert 0.05 <= (wait := backlog["turn"].longest_wait) < 60
        assert backlog == {"turn": Backlog(held=1, waiting=601, longest_wait=wait)}

    async def test_a_pool_is_answering_only_while_a_turn_or_a_post_is_held(self, store, holder):
        await store.commit([enqueue("c", "c1", queue="control")])
        await claim(store, holder)
        await store.commit([enqueue("a", "a1")])
        assert not await store.is_answering(w.SHARED)
        await claim(store, holder)
        assert await store.is_answering(w.SHARED)
        assert not await store.is_answering("mine")

    async def test_a_closed_store_says_so(self, connect):
        async with connect() as store:
            pass
        with pytest.raises(StoreError, match="closed"):
            await store.get(["key"])
