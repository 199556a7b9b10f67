"""Erasing a person from other people's records, judged by a scan of all that the store holds."""

import asyncio
import json
from dataclasses import replace

import pytest

from trunkline.adapters.markdown import escape
from trunkline.adapters.messages import Place
from trunkline.agents.log import entries as e
from trunkline.bot.engine.posts import Post, reply
from trunkline.bot.engine.work import FeaturePayload, Message, Origin, Work
from trunkline.bot.features.titles import Title
from trunkline.bot.operations.submitting import operator
from trunkline.bot.services.audit import audit_trail, audited
from trunkline.bot.services.erasure.eraser import Eraser
from trunkline.bot.services.sessions import SUMMARIES, Sessions
from trunkline.bot.store.copy import rows
from trunkline.bot.store.record import KEEP, Erase, Record
from trunkline.bot.store.writes import Append, Enqueue, Item, Put
from trunkline.bot.testing import Call, Reply, until

WORDS = 'my "plum" tree *née* C:\\new\nis ill 🌳'
ANN = "slack:U1"
PLUGIN = '''
    from trunkline.agents import tool

    @tool(read_only=True)
    def repeat(text: str, times: int = 1) -> str:
        """Say it again."""
        return text * times

    @tool(ask=True)
    def publish(text: str = "") -> str:
        """Tell everyone."""
        return "published"
'''

pytestmark = pytest.mark.usefixtures("store")


async def holding(db, *words):
    found = [repr(row) async for row in rows(db)]
    return [row[:500] for row in found if any(word in row.lower() for word in words)]


async def settled(db):
    while any(q.item.queue in ("turn", "outbox") for q in await db.queued(None)):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def said(text, person=ANN, log="slack:C1@1", **more):
    entry = e.Prompted(text=text, person=person, agent="assistant", **more)
    return Append(log, e.ENTRY.encode(entry))


async def test_what_others_turns_repeated_goes_too(rig, db, telegram, model, forget):
    team, bob, chat, other = telegram, telegram.owner, telegram.channel, telegram.other_channel
    ann = team.server.person("Quincy Zoë")
    rig.write("ops.py", PLUGIN)
    await rig.start(bot={"plugins": ["ops.py"]})
    await team.ask(bob, other, f"{WORDS}, says Quincy Zoë", "says")  # before she does
    await team.ask(bob, chat, f"/access grant {ann.id} admin", "admin")
    await team.ask(ann, chat, WORDS, "ill")
    calls = [
        Call("repeat", {"text": WORDS + " pear" * 400, "times": 20}),
        Call("task", {"agent": "explore", "prompt": json.dumps(WORDS)}),
        Call("remember", {"note": f"Quincy Zoë: {WORDS}"}),
    ]
    model.script(Reply(calls=calls, thinking=WORDS), f"Found {WORDS}", f"{escape(WORDS)}. Done.")
    await team.ask(bob, other, "pass it on", "Done.")
    await team.ask(bob, other, f'/schedule add "0 9 * * *" {WORDS}', "Added schedule")
    model.script(f"In short: {WORDS}")
    await team.ask(bob, other, "/compact", "freed")
    model.script(Reply(calls=[Call("publish")]), "Out.")
    card = await team.ask(bob, chat, "publish", "Approval")
    await team.ask(ann, chat, next(iter(card.buttons.values())), "Out.")
    model.script(Reply(calls=[Call("publish", {"text": WORDS})]))
    card = await team.ask(bob, other, "publish that", "Approval")
    await settled(db)
    kinds = "".join(await holding(db, "plum", "quincy"))
    for kind in ("notes/", "schedules/", "title/", "waiting/", "name/", "output-", "@1/1"):
        assert kind in kinds

    assert (await forget(team.id(ann))).busy == []
    await until(lambda: not card.buttons)
    await settled(db)
    assert await holding(db, "plum", "quincy", "erasing/") == []
    assert "plum" not in card.text
    assert await holding(db, "pear")
    for where in (chat, other):
        await team.ask(bob, where, "still there?", "still there?")
        assert "plum" not in str(model.requests[-1].body)
    await team.ask(bob, other, "/memory", "[erased]")
    await team.ask(bob, other, "/schedule list", "[erased]")


async def test_a_second_run_finds_what_a_running_turn_wrote_after_the_first(
    rig, db, telegram, model, forget
):
    team, chat, ann = telegram, telegram.channel, telegram.id(telegram.member)
    await rig.start()
    await team.ask(team.member, chat, WORDS, "ill")
    model.script(Reply(f"{'Well, ' * 20}{WORDS}", hold=(hold := asyncio.Event())))
    await team.ask(team.colleague, chat, "what did she say?", "Well")
    await team.tell(team.colleague, chat, f"was it {WORDS}?")
    await team.ask(team.owner, chat, "/status", "Queued: 1")
    assert (await forget(ann)).busy == [f"telegram:{chat.channel}"]
    assert await holding(db, "plum") == []

    hold.set()
    await settled(db)
    assert [request.last[-16:] for request in model.requests[2:]] == ["was it [erased]?"]
    assert await holding(db, "plum")
    assert (await forget(ann)).busy == []
    assert await holding(db, "plum") == []


async def test_replies_and_audit_rows_of_others_are_swept_and_keep_their_lifetimes(db, forget):
    bob = Origin(conversation="slack:C2", person="slack:U2", key="k", place=Place(channel="C2"))
    [unsent] = reply(bob, "k", Post(text=escape(WORDS), file=("a.txt", WORDS)))
    kept = [Put(f"{kind}/1", unsent.item.body, 3600) for kind in ("undelivered", "contested")]
    typed = audited(replace(bob, person=ANN), "command", "/deploy plums (now) (done)")
    await db.commit(
        [said(WORDS), typed, unsent, *kept, audited(bob, "refuse", f"No {WORDS!r} here")]
    )
    await forget(ANN)
    assert await holding(db, "plum") == []
    assert len(await db.queued(None)) == 1
    assert sum(bool(record.expires) for record in await db.list_records("")) == 2
    assert [row.subject async for row in audit_trail(db)] == [
        ANN,
        "No '[erased]' here",
        "/deploy [erased] (done)",
    ]


async def test_a_message_of_one_word_goes_from_arguments_that_are_not_json(db, forget):
    link = "https://example.org/plum/1234"
    call = e.ToolStarted(call="2.0", tool="webfetch", arguments=link)
    await db.commit([said(link), Append("slack:C2@1", e.ENTRY.encode(call))])
    await forget(ANN)
    assert await holding(db, "plum") == []


@pytest.mark.parametrize("name", ["ok", "member", "message", "assistant", "text", "slack"])
async def test_short_words_and_keywords_wreck_nothing_of_others(db, name, forget):
    bob = Origin(conversation="slack:C2", person="slack:U2", key="k", name=name)
    call = e.ToolStarted(call="2.0", tool="a_long_tools_name", arguments='{"text": "ok"}')
    await db.commit(
        [
            *(said(text, speaker=name) for text in ("ok", "a_long_tools_name")),
            said("ok, look", "slack:U2", "slack:C2@1", speaker=name),
            Append("slack:C2@1", e.ENTRY.encode(call)),
            Put("grant/slack:U2", b"member"),
            Work(bob, Message(text="ok then")).enqueue("turn", "slack:C2", "k"),
        ]
    )
    before = await holding(db, "slack:c2", "grant/")
    await forget(ANN)
    assert await holding(db, "slack:c2", "grant/") == before


async def test_erasure_gets_past_what_it_cannot_read_and_says_so(rig, db):
    newer = json.dumps({"kind": "newer", "detail": WORDS}).encode()
    item = Item(queue="turn", lane="slack:C2", key="k", conversation="slack:C2", body=newer)
    records = ["notes/slack:C1", "waiting/1", "undelivered/1", "result/1", f"schedules/{ANN}"]
    await db.commit(
        [
            Append("slack:C1@1", newer),
            Append("slack:C1@1", b"\xff{" + WORDS.encode()),
            said(WORDS),
            Put(SUMMARIES.key("slack:C1@1"), b"{"),
            Enqueue(item),
            Put("unreadable/1", b"{}\n" + newer),
            Put("unreadable/2", b"{}\n" + json.dumps({"person": ANN, "text": "plum"}).encode()),
            *(Put(key, newer) for key in records),
        ]
    )
    done = await rig.cli("store", "forget", ANN, "--json")
    assert (done.code, done.json["messages"], len(done.json["unreadable"])) == (0, 1, 5)
    assert "cannot read entry 2 of slack:C1@1" in done.err
    assert await holding(db, "plum") == []


async def test_erasure_reports_work_of_a_kind_that_no_feature_serves(rig, db):
    bob = Origin(conversation="slack:C2", person="slack:U2", key="k")
    newer = FeaturePayload(kind="newer")
    title = Title(session="slack:C2@1", text="ok then")
    await db.commit([Work(bob, it).enqueue("turn", "slack:C2", it.kind) for it in (newer, title)])
    done = await rig.cli("store", "forget", ANN, "--json")
    assert done.json["unreadable"] == ["an item queued in slack:C2"]


async def test_each_record_is_erased_as_it_declares_and_an_undeclared_key_is_swept(db):
    def remove(stored, person):
        return (stored.drop(), 2) if stored.name == person else ([], 0)

    pets = Record("pets/", str, erase=Erase(remove=remove, counted_as="pets"))
    signs = Record("pets/signs/", str, erase=KEEP)
    keys = [pets.key(ANN), pets.key("slack:U2"), signs.key("door"), "undeclared"]
    await db.commit([said(WORDS), *(Put(key, f"see {WORDS}".encode()) for key in keys)])
    report = await Eraser(db, [pets, signs], Sessions(db)).erase(ANN, operator())
    left = {key: b"plum" in value for key, value in (await db.get(keys)).items()}
    assert left == {"pets/slack:U2": False, "pets/signs/door": True, "undeclared": False}
    assert report.removed == {"pets": 2}
