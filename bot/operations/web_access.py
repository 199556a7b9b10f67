"""Reads and compares the secret of a request over HTTP, and says how much of a chat it may see."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from pydantic import SecretStr

from trunkline.adapters.platforms import may_be_direct
from trunkline.agents.log.entries import ENTRY, WorkflowStarted
from trunkline.bindings.delivery import DeliveryId, SessionId, with_escapes
from trunkline.bindings.settings import Settings
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import Table
from trunkline.bot.engine.work import workflow_of
from trunkline.bot.store.protocol import Logs

if TYPE_CHECKING:
    from aiohttp import web

Sight = Literal["nothing", "outline", "words"]
"""How much of a chat a reader may see. An outline is who, when, which model and tools, and what it
cost, with nothing that was said."""

Sees = Callable[[str], Awaitable[Sight]]
"""Gives one reader's sight of a channel, a conversation or a session."""


async def sees_all(id: str) -> Sight:
    return "words"


def bearer(request: "web.BaseRequest") -> str:
    """Read the token in the Authorization header, if there is one."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_secret(secret: SecretStr | None, presented: str) -> bool:
    return secret is not None and is_same(secret.get_secret_value(), presented)


def is_same(secret: str, presented: str) -> bool:
    """Compare two texts in a time that tells nothing of the secret, even its length."""
    return hmac.compare_digest(_sha256(secret), _sha256(presented))


def hashed(secret: str) -> str:
    """Name the record of a link or a cookie, so that reading the store lets nobody sign in."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


class DirectChatSettings(Settings):
    show_direct_chats: bool = False
    """Whether the dashboard and the API show what was written in direct chats."""


DIRECT_CHATS = Table("dashboard", DirectChatSettings)
"""Every feature that uses `DirectChats` lists this table."""


class DirectChats:
    """Keeps what was written in direct chats from readers over HTTP, unless the config shows it."""

    def __init__(self, config: Config, logs: Logs) -> None:
        self._logs = logs
        self.are_shown = DIRECT_CHATS.of(config).show_direct_chats
        self._adapters = config.adapters

    def hides(self, delivery: DeliveryId) -> bool:
        """Say whether this conversation is hidden, as it may be part of a direct chat.

        The ID alone decides, so that every record of a chat gets the same answer. In doubt, it is.
        """
        if self.are_shown:
            return False
        if delivery.adapter not in self._adapters and (delivery.thread or delivery.user):
            return True  # only its name is left to say which platform it was
        return may_be_direct(delivery, self._adapters)

    async def sight(self, id: str) -> Sight:
        """Say whether a token reads a conversation's or a session's `words`, or its `outline`."""
        chat = await chat_behind(self._logs, id)
        return "words" if self.are_shown or (chat and not self.hides(chat)) else "outline"


async def chat_behind(logs: Logs, id: str) -> DeliveryId | None:
    """Find the chat of a conversation or a session. A workflow's is where it was started."""
    delivery = SessionId.parse(id).delivery if "@" in with_escapes(id) else DeliveryId.parse(id)
    if not (workflow := workflow_of(f"{delivery}@1")):
        return delivery
    for stored in await logs.read(workflow, 2, 1):
        if isinstance(entry := ENTRY.decode(stored), WorkflowStarted):
            return DeliveryId.parse(entry.conversation)
    return None
