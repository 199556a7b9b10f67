"""Connects one Telegram bot, and hands each of the bot's calls to the module that makes it."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from trunkline.adapters.errors import Rejected
from trunkline.adapters.events import Wants
from trunkline.adapters.messages import (
    Attachment,
    Channel,
    Finding,
    MenuEntry,
    Outgoing,
    PastMessage,
    Place,
    Profile,
    Right,
    Shown,
    Upload,
)
from trunkline.adapters.protocol import Adapter, Inbox, Pace, Route, Traits
from trunkline.adapters.telegram import channels, files, outgoing, people, private
from trunkline.adapters.telegram.commands import publish_menu
from trunkline.adapters.telegram.connection import Intake, Poller, Webhook, log_in
from trunkline.adapters.telegram.markdown import to_telegram
from trunkline.adapters.telegram.sdk import make_bot
from trunkline.adapters.telegram.settings import TelegramSettings
from trunkline.adapters.telegram.setup import PRIVACY, check_up, check_wants
from trunkline.bindings.delivery import DeliveryId

logger = logging.getLogger(__name__)

_NO_HISTORY = "Telegram does not let a bot read a chat's history."


class TelegramAdapter(Adapter):
    """Serves one Telegram bot. It has no history to read: Telegram keeps what is unconfirmed."""

    traits = Traits(
        groups_move=True,
        drafts=True,
        reaches_people=True,
        direct_pace=Pace(1, 1),
        group_pace=Pace(20, 60),
        bot_pace=Pace(30, 1),
    )

    def __init__(self, name: str, settings: TelegramSettings) -> None:
        self._name = name
        self._bot = make_bot(settings)
        self._settings = settings
        self._wants = Wants()
        self._names = people.Names(name, self._bot)
        self._connected = False
        self._poller: Poller | None = None
        self._webhook: Webhook | None = None
        if settings.webhook_url and settings.webhook_secret:
            url, secret = settings.webhook_url, settings.webhook_secret.get_secret_value()
            self._webhook = Webhook(name, self._bot, settings.timeout_seconds, url, secret)
        self.traits = replace(self.traits, one_listener=not self._webhook)

    @property
    def hearing(self) -> bool:
        return self._poller.hearing if self._poller else self._webhook is not None

    def expect(self, wants: Wants) -> None:
        self._wants = wants

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        try:
            await log_in(self._name, self._bot)
            self._connected = True
            yield
        finally:
            self._connected = False
            await self._bot.shutdown()

    async def listen(self, inbox: Inbox) -> None:
        if not self._bot.can_read_all_group_messages:
            logger.warning("%s: privacy mode is on. %s", self._name, PRIVACY)
        await publish_menu(self._name, self._bot, inbox)
        if self._webhook:
            return await self._webhook.keep_set(self._wants)
        intake = Intake(self._name, self._bot, inbox, self._wants)
        self._poller = Poller(self._name, self._bot, self._settings.timeout_seconds, intake)
        try:
            await self._poller.run()
        finally:
            self._poller = None

    def routes(self, inbox: Inbox) -> Mapping[str, Route]:
        webhook, intake = self._webhook, Intake(self._name, self._bot, inbox, self._wants)
        if not webhook:
            return {}
        from aiohttp import web  # a bot that polls does without the server

        async def updates(request: web.Request) -> web.Response:
            status, text = await webhook.answer(request, intake if self._connected else None)
            return web.Response(status=status, text=text)

        return {webhook.path: updates}

    async def read_message(self, place: Place, message_id: str) -> PastMessage:
        raise Rejected(_NO_HISTORY)

    async def read_messages(
        self, place: Place, *, since: float | None = None, until: float | None = None, limit: int
    ) -> list[PastMessage]:
        raise Rejected(_NO_HISTORY)

    async def link(self, place: Place, message_id: str) -> str | None:
        return None if private.is_ephemeral(message_id) else outgoing.link(place, message_id)

    async def readable(self, place: Place, text: str) -> str:
        return people.with_names(text)

    async def check_up(self, menu: Sequence[MenuEntry]) -> list[Finding]:
        return await check_up(self._name, self._settings, self._bot, menu)

    async def check_wants(self) -> list[Finding]:
        return await check_wants(self._name, self._settings, self._bot, self._wants)

    def render(self, markdown: str) -> list[str]:
        return to_telegram(markdown)

    async def send(self, place: Place, message: Outgoing) -> str:
        send = private.send if message.private and private.can_hide(place) else outgoing.send
        return await send(self._name, self._bot, place, message)

    async def draft(self, place: Place, message: Outgoing) -> bool:
        return await outgoing.draft(self._name, self._bot, place, message)

    async def open_thread(self, place: Place, message_id: str, title: str) -> Place:
        """Carries on with replies to the message, since it can have no thread."""
        return replace(place, message=message_id, group=None if place.direct else place.channel)

    async def edit(self, place: Place, message_id: str, message: Outgoing) -> None:
        edit = private.edit if private.is_ephemeral(message_id) else outgoing.edit
        await edit(self._name, self._bot, place, message_id, message)

    async def delete(self, place: Place, message_id: str) -> None:
        delete = private.delete if private.is_ephemeral(message_id) else outgoing.delete
        await delete(self._name, self._bot, place, message_id)

    async def react(self, place: Place, message_id: str, emoji: str) -> None:
        await outgoing.react(self._name, self._bot, place, message_id, emoji)

    async def show_working(self, place: Place) -> None:
        await outgoing.show_typing(self._name, self._bot, place)

    async def upload(self, place: Place, file: Upload) -> None:
        await files.upload(self._name, self._bot, place, file)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await files.download(self._name, self._bot, attachment, limit)

    async def profile(self, place: Place, user: str) -> Profile:
        return await people.profile(self._name, self._bot, place, user)

    async def members(self, place: Place) -> list[str]:
        return people.members(place)

    async def mention(self, place: Place, target: DeliveryId, *, notify: bool) -> Shown:
        return await self._names.mention(place, target.channel, notify=notify)

    async def is_present(self, place: Place, user: str) -> bool:
        return await people.is_present(self._name, self._bot, place, user)

    async def describe(self, place: Place) -> Channel:
        return await channels.describe(self._name, self._bot, place)

    async def has_outsiders(self, place: Place) -> bool:
        return not place.direct

    async def may(self, user: str, right: Right, place: Place) -> bool:
        return await channels.may(self._name, self._bot, user, right, place)

    async def group_of(self, channel: str) -> str | None:
        return channel if channel.startswith("-") else None

    def mentioned_user(self, word: str) -> str | None:
        return people.mentioned_user(word)
