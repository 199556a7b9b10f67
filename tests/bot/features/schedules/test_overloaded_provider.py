"""A schedule's run waits out a provider that is overloaded."""

from trunkline.bot.testing import Failure


async def test_a_run_that_had_to_wait_is_answered_once(rig, slack, model, timers):
    await rig.start()
    line = '/schedule add "0 9 * * *" water the plum'
    await slack.after(slack.server.command(slack.member, slack.channel, line), "Added")
    model.script(*[Failure(529, retry_after=0)] * 3, "Watered.")
    await slack.after(timers.backdate(1), "I will keep trying")
    await slack.server.shown("Watered.")
    await timers.settled()
    assert len(model.requests) == 4
