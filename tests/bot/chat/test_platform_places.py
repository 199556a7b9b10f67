"""Places and messages that Slack and Discord treat specially, with a whole bot behind them."""

import aiohttp
import pytest
from ports import free_port

from trunkline.adapters import Upload
from trunkline.bot.testing import Call, LoopbackDiscord, LoopbackSlack, Reply, until

PLUGIN = '''
from trunkline.agents import tool

@tool(ask=True)
def restart() -> str:
    """Restart the database."""
    return "restarted"
'''


@pytest.fixture(params=[LoopbackSlack, LoopbackDiscord], ids=lambda kind: kind.name)
async def team(request, rig):
    return await rig.join(request.param())


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


async def test_a_hook_reaches_a_person_who_can_then_ask_about_it(rig, team, model, address):
    server, member = team.server, team.member
    hook = {"to": team.id(member), "secret": "the-hooks-secret"}
    await rig.start(http={"listen": address}, hooks={"alerts": hook})
    model.default = lambda _: "Looked."
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {hook['secret']}"}) as http:
        await http.post(f"http://{address}/hooks/alerts", json={"title": "Disk full"})
    answer = await server.shown("Looked.")
    assert {posted.chat.channel for posted in server.posted} == {team.direct(member).channel}
    await team.ask(member, answer.chat, "and now?", "Looked.")
    assert len(model.requests[-1].messages) > 2, "the person joins the hook's conversation"
    assert server.refusals == []


async def test_a_card_for_a_person_is_answered_and_closed_after_a_restart(rig, team, model):
    server, owner = team.server, team.owner
    rig.write("ops.py", PLUGIN)
    await rig.start(bot={"plugins": ["ops.py"]}, approvals={"to": team.id(owner), "by": "owner"})
    model.script(Reply(calls=[Call("restart")]), "It is back.")
    await team.tell(team.member, team.direct(team.member), "restart it")
    card = await until(lambda: next((p for p in server.posted if p.buttons), None))
    assert card.chat == team.direct(owner)
    await rig.start()
    await server.click(owner, card, next(iter(card.buttons)))
    await server.shown("It is back.")
    await until(lambda: not card.buttons)
    assert server.refusals == []


async def test_a_command_between_two_people_only_shows_things(rig, slack):
    await rig.start()
    server, member = slack.server, slack.member
    chat = server.chat_of_others()
    for line in ("/model fast", "/schedule add in 1h check the disk"):
        refusal = await slack.after(server.command(member, chat, line), "/invite @trunkline")
        assert refusal.private_to == member.id
    shown = await slack.after(server.command(member, chat, "/model"), "acme/large")
    assert shown.private_to == member.id
    await slack.after(server.command(member, slack.direct(member), "/model fast"), "acme/small")


async def test_two_workspaces_over_http_each_have_a_path(rig, model, address):
    first = await rig.join(LoopbackSlack(http=True))
    async with LoopbackSlack(http=True) as second:
        first.server.events_url = f"http://{address}/slack/events"
        second.events_url = f"http://{address}/slack/events/lab"
        await rig.start(http={"listen": address}, adapters={"lab": second.settings()})
        await second.connected()
        model.default = lambda request: f"You said {request.last.split()[-1]}."
        ann = second.person("ann")
        await second.say(ann, second.direct(ann), "two")
        await second.shown("You said two.")
        await first.ask(first.member, first.channel, "one", "You said one.")
        first.server.events_url += "/slack"
        await first.ask(first.member, first.channel, "three", "You said three.")
        await rig.stop()


async def test_without_the_content_intent_only_mentions_are_answered(rig, discord, model):
    discord.server.gateway.content_allowed = False
    await rig.start()
    model.default = lambda _: "Looked."
    thread = await discord.thread()
    await discord.ask(discord.member, thread, "is it up?", "Looked.")
    await discord.server.say(discord.member, thread, "unseen")
    await discord.ask(discord.member, thread, "and now?", "Looked.")
    assert len(model.requests) == 2
    assert "and now?" in model.requests[-1].last


async def test_a_voice_message_gets_a_sentence(rig, team):
    await rig.start()
    voice = Upload("voice-message.ogg", b"OggS\0\x02" + bytes(64))
    chat = team.direct(team.member)
    await team.ask(team.member, chat, "", "voice-message.ogg", files=[voice])


async def test_a_forward_with_no_words_of_its_own_gets_a_turn(rig, team, model):
    await rig.start()
    model.default = lambda _: "Looked."
    server, chat = team.server, team.direct(team.member)
    if team.name == "slack":
        card = {"is_share": True, "author_name": "colleague", "text": "db7 is down"}
        server.post(chat, {"user": team.member.id, "text": "", "attachments": [card]})
    else:
        said = await server.say(team.colleague, team.channel, "db7 is down")
        await server.forward(team.member, said, chat)
    await server.shown("Looked.")
    assert "db7 is down" in model.requests[-1].last
