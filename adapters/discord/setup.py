"""The link that adds the bot to a server. It needs neither the SDK nor a connection."""

import base64
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Permission:
    name: str
    bit: int
    without: str
    """What the bot cannot do without it."""
    vital: bool = False


PERMISSIONS = (
    Permission("View Channels", 1 << 10, "hear anything", vital=True),
    Permission("Send Messages", 1 << 11, "answer in channels", vital=True),
    Permission("Send Messages in Threads", 1 << 38, "answer in threads", vital=True),
    Permission("Read Message History", 1 << 16, "read context or what it missed"),
    Permission("Attach Files", 1 << 15, "send files or long answers"),
    Permission("Create Public Threads", 1 << 35, "open a thread for a webhook's event"),
)


def invite_link(application: str) -> str:
    """It asks for the permissions that we use, and no others."""
    bits = sum(permission.bit for permission in PERMISSIONS)
    query = f"client_id={application}&scope=bot+applications.commands&permissions={bits}"
    return f"https://discord.com/oauth2/authorize?{query}"


def application_of(token: str) -> str | None:
    """The application's ID, which a bot's token starts with. None if it is not such a token."""
    try:
        start = base64.urlsafe_b64decode(token.partition(".")[0] + "==")
    except ValueError:
        return None
    return start.decode() if start.isdigit() else None
