"""Says who can read and post in a channel, and finds one by its name or its link."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from trunkline.adapters.messages import Channel, Place, Right
from trunkline.adapters.slack.errors import translated
from trunkline.adapters.slack.incoming import Payload
from trunkline.adapters.slack.members import Members
from trunkline.adapters.slack.people import Channels, is_person, standing_of
from trunkline.adapters.slack.sdk import Client

_REFERENCE = re.compile(r"<[@#]([A-Z0-9]+)(?:\|[^>]*)?>")
_LINK = re.compile(r"/(?:archives|client/\w+)/([A-Z0-9]+)(?:/p(\d+)(\d{6}))?/?")
_SHARED = ("is_ext_shared", "is_pending_ext_shared", "is_org_shared", "is_shared")
_CLOSED = ("is_archived", "is_frozen", "is_read_only", "is_thread_only")


class Audiences:
    def __init__(self, client: Client, channels: Channels, members: Members) -> None:
        self._client = client
        self._channels = channels
        self._members = members

    async def describe(self, place: Place) -> Channel:
        if _is_direct(place):
            place = replace(await self._channels.locate(place), direct=True)
            return Channel(place=place, name="a direct chat", kind="direct")
        about = await self._about(place)
        if about.get("is_mpim"):
            return Channel(place=place, name="a group chat", kind="private")
        home = about.get("context_team_id", self._client.me.team)
        is_public = about.get("is_private") is False and home == self._client.me.team
        name = f"#{about['name']}"
        return Channel(place=place, name=name, kind="public" if is_public else "private")

    async def has_outsiders(self, place: Place) -> bool:
        if _is_direct(place):
            return not (place.user and await self._is_full_member(place.user))
        if any(map((await self._about(place)).get, _SHARED)):
            return True
        people = await self._members.accounts_in(place.channel)
        return any(standing_of(each, self._client.me) == "none" for each in people)

    async def may(self, user: str, right: Right, place: Place) -> bool:
        account = await self._members.account(user)
        standing = standing_of(account, self._client.me)
        if _is_direct(place):  # a guest can write only to some, and Slack does not say to whom
            other = await self._members.account(place.user or "")
            is_known = other.get("team_id") == self._client.me.team and not other.get("deleted")
            return right == "post" and standing != "none" and is_known
        about = await self._about(place)
        if right == "read" and standing != "none" and (await self.describe(place)).kind == "public":
            return True
        if right == "post" and not _takes_posts(about, user, standing):
            return False
        return not account.get("deleted") and user in await self._members.ids_in(place.channel)

    async def find_place(self, written: str) -> Place | None:
        if found := _REFERENCE.fullmatch(written):
            return Place(channel=found[1])
        try:
            url = urlsplit(written)
        except ValueError:  # such as a host in brackets
            return None
        if url.scheme and (link := _LINK.fullmatch(url.path)):
            thread = parse_qs(url.query).get("thread_ts", [None])[0]
            return Place(channel=link[1], thread=thread, message=link[2] and f"{link[2]}.{link[3]}")
        if not written.startswith("#"):
            return None
        pages = await self._client.users_conversations(
            types="public_channel,private_channel", limit=999
        )
        with translated(self._client.adapter):
            async for page in pages:
                for channel in page["channels"]:
                    if channel["name"] == written[1:].lower():
                        return Place(channel=channel["id"])
        return None

    async def _about(self, place: Place) -> Payload:
        about: Payload = (await self._client.conversations_info(channel=place.channel))["channel"]
        return about

    async def _is_full_member(self, user: str) -> bool:
        return standing_of(await self._members.account(user), self._client.me) != "none"


def _is_direct(place: Place) -> bool:
    return place.channel.startswith("D") or is_person(place.channel)


def _takes_posts(about: Payload, user: str, standing: str) -> bool:
    """Read a channel's limit on who posts. One that names only user groups counts as a no."""
    if any(map(about.get, _CLOSED)):
        return False
    limit = (about.get("properties") or {}).get("posting_restricted_to")
    if not limit or user in limit.get("user", ()):
        return True
    rulers = {"admin": ("workspace_admin", "workspace_owner"), "owner": ("workspace_owner",)}
    return any(standing in rulers.get(kind, ()) for kind in limit.get("type", ()))
