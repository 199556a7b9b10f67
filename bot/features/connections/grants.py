"""Keeps each holder's grant. The SDK speaks OAuth, and this gives it a shared, encrypted store.

The SDK takes a lock in that store to refresh a token, so only one replica does.
"""

from typing import Literal

from mcp.client import oauth
from pydantic import SecretStr

from trunkline.adapters.messages import Finding
from trunkline.bindings.values import value_class
from trunkline.bot.config.live_secrets import LiveSecrets
from trunkline.bot.config.load import Config
from trunkline.bot.engine.posts import digest
from trunkline.bot.errors import Conflict
from trunkline.bot.features.connections.records import BOT, GRANTS, TOKENS, Sealed
from trunkline.bot.features.connections.vault import Vault
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import Stored


@value_class
class Account:
    """Names one grant: whose it is, and for which server."""

    holder: str
    server: str

    def __str__(self) -> str:
        return f"{self.holder}/{self.server}"

    @property
    def label(self) -> str:
        """What the audit trail calls it."""
        return f"{self.server} for {self.holder}"


@value_class
class Grant:
    """Says how a grant stood when it was read."""

    state: Literal["none", "connected", "expired", "unreadable"]
    stored: Stored[Sealed]
    version: str = ""
    """It changes with the token."""


class Grants:
    def __init__(self, config: Config, store: Store) -> None:
        tables = config.tables
        self.servers = {name: each for name, each in tables.mcp.items() if each.oauth}
        self.public_url = (tables.http and tables.http.public_url) or ""
        self._urls = {name: each.url or "" for name, each in self.servers.items()}
        # Without a key the bot does not start, so nothing is sealed with this empty one.
        self.vault = Vault(_reveal(tables.store.secret_key) or "", self._urls)
        self._store = store
        self._secrets = config.live_secrets

    def account(self, server: str, person: str) -> Account:
        """Name the grant on which this person's calls go out."""
        return Account(BOT if self.servers[server].oauth == "bot" else person, server)

    async def read(self, account: Account) -> Grant:
        stored = await GRANTS.read(self._store, f"{account}/{TOKENS}")
        if not (text := self.vault.open(stored)):
            return Grant("unreadable" if stored.value else "none", stored)
        kept = oauth.StoredTokens.model_validate_json(text)
        if not kept.tokens:
            return Grant("none", stored)
        works = kept.status.state == "authorized"
        return Grant("connected" if works else "expired", stored, digest(kept.tokens.access_token))

    def auth(self, account: Account) -> oauth.UserAuth:
        """Make what signs one holder's requests, and starts and ends their sign-ins."""
        url = self._urls[account.server]
        app = oauth.OAuthApp(
            "Trunkline",
            store=_SdkStore(account, self._store, self.vault, self._secrets),
            redirect_uri=self._redirect_uri("{issuer_hash}"),
            server_settings={url: self._settings(account.server)},
        )
        return app.auth(url, user_id=account.holder)

    async def check_up(self, name: str) -> list[Finding]:
        """Find a server's authorisation server, and see that a sign-in could start there."""
        server = self.servers[name]
        context = oauth.StepContext(server_url=self._urls[name], settings=self._settings(name))
        try:
            found = (await oauth.OAuthSteps().discover(context)).authorization_server
        except oauth.OAuthError as error:
            return [Finding("", "failed", f"{error}. Check mcp.{name}: its url and issuer.")]
        back = self._redirect_uri(oauth.issuer_hash(found.issuer))
        if "S256" not in found.code_challenge_methods_supported:
            fix = "MCP requires it, so ask whoever runs that server."
            return [Finding("", "failed", f"{found.issuer} does not offer PKCE with S256. {fix}")]
        if not (server.client_id or found.registration_endpoint):
            fix = (
                f"{found.issuer} does not register clients by itself. Register one there with the "
                f"redirect URI {back}, and set client_id, client_secret and issuer in mcp.{name}."
            )
            return [Finding("", "failed", fix)]
        return [Finding("", "ok", f"It signs in at {found.issuer}, with the redirect URI {back}.")]

    def _redirect_uri(self, issuer_hash: str) -> str:
        # Each issuer has its own, so that one cannot pass its code off as another's.
        return f"{self.public_url}/connect/{issuer_hash}/callback"

    def _settings(self, name: str) -> oauth.ServerSettings:
        server, client = self.servers[name], None
        if server.client_id and server.issuer:
            client = oauth.RegisteredClient(
                issuer=server.issuer,
                client_id=server.client_id,
                client_secret=_reveal(server.client_secret),
            )
        return oauth.ServerSettings(client=client, issuer=server.issuer, scopes=server.scopes)


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


@value_class
class _SdkStore:
    """Stores one account's secrets for the SDK, and notes each token for redaction."""

    account: Account
    store: Store
    vault: Vault
    secrets: LiveSecrets

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        text = self.vault.open(await GRANTS.read(self.store, self._name(key)))
        self._note(key, text)
        return text

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        self._note(key, value)
        name, holder, server = self._name(key), self.account.holder, self.account.server
        stored = await GRANTS.read(self.store, name)
        if self.vault.open(stored) != expected:
            return False
        put = value and self.vault.put(GRANTS, name, value, person=holder, server=server, ttl=ttl)
        try:
            await self.store.commit([stored.unchanged(), put or GRANTS.drop(name)])
        except Conflict:
            return False
        return True

    def _name(self, key: oauth.StoreKey) -> str:
        return f"{self.account}/{TOKENS if key.kind == TOKENS else key}"

    def _note(self, key: oauth.StoreKey, text: str | None) -> None:
        if key.kind != TOKENS or not text:
            return
        if tokens := oauth.StoredTokens.model_validate_json(text).tokens:
            client_secret = tokens.client.client_secret if tokens.client else None
            self.secrets.add(tokens.access_token, tokens.refresh_token, client_secret)
