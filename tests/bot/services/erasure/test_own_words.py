"""Erasing a person's own turns, requests and queued messages."""

import asyncio
import random
import subprocess

from trunkline.adapters.messages import Upload
from trunkline.agents.log import entries as e
from trunkline.bot.operations.submitting import operator
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.protocol import all_entries
from trunkline.bot.store.writes import Append, Put
from trunkline.bot.testing import Call, Fault, Reply, until

PLUGIN = '''
    from trunkline.agents import tool

    @tool(read_only=True)
    def repeat(text: str, times: int = 1) -> str:
        """Say it again."""
        return text * times
'''
WORDS = "my plum tree is ill"


def on_disk(rig):
    """Read by another process: closing a file here would drop this one's SQLite locks."""
    files = [path for path in (rig.folder / "data").rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def heard(model):
    return [message.text for message in model.requests[-1].messages]


async def settled(db):
    """Until the bot has nothing in hand, though a request may wait."""
    while any(q.item.queue in ("turn", "outbox") for q in await db.queued(None)):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def test_forget_leaves_a_persons_words_nowhere_and_the_rest_alone(rig, db, telegram, model):
    team, chat, member = telegram, telegram.channel, telegram.member
    rig.write("ops.py", PLUGIN)
    await rig.start(bot={"plugins": ["ops.py"]}, models={"acme/large": {"vision": True}})
    calls = [
        Call("repeat", {"text": "plum ", "times": 9000}),
        Call("task", {"agent": "explore", "prompt": "look into plums"}),
    ]
    model.script(Reply(calls=calls, thinking="a plum?"), "Plums: plum pox.", "Prune the plum.")
    await team.ask(member, chat, WORDS, "Prune")
    image = b"GIF89a\x01\x00\x01\x00 a plum"
    files = [Upload("plum.gif", image), Upload("plum.txt", b"plum notes")]
    for file in files:
        await team.ask(member, chat, "see this", "see this", files=[file])
    model.script(f"They wrote: {WORDS}.")
    await team.ask(team.colleague, chat, "what did they write?", "They wrote")
    await team.ask(team.colleague, chat, "my pear is well", "my pear is well")
    model.script(Reply(calls=[Call("question", {"question": "Which fruit?"})]), "So, a plum.")
    await team.ask(team.colleague, team.other_channel, "ask", "Which fruit?")
    await team.ask(team.owner, team.other_channel, f"/access grant {member.id} admin", "admin")
    await team.ask(member, team.other_channel, "/answer a plum", "So, a plum.")
    direct = team.direct(member)
    model.script("A plum.", "Another plum.", "All about a plum.")
    for text, reply in [("plum one", "A plum."), ("plum two", "Another"), ("/compact", "freed")]:
        await team.ask(member, direct, text, reply)
    await settled(db)
    session = f"telegram:{chat.channel}@1"
    before = [e.ENTRY.decode(entry).kind async for entry in all_entries(db, session)]
    spent = (await team.ask(member, chat, "/cost", "You today")).text
    await settled(db)
    assert b"plum" in on_disk(rig)

    done = (await rig.cli("store", "forget", team.id(member).upper(), "--json")).json
    assert (done["messages"], done["sessions"], done["busy"]) == (5, 4, [])
    assert b"plum" not in on_disk(rig).lower()
    assert [e.ENTRY.decode(entry).kind async for entry in all_entries(db, session)] == before
    assert (await team.ask(member, chat, "/cost", "You today")).text == spent
    for where in (direct, team.other_channel, chat):
        await team.ask(member, where, "still there?", "still there?")
        assert "plum" not in str(model.requests[-1].body)
    assert sum("my pear is well" in text for text in heard(model)) == 2
    await team.ask(team.owner, team.direct(team.owner), "/audit", "had me forget ")


async def test_forget_cancels_a_waiting_request_and_blanks_its_card(
    rig, db, telegram, model, forget
):
    team, chat = telegram, telegram.channel
    await rig.start(bot={"agent": "build"})
    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": WORDS})]))
    card = await team.ask(team.admin, chat, WORDS, "Approval")
    await settled(db)
    await forget(team.id(team.admin))
    await until(lambda: not card.buttons)
    await team.ask(team.owner, chat, "next", "next")

    assert "plum" not in card.text
    assert b"plum" not in on_disk(rig)
    assert not any(post.buttons for post in team.server.posted)


async def test_forget_withdraws_what_waits_and_names_what_still_runs(
    rig, db, telegram, model, forget
):
    team, chat, person = telegram, telegram.channel, telegram.id(telegram.member)
    await rig.start()
    team.server.fail("send", Fault("rate_limit", retry_after=600))
    await team.tell(team.member, team.direct(team.member), "an unsent plum")
    await until(lambda: "send" in team.server.calls)
    model.script(Reply("a slow answer about a plum", hold=(hold := asyncio.Event())))
    await team.ask(team.member, chat, WORDS, "a slow")
    await team.tell(
        team.member, chat, "a queued plum", files=[Upload(f"plum{n}.txt", b"x") for n in "12"]
    )
    await team.ask(team.owner, chat, "/status", "Queued: 1")

    assert f"telegram:{chat.channel}" in (await forget(person)).busy
    hold.set()
    await settled(db)
    assert (await forget(person)).busy == []
    assert b"plum" not in on_disk(rig)
    assert len(model.requests) == 2


async def test_forget_leaves_no_copy_in_pages_that_have_been_rearranged(rig, db, forget):
    """SQLite moves rows between pages as tables grow, and may leave their bytes behind."""
    dice, writes = random.Random(1), []
    for _ in range(3000):
        number = dice.randrange(600)
        word, session = ("pear", "plum")[number % 2], f"slack:C{number}@1"
        text = f"{word} " * dice.randint(1, 100)
        entry = e.Prompted(text=text, person=f"slack:{word}", agent="assistant", at=0)
        writes += [
            Append(session, e.ENTRY.encode(entry)),
            Put(SUMMARIES.key(session), SUMMARIES.encode(Summary(life="", updated=0))),
            Put(f"title/{session}", text[:60].encode()),
        ]
    await db.commit(writes)
    await forget("slack:plum")
    assert (b"pear" in on_disk(rig), on_disk(rig).count(b"plum plum")) == (True, 0)


async def test_forget_removes_what_an_operator_typed_at_a_prompt(rig):
    typed = [rig.write(f"data/{name}", "+plum") for name in ("chat-history", "shell-history/a")]
    assert (await rig.cli("store", "forget", operator().person)).code == 0
    assert [file for file in typed if file.exists()] == []
