"""What a request's token lets it do. With no token in `[http]`, nobody may do anything."""

import hashlib
import hmac
from typing import Literal

from aiohttp import web
from pydantic import SecretStr

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.config.load import Config
from trunkline.bot.config.tables import HttpSettings


def is_hidden(config: Config, id: str) -> bool:
    """Whether this conversation, session or subagent's session may be part of a direct chat.

    The ID alone decides, so that every record of a chat gets the same answer. In doubt, it is.
    """
    if config.tables.dashboard.show_direct_chats:
        return False
    delivery = DeliveryId.parse(id.partition("@")[0])
    settings = config.adapters.get(delivery.adapter)
    match settings.platform if settings else None:
        case "slack":
            return delivery.channel.startswith(("D", "U", "W"))  # a `to` may name a person
        case "telegram":
            return not delivery.channel.startswith("-")
        case "discord":  # it has no threads in direct chats, and their IDs are like any channel's
            return bool(delivery.user)
        case _:
            return bool(delivery.user or delivery.thread)


Right = Literal["read", "write"]
"""Whoever may write may also read."""


def right_of(http: HttpSettings | None, presented: str) -> Right | None:
    if not http:
        return None
    reads, writes = is_secret(http.token, presented), is_secret(http.write_token, presented)
    return "write" if writes else "read" if reads else None


def bearer(request: web.BaseRequest) -> str:
    """The token in the Authorization header, or nothing."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def is_secret(secret: SecretStr | None, presented: str) -> bool:
    """Digests are compared, so that the time taken tells nothing of the secret, even its length."""
    if secret is None:
        return False
    return hmac.compare_digest(_digest(secret.get_secret_value()), _digest(presented))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
