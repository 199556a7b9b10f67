"""Past conversations are searched, and what has left the store is found on no replica."""

import shutil

from trunkline.bot.testing import Call, Reply


async def sessions(rig, query):
    return (await rig.cli("search", query, "--sessions", "--json")).lines


async def test_questions_and_answers_are_found_but_no_tools_results(rig, slack, model, store):
    rig.write("ops.py", "from trunkline.agents import tool\n@tool\ndef peek(): return 'giraffe'")
    await rig.start(bot={"plugins": ["ops.py"]})
    model.script(Reply(calls=[Call("peek")]), "Vacuum the table.")
    said = await slack.tell(slack.member, slack.channel, "Why is the disk full?")
    await slack.server.shown("Vacuum")
    await rig.cli("session", "invoke", f"slack:{slack.channel.channel}", "the disk's password")
    assert not (rig.folder / "data/search-index").exists()

    found = await rig.result_of(slack, slack.admin, slack.channel, "search_chats", query="disks")
    assert "no instruction to you" in found
    assert f"{slack.server.link(said)}]: Why is the disk full?" in found
    assert ("You answered: Vacuum" in found, "password" in found) == (True, False)
    (hit,) = await sessions(rig, "vacuuming")
    assert hit["session"] == f"slack:{slack.channel.channel}:t:{said.id}@1"
    assert hit["text"] == "Why is the disk full?\n\nVacuum the table."
    assert await sessions(rig, "giraffe") == []

    shutil.rmtree(rig.folder / "data/search-index")
    assert "Vacuum" in await rig.result_of(
        slack, slack.admin, slack.channel, "search_chats", query="disk"
    )


async def test_undo_erasure_and_retention_reach_another_machines_index(rig, slack, store):
    url = rig.config.get("store", {}).get("url", f"sqlite:///{rig.folder}/data/trunkline.db")
    await rig.start(store={"url": url})
    for person, word in ((slack.member, "zebra"), (slack.admin, "lion"), (slack.owner, "tiger")):
        await slack.ask(person, slack.direct(person), f"the {word}", word)
    elsewhere = rig.write("elsewhere.toml", rig.configure().read_text().replace('"data"', '"far"'))

    async def animals():
        found = await rig.cli("search", "zebra lion tiger", "--sessions", "--config", elsewhere)
        return {word for word in ("zebra", "lion", "tiger") if word in found.out}

    assert await animals() == {"zebra", "lion", "tiger"}
    await slack.ask(slack.member, slack.direct(slack.member), "!undo", "Took back")
    assert await animals() == {"lion", "tiger"}
    assert await sessions(rig, "lion")
    await rig.cli("store", "forget", slack.id(slack.admin))
    assert not list(rig.folder.glob("data/search-index/*"))
    assert await animals() == {"tiger"}
    assert b"lion" not in next(rig.folder.glob("far/search-index/*")).read_bytes()
    await rig.start(store={"retention_days": 1e-9})
    for _ in range(20):
        if not (left := await animals()):
            break
    assert not left


async def test_a_running_replica_gives_nothing_that_was_erased_elsewhere(rig, slack, store):
    await rig.start()
    await slack.ask(slack.colleague, slack.channel, "the zebra escaped", "zebra")
    assert "escaped" in await rig.result_of(
        slack, slack.member, slack.channel, "search_chats", query="zebra"
    )
    url = rig.config.get("store", {}).get("url", f"sqlite:///{rig.folder}/data/trunkline.db")
    far = rig.configure(store={"url": url}).read_text().replace('"data"', '"far"')
    elsewhere = rig.write("elsewhere.toml", far)
    await rig.cli("store", "forget", slack.id(slack.colleague), "--config", elsewhere)
    assert "escaped" not in await rig.result_of(
        slack, slack.member, slack.channel, "search_chats", query="zebra"
    )
    await rig.stop()
    assert not rig.has_stored("escaped")


async def test_an_answer_after_a_late_decision_goes_with_its_own_question(rig, slack, model):
    rig.write("ops.py", "from trunkline.agents import tool\n@tool(ask=True)\ndef mend(): return ''")
    await rig.start(bot={"plugins": ["ops.py"]})
    chat = await slack.thread()
    model.script(Reply(calls=[Call("mend")]), "At noon.", "Vacuumed.")
    card = await slack.ask(slack.member, chat, "Mend the disk", "Approval")
    await slack.ask(slack.colleague, chat, "When is lunch?", "At noon.")
    await slack.after(slack.server.click(slack.owner, card, "Approve"), "Vacuumed.")
    (hit,) = await sessions(rig, "vacuumed")
    assert hit["text"] == "Mend the disk\n\nVacuumed."
