"""With `when_spent = "ask"`, a turn that meets a limit waits for an owner."""

import asyncio
import re

import pytest

from trunkline.bot.testing import Call, Reply, until

FULL = Reply("Paid.", output_tokens=299)
CARD = "more, for this answer only?"
STOPPED = "budget stopped me"


@pytest.fixture(autouse=True)
def asking(rig):
    rig.configure(budgets={"when_spent": "ask"})


@pytest.fixture
def say(slack):
    """Say something in the channel's thread, and wait for `expect`."""

    async def say(text, expect, person=slack.member, chat=slack.channel):
        return await slack.ask(person, chat, text, expect)

    return say


@pytest.fixture
def decide(slack):
    """Type a decision about a card, and wait until `expect` is shown once more than it was."""

    async def decide(card, verb, expect, person=slack.owner):
        def shown():
            return sum(expect in each.text for each in slack.server.posted)

        before = shown()
        await slack.tell(person, slack.channel, f"!{verb} {id_of(card)}")
        await until(lambda: shown() > before)
        return [each for each in slack.server.posted if expect in each.text][-1]

    return decide


def id_of(card):
    return re.search(r"approve ([0-9a-f]{8})", card.text)[1]


def cards(slack):
    return [each for each in slack.server.posted if CARD in each.text]


def delegating(rig):
    rig.write("agents/lead.md", "---\ndescription: Delegates.\ntools: [task]\n---\nDelegate.")
    rig.write("agents/digger.md", "---\ndescription: Digs.\nmode: subagent\n---\nDig.")
    rig.configure(bot={"agent": "lead"})


async def test_one_card_covers_every_spent_limit_and_only_an_owner_allows(
    rig, slack, model, say, decide
):
    await rig.start(budgets={"user_day": 0.40, "bot_month": 0.45, "channel_day": 9})
    model.script(FULL, Reply("More.", output_tokens=250))
    await say("one", "Paid.")
    card = await say("two", CARD)
    assert "The daily budget of @member has run out: $0.299 of $0.40 is spent" in card.text
    assert "The bot's monthly budget has run out: $0.299 of $0.45 is spent" in card.text
    assert "budget of #" not in card.text
    assert list(card.buttons) == ["Allow $0.30", "Stop"]

    await decide(card, "approve", "Only an owner", slack.admin)
    await decide(card, "approve", "More.")
    await say("!budget", "$0.00 left of $0.45")
    await say("!audit", "overspend of $0.30 for @member", slack.owner)
    await say("three", CARD)
    assert len(model.requests) == 2


async def test_two_clicks_allow_once_and_it_asks_again_with_nothing_repeated(
    rig, slack, model, say, store
):
    await rig.start(budgets={"bot_day": 0})
    model.script(Reply(calls=[Call("todo", {"items": []})], output_tokens=299), "Done.")
    card = await say("go", CARD)
    await asyncio.gather(*(slack.server.click(slack.owner, card, "Allow $0.30") for _ in "ab"))
    await until(lambda: len(cards(slack)) == 2)
    assert len(model.requests) == 1

    await slack.server.click(slack.owner, cards(slack)[1], "Allow $0.30")
    await slack.server.shown("Done.")
    assert [each.role for each in model.requests[1].messages] == ["user", "assistant", "tool"]


async def test_what_is_allowed_goes_to_that_turn_alone(rig, slack, model, say, decide):
    await rig.start(budgets={"bot_day": 0})
    model.script(Reply("Cheap.", output_tokens=1))
    await decide(await say("go", CARD), "approve", "Cheap.")
    await say("me too", CARD, slack.colleague)
    await say("again", CARD)
    assert len(model.requests) == 1


async def test_it_carries_on_after_a_kill(rig, slack, model, say, decide, store):
    rig.configure(budgets={"turn": 0.35}, store={"lease_seconds": 1})
    model.script(Reply(calls=[Call("todo", {"items": []})], output_tokens=299), "Done.")
    process = await rig.spawn("serve")
    await rig.connected()
    card = await say("go", CARD)
    process.kill()
    await process.wait()

    await rig.start()
    await decide(card, "approve", "Done.")
    assert len(model.requests) == 2


async def test_a_refusal_and_an_expiry_end_it_with_the_usual_sentence(
    rig, slack, model, say, decide
):
    await rig.start(budgets={"bot_day": 0})
    await decide(
        await say("go", CARD), "deny", f"The bot's daily {STOPPED}: $0.00 of $0.00 is left"
    )
    await rig.start(approvals={"expire_seconds": 1})
    await say("go", STOPPED)
    assert len(cards(slack)) == 2
    assert not model.requests


async def test_it_stops_at_once_where_no_owner_can_be_reached(rig, slack, ask):
    await rig.start(budgets={"bot_day": 0})
    await ask("go", STOPPED)
    assert not cards(slack)


async def test_max_cost_never_asks(rig, model):
    stopped = await rig.cli("run", "--max-cost", "0.01", "go")
    assert (stopped.code, model.requests) == (3, [])
    assert f"--max-cost {STOPPED}" in stopped.err


async def test_a_flood_of_messages_makes_few_cards(rig, slack, say):
    await rig.start(budgets={"bot_day": 0})
    for _ in range(3):
        await say("go", CARD)
    await say("go", "I have not asked again")
    assert len(cards(slack)) == 3


async def test_a_turn_that_was_overtaken_is_taken_up_again(rig, slack, model, say, decide):
    await rig.start(budgets={"user_day": 0.40})
    model.script(FULL, "For the colleague.", "For the member.")
    thread = await slack.thread()
    await say("one", "Paid.", chat=thread)
    card = await say("two", CARD, chat=thread)
    await say("hello?", "already been asked", chat=thread)
    await say("mine", "For the colleague.", slack.colleague, thread)

    await decide(card, "approve", "For the member.")
    assert f"request of {slack.id(slack.member)}" in model.requests[-1].messages[-1].text


async def test_stop_ends_the_wait(rig, slack, model, say, decide):
    await rig.start(budgets={"bot_day": 0})
    thread = await slack.thread()
    card = await say("go", CARD, chat=thread)
    await say("!stop", "Stopped.", chat=thread)
    assert "Waiting" not in (await say("!status", "History", chat=thread)).text
    await until(lambda: not card.buttons)
    assert not model.requests


@pytest.mark.parametrize("verb", ["approve", "deny"])
async def test_subagents_share_one_card(rig, slack, model, say, decide, verb):
    delegating(rig)
    await rig.start(budgets={"turn": 0.35})
    tasks = [Call("task", {"agent": "digger", "prompt": each}) for each in "ab"]
    cheap = [Reply(text, output_tokens=1) for text in ("Dug.", "Dug.", "Both dug.")]
    model.script(Reply(calls=tasks, output_tokens=299), *cheap)

    await decide(await say("go", CARD), verb, "Both dug." if verb == "approve" else STOPPED)
    assert len(cards(slack)) == 1
    assert len(model.requests) == (4 if verb == "approve" else 1)


async def test_a_background_task_waits_too(rig, slack, model, say, decide):
    delegating(rig)
    rig.write("agents/digger.md", "---\ndescription: D.\nmode: subagent\nmodel: fast\n---\nDig.")
    free = {"acme/large": {"price": {"input": 0, "output": 0}}}
    await rig.start(budgets={"bot_day": 0}, models=free)
    task = Call("task", {"agent": "digger", "prompt": "dig", "background": True})
    model.script(Reply(calls=[task]), "Started.", "Gold.", "It found gold.")
    await say("go", "Started.")
    await until(lambda: cards(slack))

    await decide(cards(slack)[0], "approve", "It found gold.")
    assert "Gold." in model.requests[-1].messages[-1].text


async def test_an_answer_that_a_limit_cuts_off_goes_on_once_allowed(rig, slack, model, say, decide):
    await rig.start(budgets={"bot_day": 0.25})
    model.script(Reply("The first half", output_tokens=250, cut_off=True), "and the rest.")
    card = await say("go", CARD)
    await slack.server.shown("The first half")

    await decide(card, "approve", "and the rest.")
    assert [each.max_output for each in model.requests] == [250, 300]
    assert "Go on from where it stopped" in model.requests[1].messages[-1].text


async def test_a_summary_that_runs_out_halfway_reads_nothing_twice(rig, slack, model, say):
    await rig.start()
    thread, words = await slack.thread(), [f"word{n}x" for n in range(8)]
    model.default = lambda _: Reply("Noted.", output_tokens=0)
    for word in words:
        await say(f"{word} {'filler ' * 500}", "Noted.", chat=thread)
    await rig.start(budgets={"turn": 0.35}, models={"acme/large": {"context": 4000}})
    model.requests.clear()
    model.default = lambda asked: (
        Reply("Summary.", output_tokens=299) if "Summarise" in asked.system else "Finished."
    )
    await say("go", CARD, chat=thread)
    assert len(model.requests) == 1

    def finished():
        return any("Finished." in each.text for each in slack.server.posted)

    while not finished():
        count = len(cards(slack))
        await slack.tell(slack.owner, thread, f"!approve {id_of(cards(slack)[-1])}")
        await until(lambda count=count: finished() or len(cards(slack)) > count)
    read = "".join(m.text for asked in model.requests for m in asked.messages)
    assert [read.count(word) for word in words] == [1] * 8


async def test_a_run_waits_for_its_operator_even_with_yes(rig, model):
    rig.configure(budgets={"bot_day": 0})
    waiting = await rig.cli("run", "--yes", "--json", "go")
    assert (waiting.code, model.requests) == (5, [])
    session, (ask,) = waiting.json["session"], waiting.json["pending"]

    await rig.cli("session", "invoke", session, f"/approve {ask['id']}")
    assert "You said: go" in (await rig.cli("session", "oplog", session)).out
    assert len(model.requests) == 1


async def test_erasure_closes_the_card_and_leaves_the_conversation_usable(rig, slack, model, say):
    await rig.start(budgets={"bot_day": 0})
    thread = await slack.thread()
    card = await say("water the plum", CARD, chat=thread)
    assert (await rig.cli("store", "forget", slack.id(slack.member))).code == 0
    await until(lambda: not card.buttons)

    again = await say("something else", CARD, chat=thread)
    await slack.after(slack.server.click(slack.owner, again, "Allow $0.30"), "You said")
    assert "plum" not in str(model.requests)


async def test_a_spent_month_and_group_wait_through_a_kill(rig, slack, model, say, store):
    sre = slack.server.user_group("sre", slack.member, slack.colleague)
    rig.configure(groups={"sre": [f"slack:{sre}"]}, store={"lease_seconds": 1})
    rig.configure(budgets={"bot_month": 2000, "group_month": {"sre": 500}})
    rig.configure(models={"acme/large": {"price": {"output": 1_000_000}}})  # $1 a token
    model.script(Reply(calls=[Call("todo", {"items": []})], output_tokens=299))
    model.script(Reply(calls=[Call("todo", {"items": []})], output_tokens=199), "Done.")
    process = await rig.spawn("serve")
    await rig.connected()
    card = await say("go", CARD)
    assert "The monthly budget of the group sre has run out: $498.00 of $500.00" in card.text
    process.kill()
    await process.wait()

    await rig.start()
    await slack.after(slack.server.click(slack.owner, card, next(iter(card.buttons))), "Done.")
    assert [len(each.messages) for each in model.requests] == [1, 3, 5]
    await say("me too", CARD, slack.colleague)
    await say("not in it", "You said", slack.admin)
