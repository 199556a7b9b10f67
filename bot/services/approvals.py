"""Stores the requests that wait for a person, shows each as a card, and closes it once."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from trunkline.adapters.markdown import code_block, escape
from trunkline.adapters.messages import Button
from trunkline.agents.log.entries import Ask, Decided
from trunkline.agents.tools.tool import ToolError
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.config.tables import ApprovalsTable, Approver
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Post, plain, reply
from trunkline.bot.engine.work import WEEK, Expiry, Origin, Resume, Task, Work, place_of
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.access import Access
from trunkline.bot.services.audit import audited
from trunkline.bot.store.protocol import Records
from trunkline.bot.store.record import KEEP, SWEEP, Record, Stored
from trunkline.bot.store.writes import Enqueue, Withdraw, Write

EXPIRY_LANE = "expiry/"
CARD_CHARACTERS = 1200
"""With the words around it, a call of this size is one message on every platform."""

DECIDERS: dict[Approver, str] = {
    "admin": "an admin",
    "owner": "an owner",
    "requester": "the person who asked",
    "second_admin": "an admin other than the person who asked",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ApprovalRequest:
    """Holds an `Ask`, with all that it takes to resume its turn after a restart."""

    ask: Ask
    origin: Origin
    asked_in: Origin
    """`origin` with the card's place, if that is another."""
    session: str
    """The session to resume: the conversation's own, or a background task's."""
    task: Task | None
    expires: float
    at: float = field(default_factory=time.time)
    stored: Annotated[bytes, Field(exclude=True)] = b""
    """The bytes that it was read from. Another version may encode the same request differently."""

    @property
    def requester(self) -> str:
        return _named(self.origin.name, self.origin.person)

    def is_asked_in(self, there: Origin) -> bool:
        """Say whether its card is in that channel. One sent to a person is in their chat."""
        theirs = there.person if there.place and there.place.direct else None
        return self.asked_in.channel_id in (there.channel_id, theirs)


WAITING = Record("waiting/", ApprovalRequest, erase=SWEEP)
"""By the ID of its ask. An erasure first cancels those that are the person's."""
SETTLED = Record("settled/", str, erase=SWEEP, ttl=WEEK)
"""A sentence that says how each request was closed."""
_CLOSERS = Record("closer/", str, erase=KEEP, ttl=86400)
"""Who closed the last request of each type in each conversation."""


@dataclass(frozen=True, slots=True)
class Approvals:
    """Opens requests where somebody can decide them, and checks who may."""

    table: ApprovalsTable
    access: Access
    platforms: Mapping[str, Platform]
    records: Records

    async def route(self, origin: Origin, ask: Ask) -> Origin:
        """Choose where the card goes. With nobody to ask, a `ToolError` tells the model why."""
        by = self._approver(ask)
        if origin.operator or await self._has_approver(origin, by):
            return origin
        if not self.table.to:
            raise ToolError(
                f"This call was denied at once: it needs the approval of {DECIDERS[by]}, and there "
                "is none to ask here. An owner can set `to` under [approvals] in the config."
            )
        to = DeliveryId.parse(self.table.to)
        return replace(origin, conversation=self.table.to, adapter=to.adapter, place=place_of(to))

    async def open(
        self, origin: Origin, asks: Sequence[Ask], session: str, task: Task | None
    ) -> list[Write]:
        """Make the writes that store and post a request for each ask that has none yet."""
        known = await self.records.get([r.key(ask.id) for ask in asks for r in (WAITING, SETTLED)])
        writes: list[Write] = []
        for ask in asks:
            if WAITING.key(ask.id) in known or SETTLED.key(ask.id) in known:
                continue
            try:
                asked_in = await self.route(origin, ask)
            except ToolError:
                asked_in = origin  # the last approver has just gone, so it will expire
            seconds = self.table.expire_seconds
            request = ApprovalRequest(
                ask=ask,
                origin=replace(origin, name=await self.access.name(origin)),
                asked_in=asked_in,
                session=session,
                task=task,
                expires=time.time() + seconds,
            )
            direct = bool(asked_in.place and asked_in.place.direct)
            card = open_card(ask, request.requester, self._approver(ask), direct=direct)
            expiry = Work(origin, Expiry(ask=ask.id))
            writes += [
                WAITING.put(ask.id, request),
                expiry.enqueue("control", EXPIRY_LANE + ask.id, ask.id, delay=seconds),
                *reply(asked_in, ask.id, card),
            ]
            if asked_in is not origin:
                note = (
                    f"I have asked for approval to run {ask.tool}, and will carry on if I get it."
                )
                writes += reply(origin, f"{ask.id}/note", plain(note))
        return writes

    async def get(self, id: str) -> ApprovalRequest:
        found = await self.records.get([WAITING.key(id), SETTLED.key(id)])
        if (waiting := WAITING.find(found, id)).value:
            return _as_read(waiting)
        if outcome := SETTLED.find(found, id).value:
            raise BadCommand(f"That request is closed. {outcome}")
        raise BadCommand(f"No request {id} is waiting. It may have expired.")

    async def waiting(self) -> list[ApprovalRequest]:
        """List the open requests, oldest first, without those that this version cannot read."""
        found = [_as_read(each) async for each in WAITING.scan(self.records)]
        return sorted(found, key=lambda request: request.at)

    async def may_mistake(self, person: str, request: ApprovalRequest) -> bool:
        """Say whether the person may mean an earlier request, which has closed without them."""
        return await _CLOSERS.get(self.records, _closer_name(request)) not in (None, person)

    async def decide(
        self, decider: Origin, request: ApprovalRequest, *, approved: bool, text: str = ""
    ) -> list[Write]:
        """Check a decision, whether clicked or typed, and make the writes that apply it."""
        if time.time() > request.expires:
            raise BadCommand("That request has expired.")
        await self._check(decider, request)
        verb = "Denied"
        if approved:
            verb = "Answered" if request.ask.type == "question" else "Approved"
        outcome = f"{verb} by {_named(await self.access.name(decider), decider.person)}"
        decided = Decided(ask=request.ask.id, approved=approved, text=text, person=decider.person)
        shown = f"{outcome}: {text[:300]}" if text else f"{outcome}."
        return _close(request, decided, decider, verb.lower(), f"{outcome}.", shown)

    def _approver(self, ask: Ask) -> Approver:
        """Find who decides: by the tool's name, then its group, then the longest glob."""
        if ask.type == "question":
            return "requester"
        name, by = ask.tool.lower(), {key.lower(): who for key, who in self.table.by.items()}
        groups = [tool.permission for tool in WORKSPACE_TOOLS if tool.name == name]
        globs = sorted((key for key in by if fnmatchcase(name, key)), key=len, reverse=True)
        return next((by[key] for key in (name, *groups, *globs) if key and key in by), "admin")

    async def _has_approver(self, origin: Origin, by: Approver) -> bool:
        place, platform = origin.place, self.platforms.get(origin.adapter)
        if not place or not platform:
            return False
        if by == "requester":
            return True
        if by != "second_admin" and await self.access.has(origin, by):
            return True
        if place.direct:
            return False
        people = set(self.access.owners)
        if by != "owner":
            if place.group in (platform.allow or ()):
                return True
            people |= {who for who, g in (await self.access.grants()).items() if g == "admin"}
        others = people - {origin.person}
        here = any(person.startswith(f"{platform.name}:") for person in others)
        return here or platform.adapter.traits.workspace

    async def _check(self, decider: Origin, request: ApprovalRequest) -> None:
        if decider.operator:
            return
        # An admin of one group has no say in another's requests.
        if not request.is_asked_in(decider):
            raise Refused("That request can be decided only where its card is.")
        own = decider.person == request.origin.person
        if request.ask.type == "question":
            if not own and is_confirmation(request.ask):
                raise Refused("Only the person who asked may confirm this. It is still waiting.")
            if not own:
                await self.access.require(decider, "admin", "answer a question put to someone else")
            return
        by = self._approver(request.ask)
        match by:
            case "requester":
                allowed = own
            case "second_admin":
                allowed = not own and await self.access.has(decider, "admin")
            case role:
                allowed = await self.access.has(decider, role)
        if not allowed:
            raise Refused(f"Only {DECIDERS[by]} may decide this. It is still waiting.")


def _close(
    request: ApprovalRequest,
    decided: Decided,
    who: Origin,
    verb: str,
    outcome: str,
    shown: str = "",
) -> list[Write]:
    """Make the writes that update a card and resume its turn, unless the request has closed."""
    ask = request.ask
    resume = Resume(
        session=request.session, decision=decided, task=request.task, stop=verb == "cancelled"
    )
    lane = request.session if request.task else request.origin.conversation
    card = Post(text=f"{_body(ask, request.requester).text}\n\n{escape(shown or outcome)}")
    return [
        *Stored(WAITING, ask.id, request, request.stored).drop(),
        SETTLED.put(ask.id, outcome),
        _CLOSERS.put(_closer_name(request), who.person),
        Withdraw("control", EXPIRY_LANE + ask.id, ask.id),
        Work(request.origin, resume).enqueue("turn", lane, f"resume/{ask.id}"),
        *reply(request.asked_in, ask.id, card),  # the same words, and no buttons
        audited(who, ask.type, f"{ask.tool} {ask.id} for {ask.person}", "waiting", verb),
    ]


def expire(request: ApprovalRequest) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="Nobody decided in time.")
    nobody = replace(request.origin, person="trunkline")
    return _close(request, decided, nobody, "expired", "It expired, which counts as a denial.")


def cancel(request: ApprovalRequest, who: Origin) -> list[Write]:
    decided = Decided(ask=request.ask.id, approved=False, text="It was stopped.", person=who.person)
    return _close(request, decided, who, "cancelled", f"Stopped by {_named(who.name, who.person)}.")


def cancel_without_resuming(request: ApprovalRequest, who: Origin) -> list[Write]:
    """Cancel a request whose turn has been reverted or deleted."""
    writes = cancel(request, who)
    return [w for w in writes if not (isinstance(w, Enqueue) and w.item.queue == "turn")]


def _as_read(stored: Stored[ApprovalRequest]) -> ApprovalRequest:
    assert stored.value
    return replace(stored.value, stored=stored.data or b"")


def _closer_name(request: ApprovalRequest) -> str:
    return f"{request.ask.type}/{request.asked_in.conversation}"


def _named(name: str, person: str) -> str:
    """Give a name with its ID beside it, since people choose their own names."""
    return person if name in ("", person) else f"{name} ({person})"


def is_confirmation(ask: Ask) -> bool:
    """Say whether this is a tool asking before it acts in a person's name."""
    return ask.type == "question" and ask.tool != "question"


def open_card(ask: Ask, requester: str, by: Approver, *, direct: bool) -> Post:
    if ask.type == "question":
        options = ((number, text) for number, text in enumerate(ask.options, 1) if text.strip())
        buttons = tuple(Button(text, f"/answer {ask.id} #{number}") for number, text in options)
        # Once a second person has spoken in a thread, only a mention reaches the bot.
        how = "Reply" if direct else "Mention me"
        hint = f"{how} with your answer, or use `/answer {ask.id} …`."
    else:
        buttons = (Button("Approve", f"/approve {ask.id}"), Button("Deny", f"/deny {ask.id}"))
        hint = f"It needs {DECIDERS[by]}: `/approve {ask.id}` or `/deny {ask.id}`."
    body = _body(ask, requester)
    return Post(text=f"{body.text}\n\n{hint}", buttons=buttons, file=body.file)


def _body(ask: Ask, requester: str) -> Post:
    if ask.type == "question":
        # As Markdown, it could hide the lines around it or pass for an approval's card.
        title = "Confirmation" if is_confirmation(ask) else "Question"
        text = _spelt_out(ask.question) if is_confirmation(ask) else ask.question
        return Post(text=f"**{title}** for {escape(requester)}\n\n{plain(text).text}")
    heading = (
        f"**Approval:** {escape(ask.agent)} wants to run **{escape(ask.tool)}** "
        f"for {escape(requester)}, in {escape(ask.cwd)}"
    )
    call, name = _exact_call(ask), f"call-{ask.id}.json"
    if len(call) <= CARD_CHARACTERS:
        return Post(text=f"{heading}\n{code_block(call, 'json')}")
    note = f"The call is too long for this card. All of it comes just before, as `{name}`."
    return Post(text=f"{heading}\n{note}", file=(name, call))


def _exact_call(ask: Ask) -> str:
    """Show the arguments as the tool will get them, with anything invisible spelt out."""
    text = json.dumps(json.loads(ask.arguments.strip() or "{}"), indent=2, ensure_ascii=False)
    return _spelt_out(text)


def _spelt_out(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
