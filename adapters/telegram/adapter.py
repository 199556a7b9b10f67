"""Connects to Telegram, and makes the bot's calls to it."""

import asyncio
import html
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from aiohttp import web

from trunkline.adapters.errors import (
    MessageGone,
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
)
from trunkline.adapters.http import check_size
from trunkline.adapters.messages import (
    Attachment,
    Button,
    Finding,
    MenuEntry,
    Outgoing,
    Place,
    Profile,
    Upload,
)
from trunkline.adapters.protocol import Adapter, Inbox, Pace, Route, Traits
from trunkline.adapters.telegram.addressing import (
    destination,
    locate,
    message_id_of,
    number,
    topic,
    typing_topic,
)
from trunkline.adapters.telegram.checkup import PRIVACY, check_up
from trunkline.adapters.telegram.content import mentioned_user, with_names
from trunkline.adapters.telegram.errors import (
    BadMarkup,
    Moved,
    NoSuchMember,
    NotModified,
    translated,
)
from trunkline.adapters.telegram.intake import Intake
from trunkline.adapters.telegram.markdown import to_telegram
from trunkline.adapters.telegram.menu import commands, left_out
from trunkline.adapters.telegram.polling import Poller
from trunkline.adapters.telegram.request import AiohttpRequest
from trunkline.adapters.telegram.settings import TelegramSettings
from trunkline.adapters.telegram.webhook import Webhook

logger = logging.getLogger(__name__)

T = TypeVar("T")

_BUTTONS_IN_A_ROW = 3
_DOWNLOAD_BYTES = 20 * 2**20
_UPLOAD_BYTES = 50 * 2**20
_FILE_SECONDS = 300.0
_TYPING_SECONDS = 4.5  # Telegram shows it for five


class TelegramAdapter(Adapter):
    """One Telegram bot. It cannot read a chat's history: Telegram keeps what is unconfirmed."""

    traits = Traits(
        groups_move=True, direct_pace=Pace(1, 1), group_pace=Pace(20, 60), bot_pace=Pace(30, 1)
    )

    def __init__(self, name: str, settings: TelegramSettings) -> None:
        self._name = name
        self._request = AiohttpRequest(settings)
        self._bot = self._request.bot()
        self._settings = settings
        self._connected = False
        self._poller: Poller | None = None
        self._webhook: Webhook | None = None
        if settings.webhook_url and settings.webhook_secret:
            secret = settings.webhook_secret.get_secret_value()
            self._webhook = Webhook(name, self._request, settings.webhook_url, secret)
        self.traits = replace(self.traits, one_listener=not self._webhook)

    @property
    def hearing(self) -> bool:
        return self._poller.hearing if self._poller else self._webhook is not None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with self._request:
            try:
                with translated(self._name):
                    await self._bot.get_me()
            except OutcomeUnknown as error:
                raise TryLater(str(error)) from None
            except Rejected as error:
                raise Misconfigured(f"Check adapters.{self._name}.api_url. {error}") from None
            self._connected = True
            try:
                yield
            finally:
                self._connected = False

    async def listen(self, inbox: Inbox) -> None:
        if not self._bot.can_read_all_group_messages:
            logger.warning("%s: privacy mode is on. %s", self._name, PRIVACY)
        await self._publish(inbox.menu)
        if self._webhook:
            return await self._webhook.keep_set()
        self._poller = Poller(self._name, self._request, Intake(self._name, self._bot, inbox))
        try:
            await self._poller.run()
        finally:
            self._poller = None

    def routes(self, inbox: Inbox) -> Mapping[str, Route]:
        webhook, intake = self._webhook, Intake(self._name, self._bot, inbox)
        if not webhook:
            return {}

        async def updates(request: web.Request) -> web.Response:
            return await webhook.answer(request, intake if self._connected else None)

        return {webhook.path: updates}

    async def readable(self, place: Place, text: str) -> str:
        return with_names(text)

    async def check_up(self, menu: Sequence[MenuEntry]) -> list[Finding]:
        return await check_up(self._name, self._settings, self._bot, menu)

    def render(self, markdown: str) -> list[str]:
        return to_telegram(markdown)

    async def send(self, place: Place, message: Outgoing) -> str:
        async def post(chat: int) -> str:
            where = destination(place, chat, reply=message.first)
            sent = await self._write("sendMessage", where, message)
            return message_id_of(place, chat, sent["message_id"])

        return await self._in_chat(place.channel, post)

    async def open_thread(self, place: Place, message_id: str, title: str) -> Place:
        """A message has no thread on Telegram, so what follows it are replies."""
        return replace(place, message=message_id, group=None if place.direct else place.channel)

    async def edit(self, place: Place, message_id: str, message: Outgoing) -> None:
        chat, old = locate(place, message_id)
        with suppress(NotModified):
            await self._write("editMessageText", {"chat_id": chat, "message_id": old}, message)

    async def delete(self, place: Place, message_id: str) -> None:
        with suppress(MessageGone), translated(self._name):
            await self._bot.delete_message(*locate(place, message_id))

    async def upload(self, place: Place, file: Upload) -> None:
        if len(file.data) > _UPLOAD_BYTES:
            raise Rejected("Telegram takes files of up to 50 MB from a bot.")
        if not file.data:
            raise Rejected("Telegram takes no empty file.")
        post = partial(
            self._bot.send_document,
            document=file.data,
            filename=file.name,
            message_thread_id=topic(place),
            read_timeout=_FILE_SECONDS,
        )
        await self._in_chat(place.channel, post)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        check_size(attachment, attachment.size, limit)
        if (attachment.size or 0) > _DOWNLOAD_BYTES:
            raise Rejected("Telegram gives a bot files of up to 20 MB.")
        with translated(self._name):
            file = await self._bot.get_file(attachment.ref)
            if not file.file_path:
                raise Rejected("Telegram no longer has the file.")
            return await self._request.fetch(file.file_path, attachment, limit, _FILE_SECONDS)

    async def show_working(self, place: Place) -> None:
        async def show(chat: int) -> None:
            call = {"chat_id": chat, "action": "typing"}
            if thread := typing_topic(place):
                call["message_thread_id"] = thread
            await self._request.call("sendChatAction", call)

        # No call stops it: it lapses, or ends with the bot's next message.
        while True:
            pause = _TYPING_SECONDS
            try:
                await self._in_chat(place.channel, show)
            except PlatformError as error:
                logger.info("%s could not show that it is typing. %s", self._name, error)
                if isinstance(error, TryLater):
                    pause = max(pause, error.retry_after or 0)
            await asyncio.sleep(pause)

    async def profile(self, place: Place, user: str) -> Profile:
        if not user.isdecimal():  # an anonymous admin or a channel, which could be anyone
            return Profile(user, "none")
        if not place.group:
            chat = await self._in_chat(user, self._bot.get_chat)
            return Profile(chat.full_name or user, "none")
        member = await self._in_chat(
            place.group, partial(self._bot.get_chat_member, user_id=int(user))
        )
        rules = member.status in (member.OWNER, member.ADMINISTRATOR)
        return Profile(member.user.full_name, "group_admin" if rules else "none")

    async def is_present(self, place: Place, user: str) -> bool:
        if not (place.group and user.isdecimal()):  # whoever speaks for a chat cannot be looked up
            return True

        async def look_up(chat: int) -> Any:
            call = {"chat_id": chat, "user_id": int(user)}
            return await self._request.call("getChatMember", call)

        try:
            member = await self._in_chat(place.group, look_up)
        except NoSuchMember:
            return False
        # A restriction outlasts the membership, so that status alone does not tell.
        return member["status"] not in ("left", "kicked") and bool(member.get("is_member", True))

    def mentioned_user(self, word: str) -> str | None:
        return mentioned_user(word)

    async def _in_chat(self, chat: str, call: Callable[[int], Awaitable[T]]) -> T:
        """Make a call in a chat or, if that is refused because it has moved, where it is now."""
        try:
            with translated(self._name):
                return await call(number(chat))
        except Moved as moved:
            with translated(self._name):
                return await call(moved.to)

    async def _write(self, method: str, where: dict[str, Any], message: Outgoing) -> Any:
        """Send or edit with HTML. Refused markup posted nothing, so its bare words follow."""
        # To draw a preview, Telegram would fetch any address that a model wrote.
        call = where | {"text": message.text, "link_preview_options": {"is_disabled": True}}
        if message.buttons:
            call["reply_markup"] = {"inline_keyboard": _rows(message.buttons)}
        try:
            with translated(self._name):
                return await self._request.call(method, call | {"parse_mode": "HTML"})
        except BadMarkup as error:
            logger.warning("%s is sending a message without its markup. %s", self._name, error)
        words = html.unescape(re.sub(r"</?[a-z][^<>]*>", "", message.text))
        with translated(self._name):
            return await self._request.call(method, call | {"text": words})

    async def _publish(self, menu: Sequence[MenuEntry]) -> None:
        if names := left_out(menu):
            logger.info("%s: Telegram's menu cannot list %s.", self._name, ", ".join(names))
        try:
            with translated(self._name):
                await self._bot.set_my_commands(commands(menu))
        except PlatformError as error:
            logger.warning("%s could not publish its menu. %s", self._name, error)


def _rows(buttons: Sequence[Button]) -> list[list[dict[str, str]]]:
    keys = [{"text": button.label, "callback_data": button.command} for button in buttons]
    return [keys[at : at + _BUTTONS_IN_A_ROW] for at in range(0, len(keys), _BUTTONS_IN_A_ROW)]
