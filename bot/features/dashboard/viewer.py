"""Says who is looking at a page, and what they may see."""

from typing import Literal

from trunkline.bot.operations.web_access import DirectChats

Sight = Literal["nothing", "outline", "words"]
"""An outline is who, when, which model and tools, and what it cost, with nothing that was said."""


class Viewer:
    """Stands for the reader of one request: a person who signed in, or whoever has the token."""

    def __init__(self, direct_chats: DirectChats) -> None:
        self.person: str | None = None
        """None for the shared token."""
        self.oversees = True
        """Whether they may see the whole bot's spend and bindings, and the audit trail."""
        self._direct_chats = direct_chats

    async def sight(self, id: str) -> Sight:
        """Say how much they may see of a channel, a conversation or a session."""
        return "outline" if self._direct_chats.hides(id) else "words"
