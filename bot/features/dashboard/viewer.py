"""Says who is looking at a page, and what they may see."""

from dataclasses import replace

from trunkline.adapters.messages import Place
from trunkline.bindings.delivery import DeliveryId, user_of
from trunkline.bindings.errors import BindingError, Unavailable
from trunkline.bot.engine.work import Origin, workflow_of
from trunkline.bot.features.dashboard.places import PRESENT, Footing, Places
from trunkline.bot.operations.web_access import DirectChats, Sight, chat_behind
from trunkline.bot.services.rules.rulebook import command_deed
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Logs

_SHOWN_BY = {"spend": "usage", "bindings": "bindings", "audit": "audit"}
"""The command that shows the same as each page. A rule against the one closes the other."""


class Viewer:
    """Stands for the reader of one request: a person who signed in, or whoever has the token."""

    def __init__(
        self, direct_chats: DirectChats, places: Places, logs: Logs, origin: Origin | None = None
    ) -> None:
        self.origin = origin
        """The person, in the place where they asked for their link."""
        self.person = origin.person if origin else None
        """None for the shared token."""
        self.oversees = not origin
        """Whether they may see the whole bot's spend and bindings, and the audit trail."""
        self.is_owner = False
        """Whether they own the bot on their own adapter, if not on all."""
        self.closed: set[str] = set()
        """The pages that they may not open."""
        self.is_unsure = False
        """Whether something was hidden only because their platform did not answer."""
        self.reads_direct_chats = direct_chats.are_shown and not origin
        """Whether they read everybody's."""
        self._direct_chats = direct_chats
        self._places = places
        self._logs = logs

    async def sight(self, id: str) -> Sight:
        """Say how much they may see of a channel, a conversation or a session."""
        try:
            chat = await chat_behind(self._logs, id)
        except BindingError:  # such as an audit row's place, which may be no chat at all
            chat = None
        if not chat:
            return "outline" if self.oversees else "nothing"
        sight = await self.sight_of(chat)
        # A workflow's log has what people answered it in private.
        is_workflow = workflow_of(f"{id.partition('@')[0]}@1")
        is_mixed = is_workflow or self._places.mixes_private_threads(chat)
        return "outline" if self.person and is_mixed and sight == "words" else sight

    async def sight_of(self, chat: DeliveryId) -> Sight:
        if not self.origin:
            return "outline" if self._direct_chats.hides(chat) else "words"
        footing = await self._footing(chat)
        if footing == "in" or (footing == "could read" and self.is_owner):
            return "words"
        return "outline" if footing in PRESENT or self.owns(chat.adapter) else "nothing"

    async def is_in(self, chat: DeliveryId) -> bool:
        """Say whether they could type a command there."""
        return await self._footing(chat) in PRESENT

    def owns(self, adapter: str) -> bool:
        is_theirs = self.origin is not None and self.origin.adapter == adapter
        return self.oversees or (self.is_owner and is_theirs)

    async def _footing(self, chat: DeliveryId) -> Footing:
        if not self.origin or self.is_unsure:  # a page waits for one failure, not for one a row
            return "out"
        footing = await self._places.footing(self.origin, chat)
        self.is_unsure |= footing == "unknown"
        return footing


class Viewers:
    """Makes the viewer of each request."""

    def __init__(self, services: Services, places: Places) -> None:
        self._access = services.access
        self._commands = services.commands
        self._direct_chats = DirectChats(services.config, services.store)
        self._places = places
        self._platforms = services.platforms
        self._rules = services.rules
        self._store = services.store

    def of_token(self) -> Viewer:
        return Viewer(self._direct_chats, self._places, self._store)

    async def of_person(self, origin: Origin) -> Viewer | None:
        """Look up a person's present rights. None if they could not get a link now."""
        if not (origin.place and origin.adapter in self._platforms):
            return None
        presence = await self._places.presence(origin, origin.place)
        if presence != "in":  # so they have no role that only that place gives
            alone = Place(channel=user_of(origin.person), user=user_of(origin.person), direct=True)
            origin = replace(origin, conversation=origin.person, place=alone)
            if await self._places.presence(origin, alone) == "out":
                return None
        role = await self._access.role(origin)
        if not role and presence == "unknown":
            raise Unavailable(f"{origin.adapter} does not say whether you still have access.")
        if not role or await self._verdict(origin, "dashboard") == "deny":
            return None
        viewer = Viewer(self._direct_chats, self._places, self._store, origin)
        viewer.is_owner = role == "owner"
        viewer.oversees = viewer.is_owner and self._access.counts_for(origin, None)
        viewer.closed = set() if viewer.oversees else {"audit"}
        for page, command in _SHOWN_BY.items():
            if await self._verdict(origin, command) != "allow":
                viewer.closed.add(page)
        return viewer

    async def _verdict(self, origin: Origin, name: str) -> str:
        """Judge a built-in command with no arguments, by the rules alone."""
        command = self._commands.find(name)
        if not (self._rules and command) or name in self._commands.replaced:
            return "allow"
        ruling = await self._rules.judge(origin, command_deed(command, ""))
        return "deny" if ruling.refusal else "ask" if ruling.needs else "allow"
