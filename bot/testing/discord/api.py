"""The REST calls that carry the bot's token."""

import json
import time
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from trunkline.adapters.messages import Upload
from trunkline.bot.testing.discord import payloads, rules
from trunkline.bot.testing.discord.payloads import EPHEMERAL, Json
from trunkline.bot.testing.discord.rules import Refused
from trunkline.bot.testing.discord.world import World

NONCE_SECONDS = 120
CONTENT_INTENT = 1 << 19


@dataclass(frozen=True)
class Call:
    """A request that has been read in full."""

    ids: dict[str, str]
    query: dict[str, str]
    body: Any = None
    file: Upload | None = None

    @classmethod
    async def read(cls, request: web.Request) -> "Call":
        body, file = None, None
        if request.content_type == "multipart/form-data":
            form: Any = await request.post()
            body = json.loads(form.get("payload_json", "{}"))
            file = Upload(form["files[0]"].filename, form["files[0]"].file.read())
        elif request.can_read_body:
            body = await request.json()
        return cls(dict(request.match_info), dict(request.query), body, file)


class Api:
    """Each method returns the JSON of its answer, or None for a 204."""

    def __init__(self, world: World, menu: list[str]) -> None:
        self.portal: Json = {}
        """Changes to the application, such as its `interactions_endpoint_url`."""
        self.syncs = 0
        self._world = world
        self._menu = menu
        self._nonces: dict[str, tuple[str, float]] = {}

    def me(self, call: Call) -> Json:
        return self._world.bot | {"mfa_enabled": False, "locale": "en-US"}

    def application(self, call: Call) -> Json:
        flags = CONTENT_INTENT if self._world.gateway.content_allowed else 0
        application = payloads.application(self._world.bot["id"], self._world.founder)
        return application | {"flags": flags, "flags_new": str(flags)} | self.portal

    def guilds(self, call: Call) -> list[Json]:
        limit, after = int(call.query.get("limit", 200)), int(call.query.get("after", 0))
        rules.require(1 <= limit <= 200, "limit must be 1 to 200")
        held = sum(b for name, b in payloads.PERMISSIONS.items() if name not in self._world.lacks)
        return [
            {key: guild[key] for key in ("id", "name", "icon", "banner", "features")}
            | {"owner": False, "permissions": str(held)}
            for guild in self._world.guilds.values()
            if int(guild["id"]) > after
        ][:limit]

    def gateway(self, call: Call) -> Json:
        limit = {
            "total": 1000,
            "remaining": self._world.gateway.identifies_left,
            "reset_after": int(self._world.gateway.reset_seconds * 1000),
            "max_concurrency": 1,
        }
        return {"url": self._world.gateway_url, "shards": 1, "session_start_limit": limit}

    def commands(self, call: Call) -> list[Json]:
        if call.ids["application"] != self._world.bot["id"]:
            raise Refused(404, 10002, "Unknown Application")
        return self._world.commands

    def set_commands(self, call: Call) -> list[Json]:
        commands = self.commands(call)
        rules.check_commands(call.body)
        application = call.ids["application"]
        commands[:] = [payloads.command(c, self._world.new_id(), application) for c in call.body]
        self._menu[:] = [command["name"] for command in commands]
        self.syncs += 1
        return commands

    def user(self, call: Call) -> Json:
        if call.ids["user"] not in self._world.users:
            raise Refused(404, 10013, "Unknown User")
        return self._world.users[call.ids["user"]]

    def open_direct(self, call: Call) -> Json:
        user = str(call.body["recipient_id"])
        if user not in self._world.users:
            raise Refused(400, 50033, "Invalid Recipient(s)")
        return self._world.direct(user)

    def guild(self, call: Call) -> Json:
        if call.ids["guild"] not in self._world.guilds:
            raise Refused(404, 10004, "Unknown Guild")
        return self._world.guilds[call.ids["guild"]]

    def member(self, call: Call) -> Json:
        guild, user = self.guild(call)["id"], self.user(call)["id"]
        if (guild, user) in self._world.left:
            raise Refused(404, 10007, "Unknown Member", blameless=True)
        return self._world.member(guild, user)

    def thread_member(self, call: Call) -> Json:
        thread, user = self.channel(call)["id"], self.user(call)["id"]
        if (thread, user) in self._world.left:
            raise Refused(404, 10007, "Unknown Member", blameless=True)
        return {"id": thread, "user_id": user, "join_timestamp": payloads.now(), "flags": 0}

    def channel(self, call: Call) -> Json:
        return self._world.channel(call.ids["channel"])

    def describe_channel(self, call: Call) -> Json:
        """The permissions that the bot lacks show as the channel's own rule for it."""
        if call.ids["channel"] in self._world.users:  # only asking tells the two kinds of ID apart
            raise Refused(404, 10003, "Unknown Channel", blameless=True)
        channel = self.channel(call)
        denied = sum(payloads.PERMISSIONS[name] for name in self._world.lacks)
        if not (denied and "permission_overwrites" in channel):
            return channel
        rule = payloads.denial(self._world.bot["id"], denied)
        return channel | {"permission_overwrites": [*channel["permission_overwrites"], rule]}

    def typing(self, call: Call) -> None:
        self.channel(call)

    def history(self, call: Call) -> list[Json]:
        """Newest first. With `after`, the page is the oldest messages that follow it."""
        channel = self.channel(call)
        self._world.permit(channel)
        rules.require(not {"before", "after"} <= set(call.query), "before excludes after")
        limit = int(call.query.get("limit", 50))
        rules.require(1 <= limit <= 100, "limit must be 1 to 100")
        after, before = int(call.query.get("after", 0)), int(call.query.get("before", 2**63))
        found = [
            message
            for message in self._world.messages.values()
            if message["channel_id"] == channel["id"]
            and not message["flags"] & EPHEMERAL
            and after < int(message["id"]) < before
        ]
        page = found[:limit] if "after" in call.query else found[-limit:]
        if "guild_id" in channel and not self._world.gateway.content_allowed:
            page = [payloads.without_content(each, self._world.bot["id"]) for each in page]
        return page[::-1] if self._world.may(channel, "Read Message History") else []

    def send(self, call: Call) -> Json:
        channel, body = self.channel(call), call.body
        if channel["type"] == payloads.FORUM:
            raise Refused(400, 50008, "Cannot send messages in a non-text channel")
        needed = "Send Messages in Threads" if "thread_metadata" in channel else "Send Messages"
        self._world.permit(channel, needed, *["Attach Files"] * bool(call.file))
        rules.check_message(body, may_be_empty=call.file is not None)
        if call.file and len(call.file.data) > rules.LARGEST_FILE:
            raise Refused(413, 40005, "Request entity too large")
        earlier, sent_at = self._nonces.get(body.get("nonce"), ("", 0))
        if earlier and body.get("enforce_nonce") and time.monotonic() - sent_at < NONCE_SECONDS:
            return self._world.message(channel["id"], earlier)
        message = self._world.draft(channel["id"], self._world.bot)
        message["flags"] = (body.get("flags") or 0) & ~EPHEMERAL
        if reference := body.get("message_reference"):
            message |= self._reply(channel["id"], reference)
        if call.file:
            message["attachments"] = [self._world.attach(call.file, None)]
        if "thread_metadata" in channel:
            channel["thread_metadata"]["archived"] = False
        self._world.write(message, body).file = call.file
        if "nonce" in body:
            self._nonces[body["nonce"]] = message["id"], time.monotonic()
        return message

    def edit(self, call: Call) -> Json:
        message = self._world.message(call.ids["channel"], call.ids["message"])
        if message["author"]["id"] != self._world.bot["id"]:
            raise Refused(403, 50005, "Cannot edit a message authored by another user")
        if self.channel(call).get("thread_metadata", {}).get("archived"):
            raise Refused(400, 50083, "Thread is archived")
        rules.check_message(call.body, may_be_empty="content" not in call.body)
        self._world.write(message, call.body)
        return message

    def delete(self, call: Call) -> None:
        message = self._world.message(call.ids["channel"], call.ids["message"])
        if message["author"]["id"] != self._world.bot["id"]:
            raise Refused(403, 50013, "Missing Permissions")
        self._world.remove(message["id"])

    def _reply(self, channel: str, reference: Json) -> Json:
        if not self._world.may(self._world.channel(channel), "Read Message History"):
            raise Refused(400, 160002, "Cannot reply without permission to read message history")
        try:
            return payloads.reply_to(self._world.message(channel, str(reference["message_id"])))
        except Refused:
            rules.require(
                reference.get("fail_if_not_exists") is False, "unknown message to reply to"
            )
            return {}
