"""A real adapter, connected to a loopback Slack and to an inbox that records."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from trunkline.adapters.messages import Place
from trunkline.adapters.slack.adapter import SlackAdapter
from trunkline.adapters.slack.settings import SlackSettings
from trunkline.bot.testing.server import until
from trunkline.bot.testing.slack import LoopbackSlack


class RecordingInbox:
    menu = ()
    replicas = 1

    def __init__(self):
        self.received = []
        self.attempts = 0
        self.failures = 0
        self.gaps = []
        """For each gap, how many messages were stored before it."""
        self.gap_failures = 0
        self.unblocked = asyncio.Event()
        self.unblocked.set()

    async def receive(self, message):
        self.attempts += 1
        await self.unblocked.wait()
        if self.failures:
            self.failures -= 1
            raise OSError("the disk is full")
        self.received.append(message)

    async def mind_gap(self):
        if self.gap_failures:
            self.gap_failures -= 1
            raise OSError("the store is down")
        self.gaps.append(len(self.received))

    async def count_replicas(self):
        return self.replicas

    def answers_privately(self, text):
        return False

    async def next(self):
        await until(lambda: self.received)
        return self.received.pop(0)


@pytest.fixture
def http():
    """A test module overrides this to run in both modes."""
    return False


@pytest.fixture
def agent():
    return False


@pytest.fixture
async def slack(http, agent):
    async with LoopbackSlack(http=http, pane=agent) as server:
        yield server


@pytest.fixture
def inbox():
    return RecordingInbox()


@pytest.fixture
def member(slack):
    return slack.person("member")


@pytest.fixture
def channel(slack):
    return slack.channel()


@pytest.fixture
def build(slack):
    def build(**keys):
        return SlackSettings.model_validate(slack.settings() | keys).build("work")

    return build


@pytest.fixture
def running(slack, inbox):
    @asynccontextmanager
    async def running(**options):
        adapter = SlackAdapter("work", SlackSettings.model_validate(slack.settings()), **options)
        async with AsyncExitStack() as stack:
            routes = adapter.routes(inbox)
            await stack.enter_async_context(adapter.connect())
            if routes:
                app = web.Application()
                app.add_routes(web.post(path, route) for path, route in routes.items())
                server = await stack.enter_async_context(TestServer(app))
                slack.events_url = str(server.make_url("/slack/events"))
            listening = asyncio.create_task(adapter.listen(inbox))
            try:
                await slack.connected()
                yield adapter
                assert not listening.done()
            finally:
                slack.events_url = None
                listening.cancel()
                await asyncio.wait([listening])
        await until(lambda: not slack.events.sockets)

    return running


@pytest.fixture
async def adapter(running):
    async with running() as adapter:
        yield adapter


@pytest.fixture
def place(channel, member):
    return Place(channel=channel.channel, user=member.id)
