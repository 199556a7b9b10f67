"""Given the same steps, the two back ends give the same answers."""

import asyncio
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.bot.errors import Conflict, LeaseLost
from trunkline.bot.store import writes as w
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import Fence

NAMES = ["a", "é:b"]
name = st.sampled_from(NAMES)
data = st.sampled_from([b"", b"1", b"\x00\xff"])
queue = st.sampled_from(["turn", "turn", "control", "outbox"])
small = st.integers(0, 3)
big = st.integers(-(2**56), 2**56)
item = st.builds(
    w.Item,
    queue=queue,
    lane=name,
    key=st.sampled_from("xyz"),
    conversation=name,
    body=data,
    gate=st.sampled_from(["", *NAMES]),
    delay=st.sampled_from([0, 0, 0, 1000]),
)
enqueue = st.builds(w.Enqueue, item, st.none() | small)
queue_write = st.one_of(
    enqueue,
    st.builds(w.Amend, queue, name, st.sampled_from("xyz"), st.just(b"amended")),
    st.builds(w.Withdraw, queue, name, st.sampled_from("xyz")),
    st.builds(w.Signal, name, st.sampled_from(["stop", "pause", ""]), st.integers(0, 9)),
    st.builds(w.Hasten, name),
)
other_write = st.one_of(
    st.builds(w.Put, name, data),
    st.builds(w.Drop, name),
    st.builds(w.Expect, name, st.none() | data),
    st.builds(w.Add, name, small | big, st.none() | big),
    st.builds(w.Append, name, data, st.none() | small),
    st.builds(w.Rewrite, name, small, data),
    st.builds(w.PutBlob, name, name, st.none() | data),
    st.builds(w.DropLog, name),
)
leased_write = st.sampled_from(
    [w.Finish(), w.Mark("m"), w.NotStopped(), w.Postpone(0), w.Postpone(0, attempted=False)]
)
step = st.one_of(
    st.tuples(st.just("commit"), st.lists(enqueue, min_size=1, max_size=4)),
    st.tuples(st.just("commit"), st.lists(queue_write, max_size=4)),
    st.tuples(st.just("commit"), st.lists(other_write, max_size=6)),
    st.tuples(small, st.lists(leased_write | queue_write, min_size=1, max_size=4)),
    st.tuples(small, st.just([w.Finish()])),
    st.tuples(st.just("claim"), st.integers(1, 2)),
    st.tuples(st.sampled_from(["claim", "leave"]), st.just(9)),
)


async def contents(store):
    logs = await store.list_logs("")
    return (
        await store.queued(None),
        [(i.attempts, i.mark, i.signal) for i in await store.list_items(0)],
        await store.scan(""),
        {log: (await store.read(log), await store.list_blobs(log)) for log in logs},
    )


async def play(store, steps):
    answers, leases = [], []
    async with store:
        holder = await store.join(600)
        for count, (what, argument) in enumerate(steps, 1):
            try:
                if what == "commit":
                    answers.append(await store.commit(argument))
                elif what == "leave":
                    await store.leave(holder)
                    holder = await store.join(600)
                elif what == "claim":
                    room = dict.fromkeys(["turn", "control", "outbox"], argument)
                    claimed = await store.claim(holder, w.SHARED, room)
                    leases = [*claimed.leases, *leases]
                    got = [(x.item, x.number, x.attempt, x.mark, x.signal) for x in claimed.leases]
                    answers.append((got, claimed.signals))
                elif leases:
                    lease = leases[what % len(leases)]
                    fence = Fence(lease.number, lease.token, count)
                    answers.append(await store.commit(argument, fence))
            except Conflict as conflict:
                answers.append(conflict.write)
            except LeaseLost:
                answers.append("lost")
        return answers, await contents(store)


def test_any_steps_end_alike_on_both_back_ends(redis_server, tmp_path):
    runs = itertools.count()

    @settings(max_examples=60)
    @given(st.lists(step, min_size=15, max_size=40))
    def check(steps):
        run = next(runs)
        on_sqlite = asyncio.run(play(open_store(f"sqlite:///{tmp_path}/{run}.db"), steps))
        assert asyncio.run(play(open_store(redis_server.url, f"{run}:"), steps)) == on_sqlite

    check()
