"""The Slack adapter: connecting, and every call to Slack."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import aiohttp
from aiohttp import web
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import MessageGone, PlatformError, Rejected
from trunkline.adapters.markdown import to_slack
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
from trunkline.adapters.slack import files, outgoing
from trunkline.adapters.slack.channels import NOT_MY_CHAT, Channels, is_person, ts_of
from trunkline.adapters.slack.errors import NOT_INVITED, SlackRefusal, translated
from trunkline.adapters.slack.history import (
    CLOCK_SKEW_SECONDS,
    last_before,
    oldest_first,
    posted_since,
    read_each,
)
from trunkline.adapters.slack.incoming import (
    MENTION,
    Identity,
    read_past,
    read_profile,
    read_quoted,
)
from trunkline.adapters.slack.names import Names
from trunkline.adapters.slack.posting import UNREACHABLE, Poster
from trunkline.adapters.slack.receiving import answer_http, bolt_app, sdk_logger
from trunkline.adapters.slack.settings import SlackSettings
from trunkline.adapters.slack.setup import AGENT_SCOPE, EVENTS_PATH
from trunkline.adapters.slack.signs import Signs
from trunkline.adapters.slack.socket_mode import SocketMode
from trunkline.adapters.slack.tokens import Tokens

STARTING_SECONDS = 2  # of the 3 that Slack waits for an answer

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
    """One app in one workspace."""

    traits = TRAITS
    _session: aiohttp.ClientSession
    _poster: Poster
    _signs: Signs

    def __init__(self, name: str, settings: SlackSettings, ping_seconds: float = 5) -> None:
        self._name = name
        self._settings = settings
        self._ping_seconds = ping_seconds
        self._identity: Identity | None = None
        self._socket: SocketMode | None = None
        self._taking_requests = asyncio.Event()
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
        self._tokens = Tokens(name, settings, self._client)

    @property
    def hearing(self) -> bool:
        return not self._settings.app_token or bool(self._socket and self._socket.hearing)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=30, sock_connect=10)
        cookies = aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=cookies) as session:
            self._session = self._client.session = session
            self._identity = await self._tokens.identify()
            agent = AGENT_SCOPE in self._identity.scopes
            self.traits = replace(TRAITS, opens_direct_threads=agent, stop_button=agent)
            self._poster = Poster(self._name, self._client, session)
            self._signs = Signs(self._name, self._client, agent=agent)
            try:
                yield
            finally:
                await self._signs.close()

    async def listen(self, inbox: Inbox) -> None:
        # There is no menu to publish: slash commands are declared in the app's manifest.
        mind_gap = partial(StoreRetries(self._name).until_done, inbox.mind_gap)
        if token := self._settings.app_token:
            app = self._app(inbox)
            new_url = partial(self._tokens.socket_url, token.get_secret_value())
            self._socket = SocketMode(
                app, new_url, mind_gap, inbox, self._client.proxy, self._ping_seconds
            )
            await self._socket.run()
        await mind_gap()
        self._taking_requests.set()
        try:
            await asyncio.Event().wait()
        finally:
            self._taking_requests.clear()

    def routes(self, inbox: Inbox) -> Mapping[str, Route]:
        if self._settings.app_token:
            return {}
        app: AsyncApp | None = None

        async def events(request: web.Request) -> web.Response:
            nonlocal app
            try:
                async with asyncio.timeout(STARTING_SECONDS):
                    await self._taking_requests.wait()
            except TimeoutError:
                return web.Response(status=503, text="The bot is not listening.")
            app = app or self._app(inbox)
            return await answer_http(app, request, self._name)

        return {EVENTS_PATH: events, f"{EVENTS_PATH}/{self._name}": events}

    async def history(self, place: Place, after: str) -> AsyncIterator[Incoming]:
        with translated(self._name):
            missed = await oldest_first(self._client, place, after)
        for message in read_each(missed, lambda each: read_past(each, place.channel, self._me)):
            # A thread comes with its root, and a channel with the replies that were broadcast.
            if message and message.place.thread == place.thread:
                yield message

    async def earlier(self, place: Place, after: str | None, limit: int) -> list[Quoted]:
        if place.thread in (None, place.message):
            return []
        with translated(self._name):
            posted = await last_before(self._client, place, after, limit)
        said = read_each(posted, lambda each: read_quoted(each, self._me))
        return await self._names.in_quotes([quoted for quoted in said if quoted.text])

    async def readable(self, place: Place, text: str) -> str:
        return await self._names.in_text(text)

    async def check_up(self, menu: Sequence[MenuEntry]) -> list[Finding]:
        return await self._tokens.check_up(self._me, menu)

    def render(self, markdown: str) -> list[str]:
        return to_slack(markdown)

    async def send(self, place: Place, message: Outgoing) -> str:
        located = await self._channels.locate(place)
        posted = await self._poster.send(located, message)
        self._signs.set_title(located, message.title)
        return self._channels.message_id(place, *posted) if posted else UNREACHABLE

    async def open_thread(self, place: Place, message_id: str, title: str) -> Place:
        if message_id == UNREACHABLE:
            return place
        place, ts = await self._channels.locate(place, message_id), ts_of(message_id)
        # A thread is made by its first reply.
        return replace(place, thread=place.thread or ts, message=ts)

    async def edit(self, place: Place, message_id: str, message: Outgoing) -> None:
        if message_id == UNREACHABLE:
            raise MessageGone("Slack does not keep this kind of message for editing.")
        place = await self._channels.locate(place, message_id)
        if is_person(place.channel):
            raise MessageGone("The direct chat that holds this Slack message is not known.")
        with translated(self._name):
            await self._client.chat_update(
                channel=place.channel, ts=ts_of(message_id), **outgoing.replacement(place, message)
            )
        if message.final:
            self._signs.set_title(place, message.title)

    async def delete(self, place: Place, message_id: str) -> None:
        if message_id != UNREACHABLE:
            place = await self._channels.locate(place, message_id)
            with suppress(MessageGone), translated(self._name):
                await self._client.chat_delete(channel=place.channel, ts=ts_of(message_id))

    async def find(self, place: Place, message: Outgoing, since: float) -> list[str]:
        located = await self._channels.locate(place)
        if (message.private and not located.direct) or is_person(located.channel):
            return []  # it is ephemeral, and so in no history, or its channel is not known
        mark, copies = outgoing.metadata(message), []
        oldest = f"{max(since - CLOCK_SKEW_SECONDS, 0):.6f}"
        try:
            with translated(self._name):
                async for posted in posted_since(self._client, located, oldest):
                    if posted.get("metadata") == mark and posted.get("user") == self._me.user:
                        copies.append(
                            self._channels.message_id(place, located.channel, posted["ts"])
                        )
        except SlackRefusal as refusal:
            if refusal.code not in ("thread_not_found", *NOT_INVITED):
                raise
        return copies

    async def upload(self, place: Place, file: Upload) -> None:
        place = await self._channels.locate(place)
        if is_person(place.channel):
            raise Rejected("To send a person a file, the Slack app needs the scope im:write.")
        await files.share(self._name, self._session, self._client, place, file)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        with translated(self._name):
            return await files.fetch(self._session, self._client, attachment, limit)

    async def show_working(self, place: Place) -> None:
        with suppress(PlatformError):  # the answer meets the same failure, and reports it
            await self._signs.show_working(await self._channels.locate(place))

    async def profile(self, place: Place, user: str) -> Profile:
        try:
            with translated(self._name):
                answer = await self._client.users_info(user=user)
        except SlackRefusal as refusal:
            if refusal.code in ("user_not_found", "user_not_visible"):
                return Profile(user, "none")
            raise
        return read_profile(answer["user"], self._me)

    async def is_present(self, place: Place, user: str) -> bool:
        return await self._channels.is_present(place, user)

    async def check_place(self, place: Place) -> None:
        await self._channels.check(place.channel, self._me.name)

    def mentioned_user(self, word: str) -> str | None:
        mention = MENTION.fullmatch(word.strip().rstrip(".,:;!?"))
        return mention[1] if mention else None

    def _app(self, inbox: Inbox) -> AsyncApp:
        return bolt_app(self._settings, self._me, inbox, self._receive, self._signs.show_idle)

    async def _receive(self, inbox: Inbox, message: Incoming) -> None:
        """Pass a message on. In a chat between other people, only commands that show things run."""
        place = message.place
        if place.direct and (place.message or not place.ticket):
            self._channels.note_own_chat(place.channel)  # only commands come from any other
        elif place.direct:
            try:
                ours = await self._channels.is_own_chat(place.channel)
            except PlatformError as error:
                return await self._refuse(place, f"I did not run that. {error} Please try again.")
            if not (ours or inbox.answers_privately(message.text)):
                return await self._refuse(place, NOT_MY_CHAT.format(self._me.name))
            message = replace(message, place=replace(place, direct=ours))
        await inbox.receive(message)

    async def _refuse(self, place: Place, reason: str) -> None:
        await self._poster.send(place, Outgoing(key="refusal", text=reason, private=True))

    @property
    def _me(self) -> Identity:
        assert self._identity, "connect() comes first"
        return self._identity
