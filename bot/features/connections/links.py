"""Takes a sign-in from its private link to its grant. Each step is stored, so any replica may
do the next."""

import logging
import secrets
from dataclasses import replace
from typing import Literal

from mcp.client import oauth

from trunkline.adapters.markdown import escape
from trunkline.agents.log.codec import Codec
from trunkline.bindings.values import value_class
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.private import privately
from trunkline.bot.engine.redaction import CONNECT
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.features.connections.grants import Account, Grants
from trunkline.bot.features.connections.records import BOT, CODES, FLOWS, GRANTS, LINKS, Sealed
from trunkline.bot.operations.web_access import hashed, is_same
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import Record, Stored
from trunkline.bot.store.writes import SHARED, Put, Write

logger = logging.getLogger(__name__)

_GONE = "This has been used, or has expired. Say /connect in the chat to start again."


@value_class(kw_only=True)
class SignIn:
    """Says who is connecting which account, and how far they have come."""

    origin: Origin
    account: Account
    challenge: str = ""
    """The server's refusal that led to it, as JSON. It may name scopes."""
    browser: str = ""
    """The cookie of the browser that used the link."""
    callback: str = ""
    """Where the authorisation server sent that browser."""

    @property
    def who(self) -> str:
        """The person, with their ID, since people choose their own names."""
        name, person = self.origin.name, self.origin.person
        return person if name in ("", person) else f"{name} ({person})"


_SIGN_IN = Codec[SignIn](SignIn)


@value_class(kw_only=True)
class Connected:
    """Follows a new grant: the server's tools are listed, and the turns that waited carry on."""

    kind: Literal["connected"] = "connected"
    account: Account


class Links:
    """Its methods raise `BadCommand` or `Refused` with a sentence for whoever is signing in."""

    def __init__(self, services: Services, grants: Grants) -> None:
        self._access = services.access
        self._platforms = services.platforms
        self._redact = services.redact
        self._store = services.store
        self._grants = grants

    async def require_right(self, origin: Origin, account: Account) -> None:
        """Refuse someone who may not make or remove this grant."""
        if account.holder == BOT:
            deed = f"connect or disconnect {account.server}, which the whole bot uses"
            await self._access.require_owner_of(origin, None, deed)
        elif origin.person in self._access.programs:
            raise Refused(f"{origin.person} is a program, and has no account of its own.")
        else:
            await self._access.require(origin, "member", f"connect {account.server}")

    async def send(
        self, origin: Origin, account: Account, key: str, challenge: str = ""
    ) -> list[Write]:
        """Make the writes that store a new link, and show it to the person alone."""
        origin = replace(origin, name=await self._access.name(origin))
        token, server = secrets.token_hex(24), account.server
        whose = "the bot's" if account.holder == BOT else "your"
        text = (
            f"Connect {whose} {escape(server)} account: <{self._grants.public_url}{CONNECT}{token}>"
            "\n\nThis link is yours alone, so do not pass it on. It works once, for 10 minutes. "
            f"`/connect {server}` gives a new one."
        )
        sign_in = SignIn(origin=origin, account=account, challenge=challenge)
        return [
            self._put(LINKS, token, sign_in),
            *privately(origin, self._platforms.get(origin.adapter), key, Post(text=text)),
        ]

    async def look_at(self, token: str) -> SignIn:
        """Say whose link this is, without using it up."""
        return (await self._read_link(token))[1]

    async def begin(self, token: str, browser: str) -> str:
        """Use a link up, and return the address at which this browser is to sign in."""
        stored, sign_in = await self._read_link(token)
        challenge = None
        if sign_in.challenge:
            challenge = oauth.Challenge.model_validate_json(sign_in.challenge)
        try:
            auth = self._grants.auth(sign_in.account)
            request = await auth.start_authorization(challenge, session_id=browser)
        except oauth.OAuthError as error:
            await self._store.commit([self._failure(sign_in, str(error))])
            raise BadCommand(
                f"I could not start a sign-in to {sign_in.account.server}. Try this link again "
                "soon. An owner can find the cause with `trunkline doctor`."
            ) from None
        flow = self._put(FLOWS, request.state, replace(sign_in, browser=browser))
        await self._store.commit([*stored.drop(), flow])
        return request.url

    async def come_back(self, state: str, browser: str, callback: str) -> tuple[SignIn, str]:
        """Take the authorisation server's answer. Return the code to type, if one is needed."""
        stored, sign_in = await self._read(FLOWS, state)
        if not is_same(sign_in.browser, browser):
            # It ends here, or whoever began it could finish it with this person's answer.
            failure = self._failure(sign_in, "Another browser came back from the sign-in")
            await self._store.commit([*stored.drop(), failure])
            raise Refused(
                "This sign-in began in another browser, so nothing was connected. If somebody "
                "sent it to you, tell an owner of the bot. Say /connect in the chat for your own."
            )
        sign_in = replace(sign_in, callback=callback)
        if self._grants.servers[sign_in.account.server].confirm:
            code = secrets.token_hex(4)
            await self._store.commit([*stored.drop(), self._put(CODES, code, sign_in)])
            return sign_in, code
        await self._finish(stored, sign_in)
        return sign_in, ""

    async def confirm(self, origin: Origin, code: str) -> None:
        """Finish a sign-in whose code has been typed, if its own person typed it."""
        stored, sign_in = await self._read(CODES, code.lower())
        if sign_in.origin.person != origin.person:
            failure = self._failure(sign_in, f"{origin.person} typed its code")
            await self._store.commit([*stored.drop(), failure])
            raise Refused(
                f"That code came from the link of {sign_in.who}, who would have got the use of "
                "your account. Nothing was connected. Say /connect for a link of your own."
            )
        await self._finish(stored, sign_in)

    async def forget(self, account: Account, person: str) -> list[Write]:
        """Make the writes that remove what is left of an account, and its unfinished sign-ins."""
        found = [each async for each in GRANTS.scan(self._store, f"{account}/")]
        for record in (LINKS, FLOWS, CODES):
            found += [
                each
                async for each in record.scan(self._store)
                if each.value and each.value.server == account.server
                if account.holder == BOT or each.value.person == person
            ]
        return [each.record.drop(each.name) for each in found]

    async def _finish(self, stored: Stored[Sealed], sign_in: SignIn) -> None:
        """Exchange the code for tokens. After a crash, the same request finishes the rest."""
        origin, account = sign_in.origin, sign_in.account
        try:
            await self.require_right(origin, account)
            auth = self._grants.auth(account)
            await auth.finish_authorization(sign_in.callback, session_id=sign_in.browser)
        except (oauth.OAuthError, Refused) as error:
            await self._store.commit([*stored.drop(), self._failure(sign_in, str(error))])
            raise BadCommand(
                f"Nothing was connected. {self._redact(str(error)).rstrip('.')}. "
                f"Say /connect {account.server} in the chat to try again."
            ) from None
        work = Work(replace(origin, pool=SHARED, collect=None), Connected(account=account))
        await self._store.commit(
            [
                *stored.drop(),
                audited(origin, "connect", account.label),
                work.enqueue("control", f"connection/{account}", stored.name),
            ]
        )

    def _failure(self, sign_in: SignIn, reason: str) -> Write:
        subject = self._redact(f"{sign_in.account.label} failed: {reason}")
        logger.warning("Connecting %s", subject)
        return audited(sign_in.origin, "connect", subject)

    def _put(self, record: Record[Sealed], secret: str, sign_in: SignIn) -> Put:
        text, person = _SIGN_IN.encode(sign_in).decode(), sign_in.origin.person
        return self._grants.vault.put(
            record, hashed(secret), text, person=person, server=sign_in.account.server
        )

    async def _read_link(self, token: str) -> tuple[Stored[Sealed], SignIn]:
        """Read a link, unless its person has lost the right to use it since it was sent."""
        stored, sign_in = await self._read(LINKS, token)
        await self.require_right(sign_in.origin, sign_in.account)
        return stored, sign_in

    async def _read(self, record: Record[Sealed], secret: str) -> tuple[Stored[Sealed], SignIn]:
        stored = await record.read(self._store, hashed(secret))
        if not (text := self._grants.vault.open(stored)):
            raise BadCommand(_GONE)
        return stored, _SIGN_IN.decode(text.encode())
