"""A whole bot, against Synapse."""

import asyncio

import pytest

from trunkline.bot.testing import Call, Chat, Reply, until

pytestmark = pytest.mark.xdist_group("matrix")

PLUGIN = """
    from typing import Literal
    from pydantic import BaseModel
    from trunkline.agents import tool
    from trunkline.bot import Context, Workflow, command, on_join, on_reaction

    @tool(ask=True)
    def restart(service: str) -> str:
        return f"{service} is back"

    class Outage(BaseModel):
        title: str
        severity: Literal["low", "high"]

    @command
    async def outage(flow: Workflow) -> str:
        report = await flow.ask("What is down?", form=Outage)
        return f"Filed {report.title}, {report.severity}."

    @on_reaction("ticket")
    async def ticket(ctx: Context) -> str:
        return f"Ticket for {ctx.message.text}"

    @on_join
    async def welcome(ctx: Context) -> str:
        return f"Welcome, {ctx.mention(ctx.person)}"
"""


@pytest.fixture
def plugin(rig):
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})


async def test_a_mention_is_answered_in_a_thread_which_the_bot_then_follows(
    server, ann, bob, room, start, model
):
    await server.say(bob, room, "before it joined")
    await start()
    await server.say(bob, room, "chatter")
    said = await server.say(bob, room, f"is {ann.id} on call?", mention=True)
    await server.shown("on call?", said.answer_in)
    assert "is @Ann on call?" in model.requests[0].last

    await server.say(bob, said.answer_in, "and tomorrow?")
    await server.shown("and tomorrow?", said.answer_in)
    late = await server.say(bob, room, "forgot to ask")
    await server.edit(bob, late, f"{server.bot.id}: now I ask")
    await server.shown("now I ask", late.answer_in)
    assert len(model.requests) == 3
    assert not any(post.pings for post in server.posted[1:])


async def test_only_those_with_access_can_invite_it_and_ids_need_no_escapes(
    rig, server, ann, bob, start
):
    home, declined = server.direct(ann), server.direct(bob)
    await start(bindings=[{"at": f"matrix:{home.channel}", "model": "fast"}])
    assert server.membership(declined.channel)["membership"] == "leave"
    await until(lambda: [post.chat for post in server.posted] == [home])  # it greets her

    await server.say(ann, home, f"!access grant matrix:{bob.id} member")
    await until(lambda: len(server.posted) == 2)
    await server.say(ann, home, "done")
    await server.shown("You said: done")
    assert rig.model.requests[-1].model == "small"
    accepted = Chat(server.room(bob), direct=True)
    await server.say(bob, accepted, "thanks")
    await server.shown("You said: thanks")
    shown = await rig.cli("session", "get", f"matrix:{home.channel}:u:{ann.id}")
    assert shown.code == 0, shown.err


async def test_an_approval_is_a_reaction_even_one_made_while_the_bot_was_down(
    rig, server, ann, bob, room, start, model, plugin
):
    await start()
    model.script(Reply(calls=[Call("restart", {"service": "db"})]), "It is back.")
    await server.say(bob, room, "restart the db", mention=True)
    card = await until(lambda: next((post for post in server.posted if post.buttons), None))
    await until(lambda: server.reactions(server.bot, card).keys() == {*card.buttons.values()})
    posted = len(server.posted)
    await server.click(bob, card, "Approve")  # he is no admin
    await until(lambda: len(server.posted) > posted)
    assert len(model.requests) == 1

    await rig.stop()
    await server.click(ann, card, "Approve")
    await start()
    await server.shown("It is back.", card.chat)
    assert "db is back" in model.requests[-1].last
    await until(lambda: not card.buttons and not server.reactions(server.bot, card))


async def test_a_workflow_asks_field_by_field_and_handlers_hear_reactions_and_joins(
    server, bob, room, start, plugin
):
    await start()
    said = await server.say(bob, room, "!outage", mention=True)
    question = await server.shown("Title", said.answer_in)
    await server.say(bob, question.chat, "DB")
    await start()
    card = await until(lambda: next((it for it in server.posted if "high" in it.buttons), None))
    await server.click(bob, card, "high")
    await server.shown("Filed DB, high.", said.answer_in)

    await server.react(bob, await server.say(bob, room, "exports hang"), "\U0001f3ab")
    await server.shown("Ticket for exports hang")
    server.person("Cy")
    assert "matrix.to" in (await server.shown("Welcome, Cy")).raw


async def test_after_a_kill_the_preview_is_completed_and_a_long_gap_is_read_in_order(
    rig, server, ann, bob, room, model
):
    process = await rig.spawn("serve")
    await server.connected()
    echo = model.default
    model.default = lambda asked: Reply("first half, second half", hold=asyncio.Event())
    said = await server.say(bob, room, "go", mention=True)
    preview = await server.shown("first half")
    process.kill()
    await process.wait()

    await server.say(bob, said.answer_in, "one")
    for number in range(55):  # more than a sync gives
        await server.say(ann, room, f"chatter {number}")
    await server.say(bob, said.answer_in, "two")
    model.default = echo
    await rig.spawn("serve")
    await server.shown("two")
    assert [post.text.split()[-1] for post in server.posted] == ["go", "one", "two"]
    assert server.posted[0] is preview


async def test_init_writes_a_config_that_doctor_passes(rig, server, ann):
    path, variables = rig.folder / "new.toml", {"MATRIX_HOMESERVER": server.url}
    flags = ("--platform", "matrix", "--owner", ann.id, "--allow", "!room:localhost")
    made = await rig.cli("init", "--yes", "--config", path, *flags)
    assert "MATRIX_TOKEN" in made.err

    async def doctor(token):
        env = variables | {"MATRIX_TOKEN": token}
        found = await rig.cli("doctor", "--json", "--config", path, env=env)
        assert token not in found.out
        return {it["subject"]: it["outcome"] for it in found.lines if "matrix" in it["subject"]}

    assert await doctor(server.bot.token) == {
        **{f"matrix {each}": "ok" for each in ("owners", "token", "homeserver", "encryption")},
        "matrix room !room:localhost": "warning",
    }
    assert (await doctor("syt_mistyped"))["matrix token"] == "failed"
    keys = server.call(ann, "POST", "keys", "query", device_keys={server.bot.id: []})
    assert keys["device_keys"][server.bot.id] == {}


async def test_people_and_direct_chats_have_names_and_ids_are_as_typed(server, ann, start):
    await start()
    chat = server.direct(ann)
    await server.say(ann, chat, "Hello.")
    await server.shown("You said")
    await server.say(ann, chat, "!usage by channel")
    await server.shown("a direct chat with Ann: $")
    await server.say(ann, chat, "!whoami")
    await server.shown(f"Your ID: matrix:{ann.id}")


async def test_a_thumb_rates_an_answer(rig, server, bob, room, start):
    await start()
    await server.say(bob, room, "hello", mention=True)
    await server.react(bob, await server.shown("You said"), "👎🏿")
    async with asyncio.timeout(30):
        while not (await rig.cli("usage", "--by", "agent", "--json")).lines[0]["rated_bad"]:
            pass
