import asyncio
import itertools
from contextlib import asynccontextmanager, suppress

import pytest

from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.messages import MenuEntry, Outgoing, Place
from trunkline.bot.testing.discord import LoopbackDiscord
from trunkline.bot.testing.server import until


class RecordingInbox:
    def __init__(self):
        self.menu = [
            MenuEntry("model", "Show or set the model", "[NAME] [--channel]", suggests=True),
            MenuEntry("status", "Show the session"),
        ]
        self.stored = []
        self.offered = []
        self.gaps = []
        """For each gap, how many messages were stored before it."""
        self.gap_failures = 0
        self.before_storing = None
        self.after_storing = None
        self._read = 0

    async def receive(self, message):
        self.offered.append(message)
        if self.before_storing:
            await self.before_storing(message)
        self.stored.append(message)
        if self.after_storing:
            await self.after_storing(message)

    async def mind_gap(self):
        if self.gap_failures:
            self.gap_failures -= 1
            raise OSError("the store is down")
        self.gaps.append(len(self.stored))

    def answers_privately(self, text):
        return text == "/status"

    async def next(self):
        await until(lambda: len(self.stored) > self._read)
        self._read += 1
        return self.stored[self._read - 1]


@pytest.fixture
async def discord():
    async with LoopbackDiscord() as server:
        yield server


@pytest.fixture
def inbox():
    return RecordingInbox()


@pytest.fixture
def build(discord):
    return lambda **keys: DiscordSettings(**discord.settings() | keys).build("chat")


@pytest.fixture
async def sender(build):
    """An adapter with no gateway connection, as a worker or a restarted process has."""
    async with build().connect() as adapter:
        yield adapter


@pytest.fixture
def listening(discord, build, inbox):
    @asynccontextmanager
    async def listening(**keys):
        async with build(**keys).connect() as adapter:
            task = asyncio.create_task(adapter.listen(inbox))
            try:
                await discord.connected()
                yield adapter
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    return listening


@pytest.fixture
async def adapter(listening):
    async with listening() as adapter:
        yield adapter


@pytest.fixture
def member(discord):
    return discord.person("member")


@pytest.fixture
def channel(discord):
    return discord.channel()


@pytest.fixture
def out():
    keys = itertools.count()
    return lambda text, **fields: Outgoing(key=f"key{next(keys)}", text=text, **fields)


@pytest.fixture
async def place(discord, sender, member, channel):
    said = await discord.say(member, channel, "question")
    discord.calls.clear()
    return Place(channel=channel.channel, message=said.id, user=member.id, group=channel.group)
