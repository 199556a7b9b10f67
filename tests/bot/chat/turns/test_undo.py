"""Taking turns back when other people's work, or a call that ran, lies among them."""

import pytest

from trunkline.bot.app.assembly import load_config
from trunkline.bot.store.copy import rows
from trunkline.bot.store.open import open_store
from trunkline.bot.testing import Call, Reply

NOT_YOURS = "Only an admin may"


def heard(model):
    return [message.text for message in model.requests[-1].messages]


@pytest.mark.parametrize("command", ["/undo", "/retry"])
async def test_a_call_that_was_approved_after_a_message_is_not_undone_with_it(
    rig, telegram, ops, model, command
):
    team, chat = telegram, telegram.channel
    await rig.start()
    card = await ops.request(team, team.owner, chat)
    await team.ask(team.member, chat, "meanwhile", "meanwhile")
    await team.ask(team.member, chat, command, NOT_YOURS)
    await team.ask(team.owner, chat, f"/approve {ops.id(card)}", "deployed web")
    await team.ask(team.member, chat, command, NOT_YOURS)

    await team.ask(team.owner, chat, command, "not undone")
    for _ in ("folded on", "folded afresh"):
        await team.ask(team.owner, chat, "and now?", "and now?")
        assert (heard(model)[2], ops.deployed) == ("deployed web", ["web"])
        assert "cancelled" not in str(heard(model))
        await rig.start()
    exported = await rig.cli("session", "export", f"telegram:{chat.channel}")
    assert exported.out.count("    deployed web") == 1


async def test_ones_own_turn_may_be_undone_though_another_approved_its_call(rig, telegram, ops):
    team, chat = telegram, telegram.channel
    await rig.start()
    card = await ops.request(team, team.member, chat)
    await team.ask(team.owner, chat, f"/approve {ops.id(card)}", "deployed web")
    await team.ask(team.member, chat, "/undo", "Took back")


async def test_an_operators_revert_to_a_call_keeps_its_result(rig, telegram, ops, model):
    team, chat = telegram, telegram.channel
    await rig.start()
    card = await ops.request(team, team.owner, chat)
    await team.ask(team.owner, chat, f"/approve {ops.id(card)}", "deployed web")
    await rig.cli("session", "revert", f"telegram:{chat.channel}", "--last-oplog-index", "3")
    await team.ask(team.owner, chat, "and now?", "and now?")
    assert heard(model)[1:-1] == ["", "deployed web"]


async def test_anothers_background_task_needs_an_admin_and_keeps_its_result(
    rig, telegram, ops, model
):
    team, chat = telegram, telegram.channel
    rig.write("agents/deployer.md", "---\nmode: subagent\n---\nYou deploy.")
    await rig.start()
    echo, deploy = model.default, Reply(calls=[Call("deploy", {"service": "web"})])
    model.default = lambda asked: deploy if asked.last == "ship" else echo(asked)
    task = Call("task", {"agent": "deployer", "prompt": "ship", "background": True})
    model.script(Reply(calls=[task]))
    card = await team.ask(team.owner, chat, "go", "Approval")
    await team.ask(team.member, chat, "meanwhile", "meanwhile")
    await team.ask(team.member, chat, "/undo", NOT_YOURS)
    await team.ask(team.owner, chat, f"/approve {ops.id(card)}", "deployed web")
    await team.ask(team.member, chat, "/undo", NOT_YOURS)

    await team.ask(team.owner, chat, "/undo", "Took back")
    await team.ask(team.owner, chat, "and now?", "and now?")
    assert heard(model)[-2] == "[Background task 1 (deployer) is completed]\nHeard: deployed web"
    assert "meanwhile" not in str(heard(model))


async def test_a_stopped_subagent_is_not_said_never_to_have_run(rig, telegram, ops, model):
    team, chat = telegram, telegram.channel
    rig.write("agents/deployer.md", "---\nmode: subagent\n---\nYou deploy.")
    await rig.start()
    model.script(Reply(calls=[Call("task", {"agent": "deployer", "prompt": "ship"})]))
    await ops.request(team, team.owner, chat)
    await team.ask(team.owner, chat, "/stop", "Stop")
    await team.ask(team.owner, chat, "and now?", "and now?")
    assert "outcome is unknown" in heard(model)[2]


async def test_anothers_compaction_needs_an_admin(rig, telegram, model):
    team, chat = telegram, telegram.channel
    await rig.start()
    for text in ("one", "two"):
        await team.ask(team.member, chat, text, text)
    await team.ask(team.colleague, chat, "/compact", "freed")
    await team.ask(team.member, chat, "/undo", NOT_YOURS)


async def test_undoing_copies_no_history_even_back_over_a_compaction(rig, store, telegram, model):
    team, member, chat = telegram, telegram.member, telegram.direct(telegram.member)
    await rig.start()
    await team.ask(member, chat, "first", "first")
    await team.ask(member, chat, "second", "second")
    before = heard(model)
    for compacts in (False, True, False):
        await team.ask(member, chat, "regretted", "regretted")
        if compacts:
            model.script("In short.")
            await team.ask(member, chat, "/compact", "freed")
        await team.ask(member, chat, "/undo", "Took back")
    await team.ask(member, chat, "last", "last")
    assert heard(model) == [*before, "You said: second", "last"]

    model.script("In short.")
    await team.ask(member, chat, "/compact", "freed")
    await team.ask(member, chat, "regretted", "regretted")
    await team.ask(member, chat, "/undo", "Took back")
    await rig.start()
    await team.ask(member, chat, "end", "end")
    assert heard(model)[1:] == ["last", "You said: last", "end"]

    config = load_config(rig.configure())
    async with open_store(config.store_url, config.tables.store.prefix) as db:
        entries = [getattr(row, "entry", b"") async for row in rows(db)]
    assert sum(b"You said: second" in entry for entry in entries) == 1
