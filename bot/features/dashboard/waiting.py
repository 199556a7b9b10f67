"""Reads the page of what waits for a person, or never reached one."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from trunkline.bindings.delivery import DeliveryId, person_id
from trunkline.bot.engine.posts import UNDELIVERED_POSTS, Addressed
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.places import chat_at, chat_of
from trunkline.bot.features.dashboard.viewer import Viewer
from trunkline.bot.operations.web_access import Sight
from trunkline.bot.services.approvals import ApprovalRequest
from trunkline.bot.services.services import Services
from trunkline.bot.services.workflows import WORKFLOWS, Unfinished

T = TypeVar("T")

_PAGE = 50


class Waiting:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._approvals = services.approvals
        self._redact = services.redact
        self._cards_to = services.config.tables.approvals.places.values()

    async def page(self, asked: Parameters) -> dict[str, object]:
        viewer, number = asked.viewer, asked.number("page", 1, 1000)
        shown = slice((number - 1) * _PAGE, number * _PAGE)
        requests = await _seen(viewer, await self._approvals.waiting(), request_sight)
        unfinished = [each.value async for each in WORKFLOWS.scan(self._store) if each.value]
        workflows = await _seen(viewer, sorted(unfinished, key=lambda it: it.at), _workflow_sight)
        replies = [  # their texts may be long, so only those of this page are kept
            (each.value.at, each.name)
            async for each in UNDELIVERED_POSTS.scan(self._store)
            if each.value and await reply_sight(viewer, each.value) != "nothing"
        ]
        keys = [key for _, key in sorted(replies, reverse=True)[shown]]
        found = await self._store.get([UNDELIVERED_POSTS.key(key) for key in keys])
        return {
            "requests": [await self._request(viewer, *each) for each in requests[shown]],
            "request_count": len(requests),
            "workflows": [(each, await may_stop(viewer, each)) for each, _ in workflows[shown]],
            "workflow_count": len(workflows),
            "replies": [
                await self._reply(viewer, key, reply)
                for key in keys
                if (reply := UNDELIVERED_POSTS.find(found, key).value)
            ],
            "reply_count": len(replies),
            "number": number,
            "more": max(len(requests), len(workflows), len(replies)) > shown.stop,
        }

    async def _request(
        self, viewer: Viewer, request: ApprovalRequest, sight: Sight
    ) -> dict[str, object]:
        at_card = any([await viewer.is_in(chat_at(each)) for each in request.places])
        is_own = viewer.person == request.origin.person
        return {
            "request": request,
            "asked": self._asked(request) if sight == "words" else None,
            "has_page": not request.held and await viewer.sight(request.ask.session) != "nothing",
            "may_approve": at_card and request.ask.type in ("approval", "budget"),
            "may_deny": at_card or (is_own and sight == "words"),
        }

    def _asked(self, request: ApprovalRequest) -> str:
        ask = request.ask
        if request.private_arguments:
            how = f"Those who may decide can see them with /approve {ask.id} show."
            return f"{self._redact(ask.question)}\nIts arguments are private. {how}"
        if request.held:
            return self._redact(ask.question)
        if ask.type != "approval":
            return "\n".join([ask.question, *(f"• {option}" for option in ask.options)])
        return conceal_json(ask.arguments, self._redact)

    async def _reply(self, viewer: Viewer, key: str, reply: Addressed) -> dict[str, object]:
        """Describe a reply. The token reads no private one, and none that may be such a card."""
        to = str(DeliveryId(reply.adapter, reply.place.channel, thread=reply.place.thread))
        if viewer.person:
            is_shown = await reply_sight(viewer, reply) == "words"
        else:
            cards = (replace(DeliveryId.parse(each), user=None) for each in self._cards_to)
            is_private = reply.post.private or reply.place.direct or to in map(str, cards)
            is_open = not is_private and await viewer.sight(to) == "words"
            is_shown = is_open or viewer.reads_direct_chats
        text = reply.post.with_ids(reply.post.text) if is_shown else None
        channel = DeliveryId.parse(to).channel_id
        return {"key": key, "to": channel, "text": text, "reply": reply}


async def request_sight(viewer: Viewer, request: ApprovalRequest) -> Sight:
    """Let a person read a request if they can read its card, or the turn that it came of."""
    origin, home = request.origin, await viewer.sight_of(chat_at(request.origin))
    if not viewer.person:
        is_private = request.is_by_code and request.asked_in.place and request.asked_in.place.direct
        is_hidden = is_private and not viewer.reads_direct_chats
        return "outline" if is_hidden else await viewer.sight(request.ask.session)
    if "words" in [await viewer.sight_of(chat_at(each)) for each in request.places]:
        return "words"
    # Only its card shows what a workflow asks, or what a slash command held.
    is_card_only = request.is_by_code or (request.held and origin.person != viewer.person)
    return "outline" if is_card_only and home == "words" else home


async def reply_sight(viewer: Viewer, reply: Addressed) -> Sight:
    """Let a person read a reply if they could have read it on the platform."""
    if reply.post.private and not reply.place.direct:
        if reply.place.user and viewer.person == person_id(reply.adapter, reply.place.user):
            return "words"
        sight: Sight = "outline" if viewer.owns(reply.adapter) else "nothing"
    else:
        sight = await viewer.sight_of(chat_of(reply.adapter, reply.place))
    return "outline" if sight == "nothing" and reply.person == viewer.person else sight


async def may_stop(viewer: Viewer, workflow: Unfinished) -> bool:
    """Say whether they could type `/stop` with its ID. The command then judges their role."""
    return viewer.person == workflow.origin.person or await viewer.is_in(chat_at(workflow.origin))


async def _workflow_sight(viewer: Viewer, workflow: Unfinished) -> Sight:
    is_own = viewer.person == workflow.origin.person
    return "outline" if is_own else await viewer.sight_of(chat_at(workflow.origin))


async def _seen(
    viewer: Viewer, rows: Iterable[T], sight: Callable[[Viewer, T], Awaitable[Sight]]
) -> list[tuple[T, Sight]]:
    return [(row, seen) for row in rows if (seen := await sight(viewer, row)) != "nothing"]
