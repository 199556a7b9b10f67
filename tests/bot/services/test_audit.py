"""The audit trail, and administering from a shell."""

import sqlite3
from contextlib import closing

from trunkline.bot.testing import Call, Reply, until


async def test_each_change_decision_and_refusal_has_a_row(rig, telegram, model):
    team, chat = telegram, telegram.channel
    owner, member, admin, visitor = map(
        team.id, (team.owner, team.member, team.admin, team.visitor)
    )
    here, direct = f"telegram:{chat.channel}", f"{visitor}:u:{team.visitor.id}"
    await rig.start(bot={"agent": "build"})
    await team.ask(team.owner, chat, "/model fast -c", "Set")
    await team.ask(team.owner, chat, "/model acme/large -c --lock", "Locked")
    await team.ask(team.member, chat, "/model fast", "locked")
    await team.ask(team.member, chat, "/modle", "no command")
    await team.ask(team.owner, chat, "/budget bot 5", "is now")
    await team.ask(team.owner, chat, f"/access block {member}", "blocked")
    await team.ask(team.visitor, team.direct(team.visitor), "hello", "do not have access")
    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": "hi"})]), "Done.")
    card = await team.ask(team.admin, chat, "write it", "Approval")
    await team.after(team.server.click(team.admin, card, "Approve"), "Done.")

    rows = (await rig.cli("audit", "--json", "--since", "1h")).lines[::-1]
    assert [(r["who"], r["where"], r["action"], r["before"], r["after"]) for r in rows] == [
        (owner, here, "bind", None, "acme/small"),
        (owner, here, "bind", "acme/small", "acme/large (locked)"),
        (member, here, "refuse", None, None),
        (owner, here, "budget", "off", "$5.00"),
        (owner, here, "access", None, "blocked"),
        (owner, here, "command", None, None),
        (visitor, direct, "refuse", None, None),
        (admin, here, "approval", "waiting", "approved"),
    ]
    assert (rows[2]["command"], rows[2]["subject"][:20]) == ("model", "/model: The model is")
    lines = (await team.ask(team.owner, team.direct(team.owner), "/audit 4", "approved")).text
    lines = lines.splitlines()
    assert len(lines) == 4
    assert f" {team.called(team.owner)} in " in lines[0]
    assert lines[0].endswith(f"the access of {team.called(team.member)} from none to blocked.")
    assert " approved write " in lines[3]


async def test_where_others_would_read_the_trail_it_goes_to_a_direct_chat(rig, discord):
    await rig.start()
    await discord.ask(discord.owner, discord.channel, "!budget bot 5", "is now")
    await discord.ask(discord.owner, discord.channel, "!audit", "Others can read this")
    await discord.server.shown("changed the budget", discord.direct(discord.owner))
    in_public = [post.text for post in discord.server.posted if post.chat == discord.channel]
    assert "changed the budget" not in "".join(in_public)


async def test_a_change_whose_row_cannot_be_stored_is_not_made(rig, telegram, model, caplog):
    await rig.start()
    with closing(sqlite3.connect(rig.folder / "data/trunkline.db", isolation_level=None)) as db:
        db.execute(
            "CREATE TRIGGER full BEFORE INSERT ON entries WHEN new.log = 'audit' "
            "BEGIN SELECT raise(ABORT, 'no room for the row'); END"
        )
        await telegram.tell(telegram.owner, telegram.channel, "/model fast -g")
        await until(lambda: "no room for the row" in caplog.text)
        await telegram.ask(telegram.member, telegram.direct(telegram.member), "hi", "You said")
    assert model.requests[-1].model == "large"


async def test_the_trail_is_shown_privately_where_the_platform_can(rig, slack, discord):
    await rig.start()
    for team, rows in ((slack, "empty"), (discord, "used the command /audit 5 (done).")):
        shown = await team.after(team.server.command(team.owner, team.channel, "/audit 5"), rows)
        assert shown.private_to == team.owner.id
    assert (
        await slack.ask(slack.owner, slack.channel, "!audit", "used the command /audit")
    ).private_to == slack.owner.id


async def test_a_shell_changes_the_bindings_of_a_running_bot(rig, slack, model):
    at = f"slack:{slack.channel.channel}"
    await rig.start(bindings=[{"at": "global", "model": "acme/large"}])
    done = await rig.cli("bindings", "set", at.lower(), "Model", "FAST", "--lock")
    assert done.out == f"Locked the model for {at}: fast (acme/small).\n"
    await slack.ask(slack.member, await slack.thread(), "/model acme/large", "by terminal:")

    explained = (await rig.cli("bindings", "explain", f"{at}:t:1.2", "--json")).json["model"]
    assert (explained["value"], explained["level"]) == ("acme/small", "channel")
    assert [hit["value"] for hit in explained["hits"]] == ["acme/small", "acme/large"]
    listed = (await rig.cli("bindings", "list", "--json")).lines
    assert [(row["at"], row["locked"]) for row in listed] == [("global", False), (at, True)]

    await rig.cli("bindings", "clear", at, "model")
    await slack.ask(slack.member, slack.channel, "hello", "hello")
    assert model.requests[-1].model == "large"
    row = f"the binding #{slack.channel.channel} model from acme/small (locked) to none."
    await slack.ask(slack.owner, slack.direct(slack.owner), "/audit", row)


async def test_a_mistake_in_a_shell_is_one_sentence_on_stderr(rig, slack):
    for at, why in [("slak:C01", "Did you mean slack?"), ("slack:C01@1/1", "has no bindings")]:
        done = await rig.cli("bindings", "set", at, "model", "fast")
        assert (done.code, done.out) == (1, "")
        assert why in done.err
