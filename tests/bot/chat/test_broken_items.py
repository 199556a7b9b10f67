"""An item that fails, or cannot be read, ends alone and holds nobody up."""

import asyncio
import json
import sys
from dataclasses import replace

import aiohttp
import pytest
from ports import free_port

from trunkline.bot.app.assembly import load_config
from trunkline.bot.store.open import open_store
from trunkline.bot.store.writes import Enqueue, Item, Put
from trunkline.bot.testing import Reply, until

PLATFORM = '''
import asyncio

from trunkline.adapters import Adapter, AdapterSettings, Incoming, Place, Profile, Traits

said, shown = asyncio.Queue(), []


class Settings(AdapterSettings):
    def build(self, name):
        return Buggy()


class Buggy(Adapter):
    """It has a bug for each of a few words."""

    traits = Traits(workspace=True)

    async def listen(self, inbox):
        while True:
            who, text = await said.get()
            if text == "listen":
                raise KeyError(text)
            if text == "deaf":
                raise asyncio.CancelledError
            place = Place(channel=who, user=who, direct=True, message=text)
            await inbox.receive(Incoming(key=who + text, place=place, sender=who, text=text))

    async def profile(self, place, user):
        if user == "profile":
            raise KeyError(user)
        return Profile(user, "workspace_member")

    async def readable(self, place, text):
        if text == "readable":
            raise KeyError(text)
        if text == "cancelled":  # as awaiting a task that its library has cancelled does
            raise asyncio.CancelledError
        return text

    async def show_working(self, place):
        if place.message == "working":
            raise KeyError(place.message)

    async def send(self, place, message):
        shown.append(message.text)
        return str(len(shown))
'''


@pytest.fixture
def buggy(rig, monkeypatch):
    rig.write("site/buggy_platform.py", PLATFORM)
    rig.write("site/buggy-1.dist-info/METADATA", "Name: buggy\nVersion: 1\n")
    entry = "[trunkline.adapters]\nbuggy = buggy_platform:Settings\n"
    rig.write("site/buggy-1.dist-info/entry_points.txt", entry)
    monkeypatch.syspath_prepend(rig.folder / "site")
    rig.configure(adapters={"buggy": {}})
    yield __import__("buggy_platform")
    del sys.modules["buggy_platform"]


@pytest.fixture
async def stored(rig, store):
    """The bot's store, as another version would write to it."""
    (rig.folder / "data").mkdir()
    config = load_config(rig.configure())
    async with open_store(config.store_url, config.tables.store.prefix) as opened:
        yield opened


@pytest.mark.parametrize(
    ("who", "text"),
    [("ann", "readable"), ("ann", "cancelled"), ("profile", "hi"), ("profile", "/status")],
)
async def test_an_adapters_bug_fails_one_message_while_a_slow_turn_runs(
    rig, store, buggy, model, who, text
):
    address = f"127.0.0.1:{free_port()}"
    await rig.start(http={"listen": address})
    model.script(Reply("slow", delay=3600))
    buggy.said.put_nowait(("bob", "slow"))
    await until(lambda: model.requests)

    buggy.said.put_nowait((who, text))
    await until(lambda: buggy.shown)
    buggy.said.put_nowait(("ann", "next"))
    await until(lambda: "You said: next" in buggy.shown)
    assert ["Something went wrong" in each for each in buggy.shown] == [True, False]
    async with aiohttp.request("GET", f"http://{address}/metrics") as response:
        assert 'trunkline_errors_total{kind="failed_item"} 1.0' in await response.text()


async def test_a_bug_in_mid_turn_ends_the_turn_and_leaves_its_session_usable(rig, buggy, model):
    await rig.start()
    model.script(Reply("slow", delay=3600))
    for count, text in enumerate(("working", "/status")):
        buggy.said.put_nowait(("ann", text))
        await until(lambda count=count: len(buggy.shown) > count)
    assert "Something went wrong" in buggy.shown[0]
    assert "conversation failed" in buggy.shown[1]
    buggy.said.put_nowait(("ann", "next"))
    await until(lambda: "You said: next" in buggy.shown)


@pytest.mark.parametrize("bug", ["listen", "deaf"])
async def test_an_adapter_whose_listening_breaks_is_started_again(rig, buggy, caplog, bug):
    await rig.start()
    for text in (bug, "next"):
        buggy.said.put_nowait(("ann", text))
    await until(lambda: buggy.shown == ["You said: next"])
    assert "buggy stopped listening" in caplog.text


@pytest.mark.parametrize("queue", ["turn", "control", "outbox"])
async def test_an_item_of_a_later_version_is_set_aside_and_its_lane_goes_on(
    rig, stored, telegram, queue, caplog
):
    chat = telegram.direct(telegram.member)
    conversation = f"telegram:{chat.channel}:u:{telegram.member.id}"
    lane = f"telegram:{chat.channel}" if queue == "control" else conversation
    body = json.dumps({"what": {"kind": "of next year"}}).encode()
    item = Item(queue=queue, lane=lane, key="new", conversation=conversation, body=body)
    await stored.commit([Enqueue(item)])
    await rig.start()
    await telegram.ask(telegram.member, chat, "hi", "You said: hi")
    assert caplog.text.count("cannot read a queued item") == 1
    (kept,) = (await stored.scan("unreadable/")).values()
    assert kept.endswith(body)


async def test_what_an_earlier_version_set_aside_is_answered_by_one_that_can_read_it(
    rig, stored, telegram, model
):
    await rig.start()
    chat = telegram.direct(telegram.member)
    model.script(Reply("slow", delay=3600))
    for text in ("slow", "from a later version"):
        await telegram.server.acknowledged(await telegram.tell(telegram.member, chat, text))
    await until(lambda: model.requests)
    await rig.stop()
    item = [each.item for each in await stored.queued(None) if each.item.queue == "turn"][-1]
    await stored.commit([Enqueue(replace(item, body=b"?"))])
    await rig.start()
    async with asyncio.timeout(20):
        while not (kept := await stored.scan("unreadable/")):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    await rig.stop()
    await stored.commit([Put(key, value[:-1] + item.body) for key, value in kept.items()])
    await stored.commit([Put("unreadable/0", b"?")])  # not even its heading can be read
    await rig.start()
    await telegram.server.shown("You said: from a later version")
    assert await stored.scan("unreadable/") == {"unreadable/0": b"?"}


async def test_a_record_that_cannot_be_read_fails_its_own_conversation_and_no_chore(
    rig, stored, telegram
):
    chat = telegram.direct(telegram.member)
    summary = f"session/telegram:{chat.channel}:u:{telegram.member.id}@1"
    await stored.commit([Put(key, b"?") for key in (summary, "reservation/x", "unreadable/x")])
    await rig.start(store={"retention_days": 1})
    await telegram.ask(telegram.member, chat, "hi", "Something went wrong")
    await asyncio.sleep(1.2)  # until the first round of chores is over
    await telegram.ask(telegram.colleague, telegram.direct(telegram.colleague), "hi", "You said")
    await telegram.ask(telegram.member, chat, "/new", "new conversation")
    await telegram.ask(telegram.member, chat, "again", "You said: again")
