"""Finds sessions, and says how they stand and which replies were lost. It never reads a log."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from decimal import Decimal
from typing import Any

from trunkline.adapters.platforms import PLATFORMS, spell_id
from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.errors import BindingError, nearest, shortened
from trunkline.bindings.levels import Position
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.engine.posts import UNDELIVERED_POSTS
from trunkline.bot.engine.redaction import conceal, conceal_json
from trunkline.bot.engine.work import CommandLine, Work, workflow_of
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.submitting import key_of
from trunkline.bot.services.budgets.accounts import SPENT, UNPRICED, session_account
from trunkline.bot.services.budgets.money import to_dollars
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import (
    PAUSED,
    RESTARTS,
    SETUPS,
    SUMMARIES,
    SessionStatus,
    Setup,
    Summary,
    is_lane_of,
)
from trunkline.bot.store.protocol import Queued

_MAX_ID = 500
_FORMS = "Write a session ID (slack:C01@2), a delivery ID (slack:C01) or a plain name (nightly)."
_FIRST_WORDS = 80
_PAGE = 500


class NoSuchSession(BadCommand):
    """The ID is well formed, and nothing is stored under it."""


class _Flat:
    __slots__ = ()

    def as_json(self: Any) -> dict[str, object]:
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        return {name: v.isoformat() if isinstance(v, datetime) else v for name, v in values}


@value_class(kw_only=True)
class Row(_Flat):
    """Describes one session in a list."""

    id: str
    status: SessionStatus
    agent: str
    revision: int | None
    model: str
    title: str
    tokens: int
    cost: Decimal | None
    """US dollars, with its subagents'. None if a call had no price, and for a subagent itself."""
    updated: datetime


@value_class(kw_only=True)
class QueuedWork(_Flat):
    """Describes an item of the inbox that a session has not finished."""

    key: str
    kind: str
    person: str
    text: str
    """Its first words."""
    started: bool


@value_class(kw_only=True)
class Pending(_Flat):
    """Describes an approval or a question that a session, or a subagent of it, waits for."""

    id: str
    type: str
    session: str
    person: str
    tool: str
    arguments: str
    expires: datetime


@value_class
class Details:
    row: Row
    queued: Sequence[QueuedWork]
    pending: Sequence[Pending]

    def as_json(self) -> dict[str, object]:
        return {
            **self.row.as_json(),
            "queued": [each.as_json() for each in self.queued],
            "pending": [each.as_json() for each in self.pending],
        }


@value_class(kw_only=True)
class Undelivered:
    at: datetime
    to: str
    direct: bool
    person: str
    why: str
    text: str


class SessionReader:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = services.sessions
        self._approvals = services.approvals
        self._redact = services.redact
        self._adapters = services.config.adapters
        self._zone = services.config.tables.bot.zone

    async def find(self, typed: str, *, must_exist: bool) -> SessionId:
        """Find the session that an ID means. A conversation's ID means its current session.

        A session exists once it has a log, or a message that waits for it. Without `must_exist`, a
        conversation's current session is returned even if it has neither; no other can be created.
        """
        typed = spell_id(typed.strip(), self._adapters)
        if not 0 < len(typed) <= _MAX_ID or not typed.isprintable():
            raise BindingError(f"An ID has 1 to {_MAX_ID} printable characters. {_FORMS}")
        position = Position.parse(typed)
        if not (delivery := position.delivery):
            raise BindingError(f"{typed} names a binding level. {_FORMS}")
        session = current = await self._current(delivery)
        if position.session:
            session = SessionId(delivery, position.session, SessionId.parse(typed).path)
        if await self._sessions.summary(str(session)):
            return session
        if session == current and await self._turns(delivery):
            return session
        if not workflow_of(str(session)):  # only the bot makes those, and no adapter has them
            self.check_adapter(delivery)
            if session == current and not must_exist:
                return session
        hint = "`trunkline session list` shows those there are. Letter case matters in an ID."
        if others := await self.ids(f"{delivery}@"):
            hint = nearest(str(session), others)
        raise NoSuchSession(f"There is no session {session}. {hint}")

    @property
    def adapters(self) -> list[str]:
        """The names that an ID may start with."""
        return [*(self._adapters or PLATFORMS), TERMINAL]

    def check_adapter(self, delivery: DeliveryId) -> None:
        if (name := delivery.adapter) and name not in self.adapters:
            raise BindingError(f"There is no adapter {name}. {nearest(name, self.adapters)}")

    async def ids(self, prefix: str, after: str = "", limit: int = _PAGE) -> list[str]:
        """List the first IDs that start with `prefix`, in order."""
        return list(await self._summaries(prefix, after, limit))

    async def rows(self, ids: Sequence[str]) -> list[Row]:
        """Describe those of these sessions that exist, in the same order."""
        found = await self._store.get([SUMMARIES.key(id) for id in ids])
        return await self._rows({id: it for id in ids if (it := SUMMARIES.find(found, id).value)})

    async def details(self, session: SessionId) -> Details:
        id = str(session)
        (row,) = await self._rows({id: await self._sessions.summary(id) or Summary()})
        return Details(row, await self._queued(session), await self._pending(id))

    async def undelivered(self) -> AsyncGenerator[Undelivered]:
        """Yield the last week's replies that no platform would take, in no particular order."""
        async for stored in UNDELIVERED_POSTS.scan(self._store):
            if reply := stored.value:
                place = reply.place
                yield Undelivered(
                    at=datetime.fromtimestamp(reply.at, self._zone),
                    to=str(DeliveryId(reply.adapter, place.channel, thread=place.thread)),
                    direct=place.direct,
                    person=reply.person,
                    why=reply.failure,
                    text=conceal(reply.post.with_ids(reply.post.text), self._redact),
                )

    async def _summaries(self, prefix: str, after: str, limit: int) -> dict[str, Summary]:
        page = await self._store.scan(SUMMARIES.key(prefix), after and SUMMARIES.key(after), limit)
        return {key.removeprefix(SUMMARIES.prefix): SUMMARIES.decode(page[key]) for key in page}

    async def _rows(self, summaries: Mapping[str, Summary]) -> list[Row]:
        """Read all else that these sessions' rows show in one step."""
        keys: set[str] = set()
        titles = self._sessions.titles
        for id in summaries:
            conversation, account = SessionId.parse(id).conversation, session_account(id).key
            keys |= {SETUPS.key(id), PAUSED.key(conversation), RESTARTS.key(conversation)}
            keys |= {SPENT.key(account), UNPRICED.key(account)}
            keys |= {titles.key(id)} if titles else set()
        found = await self._store.get(list(keys))
        return [
            Row(
                id=id,
                status=_status(SessionId.parse(id), summary, found),
                agent=summary.agent,
                revision=_revision(SETUPS.find(found, id).value, summary),
                model=summary.model,
                title=conceal((titles and titles.find(found, id).value) or "", self._redact),
                tokens=summary.tokens,
                cost=_cost(id, found),
                updated=datetime.fromtimestamp(int(summary.updated), self._zone),
            )
            for id, summary in summaries.items()
        ]

    async def _current(self, delivery: DeliveryId) -> SessionId:
        return SessionId(delivery, await self._sessions.current(str(delivery)))

    async def _turns(self, delivery: DeliveryId) -> list[Queued]:
        return [q for q in await self._store.queued(str(delivery)) if q.item.queue == "turn"]

    async def _queued(self, session: SessionId) -> list[QueuedWork]:
        current, queued = str(await self._current(session.delivery)), []
        for each in await self._turns(session.delivery):
            work = Work.decode(each.item.body)
            target = getattr(work.payload, "session", None) or current
            # Work in a lane outside the conversation holds up none of its turns.
            in_its_lanes = is_lane_of(session.conversation, each.item.lane)
            if not (in_its_lanes and is_within(target, str(session))):
                continue
            words = " ".join(conceal(_words(work.payload), self._redact).split())
            queued.append(
                QueuedWork(
                    key=key_of(each, work),
                    kind=work.payload.kind,
                    person=work.origin.person,
                    text=shortened(words, _FIRST_WORDS),
                    started=each.begun,
                )
            )
        return queued

    async def _pending(self, id: str) -> list[Pending]:
        return [
            Pending(
                id=request.ask.id,
                type=request.ask.type,
                session=request.ask.session,
                person=request.ask.person,
                tool=request.ask.tool,
                arguments=conceal_json(request.ask.arguments, self._redact),
                expires=datetime.fromtimestamp(int(request.expires), self._zone),
            )
            for request in await self._approvals.waiting()
            if is_within(request.ask.session, id)
        ]


def is_within(session: str, ancestor: str) -> bool:
    """Say whether it is that session, or a subagent's at any depth under it."""
    return f"{session}/".startswith(f"{ancestor}/")


def _status(session: SessionId, summary: Summary, found: Mapping[str, bytes]) -> SessionStatus:
    """Show an interruption on the current session and on whatever was running, and no other."""
    if PAUSED.find(found, session.conversation).value is None:
        return summary.status
    restarts = RESTARTS.find(found, session.conversation).value or 0
    current = SessionId(session.delivery, restarts + 1)
    return "interrupted" if session == current or summary.status == "running" else summary.status


def _revision(setup: Setup | None, summary: Summary) -> int | None:
    """Give the revision that it is pinned to, or else that of its last turn."""
    pin = setup.pin if setup else None
    return pin[1] if pin and pin[0] == summary.agent else summary.revision


def _cost(id: str, found: Mapping[str, bytes]) -> Decimal | None:
    account = session_account(id).key
    if SessionId.parse(id).path or UNPRICED.find(found, account).value:
        return None
    return to_dollars(SPENT.find(found, account).value or 0)


def _words(payload: object) -> str:
    if isinstance(payload, CommandLine):
        return f"/{payload.name} {payload.arguments}"
    return "".join(getattr(payload, name, "") for name in ("text", "prompt", "command"))
