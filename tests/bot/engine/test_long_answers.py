"""An answer that is too long for messages is sent as a file."""

import asyncio

from trunkline.adapters.messages import Upload
from trunkline.bot.testing import Fault, Reply, until


async def test_a_long_answer_is_its_beginning_and_a_file(rig, team, model):
    await rig.start()
    text = "\n\n".join(f"Paragraph {n}. {'word ' * 200}" for n in range(120))
    model.script(text)
    await team.ask(team.member, team.direct(team.member), "go on", "The whole answer")
    (file,) = (each.file for each in team.server.posted if each.file)
    assert file == Upload("answer.md", text.encode())
    assert len(team.server.posted) == 4
    assert await team.server.shown("Paragraph 0.")


async def test_a_long_answer_is_messages_where_files_are_forbidden(rig, discord, model):
    await rig.start()
    discord.server.fail("upload", Fault("forbidden"))
    model.script("\n\n".join(f"Paragraph {n}. {'word ' * 200}" for n in range(14)))
    await discord.ask(discord.member, discord.direct(discord.member), "go on", "Paragraph 13.")


async def test_previews_of_a_long_answer_give_way_to_the_file(rig, discord, model):
    await rig.start()
    hold = asyncio.Event()
    model.script(
        Reply("\n\n".join(f"Paragraph {n}. {'word ' * 200}" for n in range(30)), hold=hold)
    )
    await discord.ask(discord.member, discord.direct(discord.member), "go on", "Paragraph 4.")
    hold.set()
    await discord.server.shown("The whole answer")
    await until(lambda: len(discord.server.posted) == 4)
