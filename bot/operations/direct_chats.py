"""Whose words the dashboard keeps to itself."""

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.config.load import Config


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
