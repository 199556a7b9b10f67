"""Opens requests where somebody can decide them, and checks and counts each decision."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from trunkline.adapters.messages import Place
from trunkline.agents.log.entries import Ask, Decided, Need
from trunkline.agents.result import Result
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.delivery import SessionId, adapter_of, user_of
from trunkline.bot.config.tables import ApprovalsTable
from trunkline.bot.engine.posts import Mention, plain, reply
from trunkline.bot.engine.work import AnyPayload, CommandLine, Message, Origin, Payload, Task, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.approvals.board import Board, moved_to
from trunkline.bot.services.approvals.closing import audit, close
from trunkline.bot.services.approvals.deciders import Deciders
from trunkline.bot.services.approvals.needs import (
    adapter_to_use,
    all_in_words,
    an_owner_meets,
    in_words,
    missing,
    needs_of,
)
from trunkline.bot.services.approvals.requests import (
    ASKED,
    CLOSERS,
    EXPIRY_LANE,
    SETTLED,
    WAITING,
    ApprovalRequest,
    Held,
    Vote,
    as_read,
    closer_name,
    is_confirmation,
    without_ticket,
)
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.asking import extra_of
from trunkline.bot.services.forms.filling import Filling
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.sessions import Sessions
from trunkline.bot.store.protocol import Store, all_records
from trunkline.bot.store.writes import Item, Write


class Approvals:
    def __init__(
        self, table: ApprovalsTable, deciders: Deciders, sessions: Sessions, store: Store
    ) -> None:
        self.board = Board(table, deciders, store)
        self.has_workflows = False
        """Whether the bot declares any. If not, no message need be checked for being an answer."""
        self._table = table
        self._access = deciders.access
        self._deciders = deciders
        self._sessions = sessions
        self._store = store

    async def route(self, origin: Origin, ask: Ask) -> Origin:
        """Choose where the card goes. With nobody to ask, a `ToolError` tells the model why."""
        try:
            return await self._route(self._request(origin, ask, ask.session))
        except Refused as refusal:
            raise ToolError(f"This call was denied at once: {refusal}") from None

    async def open(
        self, origin: Origin, asks: Sequence[Ask], session: str, task: Task | None
    ) -> list[Write]:
        """Make the writes that store and post a request for each ask that has none yet."""
        known = await self._store.get([r.key(ask.id) for ask in asks for r in (WAITING, SETTLED)])
        writes: list[Write] = []
        for ask in asks:
            if WAITING.key(ask.id) in known or SETTLED.key(ask.id) in known:
                continue
            request = replace(self._request(origin, ask, session), task=task)
            with suppress(Refused):  # the last approver has just gone, so it will expire
                request = replace(request, asked_in=await self._route(request))
            writes += await self.board.post(request)
            if request.is_asked_elsewhere():
                wish = "spend more" if ask.type == "budget" else f"run {ask.tool}"
                note = f"I have asked for approval to {wish}, and will carry on if I get it."
                writes += reply(origin, f"{ask.id}/note", plain(note))
        return writes

    async def hold(self, item: Item, work: Work, wanted: NeedsApproval) -> list[Write]:
        """Make the writes that keep an item's work back until it is approved, and post its card.

        With nobody to ask, this refuses.
        """
        origin, what = work.origin, wanted.what
        payload = Work.decode(work.encode()).payload  # a feature's own kind becomes a plain one
        label, shown = _described(wanted, payload)
        if origin.approval_of(what):
            raise Refused(f"The rules for {label} became stricter while it waited. Send it again.")
        number = await self._sessions.current(origin.conversation)
        session = getattr(payload, "session", None) or str(SessionId(origin.delivery, number))
        ask = Ask(
            id=secrets.token_hex(4),
            type="approval",
            session=session,
            call="",
            tool=label,
            arguments=json.dumps({"text": shown} if shown else {}, ensure_ascii=False),
            agent="",
            cwd="",
            person=origin.person,
            question=shown,
            needs=wanted.needs,
        )
        held = Held(
            what=what, payload=cast("AnyPayload", payload), queue=item.queue, lane=item.lane
        )
        request = replace(self._request(origin, ask, session), held=held)
        try:
            request = replace(request, asked_in=without_ticket(await self._route(request)))
        except Refused as refusal:
            raise Refused(f"I cannot go ahead with {label}: {refusal}") from None
        notice = f"I have asked for approval of {label} ({ask.id}), and will go ahead if I get it."
        result = Result(status="suspended", text=notice, pending=(ask,))
        writes = [*self._sessions.store_result(origin, session, result)]
        if request.is_asked_elsewhere() or (origin.place and origin.place.ticket):
            post = replace(plain(notice), private=getattr(payload, "private", False))
            writes += reply(origin, f"{ask.id}/note", post, aside=True)
        asked = audited(origin, "approval", f"{label} {ask.id} for {ask.person}", None, "waiting")
        return [*writes, *await self.board.post(request), asked]

    async def put(
        self, origin: Origin, ask: Ask, seconds: float, mentions: Sequence[Mention] = ()
    ) -> list[Write]:
        """Make the writes that open a workflow's own request. With nobody to ask, this refuses."""
        origin = without_ticket(origin)
        request = self._request(origin, ask, ask.session)
        request = replace(request, expires=request.at + seconds, mentions=tuple(mentions))
        try:
            request = replace(request, asked_in=await self._route(request))
        except Refused as refusal:
            raise Refused(f"I cannot ask for approval: {refusal}") from None
        writes = await self.board.post(request)
        if request.is_asked_elsewhere():
            note = f"I have asked for approval ({ask.id}), and {ask.tool} will go on if I get it."
            writes += reply(origin, f"{ask.id}/note", plain(note), aside=True)
        subject = f"{ask.tool} {ask.id} for {ask.person}"
        return [*writes, audited(origin, "approval", subject, None, "waiting")]

    async def put_question(
        self,
        origin: Origin,
        ask: Ask,
        seconds: float,
        mentions: Sequence[Mention],
        *,
        directly: bool,
        filling: Filling | None,
    ) -> list[Write]:
        """Make the writes that put a workflow's question to `ask.person`: here, or `directly`."""
        there = origin = without_ticket(origin)
        if directly:
            user = user_of(ask.person)
            place = Place(channel=user, user=user, direct=True)
            there = replace(moved_to(origin, ask.person), person=ask.person, name="", place=place)
        request = self._request(origin, ask, ask.session)
        return await self.board.post(
            replace(
                request,
                asked_in=there,
                expires=request.at + seconds,
                mentions=tuple(mentions),
                filling=filling,
            )
        )

    async def put_to(self, person: str) -> list[ApprovalRequest]:
        """List the open questions that a person has been asked, oldest first."""
        marks = ASKED.scan(self._store, f"{person}/")
        return await self._read([each.name.rpartition("/")[2] async for each in marks])

    async def _read(self, ids: Sequence[str]) -> list[ApprovalRequest]:
        requests = [as_read(each) async for each in WAITING.read_each(self._store, ids)]
        return sorted(requests, key=lambda request: request.at)

    async def get(self, id: str) -> ApprovalRequest:
        found = await self._store.get([WAITING.key(id), SETTLED.key(id)])
        if (waiting := WAITING.find(found, id)).value:
            return as_read(waiting)
        if outcome := SETTLED.find(found, id).value:
            raise BadCommand(f"That request is closed. {outcome}")
        raise BadCommand(f"No request {id} is waiting. It may have expired.")

    async def waiting(self) -> list[ApprovalRequest]:
        """List the open requests, oldest first, without those that this version cannot read."""
        found = [as_read(each) async for each in WAITING.scan(self._store)]
        return sorted(found, key=lambda request: request.at)

    async def count(self) -> int:
        return len([id async for id, _ in all_records(self._store, WAITING.prefix)])

    async def waiting_from(self, conversation: str) -> list[ApprovalRequest]:
        """List those that a conversation's work has opened. Each has its expiry queued there."""
        items = (each.item for each in await self._store.queued(conversation))
        return await self._read([it.key for it in items if it.lane == EXPIRY_LANE + it.key])

    async def asked_in(self, there: Origin) -> list[ApprovalRequest]:
        """List those that have a card in a channel."""
        likely = WAITING.scan(self._store, naming=(there.channel_id, there.person))
        found = [as_read(each) async for each in likely]
        return sorted((each for each in found if each.is_asked_in(there)), key=lambda it: it.at)

    async def may_mistake(self, who: Origin, request: ApprovalRequest) -> bool:
        """Say whether the person may mean an earlier request, which has closed without them."""
        closer = await CLOSERS.get(self._store, closer_name(request.ask, who))
        return closer not in (None, who.person)

    def an_owner_may_approve(self, request: ApprovalRequest) -> bool:
        return an_owner_meets(needs_of(request, self._table.by))

    async def decide(
        self,
        decider: Origin,
        request: ApprovalRequest,
        *,
        approved: bool,
        text: str = "",
        quoted: str | None = None,
    ) -> list[Write]:
        """Check a decision, whether clicked or typed, and make the writes that apply it.

        An approval that leaves a need unmet is stored as a vote, and the request stays open. The
        closed card shows `text`, or else what is `quoted`.
        """
        self._check_in_time(request)
        ask, decider = request.ask, without_ticket(decider)
        if approved and ask.type == "action":
            raise BadCommand(f"There is nothing to approve. To cancel it, use /deny {ask.id}.")
        if approved and ask.type != "question":
            return await self._vote(decider, request)
        withdrawn = not approved and await self.check_concerned(decider, request)
        if approved:
            await self._check_answerer(decider, request)
        verb = "Answered" if approved else "Withdrawn" if withdrawn else "Denied"
        outcome = f"{verb} by {decider.person}"
        decided = Decided(ask=ask.id, approved=approved, text=text, person=decider.person)
        quoted = text if quoted is None else quoted
        shown = f"{outcome}: {quoted[:300]}" if quoted else f"{outcome}."
        return close(request, decided, decider, verb.lower(), f"{outcome}.", shown)

    async def check_may_answer(self, who: Origin, request: ApprovalRequest) -> None:
        self._check_in_time(request)
        await self._check_answerer(who, request)

    async def check_concerned(self, who: Origin, request: ApprovalRequest) -> bool:
        """Refuse all but those who could approve, the operator, and the person who asked.

        Return whether it is only as the person who asked that they have a say.
        """
        if who.operator:
            return False
        if request.ask.type in ("question", "action"):
            await self._check_answerer(who, request)
            return False
        try:
            await self._counts_as(who, request)
        except Refused:
            if not _is_own(who, request):
                raise
            return True
        return False

    def _check_in_time(self, request: ApprovalRequest) -> None:
        if self._store.clock() > request.expires:
            raise BadCommand("That request has expired.")

    def _request(self, origin: Origin, ask: Ask, session: str) -> ApprovalRequest:
        now = self._store.clock()
        return ApprovalRequest(
            ask=ask,
            origin=origin,
            asked_in=origin,
            session=session,
            task=None,
            at=now,
            expires=now + self._table.expire_seconds,
        )

    async def _route(self, request: ApprovalRequest) -> Origin:
        origin, needs = request.origin, needs_of(request, self._table.by)
        unmet = [need for need in needs if not await self._deciders.could_meet(need, origin)]
        if request.ask.type == "budget" and not self._an_owner_here_counts(request):
            unmet = list(needs)
        if not unmet or request.ask.type == "action":
            return origin
        wanted = f"it needs the approval of {in_words(unmet[0])}"
        if not self._table.to:
            raise Refused(
                f"{wanted}, and there {'is none' if unmet[0].count == 1 else 'are too few'} to ask "
                "here. An owner can set `to` under [approvals] in the config."
            )
        there = moved_to(origin, self._table.to)
        for need in needs:
            if not self._deciders.could_meet_away(need, there):
                raise Refused(
                    f"it needs the approval of {in_words(need)}, which it cannot get here or in "
                    f"{self._table.to}. Ask where those people are."
                )
        return there

    def _an_owner_here_counts(self, request: ApprovalRequest) -> bool:
        """Say whether a budget is this workspace's affair, or a configured owner may be here."""
        origin = request.origin
        if self._access.counts_for(origin, extra_of(request.ask).adapter):
            return True
        shared = origin.place is not None and not origin.place.direct
        return shared and origin.adapter in map(adapter_of, self._access.owners)

    async def _vote(self, voter: Origin, request: ApprovalRequest) -> list[Write]:
        """Count an approval, and close the request if that meets its last need."""
        needs, vote = needs_of(request, self._table.by), await self._counts_as(voter, request)
        others = [each for each in request.votes if each.voter.person != voter.person]
        cast_before = [(each.voter.person, each.counts_as) for each in request.votes]
        is_repeat = (voter.person, vote.counts_as) in cast_before  # their groups may have changed
        votes, rows = [*others, vote], list[Write]()
        if not missing(needs, votes):  # the earlier voters must still qualify
            checked = [await self._recount(each, needs, request) for each in others]
            votes = [*(each for each in checked if each.counts_as), vote]
            rows += [
                audit(request, e.voter, "no longer counts") for e in checked if not e.counts_as
            ]
        request = replace(request, votes=tuple(votes))
        if lacking := missing(needs, votes):
            if is_repeat and not rows:
                raise BadCommand(
                    f"You have already agreed. It still needs {all_in_words(lacking)}."
                )
            return [*self.board.update(request), *rows, audit(request, voter, "agreed")]
        approvers = tuple(each.voter.person for each in votes)
        decided = Decided(
            ask=request.ask.id, approved=True, person=voter.person, approvers=approvers
        )
        outcome = f"Approved by {' and by '.join(each.voter.person for each in votes)}."
        return [*rows, *close(request, decided, voter, "approved", outcome)]

    async def _recount(self, vote: Vote, needs: Sequence[Need], request: ApprovalRequest) -> Vote:
        standing = await self._deciders.standing(vote.voter, needs, request.origin.person)
        if {*standing.unknown} & {*vote.counts_as}:
            standing.require_known(f"{vote.voter.person}, who agreed earlier, still is")
        return Vote(vote.voter, standing.counts_as)

    async def _counts_as(self, who: Origin, request: ApprovalRequest) -> Vote:
        """Find what a person's approval would count as. If nothing, refuse and say why."""
        needs, requester = needs_of(request, self._table.by), request.origin.person
        # The card may have gone elsewhere for the sake of the other needs.
        is_one_of_several = len(needs) > 1 and any(need.by == "requester" for need in needs)
        if not (is_one_of_several and _is_own(who, request)):
            _check_place(who, request)
        if who.operator and not an_owner_meets(needs):
            wanted = all_in_words(missing(needs, ()))
            raise Refused(f"The command line cannot approve this. It needs {wanted}.")
        standing = await self._deciders.standing(who, needs, requester)
        if standing.counts_as:
            if request.ask.type == "budget":
                adapter = extra_of(request.ask).adapter
                await self._access.require_owner_of(who, adapter, "allow more spending")
            return Vote(who, standing.counts_as)
        standing.require_known("you are")
        home = adapter_to_use(needs, requester, adapter_of(who.person), self._deciders.platforms)
        where = home and f", with accounts on {home},"
        only = " or ".join(map(in_words, needs))
        raise Refused(f"Only {only}{where} may decide this. It is still waiting.")

    async def _check_answerer(self, who: Origin, request: ApprovalRequest) -> None:
        _check_place(who, request)
        # The operator stands in for whoever an agent asks, but a workflow acts on whose word it is.
        if who.person == request.asked_in.person or (who.operator and not request.is_by_code):
            return
        if request.is_by_code or request.ask.form:
            raise Refused("Only the person who was asked may answer this. It is still waiting.")
        if is_confirmation(request.ask):
            raise Refused("Only the person who asked may confirm this. It is still waiting.")
        deed = "answer a question put to" if request.ask.type == "question" else "cancel this for"
        await self._access.require(who, "admin", f"{deed} someone else")


def _check_place(who: Origin, request: ApprovalRequest) -> None:
    # An admin of one group has no say in another's requests.
    if not (who.operator or request.is_asked_in(who)):
        raise Refused("That request can be decided only where its card is.")


def _is_own(who: Origin, request: ApprovalRequest) -> bool:
    """Say whether this is the person who asked, where they asked or where a card is."""
    here = who.channel_id == request.origin.channel_id or request.is_asked_in(who)
    return here and who.person == request.origin.person


def _described(wanted: NeedsApproval, payload: Payload) -> tuple[str, str]:
    """Give what people call some held work, and its exact words, if anyone may read them."""
    what = wanted.what
    if isinstance(payload, CommandLine):
        label = f"/{what.partition(' ')[2]}"
        return label, label if payload.private else f"{label} {payload.arguments}".rstrip()
    if isinstance(payload, Message):
        files = [f"[{each.name}]" for each in payload.attachments]
        files += [f"[{each.name}]" for each in payload.media]
        return what, "\n".join([payload.text, *files]).strip()
    return what, payload.prompt if isinstance(payload, Task) else wanted.words or what
