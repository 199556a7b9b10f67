"""Serves `/dashboard`, and keeps the links and the cookies by which browsers sign in."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.private import privately
from trunkline.bot.engine.redaction import SIGN_IN
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.web_access import hashed
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import Erase, Record, Stored
from trunkline.bot.store.writes import Write

PASS_SECONDS = 12 * 3600
_LINK_SECONDS = 300


@value_class(kw_only=True)
class Pass:
    """Says whom a link or a cookie lets in."""

    origin: Origin | None = None
    """The person, where they asked for their link. None for the shared token."""
    proof: str = ""
    """The cookie, signed with that token, so that changing the token ends it."""
    expires: float


@value_class(kw_only=True)
class Act:
    """Records a press of a button, for the page that says how it came out."""

    origin: Origin
    command: str
    ask: str = ""
    """The request that it decides."""
    session: str = ""
    """The session whose page it was on."""


def _drop_if_theirs(stored: Stored[Pass] | Stored[Act], person: str) -> tuple[Sequence[Write], int]:
    origin = stored.value and stored.value.origin
    return (stored.drop(), 1) if origin and origin.person == person else ([], 0)


_THEIRS: Erase[Pass] = Erase(remove=_drop_if_theirs, sweep=False)
LINKS = Record("dashboard-link/", Pass, erase=_THEIRS, ttl=_LINK_SECONDS)
"""Each link that has not been used, by a digest of its key."""
PASSES = Record("dashboard-pass/", Pass, erase=_THEIRS, ttl=PASS_SECONDS)
"""Each browser that is signed in, by a digest of its cookie."""
ACTS: Record[Act] = Record("dashboard-act/", Act, erase=Erase(remove=_drop_if_theirs), ttl=86400)
"""By a digest of the person and the form that they sent."""


class LinkCommand:
    def __init__(self, services: Services) -> None:
        self._http = services.config.tables.http
        self._platforms = services.platforms
        self._clock = services.clock
        self.command = Command(
            name="dashboard",
            description="Get a private link to the dashboard",
            run=self._send,
            secret=True,
            group="About you and me",
            details="It shows the channels that you are in and our direct chat, and lets you "
            "approve or stop what waits there. The link works once, for 5 minutes.",
        )

    async def _send(self, call: CommandCall) -> str:
        origin, http, key = call.origin, self._http, secrets.token_hex(24)
        if not (http and http.public_url):
            raise BadCommand(
                "I have no address to link to. An owner can set http.public_url in the config."
            )
        if origin.operator or origin.from_bot or origin.person in call.access.programs:
            raise BadCommand("A link signs a person in, so ask for it yourself, in a chat.")
        text = (
            f"Open the dashboard: <{http.public_url}{SIGN_IN}{key}>\n\n"
            "This link signs a browser in as you, so do not pass it on. "
            "It works once, for 5 minutes."
        )
        platform = self._platforms.get(origin.adapter)
        call.job.add(*privately(origin, platform, f"{origin.key}/link", Post(text=text)))
        place = origin.place
        assert place
        who = Origin(
            conversation=origin.conversation,
            person=origin.person,
            key="",
            adapter=origin.adapter,
            place=replace(place, ticket=None, message=None),
            name=await call.access.name(origin),
        )
        link = Pass(origin=who, expires=self._clock() + _LINK_SECONDS)
        call.job.add(LINKS.put(hashed(key), link))
        if place.direct:
            return ""
        return "I am sending you a link, here or in our direct chat, that nobody else can see."
