"""How sessions stand, read from their summary rows and never from their logs."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.redaction import conceal, conceal_json
from trunkline.bot.engine.work import WORK, CommandLine, What
from trunkline.bot.operations.invoking import key_of
from trunkline.bot.services.budgets.accounts import session_account
from trunkline.bot.services.budgets.money import to_dollars
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import (
    PAUSED,
    RESTARTS,
    SETUP,
    SETUPS,
    SUMMARIES,
    SUMMARY,
    SessionStatus,
    Summary,
)

_FIRST_WORDS = 80


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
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


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedWork:
    """Something in the inbox that this session has not finished."""

    key: str
    kind: str
    person: str
    text: str
    """Its first words."""
    started: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Pending:
    """An approval or a question that this session, or a subagent of it, waits for."""

    id: str
    type: str
    session: str
    person: str
    tool: str
    arguments: str
    expires: datetime


@dataclass(frozen=True, slots=True)
class Details:
    row: Row
    queued: Sequence[QueuedWork]
    pending: Sequence[Pending]


async def list_sessions(
    parts: Services, filters: Sequence[Callable[[Row], bool]] = (), after: str = ""
) -> AsyncGenerator[list[Row]]:
    """Pages of the rows that pass every filter, in the order of their IDs. No page is empty."""
    after = after and SUMMARIES + after
    while page := await parts.store.scan(SUMMARIES.prefix, after):
        after = next(reversed(page))
        summaries = {key.removeprefix(SUMMARIES.prefix): SUMMARY.decode(page[key]) for key in page}
        rows = await _rows(parts, summaries)
        if passed := [row for row in rows if all(passes(row) for passes in filters)]:
            yield passed


async def get_session(parts: Services, session: SessionId) -> Details:
    id = str(session)
    (row,) = await _rows(parts, {id: await parts.sessions.summary(id) or Summary()})
    return Details(row, await _queued(parts, session), await _pending(parts, id))


async def rows_of(parts: Services, ids: Sequence[str]) -> list[Row]:
    """The rows of those of these sessions that exist, in the same order."""
    keys = {id: SUMMARIES + id for id in ids}
    found = await parts.store.get(list(keys.values()))
    return await _rows(
        parts, {id: SUMMARY.decode(found[k]) for id, k in keys.items() if k in found}
    )


async def _rows(parts: Services, summaries: Mapping[str, Summary]) -> list[Row]:
    keys: set[str] = set()
    for id in summaries:
        conversation, account = id.partition("@")[0], session_account(id)
        keys |= {"title/" + id, SETUPS + id, PAUSED + conversation, RESTARTS + conversation}
        keys |= {account.spent, account.unpriced}
    found = await parts.store.get(list(keys))
    zone = parts.config.tables.bot.zone
    return [
        Row(
            id=id,
            status=_status(id, summary, found),
            agent=summary.agent,
            revision=_revision(id, summary, found),
            model=summary.model,
            title=conceal(found.get("title/" + id, b"").decode(), parts.kit.redact),
            tokens=summary.tokens,
            cost=_cost(id, found),
            updated=datetime.fromtimestamp(int(summary.updated), zone),
        )
        for id, summary in summaries.items()
    ]


def _status(id: str, summary: Summary, found: Mapping[str, bytes]) -> SessionStatus:
    """An interruption holds up the current session and whatever was running, and no other."""
    conversation = id.partition("@")[0]
    if PAUSED + conversation not in found:
        return summary.status
    current = f"{conversation}@{int(found.get(RESTARTS + conversation, 0)) + 1}"
    return "interrupted" if id == current or summary.status == "running" else summary.status


def _revision(id: str, summary: Summary, found: Mapping[str, bytes]) -> int | None:
    """The one that it is pinned to, or else that of its last turn."""
    pin = SETUP.decode(found[SETUPS + id]).pin if SETUPS + id in found else None
    return pin[1] if pin and pin[0] == summary.agent else summary.revision


def _cost(id: str, found: Mapping[str, bytes]) -> Decimal | None:
    account = session_account(id)
    if "/" in id or int(found.get(account.unpriced, 0)):
        return None
    return to_dollars(int(found.get(account.spent, 0)))


async def _queued(parts: Services, session: SessionId) -> list[QueuedWork]:
    conversation, id = str(session.delivery), str(session)
    current = f"{conversation}@{await parts.sessions.current(conversation)}"
    queued = []
    for each in await parts.store.queued(conversation):
        if each.item.queue != "turn":
            continue
        work = WORK.decode(each.item.body)
        target = getattr(work.what, "session", None) or current
        if work.payload.kind == "title" or not is_within(target, id):
            continue
        words = " ".join(conceal(_words(work.what), parts.kit.redact).split())
        queued.append(
            QueuedWork(
                key=key_of(each, work),
                kind=work.what.kind,
                person=work.origin.person,
                text=words if len(words) <= _FIRST_WORDS else f"{words[: _FIRST_WORDS - 1]}…",
                started=each.begun,
            )
        )
    return queued


def _words(what: What) -> str:
    if isinstance(what, CommandLine):
        return f"/{what.name} {what.arguments}"
    return "".join(getattr(what, name, "") for name in ("text", "prompt", "command"))


async def _pending(parts: Services, id: str) -> list[Pending]:
    return [
        Pending(
            id=request.ask.id,
            type=request.ask.type,
            session=request.ask.session,
            person=request.ask.person,
            tool=request.ask.tool,
            arguments=conceal_json(request.ask.arguments, parts.kit.redact),
            expires=datetime.fromtimestamp(int(request.expires), parts.config.tables.bot.zone),
        )
        for request in await parts.approvals.waiting()
        if is_within(request.ask.session, id)
    ]


def is_within(session: str, ancestor: str) -> bool:
    """Whether it is that session, or a subagent's at any depth under it."""
    return f"{session}/".startswith(f"{ancestor}/")
