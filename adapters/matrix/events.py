"""Reads what an event says. Anybody may have written it, so no shape is taken on trust. Pure."""

import html
import json
import re
from dataclasses import replace
from typing import Self
from urllib.parse import quote, unquote

from trunkline.adapters.matrix.client import Json, text_at
from trunkline.adapters.matrix.markdown import MATRIX_TO
from trunkline.adapters.matrix.settings import USER_ID
from trunkline.adapters.messages import Attachment
from trunkline.bindings.values import value_class

OURS = "trunkline.message"
"""The field in which our messages carry their key, and the commands of their buttons."""

_FILES = ("m.file", "m.image", "m.audio", "m.video")
_PILL = re.compile(rf"""<a href=["']{re.escape(MATRIX_TO)}([^"'?<>]++)[^<>]*>([^<]*)</a>""")
_MOST_PILLS = 100
_QUOTED_LINES = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n?")


@value_class
class Event:
    """An event of a room, decrypted."""

    id: str
    sender: str
    kind: str
    at: float
    content: Json
    replies: int = 0

    @classmethod
    def of(cls, raw: Json) -> Self:
        replies = bundled(raw, "m.thread").get("count", 0)
        at = raw["origin_server_ts"] / 1000
        return cls(raw["event_id"], raw["sender"], raw["type"], at, raw["content"], replies)

    def edited(self, edit: "Event") -> Self:
        """Applies an edit, if it is a valid one. What the event relates to cannot change."""
        new = edit.content.get("m.new_content")
        is_of_this = edit.related("m.replace") == self.id and not self.related("m.replace")
        is_alike = (edit.sender, edit.kind) == (self.sender, self.kind)
        if not (is_of_this and is_alike and self.content and isinstance(new, dict)):
            return self
        return replace(self, content=new | {"m.relates_to": self.content.get("m.relates_to")})

    def related(self, how: str) -> str | None:
        """Gives the ID of the event that this one relates to in that way."""
        is_so = text_at(self.content, "m.relates_to", "rel_type") == how
        return (is_so and text_at(self.content, "m.relates_to", "event_id")) or None

    @property
    def is_message(self) -> bool:
        """Whether it is a message that still exists, and is no edit of another."""
        has_body = self.kind == "m.room.message" and "body" in self.content
        return has_body and not self.related("m.replace")

    @property
    def thread(self) -> str | None:
        return self.related("m.thread")

    @property
    def reply_to(self) -> str:
        """The message that it answers, and does not name merely for clients without threads."""
        id = text_at(self.content, "m.relates_to", "m.in_reply_to", "event_id")
        return "" if not id or self.content["m.relates_to"].get("is_falling_back") else id

    @property
    def from_bot(self) -> bool:
        """Matrix marks no account as a bot, but bots are meant to post notices."""
        return self.content.get("msgtype") == "m.notice" or OURS in self.content

    @property
    def text(self) -> str:
        """The text as it was typed, with a person's ID for each pill."""
        rest, done = text_at(self.content, "body"), ""
        if self.attachments and text_at(self.content, "filename") in ("", rest):
            return ""  # it is the file's name, and no caption
        rest = _QUOTED_LINES.sub("", rest) if self.reply_to else rest
        markup = text_at(self.content, "formatted_body").rpartition("</mx-reply>")[2]
        for target, label in _PILL.findall(markup)[:_MOST_PILLS]:
            if label and USER_ID.fullmatch(user := unquote(target)):
                link = rf"\[[^\[\]]*\]\({re.escape(MATRIX_TO + target)}\)"
                name = rf"(?<![\w@])@?{re.escape(html.unescape(label))}(?!\w)"
                if found := re.search(f"{link}|{re.escape(user)}|{name}", rest):
                    done, rest = done + rest[: found.start()] + user, rest[found.end() :]
        return done + rest

    @property
    def notified(self) -> list[str]:
        match self.content:
            case {"m.mentions": {"user_ids": list(users)}}:
                return [each for each in users if isinstance(each, str)]
        return []

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        content = self.content
        source = content.get("file") or {"url": content.get("url")}
        if content.get("msgtype") not in _FILES or not text_at(source, "url"):
            return ()
        media_type = text_at(content, "info", "mimetype")
        size = content["info"].get("size") if media_type else None
        file = Attachment(
            name=text_at(content, "filename") or text_at(content, "body") or "file",
            media_type=media_type or "application/octet-stream",
            size=size if isinstance(size, int) else None,
            ref=json.dumps(source),
        )
        return (file,)


def bundled(raw: Json, how: str) -> Json:
    """Gives what the server has gathered of the events that relate to this one in that way."""
    found: Json = raw.get("unsigned", {}).get("m.relations", {}).get(how, {})
    return found


def link(*ids: str) -> str:
    """Gives the address of a person, a room, or a message in a room."""
    return MATRIX_TO + "/".join(quote(each, safe="@!$:") for each in ids)
