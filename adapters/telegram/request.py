"""Carries the SDK's calls over aiohttp, which costs a fraction of the CPU of httpx's pool."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from telegram import Bot
from telegram.error import NetworkError
from telegram.request import BaseRequest, RequestData

from trunkline.adapters.http import proxy_for, read_within
from trunkline.adapters.messages import Attachment
from trunkline.adapters.telegram.errors import BadToken, Declined, NotConnected
from trunkline.adapters.telegram.settings import TelegramSettings

_NOT_THE_API = "the server at api_url does not answer as the Bot API does"
_JSON = {"Content-Type": "application/json"}


class AiohttpRequest(BaseRequest):
    """The SDK's request back end, and the only holder of the token."""

    def __init__(self, settings: TelegramSettings) -> None:
        self._api_url = settings.api_url
        self._token = settings.token.get_secret_value()
        self._seconds = settings.timeout_seconds

    def bot(self) -> Bot:
        """A client that calls through this back end."""
        # The SDK writes its token and URLs into logs and errors, so it gets only bare paths.
        return Bot(
            "withheld",
            base_url=lambda _: "",
            base_file_url=lambda _: "",
            request=self,
            get_updates_request=self,
        )

    @property
    def read_timeout(self) -> float:
        return self._seconds

    async def initialize(self) -> None:
        proxy = proxy_for(self._api_url)
        self._session = aiohttp.ClientSession(proxy=proxy, cookie_jar=aiohttp.DummyCookieJar())

    async def shutdown(self) -> None:
        await self._session.close()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: object = None,
        write_timeout: object = None,
        connect_timeout: object = None,
        pool_timeout: object = None,
    ) -> tuple[int, bytes]:
        call = request_data or RequestData()
        seconds = read_timeout if isinstance(read_timeout, int | float) else self._seconds
        body = _form(call) if call.contains_files else json.dumps(call.parameters).encode()
        return 200, await self._post(url, body, seconds)

    async def call(self, method: str, parameters: Mapping[str, object], seconds: float = 0) -> Any:
        """A method's result as plain JSON.

        The SDK logs all that it sends, and fails a call, though it worked, over any part of the
        answer that it cannot make an object of. Making those is also most of a call's CPU time.
        """
        body = json.dumps(parameters).encode()
        payload = await self._post(f"/{method}", body, seconds or self._seconds)
        return self.parse_json_payload(payload)["result"]

    async def _post(self, path: str, body: bytes | aiohttp.FormData, seconds: float) -> bytes:
        with _network_errors():
            async with self._session.post(
                f"{self._api_url}/bot{self._token}{path}",
                data=body,
                headers=_JSON if isinstance(body, bytes) else None,
                timeout=_deadline(seconds),
                allow_redirects=False,
            ) as response:
                payload = await response.read()
        if response.status != 200:
            raise self._failure(response.status, payload)
        return payload

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        # The SDK's own parser logs a page that is not JSON, and such pages often quote the URL.
        answer = _answer(payload)
        if "result" not in answer:
            raise Declined(200, _NOT_THE_API)
        return answer

    async def fetch(self, path: str, file: Attachment, limit: int, seconds: float) -> bytes:
        """The file at a path that `getFile` gave."""
        url = f"{self._api_url}/file/bot{self._token}{quote(path)}"
        with _network_errors():
            async with self._session.get(
                url, timeout=_deadline(seconds), allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise Declined(response.status, f"the file gave HTTP {response.status}")
                return await read_within(response, file, limit)

    def _failure(self, status: int, payload: bytes) -> Declined | BadToken:
        answer = _answer(payload)
        if answer.get("ok") is not False:
            return Declined(status, f"{_NOT_THE_API} (HTTP {status})")
        if status in (401, 404):  # 404 is for a token of the wrong shape
            return BadToken("unknown token")
        reason = str(answer.get("description")).replace(self._token, "TOKEN")
        details = answer.get("parameters") or {}
        return Declined(
            status, reason, details.get("retry_after"), details.get("migrate_to_chat_id")
        )


def _answer(payload: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(payload)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _deadline(seconds: float) -> aiohttp.ClientTimeout:
    # Connecting runs out first, so that a call that was never sent is known to be so.
    return aiohttp.ClientTimeout(total=seconds, connect=seconds / 2)


def _form(call: RequestData) -> aiohttp.FormData:
    form = aiohttp.FormData(call.json_parameters, quote_fields=False)
    for field, (name, content, media_type) in call.multipart_data.items():
        printable = "".join(letter if letter.isprintable() else "_" for letter in name)
        form.add_field(field, content, filename=printable, content_type=media_type)
    return form


@contextmanager
def _network_errors() -> Iterator[None]:
    # Most of aiohttp's errors quote the URL, which holds the token, so their text is left out.
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise NotConnected(str(error)) from None
    except (aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
        raise NotConnected(type(error).__name__) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NetworkError(type(error).__name__) from None
