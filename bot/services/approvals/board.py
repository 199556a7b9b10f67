"""Keeps the cards of open requests in front of people: posts, updates, reminds and escalates."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from trunkline.agents.log.entries import Need
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.values import value_class
from trunkline.bot.config.tables import ApprovalsTable
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.outbox import pause_since, receipt_of
from trunkline.bot.engine.posts import Post, digest, reply
from trunkline.bot.engine.work import WEEK, Expiry, Origin, Work, place_of
from trunkline.bot.services.approvals.cards import open_card, reminder
from trunkline.bot.services.approvals.closing import audit, give_up, the_bot
from trunkline.bot.services.approvals.deciders import Deciders
from trunkline.bot.services.approvals.needs import adapter_to_use, is_group, missing, needs_of
from trunkline.bot.services.approvals.requests import (
    ASKED,
    EXPIRY_LANE,
    NOTES,
    WAITING,
    ApprovalRequest,
    Nudge,
    Reach,
    as_read,
    topics_of,
)
from trunkline.bot.services.forms.filling import Sheet
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.record import retry_conflicts
from trunkline.bot.store.writes import SHARED, Write

MAX_REMINDERS = 5


@value_class
class Board:
    table: ApprovalsTable
    deciders: Deciders
    store: Store

    async def post(self, request: ApprovalRequest) -> list[Write]:
        """Make the writes that store a new request, post its card, and set its timers."""
        ask, table, writes = request.ask, self.table, list[Write]()
        if ask.type == "approval" and (topics := topics_of(request.origin)):
            found = await self.store.get([NOTES.key(topic) for topic in topics])
            notes = [NOTES.find(found, topic) for topic in topics]
            request = replace(request, note=next((n.value for n in notes if n.value), ""))
            writes += [note.unchanged() for note in notes]  # or `annotate` could miss this card
        expiry, seconds = Work(request.origin, Expiry(ask=ask.id)), request.expires - request.at
        writes.append(expiry.enqueue("control", EXPIRY_LANE + ask.id, ask.id, delay=seconds))
        if ask.type == "question":
            writes.append(ASKED.put(request.index_name, b"", ttl=seconds + WEEK))
        if ask.type == "question" and request.is_by_code and request.asked_in.place:
            writes.append(Reach(ask=ask.id).enqueue(request))
        # With no chat to ask in, the agent gets whatever its caller answers, as it is.
        if ask.form and (request.asked_in.place or request.is_by_code):
            request = self._with_form(request)
        if self._waits_for_others(request):
            writes += self._next_reminder(request)
            if table.escalate:
                writes.append(Nudge(ask=ask.id).enqueue(request, table.escalate.after_seconds))
        return [*writes, *self.update(request)]

    def update(self, request: ApprovalRequest) -> list[Write]:
        """Make the writes that store a request as it now is, and bring each card up to date."""
        key = request.card_keys[-1]
        cards = (reply(at, key, self.card(request, at)) for at in request.places)
        return [*request.save(), *(write for card in cards for write in card)]

    def card(self, request: ApprovalRequest, there: Origin) -> Post:
        lacking = self._lacking(request)
        notify, requester = self._to_notify(request, there), request.origin.person
        home = adapter_to_use(lacking, requester, there.adapter, self.deciders.platforms)
        return open_card(request, lacking, notify, home=home)

    async def nudge(self, job: Job, origin: Origin, nudge: Nudge) -> None:
        """Serve a reminder or an escalation, unless its request has closed."""
        stored = await WAITING.read(job, nudge.ask)
        if stored.value and job.clock() < stored.value.expires:
            job.add(*(self._remind if nudge.reminder else self._escalate)(as_read(stored)))
        await job.finish()

    async def reach(self, job: Job, origin: Origin, reach: Reach) -> None:
        """Wait until a question's first card is posted, and close the question if it cannot be."""
        stored = await WAITING.read(job, reach.ask)
        if request := stored.value:
            there = request.asked_in.conversation
            receipt = await receipt_of(self.store, there, digest(there, reach.ask))
            if not receipt:
                pause = pause_since(request.at, first=0.05, longest=30)
                return await job.postpone(pause, attempted=False)
            if receipt.failure and not receipt.parts:
                job.add(*give_up(as_read(stored)))
        await job.finish()

    async def annotate(self, topics: Collection[str], note: str) -> None:
        """Put a sentence on the approvals of these topics, later ones too. "" takes it off."""
        if not note and not await self.store.get([NOTES.key(topic) for topic in topics]):
            return
        if note:
            await self.store.commit([NOTES.put(topic, note) for topic in topics])
        async for each in WAITING.scan(self.store):
            request = as_read(each)
            if request.ask.type == "approval" and {*topics} & {*topics_of(request.origin)}:
                await retry_conflicts(partial(self._annotate, each.name, note))
        if not note:
            await self.store.commit([NOTES.drop(topic) for topic in topics])

    async def _annotate(self, id: str, note: str) -> None:
        stored = await WAITING.read(self.store, id)
        if stored.value and stored.value.note != note:
            await self.store.commit(self.update(replace(as_read(stored), note=note)))

    def _with_form(self, request: ApprovalRequest) -> ApprovalRequest:
        """Begin a request's form: as a modal, if its platform can show all of it in one."""
        sheet, there = Sheet(request.ask.form, request.filling), request.asked_in
        platform = self.deciders.platforms.get(there.adapter) if there.place else None
        limits = platform.adapter.traits.forms if platform else None
        fits = bool(limits and limits.allow(sheet.as_form(request.ask.id)))
        return replace(request, filling=replace(sheet.filling, in_modal=fits))

    def _remind(self, request: ApprovalRequest) -> list[Write]:
        """Post a new message beside each card, since an edit notifies nobody."""
        request, lacking = replace(request, reminders=request.reminders + 1), self._lacking(request)
        if not (self.table.remind_seconds and lacking):
            return []
        writes, key = request.save(), f"{request.ask.id}/reminder/{request.reminders}"
        for there in request.places:
            writes += reply(there, key, reminder(request, lacking, self._to_notify(request, there)))
        return [*writes, *self._next_reminder(request)]

    def _next_reminder(self, request: ApprovalRequest) -> list[Write]:
        if not self.table.remind_seconds or request.reminders == MAX_REMINDERS:
            return []
        nudge = Nudge(ask=request.ask.id, reminder=request.reminders + 1)
        return [nudge.enqueue(request, self.table.remind_seconds)]

    def _escalate(self, request: ApprovalRequest) -> list[Write]:
        escalate, needs = self.table.escalate, needs_of(request, self.table.by)
        if not escalate or all(need.by == "requester" for need in needs):
            return []
        there = moved_to(request.origin, escalate.to)
        if there.conversation == request.asked_in.conversation:
            return []
        request = replace(request, escalated_to=there)
        row = audit(request, the_bot(request.origin), f"escalated to {escalate.to}")
        return [*self.update(request), row]

    def _lacking(self, request: ApprovalRequest) -> dict[Need, int]:
        return missing(needs_of(request, self.table.by), request.votes)

    def _waits_for_others(self, request: ApprovalRequest) -> bool:
        """Say whether it is an approval in a chat, and not at the operator's own terminal."""
        return request.ask.type in ("approval", "budget") and not request.asked_in.operator

    def _to_notify(self, request: ApprovalRequest, there: Origin) -> Sequence[str]:
        """List whom a card mentions. A config with none of the newer keys mentions nobody."""
        table, ask, needs = self.table, request.ask, list(self._lacking(request))
        if not there.place or there.place.direct:
            return ()
        if ask.type == "question" and request.is_by_code:  # it may come hours after their command
            return () if request.earlier_cards or there.operator else [there.person]
        if not self._waits_for_others(request):
            return ()
        is_new = ask.needs or ask.type == "budget" or any(map(is_group, needs))
        if not (is_new or table.remind_seconds or table.escalate):
            return ()
        agreed = {vote.voter.person for vote in request.votes}
        return [id for id in self.deciders.named_in_config(needs, there) if id not in agreed]


def moved_to(origin: Origin, to: str) -> Origin:
    """Give an origin the place that a delivery ID names, where `serve` does the posting."""
    id = DeliveryId.parse(to)
    return replace(
        origin, conversation=to, adapter=id.adapter, place=place_of(id), operator=False, pool=SHARED
    )
