"""Old sessions are deleted, with all that is kept under their names."""

import asyncio
import time

from trunkline.bot.app.assembly import load_config
from trunkline.bot.engine.work import FeaturePayload, Message, Origin, Work
from trunkline.bot.features.shell.history import Histories
from trunkline.bot.features.titles import Title
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.writes import Append, Enqueue, Item, Put
from trunkline.bot.testing import Reply, until

WORDS = "my plum tree is ill"


def heard(model):
    return [message.text for message in model.requests[-1].messages]


async def settled(db):
    """Until the bot has nothing in hand, though a request may wait."""
    while any(q.item.queue in ("turn", "outbox") for q in await db.queued(None)):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def test_retention_deletes_an_old_session_but_not_its_spend(rig, db, telegram, model):
    member, chat = telegram.member, telegram.direct(telegram.member)
    await rig.start()
    await telegram.ask(member, chat, "/model fast", "Set")
    model.script(Reply("Noted.", cost="0.25"))
    await telegram.ask(member, chat, WORDS, "Noted.")
    await rig.start(store={"retention_days": 1})
    await telegram.ask(member, chat, "again", "again")
    assert heard(model)[0] == WORDS

    await settled(db)
    await rig.start(store={"retention_days": 1e-9})
    while await db.scan("session/"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await telegram.ask(member, chat, "later", "later")
    assert (heard(model), model.requests[-1].model) == (["later"], "large")
    await telegram.ask(member, chat, "/cost", "$0.25")


async def test_retention_spares_what_a_script_has_just_queued_beside_an_old_session(db, services):
    origin = Origin(conversation="nightly", person="terminal:owner", key="1", pool="nightly")
    old = Put(SUMMARIES.key("nightly@1"), SUMMARIES.encode(Summary(updated=0)))
    await db.commit([old, Work(origin, Message(text="go")).enqueue("turn", "nightly", "1")])
    await services.session_editor.delete_old(1)
    assert len(await db.queued("nightly")) == 1


async def test_retention_removes_a_deleted_sessions_shell_history(rig, db, slack):
    config, ages = load_config(rig.configure()), {"old@1": 0, "fresh@1": time.time()}
    old, fresh = (rig.write(Histories(config, db).file(id), "+ls") for id in ages)
    await db.commit(
        [Put(SUMMARIES.key(id), SUMMARIES.encode(Summary(updated=at))) for id, at in ages.items()]
    )
    await rig.start(store={"retention_days": 1})
    await until(lambda: not old.exists())
    await rig.stop()
    assert fresh.exists()


async def test_retention_gets_past_what_it_cannot_read_and_says_so(store, db, caplog, services):
    old = SUMMARIES.encode(Summary(updated=0))
    item = Item(queue="turn", lane="b", key="k", conversation="b", body=b"{}", pool="b")
    await db.commit(
        [
            Put(SUMMARIES.key("a@1"), b"{"),
            *(Put(SUMMARIES.key(f"{name}@1"), old) for name in "bcd"),
            Enqueue(item),
            Put("result/c k", b"{}"),
            Append("d@1", b"{"),
        ]
    )
    await services.session_editor.delete_old(1)
    assert list(await db.scan(SUMMARIES.prefix)) == [SUMMARIES.key("a@1"), SUMMARIES.key("b@1")]
    assert caplog.text.count("cannot be read") == 3


async def test_retention_spares_a_session_with_work_of_a_kind_that_no_feature_serves(db, services):
    payloads = {"a": FeaturePayload(kind="newer"), "b": Title(session="b@1", text="go")}
    for name, payload in payloads.items():
        origin = Origin(conversation=name, person="terminal:owner", key="1", pool=name)
        old = SUMMARIES.put(f"{name}@1", Summary(updated=0))
        await db.commit([old, Work(origin, payload, at=0).enqueue("turn", name, "1")])
    await services.session_editor.delete_old(1)
    assert list(await db.scan(SUMMARIES.prefix)) == [SUMMARIES.key("a@1")]
