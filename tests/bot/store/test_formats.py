"""Stores that were written earlier, by formats/make.py, open whole and are carried on from."""

import re
import shutil
import time
from pathlib import Path

import pytest

from trunkline.agents.log.entries import ENTRY
from trunkline.bot.services.budgets.ledger import calls_since
from trunkline.bot.services.budgets.money import show
from trunkline.bot.services.sessions import SUMMARIES
from trunkline.bot.store.open import open_store
from trunkline.bot.store.protocol import all_entries, all_records
from trunkline.bot.testing import until

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture(params=["1.sqlite", "1.rdb"])
def old_store(request, tmp_path):
    file = FORMATS / request.param
    if file.suffix == ".sqlite":
        return f"sqlite:///{shutil.copy(file, tmp_path)}"
    server = request.getfixturevalue("start_redis")("appendonly no")
    server.kill()
    shutil.copy(file, server.folder / "dump.rdb")
    server.start()
    return server.url


async def test_a_bot_carries_on_from_a_committed_store(rig, slack, model, ops_bot, old_store):
    async def ask(person, text, expect):
        return (await slack.ask(person, slack.direct(person), text, expect)).text

    member, owner, server = slack.member, slack.owner, slack.server
    await rig.start(store={"url": old_store})

    await server.shown("The unsent reply.", slack.direct(slack.colleague))
    await server.shown("You said: queued")
    waited = [post.text for post in server.posted if post.chat == slack.direct(slack.admin)]
    assert waited == ["You said: under way", "You said: queued"]
    assert len(model.requests) == 2

    cost = await ask(member, "/cost", "You today")
    assert float(re.search(r"conversation: \$(\S+)", cost)[1]) > 0.016
    await ask(member, "/memory", "We deploy on Tuesdays.")
    await ask(member, "/schedule", "Renew the certificate.")
    await ask(owner, "/budget", "$20.00")
    await ask(owner, "/audit", "acme/small")

    model.script("Still here.")
    await ask(member, "Go on.", "Still here.")
    asked = model.requests[-1]
    assert asked.model == "small"
    assert "The summary of db1." in asked.messages[0].text
    assert "db2 is in rack 4" in [message.text for message in asked.messages]
    assert [kind for message in asked.messages for kind in message.media] == ["image/png"]

    model.script("Shipped.")
    await ask(owner, "/approve", "Shipped.")
    # An approval holds for one directory, and this bot has another than the store's maker had.
    assert "directory or target has changed" in model.requests[-1].last
    await until(lambda: any("Approved by" in post.text for post in server.posted))

    async with open_store(old_store) as store:
        sessions = {
            id: [ENTRY.decode(entry) async for entry in all_entries(store, id)]
            async for id, _ in all_records(store, SUMMARIES.prefix)
        }
    (subagent,) = [entries for id, entries in sessions.items() if "/" in id]
    assert len(sessions) == 5
    assert "db1 is in rack 4" in str(subagent)


async def test_a_new_monthly_limit_counts_the_calls_in_a_committed_store(
    rig, slack, model, ops_bot, old_store, monkeypatch
):
    async with open_store(old_store) as store:
        calls = [call async for call in calls_since(store, 0)]
    real, shift = time.time, calls[-1].at + 3600 - time.time()
    monkeypatch.setattr(time, "time", lambda: real() + shift)  # the month in which it was made
    member = slack.id(slack.member)
    budgets = {"user_month": 0.02, "group_month": {"sre": 5}}
    await rig.start(store={"url": old_store}, groups={"sre": [member]}, budgets=budgets)

    direct = slack.direct(slack.member)
    await slack.ask(slack.member, direct, "Go on.", "Your monthly budget stopped me")
    spent = show(sum(call.usage.cost for call in calls if call.person == member))
    cost = await slack.ask(slack.member, direct, "/cost", f"You this month: {spent}")
    assert f"The group sre this month: {spent}" in cost.text


@pytest.mark.parametrize("old_store", ["1-workflows.sqlite", "1-workflows.rdb"], indirect=True)
async def test_waiting_workflows_of_a_committed_store_are_resumed(
    rig, slack, model, workflow_bot, old_store
):
    await rig.start(store={"url": old_store})
    await slack.server.shown("Woke up.", slack.direct(slack.admin))
    await slack.ask(slack.member, slack.direct(slack.member), "/status", "/survey, started by")
    plan = "Plan(hosts=('db2',), due=datetime.date(2031, 5, 7))"
    await slack.ask(slack.member, slack.direct(slack.member), "7 May 2031", f"Surveyed {plan}")
    plan = "Plan(hosts=('db1',), due=datetime.date(2031, 5, 6))"
    report = f"Release 1 of 2026, {plan}, Hardly risky."
    await slack.ask(slack.owner, slack.direct(slack.owner), "/approve", report)
    assert model.requests == []
    assert not any("plans v7" in post.text for post in slack.server.posted)
