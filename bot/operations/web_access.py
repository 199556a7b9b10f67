"""Reads and compares the secret of a request over HTTP, and says which chats it may not read."""

import hashlib
import hmac
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import SecretStr

from trunkline.adapters.platforms import platform_info
from trunkline.bindings.delivery import DeliveryId, SessionId, with_escapes
from trunkline.bindings.settings import Settings
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import Table

if TYPE_CHECKING:
    from aiohttp import web

    from trunkline.bot.operations.sessions import Row


def bearer(request: "web.BaseRequest") -> str:
    """Read the token in the Authorization header, if there is one."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_secret(secret: SecretStr | None, presented: str) -> bool:
    """Compare digests, so that the time taken tells nothing of the secret, even its length."""
    if secret is None:
        return False
    return hmac.compare_digest(_digest(secret.get_secret_value()), _digest(presented))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


class DirectChatSettings(Settings):
    show_direct_chats: bool = False
    """Whether the dashboard and the API show what was written in direct chats."""


DIRECT_CHATS = Table("dashboard", DirectChatSettings)
"""Every feature that uses `DirectChats` lists this table."""


class DirectChats:
    """Keeps what was written in direct chats from readers over HTTP, unless the config shows it."""

    def __init__(self, config: Config) -> None:
        self.are_shown = DIRECT_CHATS.of(config).show_direct_chats
        self._adapters = config.adapters

    def hides(self, id: str) -> bool:
        """Say whether this conversation or session is hidden, as it may be part of a direct chat.

        The ID alone decides, so that every record of a chat gets the same answer. In doubt, it is.
        """
        if self.are_shown:
            return False
        is_session = "@" in with_escapes(id)
        delivery = SessionId.parse(id).delivery if is_session else DeliveryId.parse(id)
        settings = self._adapters.get(delivery.adapter)
        return platform_info(settings.platform if settings else "").may_be_direct(delivery)

    def without_title(self, row: "Row") -> "Row":
        """Leave out the title of a session that is hidden."""
        return replace(row, title="") if self.hides(row.id) else row
