"""The Discord adapter. All but `listen` is plain REST, and needs no gateway and no cache."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

from trunkline.adapters.discord import (
    channels,
    checkup,
    files,
    history,
    incoming,
    names,
    profiles,
    words,
)
from trunkline.adapters.discord.gateway import Gateway
from trunkline.adapters.discord.intake import Intake
from trunkline.adapters.discord.interactions import Interactions
from trunkline.adapters.discord.menu import publish_menu
from trunkline.adapters.discord.posting import Posting
from trunkline.adapters.discord.sdk import Client, may_read_content
from trunkline.adapters.discord.sent import Sent, channel_of
from trunkline.adapters.discord.settings import DiscordSettings
from trunkline.adapters.errors import Misconfigured, OutcomeUnknown, Rejected, TryLater
from trunkline.adapters.markdown import to_discord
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
from trunkline.adapters.protocol import Adapter, Inbox, Pace, Traits
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

TYPING_SECONDS = 8  # Discord shows it for 10


class DiscordAdapter(Adapter):
    """One Discord bot."""

    traits = Traits(
        one_listener=True,
        has_history=True,
        preview_seconds=1.25,  # leaves a channel's fifth call for the final answer
        direct_pace=Pace(5, 5),
        group_pace=Pace(5, 5),
        bot_pace=Pace(50, 1),
        paces_threads=True,
    )

    def __init__(self, name: str, settings: DiscordSettings) -> None:
        self._name = name
        self._settings = settings
        self._gateway: Gateway | None = None

    @property
    def hearing(self) -> bool:
        return bool(self._gateway and self._gateway.hearing)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Self]:
        self._client = Client(self._name, self._settings.api_url)
        self._interactions = Interactions(self._client)
        self._posting = Posting(self._client, self._interactions)
        self._downloads = files.session(self._client.http.proxy)
        self._directs = channels.Directs(self._client)
        self._intake = Intake(self._name, self._client, self._interactions)
        async with self._client, self._downloads:
            await self._log_in()
            try:
                yield self
            finally:
                await self._intake.close()

    async def listen(self, inbox: Inbox) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                await publish_menu(self._client, inbox.menu, tasks)
                url, accept = self._settings.gateway_url, partial(self._intake.accept, inbox)
                self._gateway = Gateway(self._name, self._client, url, accept)
                await self._gateway.run()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    def history(self, place: Place, after: str) -> AsyncIterator[Incoming]:
        return history.said_after(self._client, channel_of(place), int(Sent.decode(after).id))

    async def earlier(self, place: Place, after: str | None, limit: int) -> list[Quoted]:
        seen = int(Sent.decode(after).id) if after else None
        return await history.earlier(self._client, place, seen, limit)

    async def readable(self, place: Place, text: str) -> str:
        return words.with_names(text, await names.look_up(self._client.http, place.group, text))

    async def check_up(self, menu: Sequence[MenuEntry]) -> list[Finding]:
        return await checkup.check_up(self._client, self._name, self._settings.gateway_url, menu)

    def render(self, markdown: str) -> list[str]:
        return to_discord(markdown)

    async def send(self, place: Place, message: Outgoing) -> str:
        place = await self.locate(place)
        return (await self._posting.send(place, message)).encode()

    async def open_thread(self, place: Place, message_id: str, title: str) -> Place:
        place = await self.locate(place)
        return await self._posting.open_thread(place, Sent.decode(message_id), title)

    async def edit(self, place: Place, message_id: str, message: Outgoing) -> None:
        place = await self.locate(place)
        await self._posting.edit(place, Sent.decode(message_id), message)

    async def delete(self, place: Place, message_id: str) -> None:
        await self._posting.delete(await self.locate(place), Sent.decode(message_id))

    async def find(self, place: Place, message: Outgoing, since: float) -> list[str]:
        found = await self._posting.find(await self.locate(place), message, since)
        return [found.encode()] if found else []

    async def upload(self, place: Place, file: Upload) -> None:
        await files.upload(self._client, await self.locate(place), file)

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await files.download(self._downloads, attachment, limit)

    async def show_working(self, place: Place) -> None:
        # No call ends it: Discord does, at our next message.
        backoff = Backoff(longest=TYPING_SECONDS)
        while True:
            try:
                await self._client.http.send_typing(channel_of(await self.locate(place)))
            except (TryLater, OutcomeUnknown) as error:
                logger.info("%s: typing is not shown for now. %s", self._name, error)
                await backoff.wait(error)
            except (Rejected, Misconfigured) as error:  # Discord bans those who keep being refused
                logger.warning("%s: typing is not shown. %s", self._name, error)
                return
            else:
                await asyncio.sleep(TYPING_SECONDS)

    async def profile(self, place: Place, user: str) -> Profile:
        return await profiles.look_up(self._client.http, place.group, user)

    async def is_present(self, place: Place, user: str) -> bool:
        return await channels.is_present(self._client, await self.locate(place), user)

    async def locate(self, place: Place) -> Place:
        return await self._directs.locate(place)

    async def check_place(self, place: Place) -> None:
        await channels.check(self._client, self._directs, place)

    def mentioned_user(self, word: str) -> str | None:
        return incoming.mentioned_user(word)

    async def _log_in(self) -> None:
        try:
            await self._client.login(self._settings.token.get_secret_value())
        except OutcomeUnknown as error:
            raise TryLater(str(error)) from None  # logging in only reads
        except (Rejected, KeyError, TypeError) as error:  # the SDK trips over a foreign answer
            raise Misconfigured(
                f"The adapter {self._name!r} did not find Discord's API. "
                f"Check adapters.{self._name}.api_url, which ends in /api/v10."
            ) from error
        assert self._client.application
        self._client.asked.message_content = may_read_content(self._client.application)
