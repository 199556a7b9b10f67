"""Finds the open question that a message, a click or a modal is meant for."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from trunkline.adapters.forms import Form
from trunkline.agents.result import Result
from trunkline.bot.chat.inbound.admission import MAX_TEXT, TOO_LONG
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import RECEIPTS, digest, plain, reply
from trunkline.bot.engine.redaction import conceal_json
from trunkline.bot.engine.work import CommandLine, Message, Origin, Payload, Work, workflow_of
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.access import GRANTS
from trunkline.bot.services.approvals.questions import Questions
from trunkline.bot.services.approvals.requests import ApprovalRequest, split_id
from trunkline.bot.services.commands import parse
from trunkline.bot.services.forms.models import WHOLE
from trunkline.bot.services.services import Services

_CARDS_REMEMBERED = 20
"""A reply to one of a form's last so many cards is known to be meant for that form."""
_NEEDS_WORDS = "Answer in words. A file cannot be the answer to that question."
_FILES_LEFT_OUT = "I took your words as the answer, without the files."


class Answers:
    """Matches what people send with the questions that they were asked."""

    def __init__(self, services: Services) -> None:
        self._approvals = services.approvals
        self._platforms = services.platforms
        self._questions = Questions(services.approvals)
        self._redact = services.redact
        self._sessions = services.sessions
        self._store = services.store

    # Messages

    async def for_workflow(self, job: Job, origin: Origin) -> ApprovalRequest | None:
        """Find the question of a workflow's that the job's message answers, if there is one."""
        if not self._approvals.has_workflows:
            return None
        request = await self._meant(job, origin, await self._approvals.put_to(origin.person))
        return request if request and workflow_of(request.session) else None

    async def give_to_workflow(
        self, job: Job, origin: Origin, message: Message, request: ApprovalRequest
    ) -> None:
        """Take a message as the answer, and finish its job. No session hears of it."""
        if not (text := message.text):
            raise BadCommand(_NEEDS_WORDS)
        if origin.place and (platform := self._platforms.get(origin.adapter)):
            await platform.until_connected()
            text = await platform.adapter.readable(origin.place, text)
        taken = await self._questions.take_message(origin, request, text)
        if message.attachments:
            job.add(*reply(origin, job.lease.item.key, plain(_FILES_LEFT_OUT)))
        done = Result(status="completed", text=self._questions.next_words(taken))
        await job.finish(*taken.writes, *self._sessions.store_result(origin, "", done))

    async def give_to_agent(self, job: Job, origin: Origin, message: Message) -> bool:
        """If the agent had asked its sender something here, add the message as the answer."""
        waiting = await self._approvals.waiting_from(origin.conversation)
        own = [each for each in waiting if not workflow_of(each.session)]
        request = await self._meant(job, origin, own)
        if request and (message.text or (message.attachments and not request.sheet)):
            text = message.text or "They answered with a file."
            with suppress(BadCommand):  # it has just expired
                job.add(*(await self._questions.take_message(origin, request, text)).writes)
                return True
        return False

    async def is_reply(self, origin: Origin) -> bool:
        """Say whether a thread's message, which does not name the bot, is under such a question.

        This is for platforms where to reply to a message is to write in its thread.
        """
        for request in await self._of_workflows(origin):
            if await self._closeness(origin, None, request) > 1:
                return True
        return False

    # Those who have no role

    async def awaits(self, origin: Origin) -> bool:
        """Say whether a workflow has asked the person something here. They need no role for it."""
        return bool(await self._of_workflows(origin))

    async def is_invited(self, origin: Origin, payload: Payload) -> bool:
        """Say whether this is a command that answers or declines a workflow's question to them."""
        if not (isinstance(payload, CommandLine) and payload.name in ("answer", "deny")):
            return False
        id, _ = split_id(payload.arguments)
        return any(each.ask.id == id for each in await self._of_workflows(origin))

    # Modals

    async def form_for(self, origin: Origin, command: str) -> Form | None:
        """Give the form behind a button. With None the click is stored, and then told why not."""
        with suppress(BadCommand, Refused):
            request, _ = await self._named(command)
            # A modal does not pass the outbox, which redacts the same form field by field.
            if conceal_json(request.ask.form, self._redact) == request.ask.form:
                return await self._questions.form_of(origin, request)
        return None

    async def check_form(self, origin: Origin, command: str) -> Mapping[str, str]:
        if len(command) > MAX_TEXT:
            return {WHOLE: TOO_LONG}
        try:
            request, values = await self._named(command)
            problems = await self._questions.problems_of(
                origin, request, conceal_json(values, self._redact)
            )
        except (BadCommand, Refused) as refusal:
            problems = {WHOLE: str(refusal)}
        return {name: self._redact(problem) for name, problem in problems.items()}

    async def _named(self, command: str) -> tuple[ApprovalRequest, str]:
        line = parse(command)
        id, rest = split_id(line.arguments if line and line.name == "answer" else "")
        return await self._approvals.get(id), rest

    async def _of_workflows(self, origin: Origin) -> list[ApprovalRequest]:
        """List what workflows have asked the person in this channel, unless they are blocked."""
        if not self._approvals.has_workflows:
            return []
        asked = await self._approvals.put_to(origin.person)
        here = [each for each in asked if each.is_by_code and each.is_asked_in(origin)]
        return here if here and await GRANTS.get(self._store, origin.person) != "blocked" else []

    async def _meant(
        self, job: Job, origin: Origin, requests: Sequence[ApprovalRequest]
    ) -> ApprovalRequest | None:
        """Pick the question that the job's message is closest to, or of several, the oldest."""
        if origin.trigger or not requests:  # a prompt in a person's name answers nothing for them
            return None
        work = Work.decode(job.lease.item.body)
        quoted = work.payload.replied_to if isinstance(work.payload, Message) else None
        best, found = 0, None
        for request in requests:
            if request.at < work.at < request.expires:
                closeness = await self._closeness(origin, quoted.id if quoted else None, request)
                best, found = (closeness, request) if closeness > best else (best, found)
        return found

    async def _closeness(
        self, origin: Origin, replied_to: str | None, request: ApprovalRequest
    ) -> int:
        """Rate a message: 3 if it replies to a card, 2 beside one, 1 near one, 0 as no answer."""
        there = request.asked_in if workflow_of(request.session) else request.origin
        if request.ask.type != "question" or there.person != origin.person:
            return 0
        if request.filling and request.filling.in_modal:
            return 0
        place, card = origin.place, there.place
        if not (workflow_of(request.session) and place and card):
            if there.conversation != origin.conversation:
                return 0
            return 3 if await self._is_card(replied_to, request) else 2
        if not request.is_asked_in(origin):
            return 0
        if await self._is_card(replied_to or place.thread, request):
            return 3
        # A platform may answer each new message in a thread of its own.
        thread = None if place.thread == place.message else place.thread
        return 2 if thread == card.thread else int(place.direct)

    async def _is_card(self, message_id: str | None, request: ApprovalRequest) -> bool:
        if not message_id:
            return False
        conversation = request.asked_in.conversation
        keys = [digest(conversation, key) for key in request.card_keys[-_CARDS_REMEMBERED:]]
        found = await self._store.get([RECEIPTS.key(key) for key in keys])
        receipts = filter(None, (RECEIPTS.find(found, key).value for key in keys))
        # An adapter's ID for a message of ours may have its chat before the platform's own.
        own = re.compile(rf"(?<![\w.]){re.escape(message_id)}$")
        return any(own.search(id) for receipt in receipts for id, _ in receipt.parts)
