"""Offers the tools of a server with `oauth`, and makes each call on its asker's grant.

A server lists its tools only to someone who has signed in. So the list is kept in the store, the
same for every speaker, beside one tool of ours with which the model can have somebody sign in.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import NoReturn

from mcp import types
from mcp.client import oauth
from mcp.shared.exceptions import SessionNotFoundError

from trunkline.agents.asks import Suspended, decision
from trunkline.agents.log.codec import Codec
from trunkline.agents.mcp.connection import MAX_TOOLS, Connection
from trunkline.agents.mcp.pool import Line, Pool
from trunkline.agents.mcp.server import failure_of, spec_of, to_output
from trunkline.agents.mcp.settings import SIGN_IN, wire_names
from trunkline.agents.models.protocol import JsonObject, ToolSpec
from trunkline.agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from trunkline.agents.turn import CallContext
from trunkline.bindings.values import value_class
from trunkline.bot.chat.tools import Caller
from trunkline.bot.engine.posts import digest, plain, reply
from trunkline.bot.engine.private import private_places
from trunkline.bot.engine.work import Work
from trunkline.bot.features.connections.grants import Account, Grant, Grants
from trunkline.bot.features.connections.records import BOT, LISTS
from trunkline.bot.features.connections.waiting import Needed
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import retry_conflicts

logger = logging.getLogger(__name__)

_STEADY_SECONDS = 3600
"""How long a tool's description stands, so that people who are shown different ones share one."""
_UNSEEN_SECONDS = 7 * 86400
"""How long a tool stays that nobody is shown any more."""
_WHY = {
    "none": "",
    "connected": "The server no longer accepts the last sign-in for this. ",
    "expired": "The last sign-in has expired or was revoked. ",
    "unreadable": "The last sign-in is lost: the bot's key or the server's address has changed. ",
}


@value_class
class _Known:
    spec: ToolSpec
    seen: float


_LIST = Codec[dict[str, _Known]](dict[str, _Known])


def _merged(
    known: Mapping[str, _Known], listed: Sequence[ToolSpec], now: float
) -> dict[str, _Known]:
    """Add one holder's list to what is known. A server may show other people other tools."""
    merged = {name: each for name, each in known.items() if now - each.seen < _UNSEEN_SECONDS}
    for spec in listed:
        if spec.name not in merged or now - merged[spec.name].seen > _STEADY_SECONDS:
            merged[spec.name] = _Known(spec, now)
    return dict(sorted(merged.items(), key=lambda item: -item[1].seen)[:MAX_TOOLS])


class Tools:
    def __init__(self, services: Services, grants: Grants, pool: Pool) -> None:
        self._all_names = tuple(services.config.tables.mcp)
        self._folder = services.config.folder
        self._platforms = services.platforms
        self._store = services.store
        self._grants = grants
        self._pool = pool
        self._built: dict[str, tuple[bytes, list[Tool]]] = {}
        """Each server's tools, with the stored list that they were made from."""

    async def of(self, server: str) -> Sequence[Tool]:
        data = await LISTS.get(self._store, self._list_name(server)) or b"{}"
        if server not in self._built or self._built[server][0] != data:
            self._built[server] = data, self._build(server, _LIST.decode(data))
        return self._built[server][1]

    async def learn(self, account: Account) -> None:
        """Ask the server for its tools, and store them. If it does not say, the log has why."""
        try:
            async with self._line(account) as line:
                await self._remember(account.server, line)
        except (ToolError, oauth.OAuthError) as error:
            logger.warning("MCP server %s did not list its tools: %s", account.server, error)

    def _build(self, server: str, known: Mapping[str, _Known]) -> list[Tool]:
        offered = [name for name in known if self._grants.servers[server].offers(name)]
        names = wire_names(server, {*offered, SIGN_IN}, self._all_names)
        tools = {
            name: Tool(
                spec=replace(known[name].spec, name=names[name]),
                run=partial(self._call, server, name),
                default="ask",
            )
            for name in offered
        }
        # It stays once the others are known, since a call to it may still be waiting.
        about = (
            f"Has the user sign in to {server}. Its other tools do that themselves when needed."
            if known
            else f"Call this first for anything to do with {server}. It has the user sign in, "
            "and you then get that service's tools."
        )
        spec = ToolSpec(names[SIGN_IN], about, {"type": "object", "properties": {}})
        sign_in = partial(self._sign_in, server, bool(known))
        tools[SIGN_IN] = Tool(spec=spec, run=sign_in, idempotent=True)
        return list(tools.values())

    async def _sign_in(
        self, server: str, is_listed: bool, arguments: JsonObject, context: ToolContext
    ) -> ToolOutput:
        assert isinstance(context, CallContext)
        account, grant = await self._grant_for(server, context)
        if grant.state == "connected" and is_listed:
            return ToolOutput(f"{server} is connected. Carry on with its tools.")
        # Even with a grant: only a turn that is taken up again gets new tools.
        await self._wait(context, account, None if grant.state == "connected" else grant)

    async def _call(
        self, server: str, tool: str, arguments: JsonObject, context: ToolContext
    ) -> ToolOutput:
        assert isinstance(context, CallContext)
        account, grant = await self._grant_for(server, context)
        if grant.state != "connected":
            await self._wait(context, account, grant)
        caller = Caller.of(context)
        origin = caller.origin
        try:
            result = await self._send(caller, account, tool, arguments)
        except oauth.AuthorizationRequiredError as error:  # the SDK raises it only if nothing ran
            caller.job.add(audited(origin, "connect", f"{account.label} lapsed: {error.reason}"))
            grant = await caller.job.retry_while_unavailable(partial(self._grants.read, account))
            challenge = error.challenge.model_dump_json() if error.challenge else ""
            await self._wait(context, account, grant, challenge)
        except oauth.OAuthError as error:
            logger.warning("The connection to %s failed: %s", account.label, error)
            raise ToolError(
                f"The sign-in to {server} could not be renewed or used, so nothing was run. "
                f"It is kept. Try again later. ({error})"
            ) from None
        if account.holder != BOT and origin.place and not origin.place.direct:
            who = await caller.access.name(origin)
            note = f"I am using the {server} account of {who}. Others here will see the result."
            caller.job.add(*reply(origin, f"{origin.key}/shared/{server}", plain(note)))
        return await asyncio.to_thread(to_output, result)

    async def _send(
        self, caller: Caller, account: Account, tool: str, arguments: JsonObject
    ) -> types.CallToolResult:
        server = account.server
        for _ in range(2):
            async with self._line(account) as line:
                await caller.job.retry_while_unavailable(partial(self._remember, server, line))
                try:
                    return await line.connection.call(tool, arguments)
                except SessionNotFoundError:  # refused at the door, so it is safe to send again
                    line.retire()
                except oauth.OAuthError:
                    line.retire()
                    raise
                except Exception as error:
                    settings, reason = self._grants.servers[server], line.connection.describe(error)
                    raise failure_of(server, settings, error, reason) from None
        raise ToolError(f"The MCP server {server} keeps ending its session. Nothing was run.")

    async def _grant_for(self, server: str, context: CallContext) -> tuple[Account, Grant]:
        caller = Caller.of(context)
        origin = caller.origin
        account = self._grants.account(server, origin.person)
        if account.holder in caller.access.programs:
            caller.job.add(audited(origin, "refuse", f"{account.label}, which is a program"))
            raise ToolError(
                f"{server} works only with a person's own account, and {origin.person} is a "
                "program, which has none. Nothing was run."
            )
        return account, await caller.job.retry_while_unavailable(
            partial(self._grants.read, account)
        )

    async def _wait(
        self, context: CallContext, account: Account, unfit: Grant | None, challenge: str = ""
    ) -> NoReturn:
        """Suspend the call until there is a grant other than `unfit`. A call waits only once."""
        caller, server = Caller.of(context), account.server
        job, origin = caller.job, caller.origin
        is_program = origin.person in caller.access.programs
        if account.holder == BOT:
            words = f"An owner has to connect {server}, with /connect {server}. Then I carry on."
            can_wait = bool(origin.place) and not is_program
        else:
            words = f"I need your {server} account. Open the link that I send you, and I carry on."
            if origin.place and not origin.place.direct:
                words += " Others here will see the result."
            can_wait = bool(private_places(origin, self._platforms.get(origin.adapter)))
        if not can_wait:
            who = "An owner" if account.holder == BOT else "The user"
            raise ToolError(
                f"{server} is not connected, so nothing was run. {who} has to say "
                f"/connect {server} to the bot, in a direct chat."
            )
        try:
            question = _WHY[unfit.state if unfit else "none"] + words
            decided = await decision(context, "action", question=question, subjects=[server])
        except Suspended as suspended:
            ask = suspended.asks[0].id
            needed = Needed(
                account=account,
                ask=ask,
                turn=job.lease.number,
                refused=unfit.version if unfit else "",
                challenge=challenge,
            )
            work = Work(replace(origin, collect=None), needed)
            job.add(work.enqueue("control", f"connection/{ask}", ask))
            raise
        if decided.approved:
            raise ToolError(
                f"{server} is down, or does not accept the new sign-in. Nothing was run."
            )
        raise ToolError(f"{server} was not connected, so nothing was run. {decided.text}".strip())

    def _line(self, account: Account) -> AbstractAsyncContextManager[Line]:
        def connection() -> Connection:
            server, auth = account.server, self._grants.auth(account)
            return Connection(server, self._grants.servers[server], self._folder, auth)

        return self._pool.use(account, connection)

    async def _remember(self, server: str, line: Line) -> None:
        """Store what the connection has listed since this was last done."""

        async def merge() -> None:
            stored = await LISTS.read(self._store, self._list_name(server))
            known = _LIST.decode(stored.value or b"{}")
            if (merged := _merged(known, specs, time.time())) != known:
                await self._store.commit(stored.put(_LIST.encode(merged)))

        if line.news is not None:
            specs = [spec_of(each.name, each) for each in line.news]
            await retry_conflicts(merge)
            line.news = None

    def _list_name(self, server: str) -> str:
        return f"{server}/{digest(self._grants.servers[server].url)}"
