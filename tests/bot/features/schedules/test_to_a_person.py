"""A configured schedule whose `to` names a person."""

DAILY = {"cron": "0 9 * * *", "prompt": "Check the disks."}


async def test_on_slack_the_person_can_ask_about_a_run_in_its_thread(rig, slack, model, timers):
    model.default = lambda _: "All is well."
    await rig.start(schedules={"daily": DAILY | {"to": slack.id(slack.member)}})
    answer = await slack.after(timers.backdate(1), "All is well.")
    assert answer.chat.channel == slack.direct(slack.member).channel
    await slack.ask(slack.member, answer.chat, "all of them?", "All is well.")
    assert len(model.requests[-1].messages) > 2
    assert slack.server.refusals == []


async def test_on_discord_the_persons_direct_chat_is_opened(rig, discord, model, timers):
    model.default = lambda _: "All is well."
    await rig.start(schedules={"daily": DAILY | {"to": discord.id(discord.member)}})
    answer = await discord.after(timers.backdate(1), "All is well.")
    assert answer.chat == discord.direct(discord.member)
    await discord.ask(discord.member, answer.chat, "all of them?", "All is well.")
    assert len(model.requests[-1].messages) > 2
    assert discord.server.refusals == []
