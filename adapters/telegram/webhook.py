"""Receives at a webhook, and answers Telegram only once the inbox has stored the update."""

import asyncio
import hmac
import json
import logging
from urllib.parse import urlsplit

from aiohttp import web

from trunkline.adapters.errors import Misconfigured, PlatformError, Rejected
from trunkline.adapters.telegram.errors import translated
from trunkline.adapters.telegram.intake import UPDATES, Intake
from trunkline.adapters.telegram.request import AiohttpRequest
from trunkline.bindings.backoff import Backoff

logger = logging.getLogger(__name__)

_SECRET_HEADER = "X-Telegram-Bot-Api-Secret-Token"


class Webhook:
    """The address that Telegram calls, and the secret by which we know that it is Telegram."""

    def __init__(self, name: str, request: AiohttpRequest, url: str, secret: str) -> None:
        self._name = name
        self._request = request
        self._url = url
        self._secret = secret
        self.path = urlsplit(url).path or "/"

    async def keep_set(self) -> None:
        """Set it, and again if it is lost, as to a replica that still polls during a rollout.

        It stays set when we stop, for the other replicas and so that Telegram goes on trying.
        """
        pause = 3 * self._request.read_timeout
        backoff = Backoff(pause)
        call = {"url": self._url, "secret_token": self._secret, "allowed_updates": UPDATES}
        was_set = False  # Telegram does not say which secret it has, so each start sets it
        while True:
            try:
                with translated(self._name):
                    if not was_set or await self._is_lost():
                        await self._request.call("setWebhook", call)
            except Misconfigured:
                raise
            except PlatformError as error:
                is_passing = was_set or "resolve host" in str(error)
                if isinstance(error, Rejected) and not is_passing:
                    fix = f"Check adapters.{self._name}.webhook_url."
                    raise Misconfigured(f"{fix} {error}") from None
                logger.warning("%s will try again to set its webhook. %s", self._name, error)
                await backoff.wait(error)
            else:
                was_set = True
                backoff.reset()
                await asyncio.sleep(pause)

    async def answer(self, request: web.Request, intake: Intake | None) -> web.Response:
        """Take one update. After any answer but 200, Telegram sends it again."""
        offered = request.headers.get(_SECRET_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(offered, self._secret.encode()):
            return web.Response(status=401, text="The secret token is wrong or missing.")
        try:
            update = json.loads(await request.read())
        except (ValueError, RecursionError):
            update = None
        if not (isinstance(update, dict) and isinstance(update.get("update_id"), int)):
            return web.Response(status=400, text="The body is not a Telegram update.")
        if not intake:
            return web.Response(status=503, text="The bot is not connected to Telegram.")
        if heard := intake.read(update):
            if not await intake.store(heard):
                return web.Response(status=503, text="The update could not be stored.")
            if heard.click:
                await intake.acknowledge(heard.click)
        return web.Response()

    async def _is_lost(self) -> bool:
        lost: bool = (await self._request.call("getWebhookInfo", {}))["url"] != self._url
        if lost:
            logger.warning("%s: another program changed the webhook. Stop it.", self._name)
        return lost
