"""Slack's events, slash commands, clicks and users in our own types. Pure."""

import re
from dataclasses import dataclass, replace

from trunkline.adapters.messages import Attachment, Incoming, Place, Profile, Quoted, Standing
from trunkline.adapters.slack.setup import STOP_EVENT, UMBRELLA
from trunkline.adapters.slack.text import Payload, attachment, beside_text, is_shared, lines, plain

BY_ID = "id:"
"""Starts the `ref` of a file whose address must be asked for."""

BUTTONS_IN = "buttons:"
"""Starts the ID of a block of our buttons. The rest is the thread that they were posted in."""

# Every other subtype is an edit, a deletion or a notice of Slack's own.
SPOKEN = (None, "bot_message", "document_mention", "file_share", "me_message", "thread_broadcast")
CANVAS = "application/vnd.slack-docs"

NOTICES_FROM = "USLACK"
"""The account under which Slack itself writes, with nothing to mark it as a bot."""

ADDRESS = re.compile(r"\s*<(@[UW]|!subteam\^|!here|!channel|!everyone)[^<>]*>(?!['\u2019]s)")
"""How a message opens that is for a person, a group or everyone. "@bob's job" is only about him."""

MENTION = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^<>]*)?>")


@dataclass(frozen=True, slots=True)
class Identity:
    """Who the bot token says that we are."""

    team: str
    user: str
    bot: str
    name: str
    scopes: frozenset[str]
    org_wide: bool


def read(body: Payload, me: Identity) -> Incoming | None:
    """What a request says to the bot, or None if it is not someone else speaking."""
    if body.get("type") == "event_callback":
        event = body["event"]
        if event["type"] == STOP_EVENT:
            return _stop(event)
        if event.get("subtype") in ("message_changed", "message_deleted"):
            return _change(event, me)
        return _message(event, me)
    if body.get("type") == "block_actions":
        return _click(body)
    if "command" in body:
        return _command(body)
    return None


def read_past(posted: Payload, channel: str, me: Identity) -> Incoming | None:
    """A message of a channel's history, as its event would have read when it was new."""
    event = {**posted, "type": "message", "channel": channel}
    event.pop("edited", None)
    if event.get("thread_ts") == event["ts"]:  # it has since been given replies
        del event["thread_ts"]
    return _message(event, me)


def is_spoken(posted: Payload) -> bool:
    """Whether a person or an app wrote a message, which otherwise is a notice of Slack's own."""
    return posted.get("subtype") in SPOKEN and posted.get("user") != NOTICES_FROM


def read_quoted(posted: Payload, me: Identity) -> Quoted:
    """A message of a history. Its author is an ID, unless the message itself names one."""
    parts = [plain(posted.get("text") or ""), beside_text(posted), *_file_names(posted)]
    if shared := _shared(posted):
        parts.append(f"[shared from {shared.author}] {shared.text}")
    bot_name = posted.get("username") or (posted.get("bot_profile") or {}).get("name")
    return Quoted(
        id=posted["ts"],
        author=bot_name or posted.get("user") or posted.get("bot_id") or "someone",
        text=lines(parts),
        ours=_is_ours(posted, me),
    )


def read_profile(user: Payload, me: Identity) -> Profile:
    """A `users.info` answer."""
    return Profile(name_of(user), _standing(user, me))


def name_of(user: Payload) -> str:
    profile = user.get("profile", {})
    name = profile.get("display_name") or profile.get("real_name") or user.get("name")
    return str(name or user["id"])


def _standing(user: Payload, me: Identity) -> Standing:
    outsider = ("deleted", "is_bot", "is_restricted", "is_stranger", "is_ultra_restricted")
    if any(user.get(flag) for flag in outsider):
        return "none"
    # In an Enterprise organisation or a shared channel, the flags may be another workspace's.
    if user.get("team_id") != me.team:
        teams = (user.get("enterprise_user") or {}).get("teams") or ()
        return "workspace_member" if me.team in teams else "none"
    if user.get("is_owner") or user.get("is_primary_owner"):
        return "workspace_owner"
    return "workspace_admin" if user.get("is_admin") else "workspace_member"


def _message(event: Payload, me: Identity) -> Incoming | None:
    if event["type"] not in ("message", "app_mention") or not is_spoken(event):
        return None
    if "edited" in event:  # an app_mention that repeats what message_changed says
        return None
    sender = event.get("user") or event.get("bot_id")
    if not sender or _is_ours(event, me):
        return None
    channel, ts = event["channel"], event["ts"]
    text = MENTION.sub(r"<@\1>", event.get("text") or "")
    place = _place(channel, sender, thread=event.get("thread_ts"), message=ts)
    from_bot = bool(event.get("bot_id")) or sender == "USLACKBOT"
    mentioned, beside = f"<@{me.user}>" in text, beside_text(event)
    if (
        event.get("subtype") == "document_mention"
    ):  # Slack wrote its text; the blocks quote a person
        text, beside = "[written in a canvas]", _unaddressed(beside.removeprefix(">>>"), me)
    elif not (text or from_bot):
        mentioned, beside = f"<@{me.user}>" in beside, _unaddressed(beside, me)
    return Incoming(
        # A mention arrives as two events with different IDs. Either may win, so both must read
        # the same.
        key=f"{channel}:{ts}",
        place=place,
        sender=sender,
        text=lines([plain(_unaddressed(text, me)), beside]),
        from_bot=from_bot,
        mentioned=mentioned,
        for_others=bool(ADDRESS.match(text)) and not (mentioned or place.direct),
        attachments=tuple(_attachment(file) for file in event.get("files", ())),
        replied_to=_shared(event),
        sent_at=float(ts),
    )


def _change(event: Payload, me: Identity) -> Incoming | None:
    """A person's edit or deletion. Slack reports link previews and reply counts the same way."""
    old, new = event.get("previous_message") or {}, event.get("message") or {}
    # A deleted message that has replies is replaced by a tombstone.
    if event["subtype"] == "message_deleted" or new.get("subtype") == "tombstone":
        was = read_past(old, event["channel"], me) if old else None
        if was and not was.from_bot:
            return Incoming(
                key=was.key, place=was.place, sender=was.sender, text="", change="deleted"
            )
    elif "edited" in new and new.get("text") != old.get("text"):
        now = read_past(new, event["channel"], me)
        if now and not now.from_bot:
            return replace(now, change="edited")
    return None


def _is_ours(message: Payload, me: Identity) -> bool:
    return bool(message.get("user") == me.user or message.get("bot_id") == me.bot)


def _shared(message: Payload) -> Quoted | None:
    """The first Slack message that this one forwards or links to."""
    for card in filter(is_shared, message.get("attachments") or ()):
        # Its footer is Slack's own line about where it was posted.
        text = lines([attachment({**card, "footer": ""}), *_file_names(card)])
        author = card.get("author_name") or card.get("author_subname") or "someone"
        return Quoted(id=str(card.get("ts", "")), author=author, text=text)
    return None


def _file_names(message: Payload) -> list[str]:
    return [f"[file: {_attachment(file).name}]" for file in message.get("files") or ()]


def _stop(event: Payload) -> Incoming:
    """A click on the stop button that Slack shows beside an agent's status."""
    return Incoming(
        key=f"{event['channel']}:stop:{event['event_ts']}",
        place=_place(event["channel"], event["user"], thread=event.get("thread_ts")),
        sender=event["user"],
        text="/stop",
        mentioned=True,
        native=True,
    )


def _command(body: Payload) -> Incoming:
    arguments = plain(body.get("text", "")).strip()
    if body["command"] == f"/{UMBRELLA.name}":
        text = "/" + (arguments.lstrip("/!") or "help")
    else:
        text = f"{body['command']} {arguments}".strip()
    return Incoming(
        key=body["trigger_id"],
        place=_place(body["channel_id"], body["user_id"], ticket=body["response_url"]),
        sender=body["user_id"],
        text=text,
        mentioned=True,
        native=True,
    )


def _click(body: Payload) -> Incoming | None:
    action, container = body["actions"][0], body["container"]
    if not action["block_id"].startswith(BUTTONS_IN):
        return None
    return Incoming(
        key=body["trigger_id"],
        place=_place(
            container["channel_id"],
            body["user"]["id"],
            # A click on an ephemeral message comes without the message, and so without its thread.
            thread=action["block_id"].removeprefix(BUTTONS_IN),
            message=None if container.get("is_ephemeral") else container["message_ts"],
            ticket=body.get("response_url"),
        ),
        sender=body["user"]["id"],
        text=action["value"],
        mentioned=True,
        native=True,
    )


def _place(
    channel: str,
    user: str,
    *,
    thread: str | None = None,
    message: str | None = None,
    ticket: str | None = None,
) -> Place:
    return Place(
        channel=channel,
        thread=thread or None,
        message=message,
        user=user,
        direct=channel.startswith("D"),
        ticket=ticket,
    )


def _attachment(file: Payload) -> Attachment:
    withheld = file.get("file_access") == "check_file_info"  # as in Slack Connect channels
    media_type = file.get("mimetype") or "application/octet-stream"
    return Attachment(
        name=file.get("name") or file.get("title") or file["id"],
        media_type="text/html" if media_type == CANVAS else media_type,  # as Slack serves it
        size=file.get("size"),
        ref=BY_ID + file["id"] if withheld else file.get("url_private", ""),
    )


def _unaddressed(text: str, me: Identity) -> str:
    """Drop our name from either end. Inside a sentence it is one of the words."""
    mention = f"<@{me.user}>"
    text = text.strip()
    if text.startswith(mention):
        text = text.removeprefix(mention).lstrip(":,")
    return text.removesuffix(mention).strip().replace(mention, f"@{me.name}")
