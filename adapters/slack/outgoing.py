"""Posts, edits, deletes and finds the bot's messages, reacts, and shows that it is working."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from trunkline.adapters.emoji import plain_emoji, short_name
from trunkline.adapters.errors import (
    MessageGone,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
    repeatable,
)
from trunkline.adapters.messages import Button, Outgoing, Place
from trunkline.adapters.slack import streams
from trunkline.adapters.slack.errors import NOT_INVITED, SlackRefusal, translated
from trunkline.adapters.slack.forms import plain_text
from trunkline.adapters.slack.history import CLOCK_SKEW_SECONDS, posted_since
from trunkline.adapters.slack.incoming import BUTTONS_IN
from trunkline.adapters.slack.people import UNREACHABLE, Channels, is_person, ts_of
from trunkline.adapters.slack.sdk import Client
from trunkline.adapters.slack.standard import beyond_mrkdwn
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import shortened

logger = logging.getLogger(__name__)

LABEL_LIMIT = 75
TITLE_LIMIT = 200
REACTION = "eyes"
RENEW_SECONDS = 1800  # Slack drops a status after an hour
CALL_SECONDS = 3
RETRIES = 6
"""How often to repeat a call whose failure would stay visible, such as removing a reaction."""

HARMLESS = ("already_reacted", "no_reaction", "message_not_found", "session_not_found")
BAD_BLOCKS = ("block_mismatch", "invalid_blocks", "msg_blocks_too_long", "msg_too_long")

T = TypeVar("T")


class Poster:
    """Posts to a channel, to one person in it, or through the ticket of a command or a click."""

    def __init__(self, client: Client, channels: Channels, status: "StatusDisplay") -> None:
        self._client = client
        self._channels = channels
        self._status = status

    async def send(self, place: Place, message: Outgoing) -> str:
        located = await self._channels.locate(place)
        posted = await self._post(located, message)
        self._status.set_title(located, message.title)
        return self._channels.message_id(place, *posted) if posted else UNREACHABLE

    async def start_stream(self, place: Place, message: Outgoing) -> str | None:
        located = await self._channels.locate(place)
        if not (ts := await streams.start(self._client, located, message)):
            return None
        self._status.set_title(located, message.title)
        return self._channels.message_id(place, located.channel, ts)

    async def append(self, place: Place, message_id: str, more: Outgoing) -> None:
        place = await self._channels.locate(place, message_id)
        await streams.append(self._client, place.channel, ts_of(message_id), more)
        if more.final:
            self._status.set_title(place, more.title)

    async def open_thread(self, place: Place, message_id: str) -> Place:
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
        ts, content = ts_of(message_id), _content(place, message)
        if place.thread:  # it may have been a stream, which has no mark yet
            content["metadata"] = streams.mark(message)
        # Unlike a post, an edit must ask to have `<url|label>` honoured.
        update = partial(
            self._client.chat_update, channel=place.channel, ts=ts, parse="none", **content
        )
        change = partial(_in_markdown, update, message)
        await streams.after_stream(self._client, place.channel, ts, change)
        if message.final:
            self._status.set_title(place, message.title)

    async def delete(self, place: Place, message_id: str) -> None:
        if message_id != UNREACHABLE:
            place = await self._channels.locate(place, message_id)
            ts = ts_of(message_id)
            delete = partial(self._client.chat_delete, channel=place.channel, ts=ts)
            with suppress(MessageGone):
                await streams.after_stream(self._client, place.channel, ts, delete)

    async def react(self, place: Place, message_id: str, emoji: str) -> None:
        if not (found := await self._channels.find_message(place, message_id)):
            raise Rejected("Slack takes no reaction to a private message or a command's reply.")
        (place, ts), name = found, short_name(plain_emoji(emoji))
        unknown = Rejected(f"This Slack workspace has no emoji {emoji}.")
        if not name:
            raise unknown
        try:
            with repeatable():
                await self._client.reactions_add(channel=place.channel, timestamp=ts, name=name)
        except SlackRefusal as refusal:
            if refusal.code != "already_reacted":
                raise unknown if refusal.code == "invalid_name" else refusal from None

    async def find(self, place: Place, message: Outgoing, since: float) -> list[str]:
        located = await self._channels.locate(place)
        if (message.private and not located.direct) or is_person(located.channel):
            return []  # it is ephemeral, and so in no history, or its channel is not known
        mark, copies = streams.mark(message), []
        may_stream = bool(located.thread) and not message.final
        oldest = f"{max(since - CLOCK_SKEW_SECONDS, 0):.6f}"
        try:
            async for posted in posted_since(self._client, located, oldest):
                if posted.get("user") != self._client.me.user:
                    continue
                if posted.get("metadata") == mark or (
                    may_stream and posted["ts"] != located.thread and streams.is_unfinished(posted)
                ):
                    copies.append(posted["ts"])
        except SlackRefusal as refusal:
            if refusal.code not in ("thread_not_found", *NOT_INVITED):
                raise
        return [self._channels.message_id(place, located.channel, ts) for ts in copies]

    async def _post(self, place: Place, message: Outgoing) -> tuple[str, str] | None:
        """Post a message. Return its channel and `ts`, unless no later call can name it."""
        arguments = _new_message(place, message)
        if message.private and place.ticket:
            try:
                await self._respond(place.ticket, "ephemeral", arguments)
                return None
            except SlackRefusal as refusal:  # a ticket is good five times, for half an hour
                logger.info("Answering without the ticket. %s", refusal)
        if message.private and not place.direct:
            if not place.user:
                raise Rejected("A private Slack message needs a person to show it to.")
            await self._client.chat_postEphemeral(
                channel=place.channel, user=place.user, **arguments
            )
            return None
        mark = streams.mark(message)
        post = partial(
            self._client.chat_postMessage, channel=place.channel, metadata=mark, **arguments
        )
        try:
            # A ticket is the second choice here, since what it posts cannot be edited or found.
            posted = await _in_markdown(post, message)
        except SlackRefusal as refusal:
            # Slash commands also come from channels that the bot is not in.
            if refusal.code in NOT_INVITED and place.ticket and not message.private:
                await self._respond(place.ticket, "in_channel", arguments)
                return None
            raise
        return posted["channel"], posted["ts"]

    async def _respond(self, ticket: str, audience: str, arguments: dict[str, Any]) -> None:
        # By default, the answer to a click would replace the message that was clicked.
        body = arguments | {"response_type": audience, "replace_original": False}
        await self._client.post(ticket, json=body)


class StatusDisplay:
    """Shows a status or a reaction while the bot works, and gives threads their titles.

    An answer never waits for these calls, nor fails with them. Only an app that is declared as an
    agent can give a thread a status and a title.
    """

    def __init__(self, client: Client, *, agent: bool) -> None:
        self._client = client
        self._agent = agent
        self._tasks: dict[asyncio.Task[None], tuple[str, str | None]] = {}

    async def show_working(self, place: Place) -> None:
        done = asyncio.Event()
        self._queue(place, partial(self._work, place, done))
        try:
            await done.wait()
        finally:
            done.set()

    def show_idle(self, place: Place) -> None:
        """Take down a status that a process may have left behind when it was killed."""
        if self._agent and place.thread:
            self._queue(place, partial(self._set_status, place, "active"))

    def set_title(self, place: Place, title: str) -> None:
        title = " ".join(title.split())[:TITLE_LIMIT]
        if self._agent and place.thread and title:
            self._queue(place, partial(self._rename, place, title))

    async def close(self) -> None:
        """Wait a moment for the statuses and reactions that are still up to be taken down."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CALL_SECONDS):
                await asyncio.gather(*self._tasks)

    def _queue(self, place: Place, change: Callable[[], Awaitable[object]]) -> None:
        """Make a thread's changes in order, or one turn's end could clear the next one's status."""
        spot = (place.channel, place.thread or place.message)
        before = [task for task, at in self._tasks.items() if at == spot]

        async def run() -> None:
            if before:
                await asyncio.wait(before)
            await change()

        task = asyncio.create_task(run())
        self._tasks[task] = spot
        task.add_done_callback(self._tasks.pop)

    async def _work(self, place: Place, done: asyncio.Event) -> None:
        if not (self._agent and place.thread):
            return await self._react(place, done)
        while not done.is_set() and await self._set_status(place, "processing"):
            with suppress(TimeoutError):
                async with asyncio.timeout(RENEW_SECONDS):
                    await done.wait()
        await self._react(place, done)  # if the workspace's plan or a limit refused the status
        await self._set_status(place, "active")

    async def _react(self, place: Place, done: asyncio.Event) -> None:
        if place.message and not done.is_set():
            reaction = {"channel": place.channel, "timestamp": place.message, "name": REACTION}
            await self._call("reactions.add", 0, **reaction)
            await done.wait()
            await self._call("reactions.remove", RETRIES, **reaction)

    async def _rename(self, place: Place, title: str) -> None:
        thread = {"channel_id": place.channel, "thread_ts": place.thread}
        if not await self._call("agents.sessions.rename", RETRIES, title=title, **thread):
            # A quick answer showed no status, so its session is yet to be made.
            await self._set_status(place, "active", title=title)

    async def _set_status(self, place: Place, status: str, **more: str) -> bool:
        thread = {"channel_id": place.channel, "thread_ts": place.thread}
        retries = 0 if status == "processing" else RETRIES
        return await self._call(
            "agents.sessions.setStatus", retries, status=status, **thread, **more
        )

    async def _call(self, method: str, retries: int, /, **arguments: str | None) -> bool:
        backoff = Backoff(longest=30)
        while True:
            try:
                with translated(self._client.adapter):  # for the timeout
                    async with asyncio.timeout(CALL_SECONDS):
                        await self._client.api_call(method, json=arguments)
                return True
            except PlatformError as error:
                if isinstance(error, TryLater | OutcomeUnknown) and backoff.failures < retries:
                    await backoff.wait(error)
                    continue
                if not (isinstance(error, SlackRefusal) and error.code in HARMLESS):
                    logger.warning("%s failed. %s", method, error)
                return False


async def _in_markdown(call: Callable[..., Awaitable[T]], message: Outgoing) -> T:
    """Post or edit with a `markdown` block, if that shows more than mrkdwn and Slack takes it."""
    if beyond_mrkdwn(message.markdown):
        blocks: list[dict[str, Any]] = [{"type": "markdown", "text": message.markdown}]
        if line := streams.with_running_line(replace(message, text="")):
            words = {"type": "mrkdwn", "text": line, "verbatim": True}
            blocks.append({"type": "context", "elements": [words]})
        try:
            return await call(blocks=blocks)
        except SlackRefusal as refusal:
            if refusal.code not in BAD_BLOCKS:
                raise
            logger.warning("A message is sent as mrkdwn, and not as Markdown. %s", refusal)
    return await call()


def _content(place: Place, message: Outgoing) -> dict[str, Any]:
    """Build the arguments that posting, editing and answering through a ticket all take."""
    return {
        "text": streams.with_running_line(message),
        # With top-level blocks Slack would hide `text`, and a section holds less than a part.
        # An empty list is how an edit removes the buttons.
        "attachments": [_buttons(place, message.buttons)] if message.buttons else [],
        "link_names": False,
    }


def _new_message(place: Place, message: Outgoing) -> dict[str, Any]:
    """Build the arguments that every way of posting takes."""
    # Unfurling would have Slack fetch any URL that a model writes.
    arguments = _content(place, message) | {"unfurl_links": False, "unfurl_media": False}
    # Slack takes a private message for a thread with no replies yet, and shows it to nobody.
    unseen = message.private and not place.direct and place.thread == place.message
    if place.thread and not unseen:
        arguments["thread_ts"] = place.thread
    return arguments


def _buttons(place: Place, buttons: Sequence[Button]) -> dict[str, Any]:
    elements = [
        {
            "type": "button",
            "action_id": f"button{number}",
            "text": plain_text(shortened(button.label, LABEL_LIMIT)),
            "value": button.command,
        }
        for number, button in enumerate(buttons)
    ]
    block = {"type": "actions", "block_id": BUTTONS_IN + (place.thread or ""), "elements": elements}
    return {"fallback": "Buttons", "blocks": [block]}
