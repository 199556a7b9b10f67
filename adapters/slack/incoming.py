"""Turns Slack's events, slash commands and clicks into our kinds of message. Pure."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trunkline.adapters.messages import (
    OPENED,
    Attachment,
    Incoming,
    PastMessage,
    Place,
    Quoted,
    join_lines,
    native_command,
)
from trunkline.adapters.slack.commands import command_line
from trunkline.bindings.values import value_class

Payload = Mapping[str, Any]

STOP_EVENT = "agent_session_stopped"
HOME_EVENT = "app_home_opened"
THREAD_EVENT = "assistant_thread_started"

SHORTCUT = "ask_about_message"
"""The `callback_id` of the entry in each message's menu."""
ASK = (
    "Explain the message that I am replying to, briefly. If it asks for something, help with that."
)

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
"""Matches an opening that addresses a person, a group or everyone. "@bob's job" does not."""

MENTION = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^<>]*)?>")
REFERENCE = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
WORD = re.compile(r"[^\W_]+")

INLINE = {
    "broadcast": "@{range}",
    "channel": "<#{channel_id}>",
    "emoji": ":{name}:",
    "user": "<@{user_id}>",
    "usergroup": "<!subteam^{usergroup_id}>",
}
"""The parts of rich text that carry no words of their own."""

RUN_ON = ("rich_text_section", "rich_text_preformatted", "rich_text_quote")
PARTS = ("title", "text", "fallback", "fields", "elements", "details", "output", "alt_text")
"""The keys under which a block keeps what it shows, in reading order."""


@value_class
class Identity:
    """Says who the bot is, according to its token."""

    team: str
    user: str
    bot: str
    name: str
    scopes: frozenset[str]
    org_wide: bool
    site: str
    """The workspace's address, such as `https://example.slack.com/`."""


def read_event(event: Payload, me: Identity) -> Incoming | None:
    """Read a `message` or an `app_mention`. Return None unless someone else is speaking."""
    if event.get("subtype") in ("message_changed", "message_deleted"):
        return _change(event, me)
    return _message(event, me)


def read_stop(event: Payload) -> Incoming:
    """Read a click on the stop button that Slack shows beside an agent's status."""
    place = place_in(event["channel"], event["user"], event.get("thread_ts"))
    return native_command(f"{event['channel']}:stop:{event['event_ts']}", place, "/stop")


def read_opening(event: Payload) -> Incoming | None:
    """Read that a person has opened the bot's Messages tab, or a thread in its pane."""
    if thread := event.get("assistant_thread"):
        place = place_in(thread["channel_id"], thread["user_id"], thread["thread_ts"])
    elif event.get("tab") == "messages":
        place = place_in(event["channel"], event["user"])
    else:
        return None
    # Slack tells of every visit. Under one key, the later ones are dropped as repeats.
    return native_command(f"{place.channel}:opened", place, OPENED)


def read_shortcut(body: Payload, me: Identity) -> Incoming:
    """Read a use of the message shortcut, as a question in reply to that message."""
    posted, user = body["message"], body["user"]["id"]
    thread = posted.get("thread_ts") if posted.get("thread_ts") != posted["ts"] else None
    place = place_in(
        body["channel"]["id"], user, thread, message=posted["ts"], ticket=body["response_url"]
    )
    asked = native_command(body["trigger_id"], place, ASK)
    return replace(asked, replied_to=replace(read_quoted(posted, me), ours=False))


def read_command(command: Payload, prefix: str) -> Incoming:
    place = place_in(command["channel_id"], command["user_id"], ticket=command["response_url"])
    text = command_line(command["command"], _plain(command.get("text", "")).strip(), prefix)
    return native_command(command["trigger_id"], place, text)


def read_click(body: Payload) -> Incoming:
    action, container = body["actions"][0], body["container"]
    # A click on an ephemeral message comes without the message, and so without its thread.
    thread = action["block_id"].removeprefix(BUTTONS_IN)
    ts = None if container.get("is_ephemeral") else container["message_ts"]
    user, ticket = body["user"]["id"], body.get("response_url")
    place = place_in(container["channel_id"], user, thread, message=ts, ticket=ticket)
    return native_command(body["trigger_id"], place, action["value"])


def read_past(posted: Payload, channel: str, me: Identity) -> Incoming | None:
    """Read a message of a channel's history as its event would have read when it was new."""
    event = {**posted, "channel": channel}
    event.pop("edited", None)
    if event.get("thread_ts") == event["ts"]:  # it has since been given replies
        del event["thread_ts"]
    return _message(event, me)


def read_quoted(posted: Payload, me: Identity) -> Quoted:
    """Quote a message of a history. Its author is an ID, unless the message names one."""
    parts = [_plain(posted.get("text") or ""), _beside_text(posted), *_file_names(posted)]
    if shared := _shared(posted):
        parts.append(f"[shared from {shared.author}] {shared.text}")
    bot_name = posted.get("username") or (posted.get("bot_profile") or {}).get("name")
    return Quoted(
        id=posted["ts"],
        author=bot_name or posted.get("user") or posted.get("bot_id") or "someone",
        text=join_lines(parts),
        ours=_is_ours(posted, me),
        author_id="" if _is_from_bot(posted) else posted.get("user", ""),
        attachments=tuple(map(_attachment, posted.get("files") or ())),
    )


def read_back(posted: Payload, channel: str, me: Identity) -> PastMessage:
    """Read a message of a history in full. Its `author_name` is as in `read_quoted`."""
    quoted, ts = read_quoted(posted, me), posted["ts"]
    thread = posted.get("thread_ts") if posted.get("thread_ts") != ts else None
    return PastMessage(
        id=ts,
        author=posted.get("user") or posted.get("bot_id") or "",
        author_name=quoted.author,
        text=quoted.text,
        sent_at=float(ts),
        thread=thread,
        mentions=_mentions(posted, me),
        link=permalink(me, channel, ts, thread),
        attachments=quoted.attachments,
        replies=posted.get("reply_count") or 0,
        from_bot=_is_from_bot(posted),
        ours=quoted.ours,
    )


def permalink(me: Identity, channel: str, ts: str, thread: str | None) -> str:
    """Write what `chat.getPermalink` would answer, which saves a call for each message."""
    inside = f"?thread_ts={thread}&cid={channel}" if thread and thread != ts else ""
    return f"{me.site.rstrip('/')}/archives/{channel}/p{ts.replace('.', '')}{inside}"


def is_spoken(posted: Payload) -> bool:
    """Whether a person or an app wrote a message, which otherwise is a notice of Slack's own."""
    return posted.get("subtype") in SPOKEN and posted.get("user") != NOTICES_FROM


def _message(event: Payload, me: Identity) -> Incoming | None:
    if not is_spoken(event):
        return None
    if "edited" in event:  # an app_mention that repeats what message_changed says
        return None
    sender = event.get("user") or event.get("bot_id")
    if not sender or _is_ours(event, me):
        return None
    channel, ts = event["channel"], event["ts"]
    text = MENTION.sub(r"<@\1>", event.get("text") or "")
    place = place_in(channel, sender, thread=event.get("thread_ts"), message=ts)
    from_bot = _is_from_bot(event)
    mentioned, beside = f"<@{me.user}>" in text, _beside_text(event)
    if event.get("subtype") == "document_mention":  # its text is Slack's; the blocks are a person's
        text, beside = "[written in a canvas]", _unaddressed(beside.removeprefix(">>>"), me)
    elif not (text or from_bot):
        mentioned, beside = f"<@{me.user}>" in beside, _unaddressed(beside, me)
    return Incoming(
        # A mention arrives as two events with different IDs. Either may win, so both must read
        # the same.
        key=f"{channel}:{ts}",
        place=place,
        sender=sender,
        text=join_lines([_plain(_unaddressed(text, me)), beside]),
        from_bot=from_bot,
        mentioned=mentioned,
        for_others=bool(ADDRESS.match(text)) and not (mentioned or place.direct),
        attachments=tuple(_attachment(file) for file in event.get("files", ())),
        replied_to=_shared(event),
        mentions=_mentions(event, me),
        sent_at=float(ts),
    )


def _change(event: Payload, me: Identity) -> Incoming | None:
    """Read a person's edit or deletion. Link previews and reply counts arrive the same way."""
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


def _mentions(message: Payload, me: Identity) -> tuple[str, ...]:
    """List who is mentioned. It reads the escaped text, in which a typed `<@U01>` is no mention."""
    users = MENTION.findall(message.get("text") or _beside_text(message))
    return tuple(user for user in dict.fromkeys(users) if user != me.user)


def _is_from_bot(message: Payload) -> bool:
    return bool(message.get("bot_id")) or message.get("user") == "USLACKBOT"


def _is_ours(message: Payload, me: Identity) -> bool:
    return bool(message.get("user") == me.user or message.get("bot_id") == me.bot)


def _shared(message: Payload) -> Quoted | None:
    """Quote the first Slack message that this one forwards or links to."""
    for card in filter(_is_shared, message.get("attachments") or ()):
        # Its footer is Slack's own line about where it was posted.
        text = join_lines([_card_text({**card, "footer": ""}), *_file_names(card)])
        author = card.get("author_name") or card.get("author_subname") or "someone"
        return Quoted(id=str(card.get("ts", "")), author=author, text=text)
    return None


def _file_names(message: Payload) -> list[str]:
    return [f"[file: {_attachment(file).name}]" for file in message.get("files") or ()]


def place_in(channel: str, user: str, thread: str | None = None, **more: Any) -> Place:
    direct = channel.startswith("D")
    return Place(channel=channel, thread=thread or None, user=user, direct=direct, **more)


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


# The words of a message, wherever Slack keeps them.


def _plain(mrkdwn: str) -> str:
    """Spell out links and undo escapes. What needs a look-up stays: `<@U01>`, `<#C01>`."""
    text = REFERENCE.sub(_spelled_out, mrkdwn)
    # Slack escapes only these three, so `html.unescape` would undo too much.
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _beside_text(message: Payload) -> str:
    """Return the words of a message's blocks and cards, unless its `text` has them already."""
    blocks = message.get("blocks") or ()
    if message.get("text") and not message.get("bot_id"):
        blocks = [block for block in blocks if block.get("type") != "rich_text"]  # `text` again
    # A preview is the words of whatever page a link led to.
    own = [card for card in message.get("attachments") or () if not _is_preview(card)]
    said = set(WORD.findall(_plain(message.get("text") or "")))
    shown = [*map(_block, blocks), *map(_card_text, own)]
    return join_lines(part for part in shown if not said.issuperset(WORD.findall(part)))


def _card_text(card: Payload) -> str:
    """Return the words of one of a message's `attachments`, which are cards and not files."""
    title = card.get("title")
    if title and card.get("title_link"):
        title = f"{title} ({card['title_link']})"
    fields = [
        ": ".join(str(field[key]) for key in ("title", "value") if field.get(key))
        for field in card.get("fields") or ()
    ]
    marked_up = [card.get("pretext"), title, card.get("text"), *fields, card.get("footer")]
    shown = join_lines([_plain(join_lines(marked_up)), *map(_block, card.get("blocks") or ())])
    return shown or ("" if card.get("blocks") else _plain(card.get("fallback") or ""))


def _is_shared(card: Payload) -> bool:
    """Whether an attachment is another Slack message, forwarded or linked to."""
    return bool(card.get("is_share") or card.get("is_msg_unfurl"))


def _is_preview(card: Payload) -> bool:
    return _is_shared(card) or "from_url" in card or "original_url" in card


def _block(node: Any) -> str:
    """Return the words of any block. Slack keeps adding kinds, and builds them of the same keys."""
    match node:
        case str():
            return node
        case list():
            return join_lines(map(_block, node))
        case {"type": "actions"}:
            return ""
        case {"type": "mrkdwn", "text": str(text)}:
            return _plain(text)
        case {"type": "link", "url": str(url)}:
            return _link(url, node.get("text"))
        case {"type": "table", "rows": list(rows)}:
            return join_lines(" | ".join(map(_block, row)) for row in rows)
        case {"type": str(kind)} if kind in INLINE:
            return INLINE[kind].format_map(defaultdict(str, node))
        case {"type": str(kind), "elements": list(parts)} if kind in RUN_ON:
            return "".join(map(_block, parts))
        case dict():
            return join_lines(_block(node.get(key)) for key in PARTS)
    return ""


def _spelled_out(reference: re.Match[str]) -> str:
    target, label = reference[1], reference[2]
    if target.startswith("@") or (target.startswith(("#", "!subteam^")) and not label):
        return f"<{target}>"
    if target.startswith("#"):
        return f"#{label}"
    if target.startswith("!"):
        return label or f"@{target[1:]}"
    return _link(target, label)


def _link(target: str, label: str | None) -> str:
    if not label:
        return target
    # Slack links whatever looks like an address, such as the file name in `/cwd app.py`.
    if target in (label, f"http://{label}", f"https://{label}", f"mailto:{label}", f"tel:{label}"):
        return label
    return f"{label} ({target})"
