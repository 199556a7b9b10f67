"""Stands in for Telegram, Slack and a model on 127.0.0.1, cheaply: they check nothing."""

import asyncio
import json
import time
from collections import deque
from contextlib import suppress
from itertools import count, islice, pairwise

from aiohttp import web

END = "END"
"""The last word of an answer. A message that holds it is the whole reply."""
DELTAS = 20
CHATTER = "I pushed the fix for the login page, could somebody take a look before lunch?"
BOT = {"id": 1, "is_bot": True, "first_name": "Bot", "username": "the_bot"}
_GIFTS = ("unlimited_gifts", "limited_gifts", "unique_gifts", "gifts_from_channels")
_CHAT_DETAILS = {
    "accent_color_id": 0,
    "max_reaction_count": 1,
    "accepted_gift_types": dict.fromkeys((*_GIFTS, "premium_subscription"), False),
}


def answer_of(characters):
    words = "The quick brown fox jumps over the lazy dog and runs on. " * 8 + "\n\n"
    return (words * (characters // len(words) + 1))[: characters - len(END) - 1] + f" {END}"


class Service:
    async def __aenter__(self):
        self._runner = web.ServerRunner(
            web.Server(self.handle, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=8192).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()


class Telegram(Service):
    def __init__(self):
        self._updates = deque()
        self._news = asyncio.Event()
        self._confirmed = asyncio.Event()
        self._ids = count(1)
        self._waiting = {}

    def say(self, chat, text="How are things?"):
        """Write in a direct chat. The result is done once the whole reply has arrived."""
        self._write(chat, chat, text)
        self._waiting[chat] = asyncio.get_running_loop().create_future()
        return self._waiting[chat]

    async def chatter(self, person):
        """Write in a group, but not to the bot, and wait until it has confirmed the update."""
        self._write(-person, person, CHATTER)
        self._confirmed.clear()
        await self._confirmed.wait()

    def _write(self, chat, person, text):
        number, person = next(self._ids), {"id": person, "is_bot": False, "first_name": "Tester"}
        message = {**_message(number, chat, text), "from": person}
        self._updates.append({"update_id": number, "message": message})
        self._news.set()

    async def handle(self, request):
        method = request.path.rpartition("/")[2]
        is_json = request.content_type == "application/json"
        call = await (request.json() if is_json else request.clone(client_max_size=0).post())
        result = True
        if method == "getMe":
            result = {**BOT, "can_read_all_group_messages": True}
        elif method == "getChat":
            result = {**_message(0, int(call["chat_id"]), "")["chat"], **_CHAT_DETAILS}
        elif method == "getUpdates":
            result = await self._poll(int(call.get("offset") or 0), float(call.get("timeout", 0)))
        elif method in ("sendMessage", "editMessageText", "sendDocument"):
            chat, text = int(call["chat_id"]), call.get("text", END)  # a file is the whole answer
            result = {**_message(next(self._ids), chat, text), "from": BOT}
            if text.rstrip().endswith(END) and chat in self._waiting:
                self._waiting.pop(chat).set_result(text)
        return web.json_response({"ok": True, "result": result})

    async def _poll(self, offset, seconds):
        while self._updates and self._updates[0]["update_id"] < offset:
            self._updates.popleft()
        if not self._updates:
            self._confirmed.set()
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), seconds)
        return list(islice(self._updates, 100))


def _message(number, chat, text):
    direct, group = {"type": "private", "first_name": "Tester"}, {"type": "group", "title": "Team"}
    chat = {"id": chat, **(direct if chat > 0 else group)}
    return {"message_id": number, "date": int(time.time()), "chat": chat, "text": text}


class Slack(Service):
    """Serves Socket Mode. Each person writes in a channel of their own."""

    def __init__(self):
        self.connected = asyncio.Event()
        self._ids = count(1)
        self._waiting = {}
        """By a channel's ID for a reply, and by an envelope's for its acknowledgement."""

    async def say(self, person):
        await self._send(self._event(person, "<@UBOT> How are things?"), f"C{person}")

    async def chatter(self, person):
        """Write in a thread that the bot is not in, and wait for the acknowledgement."""
        await self._send(self._event(person, CHATTER, thread_ts="1700000000.000100"))

    async def command(self, person):
        payload = {"command": "/health", "text": "web", "trigger_id": self._ts()}
        payload |= {"team_id": "T1", "channel_id": f"C{person}", "user_id": f"U{person}"}
        payload["response_url"] = f"{self.url}/respond"
        await self._send({"type": "slash_commands", "payload": payload}, f"C{person}")

    async def handle(self, request):
        method, result = request.path.rpartition("/")[2], {}
        if method == "socket":
            return await self._serve_socket(request)
        is_json = request.content_type == "application/json"
        call = {**request.query, **await (request.json() if is_json else request.post())}
        if method == "auth.test":
            result = {"team_id": "T1", "user_id": "UBOT", "bot_id": "B1", "user": "bot"}
        elif method == "apps.connections.open":
            result = {"url": f"{self.url}/socket"}
        elif method == "users.info":
            result = {"user": {"id": call["user"], "name": "tester", "team_id": "T1"}}
        elif method.startswith("conversations."):
            result = {"messages": [], "channel": {"id": call["channel"], "name": "team"}}
        elif method.startswith("chat."):
            result = {"channel": call["channel"], "ts": call.get("ts") or self._ts()}
            if END in json.dumps(call):
                self._settle(call["channel"])
        return web.json_response({"ok": True, **result})

    async def _serve_socket(self, request):
        self._socket = web.WebSocketResponse(compress=False)
        await self._socket.prepare(request)
        await self._socket.send_json({"type": "hello"})
        self.connected.set()
        async for message in self._socket:
            self._settle(message.json()["envelope_id"])
        return self._socket

    def _event(self, person, text, **more):
        event = {"type": "message", "channel": f"C{person}", "user": f"U{person}", "text": text}
        payload = {"type": "event_callback", "team_id": "T1"}
        payload["event"] = {**event, "channel_type": "channel", "ts": self._ts(), **more}
        return {"type": "events_api", "payload": payload}

    async def _send(self, envelope, channel=None):
        name = str(next(self._ids))
        done = self._waiting[channel or name] = asyncio.get_running_loop().create_future()
        await self._socket.send_json({"envelope_id": name, **envelope})
        await done

    def _settle(self, name):
        if done := self._waiting.pop(name, None):
            done.set_result(None)

    def _ts(self):
        return f"{time.time():.0f}.{next(self._ids):06}"


class Model(Service):
    """Serves chat completions. With `tool`, each answer comes after a call of that tool."""

    def __init__(self, *, seconds=0, characters=450, deltas=DELTAS, tool=None):
        self._pause = seconds / deltas
        self._tool = tool
        text = answer_of(characters)
        cuts = [len(text) * n // deltas for n in range(deltas + 1)]
        self._events = [_event({"content": text[a:b]}) for a, b in pairwise(cuts)]
        self._tokens = characters // 4

    async def handle(self, request):
        body = await request.content.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        reason = "stop"
        if self._tool and json.loads(body)["messages"][-1]["role"] == "user":
            function, reason = {"name": self._tool, "arguments": "{}"}, "tool_calls"
            call = {"index": 0, "id": "call1", "type": "function", "function": function}
            await response.write(_event({"tool_calls": [call]}))
        else:
            for event in self._events:
                if self._pause:
                    await asyncio.sleep(self._pause)
                await response.write(event)
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": self._tokens}
        usage["total_tokens"] = sum(usage.values())
        await response.write_eof(_event({}, reason, usage=usage) + b"data: [DONE]\n\n")
        return response


def _event(delta, reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "small"}
    return f"data: {json.dumps({**chunk, 'choices': [choice], **more})}\n\n".encode()
