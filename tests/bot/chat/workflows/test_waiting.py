"""What may happen to a workflow while it waits: a stop, a deploy, lost rights, an erasure."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import pytest
from pydantic import BaseModel

from trunkline.bot import StepFailed, Workflow
from trunkline.bot.testing import Rehearsal, until

PLUGIN = '''
    from pathlib import Path
    from pydantic import BaseModel
    from trunkline.bot import Workflow, command

    def plan(service):
        return f"a plan for {service}"

    def roll_out(service):
        with Path(__file__).with_name("effects").open("a") as file:
            print(service, file=file)

    @command
    async def deploy(flow: Workflow, service: str) -> str:
        """Roll it out."""
        await flow.step(plan, service)
        if not await flow.approve(f"Deploy {service}?"):
            return "Not deployed."
        await flow.step(roll_out, service)
        return "Deployed."

    class Mood(BaseModel):
        why: str

    @command
    async def survey(flow: Workflow, who: str) -> str:
        mood = await flow.ask("How are you?", to=who, form=Mood)
        await flow.post(f"They say: {mood.why}")
        await flow.approve("Close the survey?")
        return "Closed."
'''


@pytest.fixture
def effects(rig):
    rig.write("flows.py", PLUGIN)
    rig.configure(bot={"plugins": ["flows.py"]})
    return rig.write("effects", "")


def id_in(text):
    return re.search(r"Workflow (\w{8})", text)[1]


async def test_it_holds_up_nothing_and_its_steps_are_in_the_oplog(rig, team, store, effects):
    await rig.start(limits={"concurrent_turns": 1})
    card = await team.ask(team.member, team.channel, "!deploy api", "Deploy api?")
    await team.ask(team.member, card.chat, "still there?", "You said")
    status = await team.ask(team.member, team.channel, "!status", "waiting for approval")
    await team.ask(team.member, card.chat, "!new", "new conversation")
    await rig.start()
    await team.after(team.server.click(team.admin, card, "Approve"), "Deployed.")
    assert effects.read_text() == "api\n"

    session = f"workflow:{id_in(status.text)}@1"
    log = (await rig.cli("session", "oplog", session, "--json")).lines
    steps = [(e["name"], e["text"]) for e in log if e["kind"] == "call-result"]
    assert steps == [("plan", '"a plan for api"'), ("roll_out", "null")]
    assert "roll_out" in (await rig.cli("session", "oplog", session)).out
    assert session in (await rig.cli("session", "list")).out
    for verb, *rest in (("invoke", "hi"), ("revert", "--last-oplog-index", "2"), ("update", "1")):
        assert "a workflow's session" in (await rig.cli("session", verb, session, *rest)).err


async def test_stop_cancels_ones_own_and_with_an_id_an_admin_anyones(bot):
    @bot.command
    async def nap(flow: Workflow) -> str:
        await flow.approve("Nap?")
        return "Woke."

    async with Rehearsal(bot) as chat:
        await chat.say("/nap")
        id = id_in(await chat.say("/status"))
        assert "Nothing is running." in await chat.say("/stop", by="admin")
        assert "Only an admin" in await chat.say(f"/stop {id}", by="test:other")
        assert "No workflow" in await chat.say(f"/stop {id}", by="admin", at="test:elsewhere")
        assert "Stopped /nap" in await chat.say(f"/stop `{id.upper()}`", by="admin")
        assert not chat.posted()[0].buttons

        await chat.say("/nap")
        await chat.say("/nap", by="admin")
        assert (await chat.say("/stop")).count("Stopped /nap") == 1
        assert (await chat.say("/status")).count("Workflow ") == 1
        assert (await chat.advance(3600)).count("Woke.") == 1


async def test_the_starters_rights_are_checked_at_each_wake(bot):
    ran = []

    @bot.command(role="admin")
    async def later(flow: Workflow) -> None:
        await flow.sleep(60)
        await flow.step(ran.append, 1)

    async with Rehearsal(bot) as chat:
        await chat.say("/access grant test:ann admin", by="owner")
        await chat.say("/later", by="test:ann")
        await chat.say("/access revoke test:ann", by="owner")
        assert "Only an admin may use /later" in await chat.advance(60)
    assert ran == []


async def test_someone_who_has_left_the_channel_cannot_carry_on(rig, slack, effects):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!deploy api", "Deploy api?")
    slack.server.remove(slack.member, slack.channel)
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "no longer in this chat")
    assert effects.read_text() == ""


@pytest.mark.parametrize(
    ("old", "new", "then"),
    [
        ("Roll it out.", "Roll it out, carefully.", "Deployed."),
        ('return "Deployed."', 'return (  # at last\n"Deployed.")', "Deployed."),
        ("step(roll_out, service)", 'step(roll_out, "all")', "I am asking again"),
        ("step(plan, service)", 'step(plan, "all")', "step plan has other arguments now"),
    ],
)
async def test_changed_code_is_approved_again_or_fails(rig, slack, effects, old, new, then):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!deploy api", "Deploy api?")
    rig.write("flows.py", PLUGIN.replace(old, new.replace("\n", "\n    ")))
    await rig.start()
    post = await slack.after(slack.server.click(slack.admin, card, "Approve"), then)
    assert effects.read_text() == ("api\n" if then == "Deployed." else "")
    if post.buttons:
        await slack.after(slack.server.click(slack.admin, post, "Approve"), "Deployed.")
        assert effects.read_text() == "all\n"


async def test_an_approval_that_was_given_before_a_change_is_asked_for_again(configured):
    old, new, ran = configured(), configured(), []

    @old.command(name="go")
    async def first(flow: Workflow) -> None:
        await flow.approve("Go?")
        await flow.sleep(60)
        await flow.step(ran.append, "one")

    @new.command(name="go")
    async def second(flow: Workflow) -> None:
        await flow.approve("Go?")
        await flow.sleep(60)
        await flow.step(ran.append, "all")

    async with Rehearsal(old) as chat:
        await chat.say("/go")
        await chat.click("Approve", by="admin")
        await chat.restart(new)
        assert "asking again" in await chat.advance(60)
        assert "not approved again" in await chat.click("Deny", by="admin")
    assert ran == []


async def test_retention_spares_a_workflow_that_waits(rig, slack, effects):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!deploy api", "Deploy api?")
    await slack.ask(slack.member, slack.channel, "hello", "You said")
    await rig.start(store={"retention_days": 1e-9})
    for _ in range(20):
        if len(left := (await rig.cli("session", "list", "--json")).lines) == 1:
            break
    assert [each["id"].partition(":")[0] for each in left] == ["workflow"]
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Deployed.")


async def test_erasing_the_starter_cancels_it_with_a_notice(rig, slack, effects):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!deploy elephant", "Deploy elephant?")
    await rig.stop()
    assert rig.has_stored("workflow-in/slack:")
    report = await rig.cli("store", "forget", slack.id(slack.member), "--json")
    assert (report.json["workflows"], rig.has_stored("elephant")) == (1, False)
    assert not rig.has_stored("workflow-in/slack:")
    await rig.start()
    await slack.server.shown("the person who started it was erased")
    await until(lambda: not card.buttons)
    assert "Workflow" not in (await slack.ask(slack.admin, slack.channel, "!status", "")).text


async def test_erasing_someone_who_answered_takes_their_answer(rig, slack, effects):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, f"!survey {slack.id(slack.admin)}", "How")
    modal = await slack.server.open_form(slack.admin, card)
    await slack.after(slack.server.submit(modal, {"Why": "my elephant is ill"}), "Close the")
    await slack.ask(slack.member, slack.channel, "!status", "Workflow")
    await rig.stop()
    await rig.cli("store", "forget", slack.id(slack.admin))
    assert not rig.has_stored("elephant")


class Stage(Enum):
    LIVE = 1


class Plan(BaseModel):
    stage: Stage
    due: date


@dataclass(frozen=True)
class Host:
    name: str
    ports: tuple[int, ...]


VALUES = [
    Plan(stage=Stage.LIVE, due=date(2031, 5, 6)),
    {1: Host("db", (80,)), "$": {b"\xff"}},
    (Decimal("1.10"), UUID(int=5), Path("/srv"), datetime(2031, 5, 6, tzinfo=UTC), 1.0, None),
]


async def test_results_keep_their_types_across_a_restart(bot):
    seen = []

    @bot.command
    async def keep(flow: Workflow) -> None:
        value = await flow.step(lambda: VALUES)
        await flow.sleep(60)
        seen.append(value)

    async with Rehearsal(bot) as chat:
        await chat.say("/keep")
        await chat.restart()
        await chat.advance(60)
    assert repr(seen[0]) == repr(VALUES)


@pytest.mark.parametrize("make", [object, lambda: iter([1]), lambda: "x" * 5_000_000])
async def test_a_result_that_cannot_be_stored_is_an_error_at_that_step(bot, make):
    @bot.command
    async def keep(flow: Workflow) -> None:
        await flow.step(make)

    async with Rehearsal(bot) as chat:
        with pytest.raises(StepFailed, match="its result cannot be stored"):
            await chat.say("/keep")
