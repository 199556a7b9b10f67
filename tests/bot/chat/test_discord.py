"""Discord's own controls, with a whole bot behind them."""

import aiohttp
from ports import free_port


async def test_commands_are_completed_and_those_that_only_show_answer_privately(rig, discord):
    await rig.start()
    server, member, channel = discord.server, discord.member, discord.channel
    assert "acme/small" in await server.suggestions(member, channel, "/model SMA")
    assert "plan" in await server.suggestions(member, channel, "/agent ")
    assert (
        await server.suggestions(discord.visitor, discord.direct(discord.visitor), "/model") == []
    )
    shown = await discord.after(server.command(member, channel, "/model"), "acme/large")
    changed = await discord.after(server.command(member, channel, "/model fast"), "acme/small")
    assert (shown.private_to, changed.private_to) == (member.id, None)
    await rig.start()
    assert (server.api.syncs, server.refusals) == (1, [])


async def test_a_forum_takes_peoples_questions_and_a_hooks_posts(rig, discord, model):
    server = discord.server
    forum = server.channel(forum=True)
    address = f"127.0.0.1:{free_port()}"
    hook = {"to": f"discord:{forum.channel}", "secret": "the-hooks-secret"}
    await rig.start(http={"listen": address}, hooks={"alerts": hook})
    model.default = lambda _: "Looked."

    question = f"{server.mention(server.bot)} any idea?"
    asked = await server.post(discord.member, forum, "Slow deploys", question)
    await server.shown("Looked.", asked.chat)
    assert model.requests[-1].last.count("Slow deploys") == 1

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {hook['secret']}"}) as http:
        await http.post(f"http://{address}/hooks/alerts", json={"title": "Disk full on db_1"})
    post = (await server.shown("Disk full")).chat
    assert server.world.channels[post.thread]["name"] == "Disk full on db_1"
    await server.shown("Looked.", post)
    await discord.ask(discord.member, post, "and now?", "Looked.")
    assert len(model.requests[-1].messages) > 2, "the person joins the hook's conversation"
