"""Receives Slack's requests, by socket or by HTTP, and stores each before acknowledging it."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from aiohttp import web
from slack_bolt import BoltResponse
from slack_bolt.adapter.aiohttp import to_aiohttp_response
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.error import BoltUnhandledRequestError

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected, TryLater, repeatable
from trunkline.adapters.events import Wants
from trunkline.adapters.messages import Incoming, Outgoing, Place
from trunkline.adapters.protocol import Inbox
from trunkline.adapters.retrying import STORE_SECONDS, StoreRetries, report
from trunkline.adapters.slack import events, incoming
from trunkline.adapters.slack.forms import MODAL, Modals, read_submission
from trunkline.adapters.slack.incoming import BUTTONS_IN, STOP_EVENT, Identity, Payload
from trunkline.adapters.slack.members import Members
from trunkline.adapters.slack.outgoing import Poster, StatusDisplay
from trunkline.adapters.slack.people import CHECK_SECONDS, NOT_MY_CHAT, Channels, Names, is_person
from trunkline.adapters.slack.sdk import Client, Socket, sdk_logger
from trunkline.adapters.slack.settings import WHERE_TO_FIND, SlackSettings
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import Unavailable

logger = logging.getLogger(__name__)

STARTING_SECONDS = 2  # of the 3 that Slack waits for an answer
LONGEST_PAUSE = 30.0


async def log_in(client: Client) -> Identity:
    """Ask Slack whose the bot token is."""
    table = f"adapters.{client.adapter}"
    try:
        with repeatable():
            me = await client.auth_test()
    except Rejected as error:
        raise Misconfigured(f"{error} Check api_url and bot_token in {table}.") from None
    if not me["bot_id"]:
        fix = f"Use {WHERE_TO_FIND['bot_token']}."
        raise Misconfigured(f"Slack says that {table}.bot_token is a person's token. {fix}")
    return Identity(
        team=me["team_id"],
        user=me["user_id"],
        bot=me["bot_id"],
        name=me["user"],
        scopes=frozenset(re.findall(r"[^,\s]+", me.headers.get("x-oauth-scopes", ""))),
        org_wide=bool(me["is_enterprise_install"]),
        site=me["url"] or "https://slack.com/",
    )


class Receiver:
    """Stores events, slash commands and clicks in the inbox, through Bolt's listeners."""

    def __init__(
        self, inbox: Inbox, me: Identity, channels: Channels, poster: Poster, status: StatusDisplay
    ) -> None:
        self._inbox = inbox
        self._me = me
        self._channels = channels
        self._poster = poster
        self._status = status
        self._outage: str | None = None
        """The cause of the present outage, so that it is logged once."""

    def bolt_app(
        self, settings: SlackSettings, modals: Modals, members: Members, names: Names, wants: Wants
    ) -> AsyncApp:
        """Build the app. It acknowledges a request only if its listener returns."""
        me, secret, bolt_logger = self._me, settings.signing_secret, sdk_logger()

        async def authorize() -> AuthorizeResult:
            return AuthorizeResult(enterprise_id=None, team_id=me.team, bot_user_id=me.user)

        app = AsyncApp(
            name=bolt_logger.name,  # Bolt overwrites the level of the logger with the app's name
            logger=bolt_logger,
            signing_secret=secret.get_secret_value() if secret else "",
            process_before_response=True,  # by default, Bolt acknowledges an event first
            # Given a token instead, Bolt would call auth.test on a request, and if that failed,
            # acknowledge the request without running a listener.
            authorize=authorize,
            raise_error_for_unhandled_request=True,
            ignoring_self_events_enabled=False,  # `read_event` drops ours, as history needs too
            attaching_conversation_kwargs_enabled=False,  # all replies go through the outbox
        )
        app.error(self._on_error)

        # Bolt tries its listeners one after another, so the busiest come first.
        @app.event("app_mention")
        @app.event("message")
        async def on_message(event: Payload) -> None:
            if message := incoming.read_event(event, me):
                await self._store(message)

        @app.command(re.compile(".*"))
        async def on_command(command: Payload, ack: AsyncAck) -> None:
            await self._store(incoming.read_command(command, settings.command_prefix))
            await ack()

        @app.event(events.REACTION_EVENT)
        @app.event(events.REMOVAL_EVENT)
        @app.event(events.JOIN_EVENT)
        async def on_event(event: Payload) -> None:
            if read := events.read_event(event, me, wants):
                async with self._storing():
                    from_bot = await members.is_bot(read.sender)
                    await self._inbox.notice(replace(read, from_bot=from_bot))

        @app.event(STOP_EVENT)
        async def on_stop(event: Payload) -> None:
            await self._store(stop := incoming.read_stop(event))
            self._status.show_idle(stop.place)

        @app.event(incoming.HOME_EVENT)
        @app.event(incoming.THREAD_EVENT)
        async def on_opening(event: Payload) -> None:
            if opening := incoming.read_opening(event):
                await self._store(opening)

        @app.message_shortcut(incoming.SHORTCUT)
        async def on_shortcut(body: Payload, ack: AsyncAck) -> None:
            async with self._storing():
                await self._ask_about(incoming.read_shortcut(body, me), names)
            await ack()

        @app.action({"block_id": re.compile(f"^{BUTTONS_IN}")})
        async def on_click(body: Payload, ack: AsyncAck) -> None:
            if not await modals.open(click := incoming.read_click(body)):
                await self._store(click)
            await ack()

        @app.view(MODAL)
        async def on_submission(body: Payload, ack: AsyncAck) -> None:
            if errors := await modals.errors(body):
                await ack(response_action="errors", errors=errors)
            else:
                await self._store(read_submission(body))
                await ack()

        return app

    async def _on_error(self, error: Exception, body: Payload) -> BoltResponse:
        if isinstance(error, BoltUnhandledRequestError):
            if body.get("type") == "app_rate_limited":  # it is no event, so no listener can match
                logger.warning("Slack is dropping events, of which it sends only 30,000 an hour")
                await self._inbox.mind_gap()
            return BoltResponse(status=200)  # there is nothing to store, and Slack would retry
        if self._outage != repr(error):
            self._outage = repr(error)
            report("Slack's requests are not acknowledged until they can be stored.", error)
        return BoltResponse(status=500)

    async def _store(self, message: Incoming) -> None:
        async with self._storing():
            await self._pass_on(message)

    @asynccontextmanager
    async def _storing(self) -> AsyncIterator[None]:
        async with asyncio.timeout(STORE_SECONDS):
            yield
        self._outage = None

    async def _pass_on(self, message: Incoming) -> None:
        """Give the inbox a message. In other people's chats, only private commands may run."""
        place = message.place
        if place.direct and (place.message or not place.ticket):
            self._channels.note_own_chat(place.channel)  # only commands come from any other
        elif place.direct:
            try:
                ours = await self._channels.is_own_chat(place.channel)
            except PlatformError as error:
                return await self._refuse(place, f"I did not run that. {error} Please try again.")
            if not (ours or self._inbox.answers_privately(message.text)):
                return await self._refuse(place, NOT_MY_CHAT.format(self._me.name))
            message = replace(message, place=replace(place, direct=ours))
        await self._inbox.receive(message)

    async def _ask_about(self, asked: Incoming, names: Names) -> None:
        """Pass a shortcut's question on. Where the bot cannot post, it goes to the direct chat."""
        place = asked.place
        assert asked.replied_to
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                if not await self._channels.has_bot(place.channel):
                    place = await self._channels.locate(Place(channel=asked.sender))
                (quoted,) = await names.in_quotes([asked.replied_to])
        except (PlatformError, TimeoutError) as error:
            logger.warning("A shortcut was not taken. %r", error)
            return await self._refuse(asked.place, "Slack did not answer me. Please try again.")
        if is_person(place.channel):  # the app lacks the scope to find that chat
            return await self._refuse(asked.place, NOT_MY_CHAT.format(self._me.name))
        await self._inbox.receive(replace(asked, place=place, replied_to=quoted))

    async def _refuse(self, place: Place, reason: str) -> None:
        await self._poster.send(place, Outgoing(key="refusal", text=reason, private=True))


class HttpEvents:
    """Hands Slack's signed HTTP requests to the Bolt app, while the adapter is listening."""

    def __init__(self, adapter: str) -> None:
        self._adapter = adapter
        self._listening = asyncio.Event()

    async def run(self, app: AsyncApp) -> None:
        """Take requests until cancelled."""
        self._app = app
        self._listening.set()
        try:
            await asyncio.Event().wait()
        finally:
            self._listening.clear()

    async def answer(self, request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(STARTING_SECONDS):
                await self._listening.wait()
        except TimeoutError:
            return web.Response(status=503, text="The bot is not listening.")
        body = await request.read()
        try:
            parsed = AsyncBoltRequest(body=body.decode(), headers=dict(request.headers))
        except Exception as error:  # Bolt reads the body before the signature, trusting its shape
            logger.info("A request to the Slack route is malformed (%s)", type(error).__name__)
            return web.Response(status=400, text="This is not a request from Slack.")
        response = await self._app.async_dispatch(parsed)
        if response.status == 401:
            logger.warning(
                "A request to the Slack route has a wrong or stale signature. If Slack sent it, "
                "check adapters.%s.signing_secret and this machine's clock.",
                self._adapter,
            )
        return await to_aiohttp_response(response)


class SocketMode:
    """Keeps a socket open. There are two for the moment in which a new one relieves the old."""

    def __init__(self, client: Client, app: AsyncApp, inbox: Inbox, ping_seconds: float) -> None:
        self._client = client
        self._app = app
        self._inbox = inbox
        self._ping_seconds = ping_seconds
        self._open: list[Socket] = []
        self._connected_before = False
        self._most_reported = 1

    @property
    def hearing(self) -> bool:
        return any(socket.hearing for socket in self._open)

    async def run(self, app_token: str) -> NoReturn:
        """Receive until cancelled. Raises only `Misconfigured`."""
        backoff = Backoff(LONGEST_PAUSE)
        try:
            while True:
                started = time.monotonic()
                try:
                    await self._use_socket(await self._client.socket_url(app_token))
                except Misconfigured:
                    raise
                except PlatformError as error:
                    logger.warning("%s Connecting again.", error)
                    await backoff.wait(error)
                    continue
                if time.monotonic() - started > LONGEST_PAUSE:
                    backoff.reset()
                else:
                    await backoff.wait()
        finally:
            await asyncio.gather(*(socket.close() for socket in self._open))

    async def _use_socket(self, url: str) -> None:
        """Use a new socket until it ends, or until Slack asks for the next."""
        old = self._open[0] if self._open else None
        # Slack may still count the socket that this one replaces.
        greeted = partial(self._count_sockets, replaced=int(self._connected_before))
        new = Socket(self._app, url, self._client.proxy, self._ping_seconds, greeted)
        self._open.append(new)
        try:
            await new.open()
        except TryLater:
            await self._close(new)
            raise
        logger.info("Connected to Slack in Socket Mode")
        self._connected_before = True
        if not (old and await old.is_connected()):
            await StoreRetries(self._client.adapter).until_done(self._inbox.mind_gap)
        new.admitting.set()
        if old:
            await old.finish()
            await self._close(old)
        await new.ended.wait()
        if not new.refreshing:
            logger.info("Slack's socket closed or fell silent. Connecting again.")
            await self._close(new)

    async def _count_sockets(self, total: int, *, replaced: int) -> None:
        """Warn if the app has more sockets than we have replicas: each event goes to only one."""
        sockets = total - replaced
        if sockets <= self._most_reported:
            return
        with suppress(Unavailable):  # it is only a hint, and the next socket gives another chance
            if sockets > (ours := await self._inbox.count_replicas()):
                self._most_reported = sockets
                logger.warning(
                    "The Slack app has %d open sockets, and this bot only %d. Unless a replica "
                    "has just died, another program uses the app and takes part of the messages. "
                    "Stop it, or give it an app of its own.",
                    sockets,
                    ours,
                )

    async def _close(self, socket: Socket) -> None:
        await socket.close()
        self._open.remove(socket)  # only now, so that `run` completes a cancelled close
