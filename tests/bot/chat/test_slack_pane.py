"""An app that Slack knows as an agent, from a direct message to the stop button."""

import asyncio

from trunkline.bot.testing import LoopbackSlack, Reply, until


async def test_each_direct_message_is_a_thread_with_a_status_that_can_be_stopped(rig, model):
    team = await rig.join(LoopbackSlack(pane=True))
    slack, chat = team.server, team.direct(team.member)
    await rig.start()

    model.script(Reply("late", delay=60))
    slow = (await team.tell(team.member, chat, "think hard")).answer_in
    await until(lambda: model.requests and slack.workspace.statuses == {slow.thread: "processing"})
    quick = (await team.tell(team.member, chat, "meanwhile")).answer_in
    await slack.shown("You said: meanwhile", quick)

    slack.stop(team.member, slow)
    await slack.shown("topped", slow)
    await until(lambda: slack.workspace.statuses[slow.thread] == "active")
    titles = {slow.thread: "think hard", quick.thread: "meanwhile"}
    await until(lambda: slack.workspace.titles == titles)
    assert slack.refusals == []


async def test_the_stop_button_stays_while_the_answer_grows(rig, model):
    team = await rig.join(LoopbackSlack(pane=True))
    slack, chat = team.server, team.direct(team.member)
    await rig.start()
    model.script(Reply("so far so good", hold=asyncio.Event()))
    growing = (await team.ask(team.member, chat, "think hard", "so far")).chat
    await team.ask(team.member, chat, "meanwhile", "meanwhile")
    await until(lambda: slack.workspace.statuses.get(growing.thread) == "processing")

    slack.stop(team.member, growing)
    await slack.shown("topped", growing)
    await until(lambda: slack.workspace.statuses[growing.thread] == "active")
