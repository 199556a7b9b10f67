"""Schedules in a Telegram group that becomes a supergroup."""

from datetime import UTC, datetime

DAILY = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"


async def test_a_schedule_follows_its_group(rig, telegram, model, timers):
    server, visitor = telegram.server, telegram.visitor
    old = server.basic_group()
    await rig.start(adapters={"telegram": {"allow": [old.channel]}})
    await telegram.ask(visitor, old, f'/schedule add "{DAILY}" water the plum', "Added")
    new = await server.move(old)

    model.script("Watered.")
    answer = await telegram.after(timers.backdate(1), "Watered.")
    heading = await server.shown("by visitor: water the plum", new)
    assert (answer.chat, answer.reply_to) == (new, heading.id)
    await telegram.ask(visitor, new, "how much?", "how much?")
    assert model.requests[-1].messages[1].text == "Watered."
    await telegram.ask(visitor, new, "/schedule list", "water the plum")
    assert server.refusals == []


async def test_the_config_may_name_the_group_by_its_new_id(rig, telegram, model, timers):
    await rig.start()
    new = await telegram.server.move(telegram.server.basic_group())
    await telegram.ask(telegram.member, new, "hello", "hello")
    daily = {"cron": DAILY, "to": f"telegram:{new.channel}", "prompt": "water the plum"}
    await rig.start(schedules={"daily": daily})

    model.script("Watered.")
    await telegram.after(timers.backdate(1), "Watered.")
    await telegram.ask(telegram.member, new, "how much?", "how much?")
    assert "Watered." in [message.text for message in model.requests[-1].messages]
