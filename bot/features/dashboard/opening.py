"""Sends a browser to a message on its platform. That may take a call, so it waits for a click."""

from typing import NoReturn

from aiohttp import web

from trunkline.adapters.messages import Place
from trunkline.agents.log.entries import ENTRY, Prompted
from trunkline.bot.chat.context.reading import link_to
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.timeline import find_in_sight
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.services import Services


class Opener:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._platforms = services.platforms
        self._sessions = SessionReader(services)

    async def page(self, asked: Parameters) -> NoReturn:
        """Raise the redirect, or an error that says why there is none."""
        session, hidden = await find_in_sight(self._sessions, asked)
        if hidden:
            raise BadCommand("The messages of this session are hidden.")
        index = asked.number("entry", 1)
        entries = map(ENTRY.decode, await self._store.read(str(session), index, 1))
        where = next((each.where for each in entries if isinstance(each, Prompted)), None)
        if not (where and where.message):
            raise BadCommand(f"Entry {index} of this session is no message on a platform.")
        adapter = session.delivery.adapter
        if not (platform := self._platforms.get(adapter)):
            raise BadCommand(f"The adapter {adapter} is no longer configured.")
        if not platform.connected.is_set():
            raise BadCommand(f"{adapter} is not connected. Try again in a moment.")
        place = Place(
            channel=where.channel, thread=where.thread, direct=where.direct, group=where.group
        )
        if not (address := await link_to(platform, place, where.message)):
            raise BadCommand(f"{adapter} has no address for this message, or did not answer.")
        raise web.HTTPSeeOther(address, headers={"Cache-Control": "no-store"})
