"""Calls a model over HTTP: one streamed attempt on any wire, within its deadlines."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError

from trunkline.agents.messages import NO_USAGE, AssistantMessage
from trunkline.agents.models.connections import Connections
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.failures import BadRequest, Flagged, KeyRefused, refusal
from trunkline.agents.models.families import LITTLE
from trunkline.agents.models.protocol import ModelInfo, Request, Response
from trunkline.agents.models.providers import Provider
from trunkline.agents.models.settings import Api
from trunkline.agents.models.wires import chat, messages, responses
from trunkline.agents.models.wires.history import tidy
from trunkline.agents.models.wires.reader import OnDelta, Reader
from trunkline.agents.models.wires.schemas import ToolSpecs
from trunkline.agents.models.wires.wire import Target, Wire, encode

logger = logging.getLogger(__name__)

_WIRES: Mapping[Api, Wire] = {
    "chat": chat.WIRE,
    "responses": responses.WIRE,
    "messages": messages.WIRE,
}
_MOST_STREAMED = 64 * 2**20  # 128,000 tokens, each in an event of 500 bytes
_MOST_OF_AN_ERROR = 64 * 2**10
_MOST_DETAIL = 2000
_JUST_RELEASED = 0.25  # seconds
_LINGER = 0.25  # seconds to wait for the body's end, which lets the connection be used again
# What an error names when it is about a field that the request can do without.
_ABOUT_THINKING = re.compile(r"reasoning|thinking|effort", re.IGNORECASE)
_ABOUT_SCHEMA = re.compile(
    r"response.?(format|schema|mime)|json.?(schema|mode)|(text|output|output_config).format"
    r"|structured.output",
    re.IGNORECASE,
)
# The transport translates most of aiohttp's errors, but not those about malformed HTTP.
_BROKEN = (TimeoutError, httpx.HTTPError, aiohttp.ClientError, HttpProcessingError, UnicodeError)


class RemoteModel:
    """One model of a provider that speaks one of the three wires."""

    def __init__(self, info: ModelInfo, provider: Provider, connections: Connections) -> None:
        self.info = info
        self._provider = provider
        self._connections = connections
        self._settings = settings = provider.settings
        self._wire = _WIRES[settings.api]
        self._target = Target(info, settings)
        self._tools = ToolSpecs()
        # Anthropic's wire has two headers for a key. A cloud's identity is always a bearer token.
        self._bearer = settings.api != "messages" or provider.command is not None

    async def respond(self, request: Request, on_delta: OnDelta) -> Response:
        """Make one attempt, or raise `ModelError`."""
        if self._provider.missing:
            raise ModelError(
                f"The model {self.info.name} needs a valid {self._provider.missing} "
                "in the environment."
            )
        try:
            tools = self._tools.fit(request.tools) if self.info.tools else []
            return await self._negotiate(request, tidy(request, tools, self._target), on_delta)
        except ModelError as error:
            for secret in self._provider.secrets():  # some servers quote the key that they refuse
                error.detail = error.detail.replace(secret, "[secret]")
            detail = error.detail[:_MOST_DETAIL]
            error.detail = "".join(c if c.isprintable() else " " for c in detail)
            if not isinstance(error, Flagged):
                raise
            logger.warning("%s %s", error, error.detail)
            usage = None if error.maybe_billed else NO_USAGE
            return Response(AssistantMessage(""), usage, "refused")

    async def listed(self, *, with_key: bool = True) -> list[str]:
        """Return the names that its provider lists, if it does. That costs nothing."""
        client = await self._connections.client()
        headers = httpx.Headers({"accept-encoding": "identity"})
        if with_key:
            headers = self._headers(await self._key(), bearer=self._bearer)
        try:
            path = self._url.path.removesuffix(self._wire.path) + "/models"
            url = self._url.copy_with(path=path)
            if self._settings.api == "messages":  # it pages by 20 otherwise
                url = url.copy_set_param("limit", 1000)
            timeout = self._settings.connect_seconds
            async with client.stream("GET", url, headers=headers, timeout=timeout) as answer:
                models = json.loads(await _text(answer, _MOST_STREAMED))["data"]
            return [str(model["id"]) for model in models]
        except (*_BROKEN, httpx.InvalidURL, ValueError, LookupError, TypeError):
            return []  # a call says what is wrong, and in better words

    async def _negotiate(self, request: Request, sent: Request, on_delta: OnDelta) -> Response:
        """Send a request, and again without each optional field that the server refuses."""
        try:
            return await self._authorise(request, sent, on_delta)
        except BadRequest as error:
            if not error.no_output:
                raise
            if sent.schema and _ABOUT_SCHEMA.search(error.detail):  # the prompt states it too
                sent, field = replace(sent, schema=None), "an output schema"
            elif sent.thinking in LITTLE and _ABOUT_THINKING.search(error.detail):
                sent, field = replace(sent, thinking=None), "a thinking level"
            else:
                raise
        logger.info("%s refused %s, and is asked without it.", self.info.name, field)
        return await self._negotiate(request, sent, on_delta)

    async def _authorise(self, request: Request, sent: Request, on_delta: OnDelta) -> Response:
        """Send a request. If the key is refused, try a new one once, and the other header once."""
        if sent.blobs:
            content = await asyncio.to_thread(self._write, sent)  # megabytes of base64
        else:
            content = self._write(sent)
        key, bearer = await self._key(), self._bearer
        may_renew, may_switch = True, bool(key) and self._settings.api == "messages"
        while True:
            reader = self._wire.reader(self._target, request, on_delta)
            try:
                await self._attempt(content, self._headers(key, bearer=bearer), reader)
            except KeyRefused as error:
                if not error.no_output:
                    raise
                refused, key = key, await self._key(refused=key) if may_renew else key
                may_renew = False
                if key == refused:
                    if not may_switch:
                        raise
                    bearer, may_switch = not bearer, False  # Bedrock refuses both headers at once
            else:
                self._bearer = bearer
                return reader.response()

    async def _key(self, *, refused: str | None = None) -> str | None:
        if command := self._provider.command:
            return await command.key(refused=refused)
        return key.get_secret_value() if (key := self._settings.api_key) else None

    async def _attempt(self, content: bytes, headers: httpx.Headers, reader: Reader) -> None:
        client = await self._connections.client()
        try:
            async with asyncio.timeout(self._settings.total_seconds) as deadline:
                answer = await self._send(client, content, headers)
                try:
                    await self._read(answer, reader, deadline)
                finally:
                    await answer.aclose()
                    self._connections.released_at = time.monotonic()
        except httpx.InvalidURL:
            raise ModelError(f"The base_url of {self._provider.name} is not valid.") from None
        except _BROKEN as error:
            if reader.stop is None:
                raise self._lost(error) from None

    def _write(self, request: Request) -> bytes:
        return encode(self._wire.body(request, self._target))

    async def _send(
        self, client: httpx.AsyncClient, content: bytes, headers: httpx.Headers
    ) -> httpx.Response:
        settings = self._settings
        timeout = {"connect": settings.connect_seconds, "read": settings.silence_seconds}
        post = httpx.Request(
            "POST", self._url, headers=headers, content=content, extensions={"timeout": timeout}
        )
        released_at = self._connections.released_at
        try:
            return await client.send(post, stream=True)
        except httpx.ConnectError:
            # llama.cpp offers to keep a connection, then closes it after a stream. The request
            # that is given it a moment later is never read.
            if time.monotonic() - released_at > _JUST_RELEASED:
                raise
        return await client.send(post, stream=True)

    @cached_property
    def _url(self) -> httpx.URL:
        base = httpx.URL(self._settings.base_url or "")
        # People paste the bare host, or the whole endpoint, as often as the part between.
        path = base.path.rstrip("/")
        if not path or (path.endswith("/anthropic") and self._settings.api == "messages"):
            path += "/v1"  # as Anthropic's own clients do
        return base.copy_with(path=path.removesuffix(self._wire.path) + self._wire.path)

    def _headers(self, key: str | None, *, bearer: bool) -> httpx.Headers:
        headers = httpx.Headers(
            {
                "accept-encoding": "identity",
                "content-type": "application/json",
                "user-agent": "trunkline",
                **self._wire.headers,
                **self._provider.headers,
            }
        )
        if key:
            headers.update({"authorization": f"Bearer {key}"} if bearer else {"x-api-key": key})
        for name, value in self._settings.headers.items():
            headers[name] = value.get_secret_value()
        return headers

    async def _read(
        self, answer: httpx.Response, reader: Reader, deadline: asyncio.Timeout
    ) -> None:
        kind = answer.headers.get("content-type", "").lower()
        if answer.status_code != 200 or "html" in kind:
            said = await _text(answer, _MOST_OF_AN_ERROR)
            raise refusal(self.info.name, answer.status_code, answer.headers, said)
        reader.header_cost = answer.headers.get("x-litellm-response-cost")
        if "json" in kind:  # an error, or a server that cannot stream
            return reader.feed(await _text(answer, _MOST_STREAMED), whole=True)
        events, size = Events(), 0
        assert isinstance(answer.stream, httpx.AsyncByteStream)
        async for chunk in answer.stream:  # raw, since a compressed body could be any size
            if (size := size + len(chunk)) > _MOST_STREAMED:
                raise ModelError(
                    f"The model {self.info.name} sent more than any answer can hold.",
                    maybe_billed=True,
                )
            if not reader.closed:
                reader.feed_events(events.feed(chunk))
                if reader.closed:
                    deadline.reschedule(asyncio.get_running_loop().time() + _LINGER)

    def _lost(self, error: Exception) -> ModelError:
        unreached = isinstance(error.__cause__, aiohttp.ClientConnectorError)
        unsent = unreached or isinstance(error, httpx.ConnectTimeout | httpx.ProxyError)
        if unsent:
            what = "could not be reached; check the network and the provider's base_url"
        elif isinstance(error, TimeoutError | httpx.TimeoutException):
            what = "did not answer in time"
        else:
            what = "broke off its answer"
        return ModelError(
            f"The model {self.info.name} {what}.",
            detail=f"{type(error).__name__}: {error}",
            retryable=True,
            maybe_billed=not unsent,
            # Waiting does not mend a certificate.
            outage=unsent and not isinstance(error.__cause__, aiohttp.ClientSSLError),
        )


async def _text(answer: httpx.Response, most: int) -> str:
    body = bytearray()
    async for chunk in answer.aiter_raw():
        body += chunk
        if len(body) > most:
            break
    return body.decode(errors="replace")


class Events:
    """Parses server-sent events. It splits bytes, since `str` would also split at U+2028."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[str]:
        """Return the events that this piece completes."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = [lines.pop()] if lines and not chunk.endswith((b"\n", b"\r")) else []
        if lines and self._unended:
            lines[0], self._unended = b"".join([*self._unended, lines[0]]), []
        self._unended += rest
        events = []
        for line in lines:
            if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2].removeprefix(b" "))
            elif not line:
                if data := b"\n".join(self._data):
                    events.append(data.decode(errors="replace"))
                self._data = []
        return events
