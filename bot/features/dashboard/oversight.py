"""What waits for a person or never reached one, and the audit trail."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.config.load import Config
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.features.dashboard.query import Query
from trunkline.bot.operations.undelivered import Undelivered, undelivered
from trunkline.bot.operations.web_access import is_hidden
from trunkline.bot.services.approvals import ApprovalRequest
from trunkline.bot.services.audit import AuditRow, audit_trail
from trunkline.bot.services.services import Services

T = TypeVar("T")

_PAGE = 50
_WORDLESS = ("access", "approval", "bind", "budget", "cancel", "delete", "question", "revert")
"""The actions whose rows hold only IDs and settings. Another's may quote what was typed."""


async def waiting_page(parts: Services, query: Query) -> dict[str, object]:
    number = query.number("page", 1, 1000)
    start, end = (number - 1) * _PAGE, number * _PAGE
    requests = await parts.approvals.waiting()
    newest: list[Undelivered] = []
    count = 0
    async for reply in undelivered(parts):
        count += 1
        newest.append(_reply(parts.config, reply))
        if len(newest) > 2 * end:
            newest = _newest(newest)[:end]
    return {
        "requests": [_request(parts, each) for each in requests[start:end]],
        "request_count": len(requests),
        "replies": _newest(newest)[start:end],
        "reply_count": count,
        "number": number,
        "more": max(len(requests), count) > end,
    }


async def audit_page(parts: Services, query: Query) -> dict[str, object]:
    number = query.number("page", 1)
    rows = await _first(audit_trail(parts.store, skip=(number - 1) * _PAGE), _PAGE + 1)
    return {
        "rows": [_row(parts.config, row) for row in rows[:_PAGE]],
        "number": number,
        "more": len(rows) > _PAGE,
    }


async def _first(items: AsyncGenerator[T, None], count: int) -> list[T]:
    found: list[T] = []
    async with aclosing(items):
        async for item in items:
            found.append(item)
            if len(found) == count:
                break
    return found


def _newest(replies: list[Undelivered]) -> list[Undelivered]:
    return sorted(replies, key=lambda reply: reply.at, reverse=True)


def _request(parts: Services, request: ApprovalRequest) -> tuple[ApprovalRequest, str | None]:
    """With what is asked, or None if that is hidden."""
    ask = request.ask
    if is_hidden(parts.config, ask.session):
        return request, None
    if ask.type == "question":
        return request, "\n".join([ask.question, *(f"• {option}" for option in ask.options)])
    return request, conceal_json(ask.arguments, parts.kit.redact)


def _reply(config: Config, reply: Undelivered) -> Undelivered:
    """The cards of direct chats go to `approvals.to`, so what was bound there is hidden too."""
    tables = config.tables
    cards = tables.approvals.to and DeliveryId.parse(tables.approvals.to)
    is_card = cards and str(replace(cards, user=None)) == reply.to
    is_private = reply.direct or is_card or is_hidden(config, reply.to)  # a `to` may name a person
    hidden = is_private and not tables.dashboard.show_direct_chats
    return replace(reply, direct=bool(hidden), text="" if hidden else reply.text)


def _row(config: Config, row: AuditRow) -> AuditRow:
    if row.action in _WORDLESS or not is_hidden(config, row.where):
        return row
    return replace(row, subject="", before=None, after=None)
