"""What the agent knows when someone asks about an alert."""

import asyncio

from trunkline.bot.app.assembly import load_config
from trunkline.bot.store.open import open_store


async def settled(rig):
    async with open_store(load_config(rig.configure()).store_url, "") as store, asyncio.timeout(20):
        while any(each.item.queue != "listen" for each in await store.queued(None)):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_it_learns_once_of_what_started_no_turn(rig, team, sender, model):
    await sender.start(team, turns_per_hour=1)
    model.default = lambda _: "Noted."
    await sender.send(sender.alerts())
    thread = (await team.server.shown("Noted.")).chat
    await team.ask(team.member, thread, "Why?", "Noted.")
    await sender.send(sender.alerts(firing=["db1", "db2"]))
    await sender.send(sender.alerts(firing=[], resolved=["db1", "db2"]))
    await settled(rig)

    await team.ask(team.member, team.other_channel, "Any news?", "Noted.")
    assert "DiskFull" not in model.requests[-1].last
    await team.ask(team.member, thread, "Is it over?", "Noted.")
    quoted = "\n".join(line for line in model.requests[-1].last.splitlines() if line[:1] == ">")
    assert quoted.index("Firing") < quoted.index("Resolved")
    await team.ask(team.member, thread, "Sure?", "Noted.")
    assert "Resolved" not in model.requests[-1].last


async def test_a_hook_may_name_a_group_by_the_id_that_it_moved_to(rig, telegram, sender, model):
    server, old = telegram.server, telegram.server.basic_group()
    await rig.start()
    new = await server.move(old)
    await telegram.ask(telegram.member, new, "hello", "hello")
    await sender.start(telegram, to=f"telegram:{new.channel}")
    model.script("The logs fill it.")
    await sender.send(sender.alerts())
    await server.shown("The logs fill it.", new)
    await sender.send(sender.alerts(firing=[], resolved=["db1"]))
    await settled(rig)
    await telegram.ask(telegram.member, new, "Since when?", "Since when?")
    assert "The logs fill it." in [message.text for message in model.requests[-1].messages]
    assert "Resolved" in model.requests[-1].last
