"""Builds the SDK's client, and carries its calls over aiohttp."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
from telegram import Bot
from telegram.error import NetworkError
from telegram.request import BaseRequest, RequestData

from trunkline.adapters.http import proxy_for, read_within
from trunkline.adapters.messages import Attachment
from trunkline.adapters.telegram.errors import HttpError, NotConnected
from trunkline.adapters.telegram.settings import TelegramSettings

# At DEBUG the SDK logs the token, the webhook's secret and all that is said.
logging.getLogger("telegram.Bot").addFilter(lambda record: record.levelno > logging.DEBUG)

_NOT_THE_API = "the server at api_url does not answer as the Bot API does"
_SDK_STATUSES = (400, 401, 403, 404, 409)
"""Those left to the SDK. It takes others for network errors, and its `RetryAfter` warns."""


def make_bot(settings: TelegramSettings) -> Bot:
    return Bot(
        settings.token.get_secret_value(),
        base_url=f"{settings.api_url}/bot",
        base_file_url=f"{settings.api_url}/file/bot",
        request=AiohttpRequest(settings),
        get_updates_request=_UpdatesRequest(settings),
    )


class AiohttpRequest(BaseRequest):
    """Carries the SDK's calls over aiohttp, and keeps the token out of their errors.

    The SDK's own back end logs each URL, which holds the token, and its pool is slow under load.
    """

    def __init__(self, settings: TelegramSettings) -> None:
        self._api_url = settings.api_url
        self._token = settings.token.get_secret_value()
        self._seconds = settings.timeout_seconds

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
        with _network_errors():
            async with self._session.post(
                url,
                data=body,
                headers=None if call.contains_files else {"Content-Type": "application/json"},
                timeout=_deadline(seconds),
                allow_redirects=False,
            ) as response:
                status, payload = response.status, await response.read()
        if status != 200:
            payload = payload.replace(self._token.encode(), b"TOKEN")
        _check_answer(status, _answer(payload))
        return status, payload

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        answer = _answer(payload)
        if isinstance(result := answer.get("result"), dict):
            # The SDK would fail a call that has worked, if it could not read one of these.
            result.pop("reply_to_message", None)
            result.pop("pinned_message", None)
            if result.get("status") == "restricted":  # it requires rights that older servers lack
                result.setdefault("can_edit_tag", False)
                result.setdefault("can_react_to_messages", False)
        return answer

    async def download(self, url: str, file: Attachment, limit: int, seconds: float) -> bytes:
        with _network_errors():
            async with self._session.get(
                url, timeout=_deadline(seconds), allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise HttpError(response.status, f"the file gave HTTP {response.status}")
                return await read_within(response, file, limit)


class _UpdatesRequest(AiohttpRequest):
    """Leaves a batch as JSON inside one `Update`, since `get_updates` fails over one bad update."""

    @staticmethod
    def parse_json_payload(payload: bytes) -> dict[str, Any]:
        answer = AiohttpRequest.parse_json_payload(payload)
        updates = answer.get("result", ())
        return answer | {"result": [{"update_id": 0, "batch": updates}]}


def _check_answer(status: int, answer: dict[str, Any]) -> None:
    """Raises for an answer that the SDK would misread, or would log though it quotes the URL."""
    if status == 200:
        if "result" in answer:
            return
        raise HttpError(status, _NOT_THE_API)
    if answer.get("ok") is not False:
        raise HttpError(status, f"{_NOT_THE_API} (HTTP {status})")
    if status not in _SDK_STATUSES:
        retry_after = (answer.get("parameters") or {}).get("retry_after")
        raise HttpError(status, str(answer.get("description")), retry_after)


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
