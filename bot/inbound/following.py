"""Whether the bot answers in a thread without being mentioned. Pure."""

from trunkline.adapters.messages import Incoming, Place
from trunkline.bot.store.writes import Put

FOLLOW_SECONDS = 30 * 86400
CROWD = "*"
"""The company of a thread in which more than one person has spoken since the bot was called."""


def company_key(adapter: str, place: Place) -> str:
    return f"company/{adapter}/{place.channel}/{place.thread}"


def never_alone(adapter: str, place: Place) -> Put:
    """The write that makes a thread everybody's from the start, as a hook's is."""
    return Put(company_key(adapter, place), CROWD.encode(), FOLLOW_SECONDS)


def follow(company: str | None, message: Incoming, setting: bool | None) -> tuple[bool, str | None]:
    """Whether to answer, and the thread's company afterwards: None, one person or `CROWD`."""
    sender, mentioned = message.sender, message.mentioned
    if setting is False or (message.in_topic and setting is None):
        return mentioned, company
    if company is None:
        return mentioned, sender if mentioned else None
    alone = company == sender
    follows = (alone or bool(setting)) and not message.for_others
    return mentioned or follows, company if alone else CROWD
