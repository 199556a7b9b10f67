"""Defines what happens on a platform besides messages, and how the bot asks to hear of it."""

from dataclasses import dataclass

from trunkline.adapters.emoji import plain_emoji, thumb
from trunkline.adapters.messages import Place


@dataclass(frozen=True, slots=True, kw_only=True)
class Wants:
    """What the bot's handlers need of one adapter. The default is a bot that has none."""

    chatter: bool = False
    """Messages that do not address the bot."""
    bots: bool = False
    """Other bots' messages."""
    reactions: frozenset[str] = frozenset()
    """Reactions with these emoji, each as `plain_emoji` gives it."""
    joins: bool = False
    """People who join a channel or a group."""
    reacts: bool = False
    """Whether the bot may call `Adapter.react`."""
    channels: frozenset[str] = frozenset()
    """The channels and groups that handlers name, where `check_wants` should look."""
    thumbs: bool = False
    """👍 and 👎, also when they are taken off. A bot that may not hear them must still start."""


def wanted_emoji(wants: Wants, written: str, *, removed: bool = False) -> str:
    """Spell a reaction's emoji as `plain_emoji` does, or give "" if it is not wanted."""
    if wants.thumbs and (emoji := thumb(written)):
        return emoji
    emoji = plain_emoji(written) if wants.reactions and not removed else ""
    return emoji if emoji in wants.reactions else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reaction:
    """An emoji that somebody has put on a message."""

    key: str
    """The same for every delivery, to any replica, and new if they take it off and add it again."""
    place: Place
    """Its `message` is the one that got the emoji, and its `user` is the sender. Slack and
    Telegram do not say which thread that message is in; `Adapter.read_message` may."""
    sender: str
    emoji: str
    """As `plain_emoji` gives it."""
    sender_name: str = ""
    from_bot: bool = False
    """Whether another bot added it. Our own reactions are never passed on."""
    removed: bool = False
    """Whether they took it off. That is passed on only for `Wants.thumbs`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Join:
    """Somebody's arrival in a channel or a group. The bot's own is never passed on."""

    key: str
    """The same for every delivery, to any replica, and new if they leave and come back."""
    place: Place
    """Where to greet them. Its `user` is the sender."""
    sender: str
    """Who joined, even if somebody else added them."""
    sender_name: str = ""
    from_bot: bool = False
