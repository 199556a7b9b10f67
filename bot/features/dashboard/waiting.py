"""Reads the page of what waits for a person, or never reached one."""

from dataclasses import replace
from heapq import nlargest

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.sessions import SessionReader, Undelivered
from trunkline.bot.operations.web_access import DirectChats
from trunkline.bot.services.approvals import ApprovalRequest
from trunkline.bot.services.services import Services

_PAGE = 50


class Waiting:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._approvals = services.approvals
        self._redact = services.redact
        self._sessions = SessionReader(services)
        self._cards_to = services.config.tables.approvals.places.values()
        self._direct_chats = DirectChats(services.config)

    async def page(self, asked: Parameters) -> dict[str, object]:
        number = asked.number("page", 1, 1000)
        start, end = (number - 1) * _PAGE, number * _PAGE
        requests = await self._approvals.waiting()
        newest: list[Undelivered] = []
        count = 0
        async for reply in self._sessions.undelivered():
            count += 1
            newest.append(self._reply(reply))
            if len(newest) > 2 * end:
                newest = nlargest(end, newest, key=lambda each: each.at)
        return {
            "requests": [self._request(each) for each in requests[start:end]],
            "request_count": len(requests),
            "replies": nlargest(end, newest, key=lambda each: each.at)[start:],
            "reply_count": count,
            "number": number,
            "more": max(len(requests), count) > end,
        }

    def _request(self, request: ApprovalRequest) -> tuple[ApprovalRequest, str | None]:
        """Pair a request with what it asks, or with None if that is hidden."""
        ask = request.ask
        if self._direct_chats.hides(ask.session):
            return request, None
        if request.held:
            return request, self._redact(ask.question)
        if ask.type != "approval":
            return request, "\n".join([ask.question, *(f"• {option}" for option in ask.options)])
        return request, conceal_json(ask.arguments, self._redact)

    def _reply(self, reply: Undelivered) -> Undelivered:
        """Hide a reply to a direct chat, or to a place where direct chats' cards go."""
        cards = (replace(DeliveryId.parse(to), user=None) for to in self._cards_to)
        is_card = reply.to in map(str, cards)
        is_private = reply.direct or is_card or self._direct_chats.hides(reply.to)
        hidden = is_private and not self._direct_chats.are_shown
        return replace(reply, direct=bool(hidden), text="" if hidden else reply.text)
