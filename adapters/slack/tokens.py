"""Asks Slack what the tokens are good for: on connecting, and for `trunkline doctor`."""

import re
from collections.abc import Iterator, Sequence

from slack_sdk.web.async_client import AsyncWebClient

from trunkline.adapters.errors import (
    Misconfigured,
    OutcomeUnknown,
    PlatformError,
    Rejected,
    TryLater,
)
from trunkline.adapters.messages import Finding, MenuEntry
from trunkline.adapters.slack.errors import translated
from trunkline.adapters.slack.incoming import Identity
from trunkline.adapters.slack.settings import WHERE_TO_FIND, SlackSettings
from trunkline.adapters.slack.setup import AGENT_SCOPE, EVENTS_PATH, SCOPES, UMBRELLA, declared

APP_IN_TOKEN = re.compile(r"xapp-\d+-(A[A-Z0-9]+)-")
SIGNING_SECRET = re.compile(r"[0-9a-f]{32}")


class Tokens:
    """One adapter's tokens."""

    def __init__(self, adapter: str, settings: SlackSettings, client: AsyncWebClient) -> None:
        self._adapter = adapter
        self._settings = settings
        self._client = client

    async def identify(self) -> Identity:
        try:
            with translated(self._adapter):
                me = await self._client.auth_test()
        except OutcomeUnknown as error:
            raise TryLater(str(error)) from None
        except Rejected as error:
            raise Misconfigured(
                f"{error} Check api_url and bot_token in adapters.{self._adapter}."
            ) from None
        if not me["bot_id"]:
            raise Misconfigured(
                f"Slack says that adapters.{self._adapter}.bot_token is a person's token. "
                f"Use {WHERE_TO_FIND['bot_token']}."
            )
        return Identity(
            team=me["team_id"],
            user=me["user_id"],
            bot=me["bot_id"],
            name=me["user"],
            scopes=frozenset(re.findall(r"[^,\s]+", me.headers.get("x-oauth-scopes", ""))),
            org_wide=bool(me["is_enterprise_install"]),
        )

    async def socket_url(self, app_token: str) -> str:
        with translated(self._adapter, "app_token"):
            opened = await self._client.apps_connections_open(app_token=app_token)
        # Slack gives a socket all the same, on which nothing would ever arrive.
        if "Socket Mode is not turned on" in str(opened["response_metadata"]):
            raise Misconfigured(
                f"The Slack app of adapters.{self._adapter} has Socket Mode switched off. "
                "Switch it on, on the app's Socket Mode page."
            )
        return str(opened["url"])

    async def check_up(self, me: Identity, menu: Sequence[MenuEntry]) -> list[Finding]:
        """Slack shows a bot neither its events nor its commands, so those go unchecked."""
        findings = [*self._installation(me), *_scopes(me.scopes)]
        if token := self._settings.app_token:
            findings.append(await self._app_token(token.get_secret_value(), me))
        elif secret := self._settings.signing_secret:
            findings.append(_signing_secret(secret.get_secret_value(), self._adapter))
        return [*findings, _pane(me.scopes), _commands(menu)]

    def _installation(self, me: Identity) -> Iterator[Finding]:
        if self._settings.bot_token.get_secret_value().startswith("xoxe."):
            yield Finding(
                "token rotation",
                "failed",
                "The bot token expires within 12 hours, and the bot cannot renew it. Rotation "
                "cannot be switched off, so make a new app from `trunkline manifest slack`.",
            )
        if me.org_wide:
            yield Finding(
                "installation",
                "warning",
                "The app is installed for a whole organisation, so nobody counts as a member of "
                f"its workspace. Install it in one, or fill in adapters.{self._adapter}.allow.",
            )

    async def _app_token(self, token: str, me: Identity) -> Finding:
        try:
            await self.socket_url(token)  # it is not opened, or it would be dealt real events
            app = APP_IN_TOKEN.match(token)
            if app and "users:read" in me.scopes and app[1] != await self._app_of(me):
                fix = f"Use {WHERE_TO_FIND['app_token']}, in the app of @{me.name}."
                return Finding("app token", "failed", f"It belongs to another app. {fix}")
        except PlatformError as error:
            return Finding("app token", "failed", str(error))
        return Finding("app token", "ok", "It opens a socket, and Socket Mode is on.")

    async def _app_of(self, me: Identity) -> str:
        with translated(self._adapter):
            return str((await self._client.bots_info(bot=me.bot))["bot"]["app_id"])


def _scopes(granted: frozenset[str]) -> list[Finding]:
    if not granted:
        fix = "Have any proxy pass on the X-OAuth-Scopes header."
        return [Finding("scopes", "warning", f"Slack's answer does not list them. {fix}")]
    missing = [
        Finding(
            f"scope {scope.name}",
            "failed" if scope.vital else "warning",
            f"Without it the bot cannot {scope.purpose}. "
            "Add it on the app's OAuth & Permissions page, and install the app again.",
        )
        for scope in SCOPES
        if scope.name not in granted
    ]
    return missing or [Finding("scopes", "ok", f"All {len(SCOPES)} are granted.")]


def _signing_secret(secret: str, adapter: str) -> Finding:
    if SIGNING_SECRET.fullmatch(secret):
        proof = (
            f"Slack proves it when you save the Request URL, https://HOST{EVENTS_PATH}/{adapter}."
        )
        return Finding("signing secret", "ok", f"It has the right form. {proof}")
    fix = f"Use {WHERE_TO_FIND['signing_secret']}."
    return Finding("signing secret", "warning", f"It is not 32 hexadecimal digits. {fix}")


def _pane(granted: frozenset[str]) -> Finding:
    off = "It is off. To have it, switch on Agents in the app's settings, and install it again."
    return Finding("assistant pane", "ok", "It is on." if AGENT_SCOPE in granted else off)


def _commands(menu: Sequence[MenuEntry]) -> Finding:
    own = declared(menu)
    detail = (
        "Slack does not show which the app declares. After adding one, "
        "paste `trunkline manifest slack` on the App Manifest page."
    )
    if others := [entry.name for entry in menu if entry not in own]:
        detail += f" These run as /{UMBRELLA.name} NAME: {', '.join(others)}."
    return Finding("slash commands", "ok", detail)
