"""A workflow asks people for words, a choice or a form."""

from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, model_validator

from trunkline.bot import Bot, ContextError, Workflow
from trunkline.bot.testing import Fault, Rehearsal, until

PLUGIN = """
    from datetime import date
    from typing import Literal
    from pydantic import BaseModel, Field, create_model, field_validator
    from trunkline.bot import Workflow, command, escape, on_join

    class Outage(BaseModel):
        title: str
        severity: Literal["low", "high"]
        hosts: int = Field(ge=1)
        since: date | None = None

        @field_validator("title")
        @classmethod
        def is_calm(cls, title):
            if title.isupper():
                raise ValueError("do not shout")
            return title

    Long = create_model("Long", **{f"field_{n}": (str, "-") for n in range(120)})

    @command
    async def outage(flow: Workflow) -> str:
        report = await flow.ask("What is down?", form=Outage)
        await flow.sleep(0)
        return f"Got {escape(repr(report))}"

    @command
    async def long(flow: Workflow) -> str:
        return f"Got {await flow.ask('Tell all.', form=Long)}"

    @command
    async def poll(flow: Workflow, who: str = "") -> str:
        return f"Got {await flow.ask('Lunch?', to=who or None, choices=['Pizza', 'Thai food'])}."

    @on_join
    async def welcome(flow: Workflow) -> str:
        return f"Got {await flow.ask('Who are you?', to=flow.person)}."
"""


@pytest.fixture
def asking(rig):
    rig.write("asking.py", PLUGIN)
    rig.configure(bot={"plugins": ["asking.py"]})


@pytest.mark.parametrize("team", ["slack", "discord"], indirect=True)
async def test_a_form_is_a_modal_for_the_person_asked_and_outlasts_a_restart(rig, team, asking):
    await rig.start()
    server = team.server
    card = await team.after(server.command(team.member, team.channel, "/outage"), "down?")
    assert card.pings == {f"user:{team.member.id}"}
    refusal = await team.after(server.click(team.owner, card, "Fill in"), "Only the person who was")
    assert refusal.private_to == team.owner.id
    await rig.start()

    modal = await server.open_form(team.member, card)
    errors = await server.submit(modal, {"Title": "DB", "Severity": "high", "Hosts": "0"})
    if team.name == "discord":  # its modals cannot stay open
        again = await server.shown("Do not shout.")
        assert "greater than or equal to 1" in again.text
        modal = await server.open_form(team.member, again)
    else:
        assert errors.keys() == {"Title", "Hosts"}
    await server.submit(modal, {"Title": "Disk", "Severity": "high", "Hosts": "3"})
    await server.shown("Got Outage(title='Disk', severity='high', hosts=3, since=None)")
    assert server.refusals == []


async def test_without_modals_a_form_is_asked_field_by_field(rig, telegram, asking, model):
    await rig.start()
    member, chat = telegram.member, telegram.channel

    async def answer(card, text, expect, by=member):
        return await telegram.ask(by, chat, text, expect, mention=False, reply_to=card)

    card = await telegram.ask(member, chat, "/outage", "Title (1 of 4)")
    await answer(card, "Mine", "You said:", by=telegram.colleague)
    card = await answer(card, "DISK", "Do not shout.")
    card = await answer(card, "Disk", "Severity (2 of 4)")
    card = await telegram.after(telegram.server.click(member, card, "low"), "Hosts (3 of 4)")
    await rig.start()
    card = await answer(card, "three", "a whole number")
    card = await answer(card, " 3. ", "Since (4 of 4)")
    await answer(card, "24 Dec 2031", "hosts=3, since=datetime.date(2031, 12, 24))")
    assert len(model.requests) == 1


async def test_a_form_too_large_for_a_modal_is_answered_in_the_cards_thread(rig, slack, asking):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!long", "Field 0 (1 of 120)")
    card = await slack.ask(slack.member, card.chat, "first", "Field 1 (2 of", mention=False)
    await slack.ask(slack.member, card.chat, "!deny", "Got None")


async def test_another_person_is_asked_directly_and_only_they_can_answer(rig, team, asking):
    await rig.start()
    direct = team.direct(team.colleague)
    await team.ask(team.colleague, direct, "hello", "hello")  # Telegram wants them to write first
    card = await team.ask(team.member, team.channel, f"!poll {team.id(team.colleague)}", "Lunch?")
    assert card.chat.channel == direct.channel
    id = card.buttons["Pizza"].split()[1]
    await team.ask(team.owner, team.channel, f"!answer {id} Pizza", "only where its card is")
    await team.ask(team.colleague, direct, "sushi", "one of: Pizza, Thai food")
    await team.ask(team.colleague, direct, "“thai FOOD”.", "Got Thai food.")


async def test_a_person_who_cannot_be_reached_gives_none_at_once(rig, team, asking):
    await rig.start()
    team.server.fail("send", Fault("forbidden"))
    await team.ask(team.member, team.channel, f"!poll {team.id(team.colleague)}", "Got None.")


async def test_a_newcomer_with_no_role_may_answer_and_do_nothing_else(rig, slack, asking, model):
    await rig.start()
    guest, direct = slack.visitor, slack.direct(slack.visitor)
    card = await slack.after(slack.server.join(guest, slack.channel), "Who are you?")
    await slack.ask(guest, direct, "!status", "You do not have access")
    await slack.ask(guest, direct, "A contractor", "Got A contractor.")
    await until(lambda: "Answered by" in card.text)
    assert model.requests == []


async def test_a_question_is_answered_in_the_terminal(rig, asking):
    assert "Got Pizza." in (await rig.cli("chat", stdin="/poll\npizza\n")).out


async def test_a_timer_is_not_asked_to_approve_its_own_workflow(bot):
    @bot.every("0 * * * *", to="slack:C01")
    async def tidy(flow: Workflow) -> str:
        return f"Got {await flow.approve('Tidy up?', by='requester')}."

    async with Rehearsal(bot) as chat:
        assert "timer:tidy cannot approve. Say whom to ask" in await chat.advance(3600)
        assert not any(each.buttons for each in chat.posted())


async def test_no_answer_in_time_gives_none_and_a_late_one_is_refused(bot):
    @bot.command
    async def name(flow: Workflow) -> str:
        return f"Got {await flow.ask('Your name?', timeout=60)}."

    async with Rehearsal(bot) as chat:
        await chat.say("/name")
        assert "Got None." in await chat.advance(60)
        assert await chat.say("/answer Ann") == "No question is waiting here."
        await chat.say("/name")
        assert "Got Ann." in await chat.say("Ann")


async def test_a_model_inside_a_function_is_validated_once_and_keeps_its_type(bot):
    checks = []

    class Leave(BaseModel):
        kind: Literal["holiday", "sick"] = "holiday"
        start: date
        end: date = Field(title="Last day")

        @model_validator(mode="after")
        def is_in_order(self):
            checks.append(self.end)
            if self.end < self.start:
                raise ValueError("it ends before it starts")
            return self

    @bot.command
    async def leave(flow: Workflow) -> str:
        asked = await flow.ask("When?", form=Leave)
        await flow.sleep(60)
        return f"{isinstance(asked, Leave)}, {(asked.end - asked.start).days} days of {asked.kind}"

    async with Rehearsal(bot) as chat:
        await chat.say("/leave")
        said = await chat.fill({"start": "2031-05-06", "end": "2031-05-01"})
        assert "It ends before it starts." in said
        await chat.fill({"end": "2031-05-09"})
        await chat.restart()
        assert await chat.advance(60) == "True, 3 days of holiday"
    assert len(checks) == 2


class Nested(BaseModel):
    inside: dict[str, int]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"choices": "yes"}, "list of texts"),
        ({"choices": ["a"], "form": Nested}, "either choices or a form"),
        ({"form": Nested}, "field inside is of a type that cannot be typed"),
        ({"form": dict}, "pydantic"),
        ({"to": "ann"}, "is not an ID"),
        ({"to": "slakc:U01"}, "no adapter slakc"),
        ({"timeout": 0}, "number of seconds"),
    ],
)
async def test_a_question_that_cannot_be_asked_says_why(bot: Bot, options, message):
    @bot.command
    async def wrong(flow: Workflow) -> None:
        await flow.ask("Well?", **options)

    async with Rehearsal(bot) as chat:
        with pytest.raises(ContextError, match=message):
            await chat.say("/wrong")


async def test_an_approval_that_is_not_awaited_is_an_error_and_no_yes(bot):
    @bot.command
    async def deploy(flow: Workflow) -> str:
        return "Deployed." if flow.approve("Deploy?") else "Not deployed."

    async with Rehearsal(bot) as chat:
        with pytest.raises(ContextError, match="Write `await`"):
            await chat.say("/deploy")
