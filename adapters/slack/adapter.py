"""Implements `Adapter` for Slack, by passing each call to the module that has that job."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import aiohttp
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import PlatformError
from trunkline.adapters.messages import (
    Attachment,
    Finding,
    Incoming,
    MenuEntry,
    Outgoing,
    Place,
    Profile,
    Quoted,
    Upload,
)
from trunkline.adapters.protocol import Adapter, Inbox, Pace, Route, Traits
from trunkline.adapters.retrying import StoreRetries
from trunkline.adapters.slack.connection import HttpEvents, Receiver, SocketMode, Tokens
from trunkline.adapters.slack.errors import translated
from trunkline.adapters.slack.files import Files
from trunkline.adapters.slack.history import History
from trunkline.adapters.slack.incoming import MENTION
from trunkline.adapters.slack.markdown import to_slack
from trunkline.adapters.slack.outgoing import Poster, StatusDisplay
from trunkline.adapters.slack.people import Channels, Names
from trunkline.adapters.slack.sdk import sdk_logger
from trunkline.adapters.slack.settings import SlackSettings
from trunkline.adapters.slack.setup import AGENT_SCOPE, EVENTS_PATH, Checkup

TRAITS = Traits(
    workspace=True,
    opens_threads=True,
    has_history=True,
    preview_seconds=1.5,
    # One message a second in a channel, with short bursts allowed; chat.update is in tier 3.
    direct_pace=Pace(3, 3),
    group_pace=Pace(3, 3),
    edit_pace=Pace(50, 60),
    read_pace=Pace(50, 60),
)


class SlackAdapter(Adapter):
    """Connects one Slack app to one workspace."""

    traits = TRAITS

    def __init__(self, name: str, settings: SlackSettings, ping_seconds: float = 5) -> None:
        self._name = name
        self._settings = settings
        self._ping_seconds = ping_seconds
        self._socket: SocketMode | None = None
        self._http = HttpEvents(name)
        self._client = AsyncWebClient(
            settings.bot_token.get_secret_value(),
            base_url=settings.api_url,
            logger=sdk_logger(),
            retry_handlers=[],  # the default one posts again after a cut connection
        )
        # The SDK reads HTTPS_PROXY, but not NO_PROXY.
        if self._client.proxy and proxy_bypass(urlsplit(settings.api_url).netloc):
            self._client.proxy = None
        self._names = Names(name, self._client)
        self._channels = Channels(name, self._client)
        self._tokens = Tokens(name, self._client)

    @property
    def hearing(self) -> bool:
        return not self._settings.app_token or bool(self._socket and self._socket.hearing)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=30, sock_connect=10)
        cookies = aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=cookies) as session:
            self._client.session = session
            self._me = await self._tokens.identify()
            agent = AGENT_SCOPE in self._me.scopes
            self.traits = replace(TRAITS, opens_direct_threads=agent, stop_button=agent)
            self._files = Files(self._name, self._client, session)
            self._status = StatusDisplay(self._name, self._client, agent=agent)
            self._poster = Poster(self._name, self._client, session, self._channels, self._status)
            try:
                yield
            finally:
                await self._status.close()

    async def listen(self, inbox: Inbox) -> None:
        # There is no menu to publish: slash commands are declared in the app's manifest.
        receiver = Receiver(inbox, self._me, self._channels, self._poster, self._status)
        app = receiver.bolt_app(self._settings)
        mind_gap = partial(StoreRetries(self._name).until_done, inbox.mind_gap)
        if token := self._settings.app_token:
            new_url = partial(self._tokens.socket_url, token.get_secret_value())
            self._socket = SocketMode(
                app, new_url, mind_gap, inbox, self._client.proxy, self._ping_seconds
            )
            await self._socket.run()
        await mind_gap()
        await self._http.run(app)

    def routes(self, inbox: Inbox) -> Mapping[str, Route]:
        if self._settings.app_token:
            return {}
        return dict.fromkeys([EVENTS_PATH, f"{EVENTS_PATH}/{self._name}"], self._http.answer)

    def history(self, place: Place, after: str) -> AsyncIterator[Incoming]:
        return History(self._name, self._client, self._me).said_after(place, after)

    async def earlier(self, place: Place, after: str | None, limit: int) -> list[Quoted]:
        said = await History(self._name, self._client, self._me).earlier(place, after, limit)
        return await self._names.in_quotes(said)

    async def readable(self, place: Place, text: str) -> str:
        return await self._names.in_text(text)

    async def check_up(self, menu: Sequence[MenuEntry]) -> list[Finding]:
        return await Checkup(self._name, self._settings, self._tokens, self._me).run(menu)

    def render(self, markdown: str) -> list[str]:
        return to_slack(markdown)

    async def send(self, place: Place, message: Outgoing) -> str:
        return await self._poster.send(place, message)

    async def open_thread(self, place: Place, message_id: str, title: str) -> Place:
        return await self._poster.open_thread(place, message_id)

    async def edit(self, place: Place, message_id: str, message: Outgoing) -> None:
        await self._poster.edit(place, message_id, message)

    async def delete(self, place: Place, message_id: str) -> None:
        await self._poster.delete(place, message_id)

    async def find(self, place: Place, message: Outgoing, since: float) -> list[str]:
        return await self._poster.find(place, message, since, author=self._me.user)

    async def upload(self, place: Place, file: Upload) -> None:
        await self._files.upload(await self._channels.locate(place), file)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        with translated(self._name):
            return await self._files.download(attachment, limit)

    async def show_working(self, place: Place) -> None:
        with suppress(PlatformError):  # the answer meets the same failure, and reports it
            await self._status.show_working(await self._channels.locate(place))

    async def profile(self, place: Place, user: str) -> Profile:
        return await self._names.profile(user, self._me)

    async def is_present(self, place: Place, user: str) -> bool:
        return await self._channels.is_present(place, user)

    async def check_place(self, place: Place) -> None:
        await self._channels.check(place.channel, self._me.name)

    def mentioned_user(self, word: str) -> str | None:
        mention = MENTION.fullmatch(word.strip().rstrip(".,:;!?"))
        return mention[1] if mention else None
