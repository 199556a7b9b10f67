"""What the shared token does not read."""

import asyncio

from dashboard import TOKEN, texts

from trunkline.adapters.messages import Upload
from trunkline.bot.testing import Call, Failure, Fault, Reply, until


async def test_nothing_written_in_a_direct_chat_is_shown_unless_configured(slack, model, reader):
    await reader.start()
    chat, who = slack.direct(slack.owner), slack.owner
    model.script(
        Reply(
            "hush-aloud", [Call("look", {"at": "hush"}), Call("hush-tool")], thinking="hush-mind"
        ),
        Reply(calls=[Call("task", {"agent": "explore", "prompt": "hush-task"})]),
        "hush-found",
        Reply(calls=[Call("question", {"question": "hush-question", "options": ["hush-option"]})]),
        Failure(400),
        "hush-undelivered",
        Reply("hush-draft is being written", hold=(release := asyncio.Event()), pieces=2),
        Reply(calls=[Call("restart", {"host": "hush-host"})]),
    )
    await slack.ask(
        who, chat, "hush-title", "hush-question", files=[Upload("hush.txt", b"hush-file")]
    )
    assert "hush" not in await reader.everything()
    await slack.ask(who, chat, "hush-answer", "refused")
    slack.server.fail("send", Fault("forbidden"))
    await slack.tell(who, chat, "hush-again")
    await reader.once("/waiting", "#replies", "Hidden")

    asked = len(model.requests)
    await slack.tell(who, chat, "hush-slowly")
    await until(lambda: len(model.requests) > asked)
    await slack.tell(who, chat, "hush-queued")
    id = f"slack:{chat.channel}:u:{who.id}"
    await reader.once("/session", ".queued-work", "message from", id=id)
    operator = await reader.rig.spawn("session", "stream", id, stdout=asyncio.subprocess.PIPE)
    await operator.stdout.readuntil(b"hush-draft")  # so the draft is in the store, to be leaked
    assert "hush" not in await reader.everything()
    release.set()
    await slack.server.shown("hush-host")
    await slack.ask(slack.member, slack.direct(slack.member), "/model acme/hush-model", "owner")
    await slack.ask(slack.member, slack.channel, "In the open", "In the open")

    shown = await reader.everything()
    assert "hush" not in shown
    assert "In the open" in shown
    assert {"look", "explore"} <= set(texts(await reader.page("/session", id=id), "summary b"))

    await reader.start(dashboard={"show_direct_chats": True})
    shown = await reader.everything()
    words = "title aloud tool mind task found option answer undelivered host file"
    assert [word for word in words.split() if f"hush-{word}" not in shown] == []


async def test_each_platforms_direct_chats_are_known(rig, slack, discord, telegram, reader):
    await reader.start(adapters={"slack": {"scope": "user"}, "telegram": {"scope": "user"}})
    for team in rig.teams:
        chat = team.direct(team.member)
        await team.ask(team.member, chat, "hush", "hush")
        await team.ask(team.member, await team.thread(), "Open", "Open")
        if team is not discord:  # whose direct chats have no threads
            await team.ask(team.member, await team.server.thread(chat), "hush", "hush")
    assert (
        sorted(texts(await reader.page("/sessions"), "td b")) == ["Direct chat"] * 5 + ["Open"] * 3
    )

    rig.teams[:] = [discord]
    await reader.start(adapters={"slack": None, "telegram": None})
    assert "hush" not in texts(await reader.page("/sessions"), "td b")


async def test_a_direct_chats_card_stays_hidden_when_it_is_sent_elsewhere(slack, model, reader):
    await reader.start(approvals={"to": f"slack:{slack.channel.channel}"})
    model.script(Reply(calls=[Call("restart", {"host": "hush"})]))
    slack.server.fail("send", Fault("forbidden"), Fault("forbidden"))
    await slack.tell(slack.member, slack.direct(slack.member), "Restart it")
    await reader.once("/waiting", "#replies b", slack.channel.channel)
    assert "hush" not in await reader.everything()


async def test_what_a_hook_sends_to_a_person_is_a_direct_chat(team, model, reader):
    hook = {"to": team.id(team.member), "secret": TOKEN, "prompt": "Look into it."}
    team.direct(team.member)  # Telegram lets a bot write only to those who have opened a chat
    await reader.start(hooks={"pager": hook})
    model.script("hush-answer")
    await team.after(reader.client.post("/hooks/pager", json={"title": "hush"}), "hush-answer")
    await reader.once("/sessions?all=1", "td b", "Direct chat")
    if team.name != "discord":  # where a person's ID looks like a channel's
        team.server.fail("send", Fault("forbidden"))
        await reader.client.post("/hooks/pager", json={"title": "hush-again"})
        await reader.once("/waiting", "#replies", "Hidden")
    assert "hush" not in await reader.everything()


async def test_a_workflow_of_a_direct_chat_is_hidden_from_the_api_too(rig, slack, reader):
    rig.write(
        "ops.py",
        '''
        from trunkline.bot import Workflow, command

        @command
        async def keep(flow: Workflow, words: str):
            """Keep."""
            return "Kept."
        ''',
    )
    await reader.start()
    await slack.ask(slack.member, slack.direct(slack.member), "!keep private", "Kept.")
    await slack.ask(slack.member, slack.channel, "!keep public", "Kept.")
    rows = (await reader.client.get("/api/sessions?order=newest")).json()["sessions"]
    logs = [await reader.client.get(f"/api/sessions/{row['id']}/log") for row in rows]
    assert [each.status_code for each in logs] == [200, 403]
