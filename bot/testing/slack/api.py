"""Answers the Web API's methods, and enforces Slack's rules for them."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from trunkline.adapters.emoji import plain_emoji, short_name
from trunkline.adapters.messages import Upload
from trunkline.bot.testing.platform import Action, Chat, Posted
from trunkline.bot.testing.server import Json
from trunkline.bot.testing.slack import paging
from trunkline.bot.testing.slack.events import Events
from trunkline.bot.testing.slack.workspace import (
    APP,
    BOT,
    BOT_USER,
    SITE,
    TEAM,
    TRUE,
    Refusal,
    Workspace,
    markdown_in,
)

LONGEST_POST = 40_000
LONGEST_EDIT_BYTES = 4_000
LONGEST_MARKDOWN = 12_000


@dataclass(frozen=True)
class Method:
    action: Action
    scope: str | None
    run: Callable[[Json], Json]


class Api:
    """Answers calls. Each method takes their arguments, and returns JSON or raises `Refusal`."""

    def __init__(
        self, url: Callable[[], str], workspace: Workspace, events: Events, posted: list[Posted]
    ) -> None:
        self._url = url
        self._workspace = workspace
        self._events = events
        self._posted = posted
        self._by_ts: dict[str, Posted] = {}
        self.methods = {
            "agents.sessions.rename": Method("other", "assistant:write", self._rename),
            "agents.sessions.setStatus": Method("working", "assistant:write", self._set_status),
            "apps.connections.open": Method("other", "connections:write", self._open_socket),
            "auth.test": Method("other", None, self._identify),
            "bots.info": Method("other", "users:read", self._bot),
            "chat.delete": Method("delete", "chat:write", self._delete),
            "chat.postEphemeral": Method("send", "chat:write", self._post_ephemeral),
            "chat.postMessage": Method("send", "chat:write", self._post_message),
            "chat.update": Method("edit", "chat:write", self._update),
            "conversations.history": Method("history", "channels:history", self._history),
            "conversations.info": Method("other", "channels:read", self._channel),
            "conversations.members": Method("profile", "channels:read", self._members),
            "conversations.open": Method("other", "im:write", self._open_direct),
            "conversations.replies": Method("history", "channels:history", self._replies),
            "files.completeUploadExternal": Method("upload", "files:write", self._share_files),
            "files.getUploadURLExternal": Method("other", "files:write", self._upload_url),
            "files.info": Method("other", "files:read", self._file),
            "reactions.add": Method("working", "reactions:write", self._add_reaction),
            "reactions.remove": Method("other", "reactions:write", self._remove_reaction),
            "usergroups.list": Method("groups", "usergroups:read", self._groups),
            "usergroups.users.list": Method("groups", "usergroups:read", self._group_members),
            "users.conversations": Method("other", "channels:read", self._own_channels),
            "users.info": Method("profile", "users:read", self._user),
            "users.list": Method("profile", "users:read", self._users),
        }

    def respond(self, key: str, call: Json) -> None:
        """Post through a `response_url`."""
        ticket = self._workspace.tickets.get(key)
        if not ticket:
            raise Refusal("invalid_token")
        if time.monotonic() >= ticket.expires:
            raise Refusal("expired_url", blameless=True)
        if not ticket.uses:
            raise Refusal("used_url", blameless=True)
        ticket.uses -= 1
        if ticket.clicked and call.get("replace_original", True):
            self._rewrite(ticket.clicked, call)
            return
        chat = Chat(ticket.chat.channel, call.get("thread_ts"), ticket.chat.direct)
        public = call.get("response_type") == "in_channel"
        self._post(chat, call, private_to=None if public else ticket.user)

    def change(self, channel: str, ts: str, new: Json | None) -> None:
        """Replace a message, or with None delete it, and tell the bot."""
        messages = self._workspace.channels[channel]
        event = {"type": "message", "hidden": True, "previous_message": dict(messages[ts])}
        if new:
            messages[ts] = new
            event |= {"subtype": "message_changed", "message": dict(new)}
        else:
            del messages[ts]
            event |= {"subtype": "message_deleted", "deleted_ts": ts}
        if channel not in self._workspace.not_joined:
            self._events.publish_message(channel, event | {"ts": self._workspace.new_ts()})

    def post_empty(self, chat: Chat) -> str:
        """Add a message that a stream is to fill, and return its `ts`."""
        ts = self._add(chat, {"text": ""})
        self._by_ts[ts] = Posted(ts, chat, "", "")
        self._posted.append(self._by_ts[ts])
        return ts

    def own_post(self, call: Json) -> Posted:
        """Find the message of the bot that a call to a stream names."""
        self._own_message(call, "message_not_owned_by_app")
        return self._by_ts[call["ts"]]

    def announce_reaction(
        self, user: str, channel: str, ts: str, name: str, kind: str = "reaction_added"
    ) -> Json:
        """Send the event for a reaction, as Slack does for an app's own too."""
        item = {"type": "message", "channel": channel, "ts": ts}
        event = {"type": kind, "user": user, "reaction": name, "item": item}
        return self._events.publish(event | {"event_ts": self._workspace.new_ts()})

    def _identify(self, call: Json) -> Json:
        app = self._workspace.app
        me = {"team_id": TEAM, "user_id": BOT_USER, "user": "trunkline", "url": SITE}
        bot = {"bot_id": BOT} if app.is_bot else {}
        return {**me, "is_enterprise_install": app.org_wide, **bot}

    def _bot(self, call: Json) -> Json:
        if call["bot"] != BOT:
            raise Refusal("bot_not_found")
        return {"bot": {"id": BOT, "app_id": APP, "user_id": BOT_USER}}

    def _open_socket(self, call: Json) -> Json:
        answer: Json = {"url": f"ws{self._url()[4:]}/link/?ticket={self._events.socket_ticket()}"}
        if not self._workspace.app.socket_mode:
            answer["response_metadata"] = {"messages": ["[WARN] Socket Mode is not turned on."]}
        return answer

    def _set_status(self, call: Json) -> Json:
        self._workspace.chat(call["channel_id"], thread := call["thread_ts"])
        if call["status"] not in ("active", "processing", "suspended", "closed"):
            raise Refusal("invalid_arguments")
        is_new = thread not in self._workspace.statuses
        self._workspace.statuses[thread] = call["status"]
        return self._rename(call) if is_new and "title" in call else {}

    def _rename(self, call: Json) -> Json:
        if call["thread_ts"] not in self._workspace.statuses:
            raise Refusal("session_not_found", blameless=True)
        if not 0 < len(call["title"]) <= 200:
            raise Refusal("invalid_arguments")
        self._workspace.titles[call["thread_ts"]] = call["title"]
        return {}

    def _file(self, call: Json) -> Json:
        if call["file"] not in self._workspace.file_objects:
            raise Refusal("file_not_found", blameless=True)
        return {"file": self._workspace.file_objects[call["file"]]}

    def _user(self, call: Json) -> Json:
        if call["user"] not in self._workspace.users:
            raise Refusal("user_not_found", blameless=True)
        return {"user": self._workspace.users[call["user"]]}

    def _users(self, call: Json) -> Json:
        own = [user for user in self._workspace.users.values() if user.get("team_id", TEAM) == TEAM]
        return paging.of_members(own, call)

    def _groups(self, call: Json) -> Json:
        workspace, groups = self._workspace, []
        for key, handle in workspace.groups.items():
            disabled, members = (
                key in workspace.disabled_groups,
                workspace.group_members.get(key, []),
            )
            group: Json = {
                "id": key,
                "handle": handle,
                "date_delete": int(disabled and time.time()),
            }
            if call.get("include_users") in TRUE:
                group["users"] = members[: workspace.most_listed]
            if call.get("include_count") in TRUE:
                group["user_count"] = len(members)
            if not disabled or call.get("include_disabled") in TRUE:
                groups.append(group)
        return {"usergroups": groups}

    def _group_members(self, call: Json) -> Json:
        if call["usergroup"] not in self._workspace.groups:
            raise Refusal("no_such_subteam", blameless=True)
        return {"users": self._workspace.group_members.get(call["usergroup"], [])}

    def _channel(self, call: Json) -> Json:
        workspace, key = self._workspace, call["channel"]
        if key not in workspace.channel_names or key in workspace.private & workspace.not_joined:
            raise Refusal("channel_not_found", blameless=True)
        about = {"id": key, "name": workspace.channel_names[key], "context_team_id": TEAM}
        about |= workspace.channel_flags.get(key, {})
        return {"channel": about | {"is_private": key in workspace.private}}

    def _own_channels(self, call: Json) -> Json:
        joined = [k for k in self._workspace.channel_names if k not in self._workspace.not_joined]
        page = paging.of_members([self._channel({"channel": k})["channel"] for k in joined], call)
        return {"channels": page.pop("members"), **page}

    def _members(self, call: Json) -> Json:
        workspace, channel = self._workspace, call["channel"]
        if channel in workspace.private or channel not in workspace.channels:
            workspace.messages(channel)
        members = [user for user in workspace.users if (channel, user) not in workspace.left]
        if channel.startswith("D"):
            members = [BOT_USER, f"U{channel[1:]}"]
        return paging.of_members(members, call)

    def _history(self, call: Json) -> Json:
        messages = paging.in_range(self._workspace.messages(call["channel"]), call)
        return paging.of_messages([m for m in reversed(messages) if _is_in_the_channel(m)], call)

    def _replies(self, call: Json) -> Json:
        """Give a page of a thread. The root comes first on every page, whatever the range."""
        messages, root = self._workspace.messages(call["channel"]), call["ts"]
        if root not in messages:
            raise Refusal("thread_not_found", blameless=call.get("oldest") == root)
        replies = [
            m for m in paging.in_range(messages, call) if m.get("thread_ts") == root != m["ts"]
        ]
        page = paging.of_messages(replies, call)
        return page | {"messages": [paging.shown(messages[root], call), *page["messages"]]}

    def _open_direct(self, call: Json) -> Json:
        if call["users"] not in self._workspace.users:
            raise Refusal("user_not_found")
        return {"channel": {"id": self._workspace.direct(call["users"])}}

    def _post_message(self, call: Json) -> Json:
        channel = call["channel"]
        if channel in self._workspace.users:  # no other method takes a person for a channel
            channel = self._workspace.direct(channel)
        chat = self._workspace.chat(channel, call.get("thread_ts"))
        self._check_markdown(call)
        ts = self._post(chat, call).id
        message = self._workspace.channels[chat.channel][ts]
        return {"channel": chat.channel, "ts": ts, "message": message}

    def _check_markdown(self, call: Json) -> None:
        if markdown_in(call) and not self._workspace.app.markdown_allowed:
            raise Refusal("invalid_blocks", blameless=True)

    def _post_ephemeral(self, call: Json) -> Json:
        chat = self._workspace.chat(call["channel"], call.get("thread_ts"))
        if call["user"] not in self._workspace.users:
            raise Refusal("user_not_in_channel")
        if chat.thread and "thread_ts" not in self._workspace.channels[chat.channel][chat.thread]:
            # Slack answers `ok`. Failing is the only way to let a test see the loss.
            raise Refusal("ephemeral_never_shown_in_a_thread_without_replies")
        return {"message_ts": self._post(chat, call, private_to=call["user"]).id}

    def _post(self, chat: Chat, call: Json, private_to: str | None = None) -> Posted:
        text, buttons = _content(call)
        if private_to:
            ts = self._workspace.new_ts()
        else:
            fields = {key: call[key] for key in ("attachments", "metadata") if call.get(key)}
            ts = self._add(chat, {"text": text, **fields})
        posted = self._by_ts[ts] = Posted(ts, chat, "", "", private_to=private_to)
        self._workspace.show(posted, text, buttons, call)
        self._posted.append(posted)
        return posted

    def _add(self, chat: Chat, fields: Json) -> str:
        """Add a message of the bot, and send its event, as Slack does for an app's own too."""
        author = {"user": BOT_USER, "bot_id": BOT, "app_id": APP}
        message = self._workspace.add(chat, author | fields)
        self._events.publish_message(chat.channel, message)
        return str(message["ts"])

    def _rewrite(self, posted: Posted, call: Json) -> None:
        text, buttons = _content(call)
        posted.earlier.append(posted.text)
        self._workspace.show(posted, text, buttons, call)

    def _own_message(self, call: Json, refusal: str) -> Json:
        message = self._workspace.messages(call["channel"]).get(call["ts"])
        if not message:
            raise Refusal("message_not_found", blameless=call["ts"] in self._by_ts)
        if message.get("user") != BOT_USER:
            raise Refusal(refusal)
        return message

    def _update(self, call: Json) -> Json:
        message = self._own_message(call, "cant_update_message")
        if call["ts"] in self._workspace.streaming:
            raise Refusal("streaming_state_conflict", blameless=True)
        self._check_markdown(call)
        if not self._workspace.app.edits_allowed:
            raise Refusal("edit_window_closed", blameless=True)
        if len(call.get("text", "").encode()) > LONGEST_EDIT_BYTES:
            raise Refusal("msg_too_long")
        if call.get("parse") != "none" and "text" in call:  # by default, it takes no link markup
            call = call | {"text": re.sub(r"<(https?:[^<>]*)>", r"&lt;\1&gt;", call["text"])}
        self._rewrite(self._by_ts[call["ts"]], call)
        self._workspace.tasks.pop(call["ts"], None)
        fields = {key: call[key] for key in ("text", "attachments", "metadata") if key in call}
        self.change(call["channel"], call["ts"], message | fields)
        return {"channel": call["channel"], "ts": call["ts"], "text": message["text"]}

    def _delete(self, call: Json) -> Json:
        self._own_message(call, "cant_delete_message")
        self._workspace.streaming.pop(call["ts"], None)
        self._posted.remove(self._by_ts[call["ts"]])
        self.change(call["channel"], call["ts"], None)
        return {"channel": call["channel"], "ts": call["ts"]}

    def _reaction(self, call: Json) -> tuple[str, str]:
        if call["timestamp"] not in self._workspace.messages(call["channel"]):
            raise Refusal("message_not_found")
        return call["timestamp"], call["name"]

    def _add_reaction(self, call: Json) -> Json:
        reaction = self._reaction(call)
        name, emoji = call["name"], plain_emoji(call["name"])
        is_standard = not emoji.startswith(":") and name.isascii() and ":" not in name
        if not (is_standard or name in self._workspace.custom_emoji):
            raise Refusal("invalid_name", blameless=name == short_name(emoji))
        if reaction in self._workspace.reactions:
            raise Refusal("already_reacted", blameless=True)
        self._workspace.reactions.add(reaction)
        self.announce_reaction(BOT_USER, call["channel"], *reaction)
        return {}

    def _remove_reaction(self, call: Json) -> Json:
        reaction = self._reaction(call)
        if reaction not in self._workspace.reactions:
            raise Refusal("no_reaction", blameless=True)
        self._workspace.reactions.remove(reaction)
        return {}

    def _upload_url(self, call: Json) -> Json:
        if not int(call["length"]):
            raise Refusal("missing_argument")
        file = self._workspace.new_id("F")
        self._workspace.files[file] = Upload(call["filename"], b"")
        return {"file_id": file, "upload_url": f"{self._url()}/upload/{file}"}

    def _share_files(self, call: Json) -> Json:
        chat = self._workspace.chat(call["channel_id"], call.get("thread_ts"))
        files = json.loads(call["files"])
        for file in files:
            upload = self._workspace.files.get(file["id"])
            if not (upload and upload.data):
                raise Refusal("file_not_found")
            shared = [file | {"name": upload.name, "size": len(upload.data)}]
            ts = self._add(chat, {"subtype": "file_share", "text": "", "files": shared})
            self._by_ts[ts] = Posted(ts, chat, "", "", file=upload)
            self._posted.append(self._by_ts[ts])
        return {"files": files}


def _content(call: Json) -> tuple[str, dict[str, Json]]:
    """Read a message's text, and the action of each of its buttons by label."""
    text = call.get("text", "")
    blocks = list(call.get("blocks", ()))
    for attachment in call.get("attachments", ()):
        blocks += attachment.get("blocks", ())
    if not (text.strip() or blocks):
        raise Refusal("no_text")
    if len(text) > LONGEST_POST:  # Slack would cut it short, which a test should hear of
        raise Refusal("msg_too_long")
    if len(blocks) > 50 or len(markdown_in(call)) > LONGEST_MARKDOWN:
        raise Refusal("invalid_blocks")
    buttons = {}
    for block in blocks:
        if block["type"] == "actions":
            buttons.update(_buttons(block))
    return text, buttons


def _buttons(block: Json) -> dict[str, Json]:
    elements = block["elements"]
    if not 1 <= len({button["action_id"] for button in elements}) == len(elements) <= 25:
        raise Refusal("invalid_blocks")
    for button in elements:
        label = button["text"]
        limits = ((label["text"], 75), (button["value"], 2000), (button["action_id"], 255))
        if label["type"] != "plain_text" or not all(0 < len(s) <= most for s, most in limits):
            raise Refusal("invalid_blocks")
    block_id = block.get("block_id", "block")
    return {button["text"]["text"]: button | {"block_id": block_id} for button in elements}


def _is_in_the_channel(message: Json) -> bool:
    is_reply = message.get("thread_ts", message["ts"]) != message["ts"]
    return not is_reply or message.get("subtype") == "thread_broadcast"
