"""Patterns, reactions and joins start their handlers, on each platform."""

import asyncio
import sqlite3

import pytest

from trunkline.bot import Bot
from trunkline.bot.testing import until

PLUGIN = r"""
    import re
    from trunkline.bot import Context, escape, on_join, on_message, on_reaction

    @on_message(r"(?i)\bOPS-(\d+)")
    async def ticket(ctx: Context, match: re.Match) -> str:
        count = await ctx.bot_state.update("seen", lambda n: n + 1, 0)
        return f"Ticket {match[1]} for {escape(ctx.person)}, number {count}."

    @on_message("cite")
    def cite(ctx: Context) -> str:
        return f"Cited `{ctx.message.link}`."

    @on_message("wipe", role="admin")
    def wipe() -> str:
        return "Wiped."

    @on_message(r"^(a+)+$")
    def slow() -> str:
        return "All a."

    @on_message("ping", bots=True)
    def pong() -> str:
        return "pong"

    @on_message("ask the agent", bots=True)
    @on_join
    async def curious(ctx: Context) -> str:
        await ctx.post(f"Welcome {ctx.mention(ctx.person)}, {ctx.role}.")
        return await ctx.agent("Greet them.")

    @on_reaction("fire")
    def burning(ctx: Context) -> str:
        return f"Burning: {ctx.message.text or 'something'}."
"""


@pytest.fixture(autouse=True)
def plugin(rig):
    rig.write("handlers.py", PLUGIN)
    rig.configure(bot={"plugins": ["handlers.py"]})


def texts(team, word):
    return [post.text for post in team.server.posted if word in post.text]


async def overhear(team, person, text, expect, chat=None):
    return await team.ask(person, chat or team.channel, text, expect, mention=False)


async def test_the_message_that_matched_has_its_link(rig, team):
    await rig.start()
    for chat in (team.channel, await team.thread()):
        said = await team.server.say(team.member, chat, "cite this")
        await team.server.shown(team.server.link(said))


async def test_a_pattern_is_heard_once_without_a_mention_and_across_replicas(rig, team, store):
    await rig.start()
    async with Bot(rig.configure()):
        said = await team.server.say(team.member, team.channel, "look at ops-12 please")
        answer = await team.server.shown(f"Ticket 12 for {team.id(team.member)}, number 1.")
        assert answer.chat == said.answer_in
        await team.server.redeliver(said)
        await overhear(team, team.colleague, "OPS-13", "Ticket 13")
    assert len(texts(team, "Ticket")) == 2
    assert texts(team, "number 2")


async def test_a_handler_does_not_stop_the_agent_from_answering_a_mention(rig, team, model):
    await rig.start()
    model.script("It is open.")
    await team.ask(team.member, team.channel, "what about OPS-7?", "It is open.")
    await team.server.shown("Ticket 7")


async def test_chatter_that_matches_nothing_is_not_stored(rig, team):
    await rig.start()
    await team.server.say(team.member, team.channel, "purple elephants dance")
    await overhear(team, team.member, "OPS-1", "Ticket 1")
    await rig.stop()
    assert not rig.has_stored("elephants")
    with sqlite3.connect(rig.folder / "data/trunkline.db") as database:
        assert sum("seen/" in line for line in database.iterdump()) == 1


async def test_a_slow_pattern_is_skipped_and_the_others_still_hear(rig, slack, caplog):
    await rig.start()
    await overhear(slack, slack.member, f"{'a' * 60} ping", "pong")
    assert "slow skipped a message of 65 characters" in caplog.text
    await overhear(slack, slack.member, "aaa", "All a.")


async def test_access_and_roles_hold_and_only_who_called_the_bot_is_told(rig, slack):
    await rig.start()
    for person, text in ((slack.visitor, "OPS-1"), (slack.member, "wipe")):
        await slack.server.say(person, slack.channel, text)
    await overhear(slack, slack.admin, "wipe", "Wiped.")
    audit = await slack.ask(slack.owner, slack.direct(slack.owner), "/audit", "refuse")
    assert "Only a member may use the handler ticket" in audit.text
    assert [post.text for post in slack.server.posted[:-1]] == ["Wiped."]
    await slack.ask(slack.member, slack.channel, "wipe", "Only an admin may use the handler wipe")


async def test_a_rule_denies_a_handler_or_holds_it_for_approval(rig, slack):
    there = f"slack:{slack.other_channel.channel}"
    deny = {"handler": "ticket", "verdict": "deny", "at": [there]}
    await rig.start(rules=[deny, {"handler": "ticket", "verdict": "ask", "by": "admin"}])
    await slack.server.say(slack.member, slack.other_channel, "OPS-1")
    card = await overhear(slack, slack.member, "see OPS-2", "Approval")
    assert "see OPS-2" in card.text
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Ticket 2")
    assert not texts(slack, "OPS-1") + texts(slack, "Ticket 1")

    asked = ("--person", slack.id(slack.member), "--at", there, "--handler", "Ticket", "--json")
    assert (await rig.cli("rules", "check", *asked)).json["verdict"] == "deny"


@pytest.mark.parametrize("team", ["slack", "discord"], indirect=True)
@pytest.mark.parametrize(("in_thread", "most"), [(True, 5), (False, 20)])
async def test_two_bots_cannot_loop_until_a_person_speaks(rig, team, caplog, in_thread, most):
    other = team.server.person("other", bot=True)
    await rig.start()
    chat = await team.thread() if in_thread else team.channel
    await team.server.say(other, chat, "OPS-1")  # that handler does not hear bots
    for _ in range(most):
        await overhear(team, other, "ping", "pong", chat)
    await team.server.say(other, chat, "ping")
    await until(lambda: "no person has spoken" in caplog.text)
    assert len(team.server.posted) == most

    await overhear(team, team.member, "OPS-2", "Ticket 2", chat)
    await overhear(team, other, "ping", "pong", chat)


async def test_a_bot_or_a_newcomer_with_no_role_cannot_reach_the_agent(rig, slack, model):
    other = slack.server.person("other", bot=True)
    await rig.start()
    await overhear(slack, other, "ask the agent", "Only a member may use an agent")
    await slack.after(slack.server.join(slack.visitor, slack.channel), "Only a member may use")
    assert (len(texts(slack, ", None.")), model.requests) == (2, [])


async def test_a_newcomer_is_greeted_once(rig, team, model):
    await rig.start()
    model.script("Hello there.")
    joined = await team.server.join(team.colleague, team.channel)
    await team.server.shown("Hello there.", joined.answer_in)
    assert (await team.server.shown("member.")).pings == {f"user:{team.colleague.id}"}
    await team.server.redeliver(joined)
    await overhear(team, team.member, "OPS-1", "Ticket 1")
    assert len(texts(team, "Welcome")) == 1


async def test_a_reaction_comes_with_its_message_where_the_platform_gives_that(rig, team):
    if team.name == "telegram":  # which tells only a group's admins of reactions
        team.server.set_standing(team.channel, "administrator")
    await rig.start()
    said = await team.server.say(team.member, team.channel, "the disk is full")
    await team.server.react(team.colleague, said, "👍")
    reaction = await team.server.react(team.colleague, said, "🔥")
    expected = "Burning: something." if team.name == "telegram" else "Burning: the disk is full."
    await team.server.shown(expected, said.answer_in)
    await team.server.redeliver(reaction)
    await overhear(team, team.member, "OPS-1", "Ticket 1")
    assert texts(team, "Burning") == [expected]


@pytest.mark.parametrize("team", ["slack", "discord"], indirect=True)
async def test_a_match_that_came_while_the_bot_was_down_is_caught_up_on(rig, team):
    await rig.start()
    await overhear(team, team.member, "OPS-1", "Ticket 1")
    await rig.stop()
    await team.server.say(team.member, team.channel, "OPS-2")
    await asyncio.sleep(0.1)
    await rig.start()
    await team.server.shown("Ticket 2")
    assert len(texts(team, "Ticket")) == 2


async def test_the_manifest_and_doctor_know_what_the_handlers_need(rig, slack, telegram):
    manifest = (await rig.cli("manifest", "slack", "--json")).json
    events = manifest["settings"]["event_subscriptions"]["bot_events"]
    assert {"reaction_added", "member_joined_channel"} <= set(events)
    assert "reactions:read" in manifest["oauth_config"]["scopes"]["bot"]
    findings = (await rig.cli("doctor", "--json")).lines
    assert any(f["subject"].startswith("telegram") and "text" in f["detail"] for f in findings)

    rig.configure(bot={"plugins": []})
    assert "member_joined_channel" not in (await rig.cli("manifest", "slack", "--json")).out


async def test_a_pattern_is_heard_in_the_terminal(rig):
    chat = await rig.cli("chat", stdin="OPS-9\n")
    assert "Ticket 9" in chat.out
