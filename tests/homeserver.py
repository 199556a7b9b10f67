"""Runs a real Synapse, and plays people on it with the calls that the stand-in platforms have."""

import asyncio
import html
import json
import os
import re
import secrets
import socket
import subprocess
import threading
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
from ports import free_port

from trunkline.bot.engine.tasks import alongside
from trunkline.bot.testing import Chat, Posted, Said, until

INSTALLED = Path(os.environ.get("TEST_SYNAPSE") or Path.home() / ".cache/trunkline-tests/synapse")
MISSING = "This needs Synapse: run .ci/synapse, which installs it in the folder $TEST_SYNAPSE."
PASSWORD = "a made-up password"
ENCRYPTED = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


def is_installed():
    return (INSTALLED / "bin/synapse_homeserver").exists()


@contextmanager
def synapse(folder):
    """Start a server that talks to no other, and give its address."""
    port = free_port()
    free = {"per_second": 1000, "burst_count": 1000}
    listener = {"port": port, "type": "http", "bind_addresses": ["127.0.0.1"]}
    config = {
        "server_name": "localhost",
        "report_stats": False,
        "signing_key": f"ed25519 a_test {'A' * 43}",
        "macaroon_secret_key": "made up",
        "media_store_path": "media",
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "push": {"enabled": False},
        "presence": {"enabled": False},
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        **dict.fromkeys(["rc_registration", "rc_room_creation", "rc_message"], free),
        "rc_login": {"address": free, "account": free},
        "rc_joins": {"local": free},
        "rc_joins_per_room": free,
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], free),
    }
    (folder / "synapse.yaml").write_text(json.dumps(config))
    command = [INSTALLED / "bin/python", "-m", "synapse.app.homeserver", "-c", "synapse.yaml"]
    url, log = f"http://127.0.0.1:{port}", folder / "synapse.log"
    with log.open("a") as file:
        process = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
    try:
        while not _answers(port):
            assert process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.1)
        yield url
    finally:
        process.kill()
        process.wait()


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


@dataclass(frozen=True)
class Login:
    id: str
    name: str
    device: str
    token: str


class Element:
    """Drives element.mjs."""

    def __init__(self, process):
        self._process = process
        self._results = asyncio.Queue()
        self._turn = asyncio.Lock()

    async def read(self, take):
        async for line in self._process.stdout:
            if "event" in (said := json.loads(line)):
                take(said["event"])
            else:
                self._results.put_nowait(said)

    async def call(self, *words):
        async with self._turn, asyncio.timeout(60):
            self._process.stdin.write(f"{json.dumps(words)}\n".encode())
            answer = await self._results.get()
        assert "error" not in answer, answer
        return answer.get("result")


class Matrix:
    """Holds a new account for a bot, and shows what that has posted as its readers see it."""

    name = "matrix"

    def __init__(self, url):
        self.url = url
        self.posted, self.refusals = [], []
        self.events = {}
        """All that is readable in the bot's rooms, by ID."""
        self._owners, self._directs, self._elements = {}, {}, {}
        self._people, self._channels = [], []
        self._reacted, self._reacting = {}, threading.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self._http = self._stack.enter_context(httpx.Client(timeout=60, trust_env=False))
        self.bot = self._register("bot")
        await self._stack.enter_async_context(alongside(self._watch(self.log_in(self.bot))))
        return self

    async def __aexit__(self, *exception):
        await self._stack.aclose()

    def settings(self):
        return {"homeserver": self.url, "token": self.bot.token}

    def call(self, who, method, *path, **body):
        url = f"{self.url}/_matrix/client/v3/{'/'.join(quote(each, safe='') for each in path)}"
        headers = {"Authorization": f"Bearer {who.token}"} if who else {}
        answer = self._http.request(method, url, headers=headers, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def log_in(self, who):
        """Give the account another device."""
        user = {"type": "m.id.user", "user": who.id}
        how = {"type": "m.login.password", "identifier": user, "password": PASSWORD}
        new = self.call(None, "POST", "login", **how)
        return Login(who.id, who.name, new["device_id"], new["access_token"])

    def person(self, name):
        """Make an account, which joins every channel. The first person makes them."""
        self._people.append(person := self._register(name))
        for room in self._channels:
            self.call(person, "POST", "join", room)
        return person

    async def element(self, person):
        """Have a person use Element's engine from now on, and so encrypt their direct chat."""
        script, keys = Path(__file__).with_name("element.mjs"), (person.device, person.token)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 2**20}
        process = await asyncio.create_subprocess_exec(
            "node", script, INSTALLED / "element", self.url, person.id, *keys, **pipes
        )
        self._stack.push_async_callback(process.wait)
        self._stack.callback(process.kill)
        element = self._elements[person] = Element(process)
        await self._stack.enter_async_context(alongside(element.read(self._take)))
        await element.call("trusts", person.id, person.device)
        return element

    def room(self, owner, **how):
        """Make a room and invite the bot, which may not accept."""
        room = self.call(owner, "POST", "createRoom", **how)["room_id"]
        self.call(owner, "POST", "rooms", room, "invite", user_id=self.bot.id)
        self._owners[room] = owner
        return room

    def channel(self, name="ops", **how):
        owner, *others = self._people
        self._channels.append(room := self.room(owner, name=name, preset="public_chat", **how))
        for person in others:
            self.call(person, "POST", "join", room)
        return Chat(room, group=room)

    def direct(self, person):
        if person not in self._directs:
            state = [ENCRYPTED] if person in self._elements else []
            self._directs[person] = self.room(person, is_direct=True, initial_state=state)
        return Chat(self._directs[person], direct=True)

    async def thread(self, channel):
        root = await self.say(self._owners[channel.channel], channel, "A new topic")
        return root.answer_in

    def membership(self, room):
        owner = self._owners[room]
        return self.call(owner, "GET", "rooms", room, "state", "m.room.member", self.bot.id)

    async def connected(self):
        """Wait until the bot has answered every invitation, and each Element knows its device."""
        for room in self._owners:
            await until(lambda room=room: self.membership(room)["membership"] != "invite", 60)
        for element in self._elements.values():
            await element.call("trusts", self.bot.id, self.bot.device)

    async def acknowledged(self, said):
        """Return at once, since the server keeps everything in order."""

    async def send(self, person, room, kind, content):
        if element := self._elements.get(person):
            return await element.call("send", room, kind, content)
        path = ("rooms", room, "send", kind, secrets.token_hex(8))
        return (await asyncio.to_thread(self.call, person, "PUT", *path, **content))["event_id"]

    def typed(self, text):
        """Write a message as Element does, with a pill for each known account's ID."""
        body, markup, users = text, html.escape(text), []
        for each in (self.bot, *self._people):
            if each.id in text:
                pill = f'<a href="https://matrix.to/#/{each.id}">{each.name}</a>'
                body, markup = body.replace(each.id, each.name), markup.replace(each.id, pill)
                users.append(each.id)
        rich = {"format": "org.matrix.custom.html", "formatted_body": markup} if users else {}
        return {"msgtype": "m.text", "body": body, "m.mentions": {"user_ids": users}, **rich}

    async def say(self, person, chat, text, *, mention=False, reply_to=None, **fields):
        content = self.typed(f"{self.bot.id}: {text}" if mention else text) | fields
        relation = {"m.in_reply_to": {"event_id": reply_to.id}} if reply_to else {}
        if chat.thread:
            relation |= {"rel_type": "m.thread", "event_id": chat.thread}
        content |= {"m.relates_to": relation} if relation else {}
        id = await self.send(person, chat.channel, "m.room.message", content)
        return Said(
            id,
            chat,
            chat if chat.direct else Chat(chat.channel, chat.thread or id, group=chat.group),
        )

    async def edit(self, person, said, text):
        relation = {"rel_type": "m.replace", "event_id": said.id}
        edit = {"m.new_content": self.typed(text), "m.relates_to": relation}
        await self.send(person, said.chat.channel, "m.room.message", self.typed(f"* {text}") | edit)

    async def react(self, person, message, emoji):
        """Add a reaction, after taking off the person's own if it is there."""
        room, which = ("rooms", message.chat.channel), (person, message.id, emoji)
        relation = {"rel_type": "m.annotation", "event_id": message.id, "key": emoji}

        def react():
            with self._reacting:
                if earlier := self._reacted.get(which):
                    self.call(person, "PUT", *room, "redact", earlier, secrets.token_hex(8))
                path = (*room, "send", "m.reaction", secrets.token_hex(8))
                sent = self.call(person, "PUT", *path, **{"m.relates_to": relation})
                self._reacted[which] = sent["event_id"]

        await asyncio.to_thread(react)

    async def click(self, person, message, label):
        await self.react(person, message, message.buttons[label])

    def reactions(self, person, message):
        """Give the IDs of someone's reactions to a message, by emoji."""
        theirs = (each for each in self.events.values() if each["sender"] == person.id)
        related = ((each["content"].get("m.relates_to", {}), each["event_id"]) for each in theirs)
        return {it["key"]: id for it, id in related if "key" in it and it["event_id"] == message.id}

    async def shown(self, text, chat=None, timeout=20):
        def find():
            return [p for p in self.posted if text in p.text and chat in (None, p.chat)]

        with suppress(TimeoutError):
            return (await until(find, timeout))[-1]
        raise AssertionError(f"No {text!r} in {chat}, but {self.posted} and {self.refusals}.")

    def _register(self, name):
        username = f"{name.replace(' ', '')}-{secrets.token_hex(3)}"
        how = {"username": username, "password": PASSWORD, "auth": {"type": "m.login.dummy"}}
        new = self.call(None, "POST", "register", **how)
        login = Login(new["user_id"], name, new["device_id"], new["access_token"])
        self.call(login, "PUT", "profile", login.id, "displayname", displayname=name)
        return login

    async def _watch(self, login):
        """Follow the bot's rooms as a second device of its account, which has no keys."""
        query = {"timeout": 30_000, "filter": json.dumps({"room": {"timeline": {"limit": 1000}}})}
        headers = {"Authorization": f"Bearer {login.token}"}
        async with httpx.AsyncClient(headers=headers, timeout=90, trust_env=False) as http:
            while True:
                batch = (await http.get(f"{self.url}/_matrix/client/v3/sync", params=query)).json()
                query["since"] = batch["next_batch"]
                for room, news in batch.get("rooms", {}).get("join", {}).items():
                    for event in news["timeline"]["events"]:
                        if event["type"] != "m.room.encrypted":
                            self._take(event | {"room_id": room})

    def _take(self, event):
        id, content = event["event_id"], event["content"]
        if event.get("failure"):
            return self.refusals.append(f"{id} could not be decrypted: {event['failure']}")
        if self.events.setdefault(id, event) is not event:
            return None
        if event["type"] == "m.room.redaction":
            gone = event.get("redacts") or content["redacts"]
            self.events.get(gone, {})["content"] = {}
            self.posted[:] = [each for each in self.posted if each.id != gone]
        elif event["sender"] == self.bot.id and "body" in content:
            self._show(id, event["room_id"], content)

    def _show(self, id, room, content):
        relation, now = content.get("m.relates_to", {}), content.get("m.new_content", content)
        if relation.get("rel_type") == "m.replace":
            posts = [each for each in self.posted if each.id == relation["event_id"]]
        else:
            direct = room in self._directs.values() or room not in self._owners
            chat = Chat(room, relation.get("event_id"), direct, None if direct else room)
            self.posted += (posts := [Posted(id, chat, "", "")])
        for post in posts:
            post.earlier += [post.text] if post.text else []
            post.text, _, legend = now["body"].partition("\n\nReact to choose:\n")
            post.raw = now.get("formatted_body", "")
            post.buttons = {label: key for key, label in re.findall(r"(\S+) (.*)", legend)}
            post.pings |= {f"user:{it}" for it in content["m.mentions"].get("user_ids", ())}
