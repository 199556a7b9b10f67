"""Stands in for Slack, and lets a test act as the people there."""

import asyncio
import mimetypes
from collections.abc import Sequence
from dataclasses import replace

from trunkline.adapters.emoji import plain_emoji, short_name
from trunkline.adapters.messages import Upload
from trunkline.bot.testing.modals import Entries, Modal
from trunkline.bot.testing.platform import Chat, Person, Posted, Said
from trunkline.bot.testing.server import PATIENCE, Json, until, until_one_answers
from trunkline.bot.testing.slack.forms import Trigger
from trunkline.bot.testing.slack.server import SlackServer
from trunkline.bot.testing.slack.workspace import APP, SITE, TEAM, escape_mrkdwn

RESERVED = ("/help", "/status")
"""Names that Slack keeps for itself, so that people reach ours through /trunkline."""


class LoopbackSlack(SlackServer):
    """Plays one workspace with one app: in Socket Mode, or with `http` through `events_url`.

    With `pane`, the app has the assistant pane.
    `menu` stays empty, because an app cannot publish commands: its manifest declares them.
    """

    def settings(self) -> dict[str, str]:
        keys = {"platform": "slack", "api_url": f"{self.url}/api/", "bot_token": self.bot_token}
        if self.http:
            return keys | {"signing_secret": self.signing_secret}
        return keys | {"app_token": self.app_token}

    async def connected(self) -> None:
        if self.http:
            await self.events.verified(PATIENCE)
        else:
            await until_one_answers(lambda: self.events.sockets)

    async def acknowledged(self, said: Said) -> None:
        async with asyncio.timeout(PATIENCE):
            await self.events.finished(said.id)

    async def settled(self) -> None:
        """Wait until everything that was sent to the bot is acknowledged or given up on."""
        await until(lambda: not self.events.pending)

    def person(
        self,
        name: str,
        *,
        admin: bool = False,
        bot: bool = False,
        owner: bool = False,
        guest: bool = False,
        external: bool = False,
    ) -> Person:
        """Make an account. An `external` one, and its role, belong to another organisation."""
        person = Person(self.workspace.new_id("U"), name)
        self.workspace.users[person.id] = {
            "id": person.id,
            "team_id": "T0ELSEWHERE" if external else TEAM,
            "name": name,
            "profile": {"display_name": "", "real_name": name},
            "is_admin": admin or owner,
            "is_owner": owner,
            "is_restricted": guest,
            "is_bot": bot,
        }
        return person

    def user_group(self, name: str, *members: Person) -> str:
        group = self.workspace.new_id("S")
        self.workspace.groups[group] = name
        self.set_members(group, *members)
        return group

    def set_members(self, user_group: str, *members: Person) -> None:
        self.workspace.group_members[user_group] = [person.id for person in members]

    def channel(self, *, joined: bool = True, name: str = "general", private: bool = False) -> Chat:
        """Make a channel. Unless the bot has `joined`, only slash commands reach it from there."""
        channel = self.workspace.new_id("C")
        self.workspace.channels[channel] = {}
        self.workspace.channel_names[channel] = name
        if private:
            self.workspace.private.add(channel)
        if not joined:
            self.workspace.not_joined.add(channel)
        return Chat(channel)

    def direct(self, person: Person) -> Chat:
        return Chat(self.workspace.direct(person.id), direct=True)

    def chat_of_others(self) -> Chat:
        """Make a direct chat of two people, from which only slash commands reach the bot."""
        channel = self.workspace.direct(self.workspace.new_id("U"))
        self.workspace.not_joined.add(channel)
        return Chat(channel, direct=True)

    async def thread(self, channel: Chat) -> Chat:
        starter = self.person("starter").id
        root = self.workspace.add(channel, {"user": starter, "text": "A topic"})
        thread = Chat(channel.channel, root["ts"], channel.direct)
        self.workspace.add(thread, {"user": starter, "text": "More in this thread"})
        return thread

    async def say(
        self,
        person: Person,
        chat: Chat,
        text: str,
        *,
        mention: bool = False,
        reply_to: Posted | None = None,
        files: Sequence[Upload] = (),
    ) -> Said:
        if reply_to:
            chat = Chat(chat.channel, reply_to.chat.thread or reply_to.id, chat.direct)
        if mention:
            text = f"{self.mention(self.bot)} {text}".rstrip()
        fields: Json = {"user": person.id, "text": escape_mrkdwn(text)}
        if self.workspace.users[person.id]["is_bot"]:
            fields["bot_id"] = f"B{person.id[1:]}"
        if files:
            fields.update(subtype="file_share", files=[self._keep(file) for file in files])
        return self.post(chat, fields)

    async def alert(self, chat: Chat, text: str) -> Said:
        card = {"color": "danger", "fallback": "An alert", "text": escape_mrkdwn(text)}
        webhook = {"subtype": "bot_message", "bot_id": "B0MONITOR", "username": "monitor"}
        return self.post(chat, webhook | {"text": "", "attachments": [card]})

    async def reply(self, person: Person, to: Said, text: str, *, mention: bool = False) -> Said:
        thread = Chat(to.chat.channel, to.chat.thread or to.id, to.chat.direct)
        return await self.say(person, thread, text, mention=mention)

    async def edit(self, said: Said, text: str, *, mention: bool = False) -> None:
        channel = said.chat.channel
        old = self.workspace.channels[channel][said.id]
        text = escape_mrkdwn(f"{self.mention(self.bot)} {text}" if mention else text)
        new = old | {"text": text, "edited": {"user": old["user"], "ts": self.workspace.new_ts()}}
        self._api.change(channel, said.id, new)
        if self.mention(self.bot) in text and not said.chat.direct:
            self.events.publish(new | {"type": "app_mention", "channel": channel})

    async def delete(self, said: Said) -> None:
        old = self.workspace.channels[said.chat.channel][said.id]
        kept = {key: old.get(key) for key in ("type", "ts", "thread_ts", "reply_count")}
        kept |= {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted."}
        self._api.change(said.chat.channel, said.id, kept if kept["reply_count"] else None)

    def amend(self, said: Said, fields: Json) -> None:
        """Change a message as Slack itself does, for a link's preview or a count of replies."""
        old = self.workspace.channels[said.chat.channel][said.id]
        self._api.change(said.chat.channel, said.id, old | fields)

    async def react(self, person: Person, message: Said | Posted, emoji: str) -> Said:
        chat, name = message.chat, _emoji_name(emoji)
        payload = self._api.announce_reaction(person.id, chat.channel, message.id, name)
        return self._event(payload, chat, self._answer_in(chat, message.id))

    async def unreact(self, person: Person, message: Said | Posted, emoji: str) -> None:
        channel, name = message.chat.channel, _emoji_name(emoji)
        self._api.announce_reaction(person.id, channel, message.id, name, "reaction_removed")

    def reacted(self, message: Said | Posted) -> set[str]:
        return {plain_emoji(name) for ts, name in self.workspace.reactions if ts == message.id}

    def custom_emoji(self, name: str) -> None:
        """Add an emoji to the workspace."""
        self.workspace.custom_emoji.add(name)

    async def join(self, person: Person, chat: Chat) -> Said:
        self.workspace.left.discard((chat.channel, person.id))
        channel = Chat(chat.channel)
        event = {"type": "member_joined_channel", "user": person.id, "channel": chat.channel}
        event |= {"channel_type": "C", "team": TEAM, "event_ts": self.workspace.new_ts()}
        joined = self._event(self.events.publish(event), channel, channel)
        notice = f"{self.mention(person)} has joined the channel"
        self.post(channel, {"subtype": "channel_join", "user": person.id, "text": notice})
        return joined

    def link(self, message: Said | Posted) -> str | None:
        chat = message.chat
        inside = f"?thread_ts={chat.thread}&cid={chat.channel}" if chat.thread else ""
        return f"{SITE}archives/{chat.channel}/p{message.id.replace('.', '')}{inside}"

    def remove(self, person: Person, chat: Chat) -> None:
        self.workspace.left.add((chat.channel, person.id))
        if person == self.bot:
            self.workspace.not_joined.add(chat.channel)

    def post(self, chat: Chat, fields: Json) -> Said:
        """Add a message that is written in Slack's own JSON, and send its events."""
        message = self.workspace.add(chat, fields)
        ts = message["ts"]
        if chat.channel not in self.workspace.not_joined:
            self._sent[ts] = "events_api", self.events.publish_message(chat.channel, message)
            if self.mention(self.bot) in fields.get("text", "") and not chat.direct:
                copy = {"type": "app_mention", "channel": chat.channel, "event_ts": ts}
                self.events.publish(message | copy)
        return Said(ts, chat, self._answer_in(chat, ts))

    async def command(self, person: Person, chat: Chat, line: str) -> Said:
        if chat.thread:
            raise ValueError("Slack runs no slash command in a thread; say it with a mention.")
        command, _, text = line.partition(" ")
        if command in RESERVED:
            command, text = "/trunkline", line[1:]
        trigger = self.workspace.new_ts()
        payload = {
            "command": command,
            "text": escape_mrkdwn(text),
            "team_id": TEAM,
            "api_app_id": APP,
            "channel_id": chat.channel,
            "user_id": person.id,
            "user_name": person.name,
            "trigger_id": trigger,
            "response_url": f"{self.url}/respond/{self.workspace.new_ticket(chat, person.id)}",
        }
        self._sent[trigger] = "slash_commands", payload
        self.events.send("slash_commands", payload)
        return Said(trigger, chat, chat)

    async def click(self, person: Person, message: Posted, label: str) -> None:
        self._click(person, message, label)

    async def open_form(self, person: Person, message: Posted, label: str = "Fill in") -> Modal:
        trigger = self._click(person, message, label)
        return await until(lambda: trigger.modal)

    async def submit(self, modal: Modal, entries: Entries) -> dict[str, str]:
        modal.enter(entries)
        self.events.send("interactive", payload := self._views.submission(modal))
        await self.events.finished(payload["trigger_id"])
        if payload in self.events.failed:
            raise TimeoutError("The bot did not acknowledge the modal, which stays open.")
        return self._views.errors(modal, self.events.responses.get(payload["trigger_id"], {}))

    def _click(self, person: Person, message: Posted, label: str) -> Trigger:
        channel = message.chat.channel
        ticket = self.workspace.new_ticket(message.chat, person.id, message)
        trigger = self.workspace.new_ts()
        payload = {
            "type": "block_actions",
            "api_app_id": APP,
            "team": {"id": TEAM},
            "user": {"id": person.id, "username": person.name},
            "channel": {"id": channel},
            "container": {
                "type": "message_attachment",
                "channel_id": channel,
                "message_ts": message.id,
                "is_ephemeral": bool(message.private_to),
            },
            "trigger_id": trigger,
            "response_url": f"{self.url}/respond/{ticket}",
            "actions": [self.workspace.buttons[message.id][label] | {"action_ts": trigger}],
        }
        if not message.private_to:
            payload["message"] = self.workspace.channels[channel][message.id]
        self.events.send("interactive", payload)
        return self._views.triggers.setdefault(trigger, Trigger(person.id))

    def open_chat(self, person: Person, tab: str = "messages") -> None:
        """Open one of the app's tabs, as a person does who clicks on its name."""
        where = {"user": person.id, "channel": self.direct(person).channel, "tab": tab}
        self.events.publish(
            {"type": "app_home_opened", **where, "event_ts": self.workspace.new_ts()}
        )

    def open_pane(self, person: Person) -> Chat:
        """Start a thread in the assistant pane."""
        chat = self.direct(person)
        ts = self.workspace.add(chat, {"subtype": "assistant_app_thread", "text": "New chat"})["ts"]
        thread = {"user_id": person.id, "channel_id": chat.channel, "thread_ts": ts, "context": {}}
        event = {"type": "assistant_thread_started", "assistant_thread": thread, "event_ts": ts}
        self.events.publish(event)
        return replace(chat, thread=ts)

    async def ask_about(self, person: Person, message: Said | Posted) -> None:
        """Choose the app's shortcut in a message's menu."""
        channel, ticket = message.chat.channel, self.workspace.new_ticket(message.chat, person.id)
        payload = {
            "type": "message_action",
            "callback_id": "ask_about_message",
            "team": {"id": TEAM},
            "user": {"id": person.id, "name": person.name},
            "channel": {"id": channel},
            "message": self.workspace.channels[channel][message.id],
            "message_ts": message.id,
            "trigger_id": self.workspace.new_ts(),
            "response_url": f"{self.url}/respond/{ticket}",
        }
        self.events.send("interactive", payload)

    def stop(self, person: Person, thread: Chat) -> None:
        """Press the stop button beside the bot's status."""
        where = {"channel": thread.channel, "thread_ts": thread.thread, "user": person.id}
        halted = [
            p.id for p in self.posted if p.chat == thread and p.id in self.workspace.streaming
        ]
        for ts in halted:
            del self.workspace.streaming[ts]
        stopped = {"event_ts": self.workspace.new_ts(), "streaming_message_ts": halted}
        self.events.publish({"type": "agent_session_stopped", **where, **stopped})

    async def redeliver(self, said: Said) -> None:
        self.events.send(*self._sent[said.id], attempt=1)

    def mention(self, person: Person) -> str:
        return f"<@{person.id}>"

    def reactions(self, said: Said) -> set[str]:
        """Name the bot's reactions to a message."""
        return {name for ts, name in self.workspace.reactions if ts == said.id}

    def expire_tickets(self) -> None:
        """Let half an hour pass for every `response_url` so far."""
        for ticket in self.workspace.tickets.values():
            ticket.expires = 0

    def _answer_in(self, chat: Chat, ts: str) -> Chat:
        flat = chat.direct and "assistant:write" in self.missing_scopes
        return chat if flat or chat.thread else replace(chat, thread=ts)

    def _event(self, payload: Json, chat: Chat, answer_in: Chat) -> Said:
        """Remember an event that is no message, so that it can be delivered again."""
        said = Said(payload["event"]["event_ts"], chat, answer_in)
        self._sent[said.id] = "events_api", payload
        return said

    def _keep(self, upload: Upload) -> Json:
        file = self.workspace.new_id("F")
        self.workspace.files[file] = upload
        self.workspace.file_objects[file] = {
            "id": file,
            "name": upload.name,
            "mimetype": mimetypes.guess_type(upload.name)[0] or "application/octet-stream",
            "size": len(upload.data),
            "url_private": f"{self.url}/files/{file}",
        }
        return self.workspace.file_objects[file]


def _emoji_name(emoji: str) -> str:
    return emoji.strip(":") if emoji.isascii() else short_name(plain_emoji(emoji)) or emoji
