"""Serves the scripted model over HTTP."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from aiohttp import web
from pydantic_core import from_json

from trunkline.bot.testing.model import chat, messages, responses
from trunkline.bot.testing.model.rules import Refusal, require
from trunkline.bot.testing.model.script import Answer, Asked, Cue, Event, Failure, Reply
from trunkline.bot.testing.server import Json, LoopbackServer

Scripted = str | Reply | Failure

_TIME = re.compile(r"^\[\w+ \d{4}-\d\d-\d\d \d\d:\d\d \S+\]\n", re.MULTILINE)
"""The line that dates a message. An echo leaves it out, so that a test can expect one."""


class _Wire(Protocol):
    PATH: str
    OVERFLOW: Failure
    OPENING: Json
    """The event before a failure in the stream."""

    def read(self, body: Json, headers: Mapping[str, str]) -> Asked: ...
    def events(self, answer: Answer) -> Iterator[Event]: ...
    def error(self, failure: Failure) -> Json: ...


class ScriptedModel(LoopbackServer):
    """Streams scripted answers under any model name, and refuses what real providers refuse."""

    default: Callable[[Asked], Scripted]
    """What answers when nothing is queued."""
    requests: list[Asked]
    """Every request that was not refused, those that overflowed included."""
    refusals: list[str]
    """Why each of the others was refused."""

    def __init__(self, *, context: int | None = None) -> None:
        self.context = context
        """A request of more tokens than this, at 4 characters each, gets the overflow error."""
        self.key = "scripted-model-key"
        self.default, self.requests, self.refusals = _echo, [], []
        self._queue: deque[Scripted] = deque()
        self._answered = 0

    def settings(self, api: str = "chat") -> dict[str, str]:
        """Give the keys of a `[providers.NAME]` table that leads here."""
        return {"base_url": f"{self.url}/v1", "api_key": self.key, "api": api}

    def script(self, *replies: Scripted) -> None:
        """Queue the answers to the next requests."""
        self._queue.extend(replies)

    def route(self, app: web.Application) -> None:
        wires: tuple[_Wire, ...] = (chat, responses, messages)
        for wire in wires:
            app.router.add_post(wire.PATH, partial(self._serve, wire))

    async def _serve(self, wire: _Wire, request: web.Request) -> web.StreamResponse:
        try:
            asked = self._read(wire, await request.read(), request.headers)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return _fail(wire, refusal.failure)
        # Tests compare what was said, so only `body` keeps the line that gives a message's time.
        messages = [replace(each, text=_TIME.sub("", each.text)) for each in asked.messages]
        asked = replace(asked, messages=messages)
        self.requests.append(asked)
        tokens = _tokens(asked)
        if self.context is not None and tokens > self.context:
            return _fail(wire, wire.OVERFLOW)
        reply = self._queue.popleft() if self._queue else self.default(asked)
        if isinstance(reply, Failure):
            return _fail(wire, reply)
        if isinstance(reply, str):
            reply = Reply(reply)
        events = wire.events(self._answer(asked, reply, tokens))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await asyncio.sleep(reply.delay)
        with suppress(ConnectionError):  # the client may stop listening
            await response.prepare(request)
            await _stream(response, events, reply)
        return response

    def _read(self, wire: _Wire, content: bytes, headers: Mapping[str, str]) -> Asked:
        if "authorization" in headers and "x-api-key" in headers:
            raise Refusal("The key may come in only one header.", 401, "invalid_api_key")
        bearer = headers.get("authorization") == f"Bearer {self.key}"
        if not bearer and not (wire.PATH == messages.PATH and headers.get("x-api-key") == self.key):
            raise Refusal("Incorrect API key provided.", 401, "invalid_api_key")
        try:
            body = from_json(content, allow_inf_nan=False)  # it refuses lone surrogates too
            require(body.get("stream") is True, "the scripted model only streams")
            require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is too long")
            asked = wire.read(body, headers)
            require(asked.max_output is None or asked.max_output > 0, "the output cap is too low")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise Refusal(f"the request is malformed: {error!r}") from error
        return asked

    def _answer(self, asked: Asked, reply: Reply, tokens: int) -> Answer:
        self._answered += 1
        written = len(reply.text + reply.thinking) + sum(len(call.json) for call in reply.calls)
        output = written // 4 + 1 if reply.output_tokens is None else reply.output_tokens
        input = max(
            tokens if reply.input_tokens is None else reply.input_tokens, reply.cached_tokens
        )
        return Answer(asked, reply, self._answered, input, min(output, asked.max_output or output))


def _echo(asked: Asked) -> str:
    said = [message.text for message in asked.messages if message.role == "user"]
    return f"You said: {said[-1] if said else ''}"


def _tokens(asked: Asked) -> int:
    size = len(asked.system) + len(json.dumps(asked.body["tools"]) if asked.tools else "")
    for message in asked.messages:
        size += len(message.text) + sum(len(call.name + call.json) for call in message.calls)
    return size // 4 + 1


def _fail(wire: _Wire, failure: Failure) -> web.Response:
    if failure.in_stream:
        text = "".join(map(_frame, (wire.OPENING, wire.error(failure))))
        return web.Response(text=text, content_type="text/event-stream")
    headers = {} if failure.retry_after is None else {"retry-after": str(failure.retry_after)}
    return web.json_response(wire.error(failure), status=failure.status, headers=headers)


async def _stream(response: web.StreamResponse, events: Iterator[Event], reply: Reply) -> None:
    for event in events:
        if not isinstance(event, Cue):
            await response.write(_frame(event).encode(errors="backslashreplace"))
        elif event is Cue.PAUSE and reply.pause:
            await asyncio.sleep(reply.pause)
        elif event is Cue.HOLD and reply.hold:
            await reply.hold.wait()
        elif event is Cue.END and reply.broken:
            return


def _frame(event: Json | str) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"
