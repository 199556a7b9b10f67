"""Turns Slack's events into reactions and joins, and says which events to subscribe to. Pure."""

from trunkline.adapters.events import Join, Reaction, Wants, wanted_emoji
from trunkline.adapters.slack.incoming import Identity, Payload, place_in

REACTION_EVENT = "reaction_added"
REMOVAL_EVENT = "reaction_removed"
JOIN_EVENT = "member_joined_channel"


def event_kinds(wants: Wants) -> list[str]:
    """List the events that only handlers and ratings need."""
    needed = {
        REACTION_EVENT: wants.reactions or wants.thumbs,
        REMOVAL_EVENT: wants.thumbs,
        JOIN_EVENT: wants.joins,
    }
    return [kind for kind, wanted in needed.items() if wanted]


def read_event(event: Payload, me: Identity, wants: Wants) -> Reaction | Join | None:
    """Read a reaction or a join, if it is wanted. Neither says whether its sender is a bot."""
    if event["type"] not in event_kinds(wants) or event["user"] == me.user:
        return None
    user, when = event["user"], event["event_ts"]
    if event["type"] == JOIN_EVENT:
        channel = event["channel"]
        return Join(key=f"{channel}:join:{user}:{when}", place=place_in(channel, user), sender=user)
    item, removed = event["item"], event["type"] == REMOVAL_EVENT
    emoji = wanted_emoji(wants, event["reaction"], removed=removed)
    if item["type"] != "message" or not emoji:
        return None
    return Reaction(
        key=f"{item['channel']}:{item['ts']}:{user}:{when}",
        place=place_in(item["channel"], user, message=item["ts"]),
        sender=user,
        emoji=emoji,
        removed=removed,
    )
