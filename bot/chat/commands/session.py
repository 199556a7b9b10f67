"""Serves `/compact`, `/new`, `/stop`, `/status`, `/undo` and `/retry`."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import partial
from textwrap import shorten

from trunkline.adapters.messages import Button
from trunkline.agents.compaction import compact
from trunkline.agents.log.entries import Prompted
from trunkline.agents.log.journal import Journal
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.errors import ModelError
from trunkline.agents.tokens import BYTES_A_TOKEN
from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.kinds import KINDS
from trunkline.bot.chat.commands.workflows import WorkflowCommands
from trunkline.bot.chat.inbound import recent
from trunkline.bot.chat.turns.host import Hosts
from trunkline.bot.engine.job import STOP, Stopped
from trunkline.bot.engine.posts import plain, reply
from trunkline.bot.engine.work import Message, Work, workflow_of
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.approvals import cancel
from trunkline.bot.services.binding_editor import noun
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.events import LogStored
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services
from trunkline.bot.services.session_editor import NOT_UNDONE, nth_last_message, people_affected
from trunkline.bot.services.sessions import (
    PAUSED,
    RESTARTS,
    StoredLog,
    is_lane_of,
    read_log,
    status_of,
)
from trunkline.bot.store.writes import Mark, Signal, Write

_Run = Callable[[CommandCall], Awaitable[Said | str]]

_THREADS_OFFERED = 5
_THREADS_LOOKED_AT = 20
_STATES = {
    "idle": "This conversation is idle.",
    "running": "An answer is running in this conversation.",
    "suspended": "This conversation is waiting for someone to decide.",
    "interrupted": "An operator has interrupted this conversation. Messages wait until it resumes.",
    "failed": "My last answer in this conversation failed. Use /retry to try again.",
}


class SessionCommands:
    def __init__(self, services: Services, features: Collection[Feature]) -> None:
        self._approvals = services.approvals
        self._bindings = services.bindings
        self._catalog = services.catalog
        self._editor = services.session_editor
        self._events = services.events
        self._hosts = Hosts(services)
        self._sessions = services.sessions
        self._store = services.store
        self._workflows = WorkflowCommands(services)
        self._on_retry = [each.on_retry for each in features if each.on_retry]
        command, inside = partial(Command, group="This conversation"), self._in_a_thread
        self.commands = (
            command(
                "compact",
                "Shorten this conversation to a summary",
                inside(self._compact),
                "[what to keep]",
                queued=True,
                details="I go on from the summary, so answers cost less. The chat stays as it is.",
                example="the error codes",
            ),
            command(
                "new",
                "Start a new conversation",
                inside(self._new),
                aliases=("reset",),
                details="I stop what I am doing, and answer from then on without what was said.",
            ),
            command(
                "stop",
                "Stop my answer, or a workflow",
                self._stop,
                "[ID]",
                details="It also cancels what waits for approval here. To stop someone else's "
                "workflow, an admin adds the ID that `/status` shows.",
            ),
            command("status", "Show what I am doing here", self._status, shows=True),
            command(
                "undo",
                "Make me forget the last message and my answer",
                inside(self._undo),
                queued=True,
                details=f"{NOT_UNDONE} Only an admin can take back someone else's message.",
            ),
            command(
                "retry",
                "Answer the last message again",
                inside(self._retry),
                queued=True,
                details="I forget my first answer. To try another model, use `/model` first.",
            ),
        )

    def _in_a_thread(self, run: _Run) -> _Run:
        """Make a command that needs a conversation offer its sender's threads, outside any."""

        async def run_or_offer(call: CommandCall) -> Said | str:
            if not call.position.key("session") and await self._offer_threads(call):
                return ""
            return await run(call)

        return run_or_offer

    async def _offer_threads(self, call: CommandCall, *, only_busy: bool = False) -> bool:
        """Ask privately which thread a slash command is for. Say whether there were any."""
        origin, buttons = call.origin, list[Button]()
        if not (origin.place and origin.place.ticket):
            return False
        for thread in (await recent.threads_of(self._store, origin))[:_THREADS_LOOKED_AT]:
            if len(buttons) == _THREADS_OFFERED or (only_busy and not await self._is_busy(thread)):
                continue
            session = SessionId(thread, await self._sessions.current(str(thread)))
            name = await self._sessions.title(str(session)) or "A thread"
            label, typed = f"{len(buttons) + 1}. {name}", f"/{call.name} {call.arguments}".strip()
            buttons += filter(None, [recent.button(label, typed, thread)])
        if buttons:
            text = f"Each thread here is its own conversation. Which one is /{call.name} for?"
            post = replace(plain(text), buttons=tuple(buttons), private=True)
            call.job.add(*reply(origin, origin.key, post, aside=True))
        return bool(buttons)

    async def _is_busy(self, thread: DeliveryId) -> bool:
        """Say whether a thread has an answer under way, or one that waits for a decision."""
        if any(each.item.queue == "turn" for each in await self._store.queued(str(thread))):
            return True
        session = SessionId(thread, await self._sessions.current(str(thread)))
        summary = await self._sessions.summary(str(session))
        return bool(summary and summary.status == "suspended")

    async def _compact(self, call: CommandCall) -> Said:
        job = call.job
        journal = await Journal.open(StoredLog(call.session, self._sessions, job))
        turn, warned = None, len(journal.state.progress.warnings)
        try:
            async with job.signals.until_stopped():
                turn, _ = await self._hosts.turn(job, call.origin, journal)
                done = await compact(turn, focus=call.arguments, thorough=True)
        except (ModelError, LimitReached) as error:
            text = f"Nothing was compacted. {error}"
        except Stopped:
            text = "Stopped. Nothing was compacted."
        else:
            text = "This conversation is short, so there is nothing to compact yet."
            if done:
                await job.commit()
                self._events.emit(LogStored(call.session, journal.state.length, None))
                text = await call.signed(f"Compacted: about {done.freed_tokens:,} tokens freed.")
                text += "\nFrom here on I work from a summary of this conversation."
            text = "\n".join([text, *journal.state.progress.warnings[warned:]])
        return Said(text, usage=turn.usage) if turn else Said(text)

    async def _new(self, call: CommandCall) -> str:
        await self._halt(call, RESTARTS.add(call.origin.conversation, 1))
        return await call.signed("Started a new conversation, without what was said before.")

    async def _stop(self, call: CommandCall) -> str:
        if call.turn:
            return await self._stop_turn(call)
        if stopped := await self._workflows.stop_named(call):
            return await call.signed(stopped)
        is_outside = not call.position.key("session")
        own, writes, hint = await self._workflows.own(call)
        if is_outside and not own and call.origin.place and call.origin.place.ticket:
            if await self._offer_threads(call, only_busy=True):
                return ""
            raise BadCommand(f"Nothing is running in your threads here. {hint}".strip())
        # Outside any conversation there is no turn, which is an error only if that was all.
        is_halted = not (is_outside and own) and await self._halt(call)
        call.job.add(*writes)
        if lines := [*(["Stopping."] if is_halted else []), *own]:
            return await call.signed("\n".join(lines))
        return f"Nothing is running. {hint}".strip()

    async def _stop_turn(self, call: CommandCall) -> str:
        """Stop one turn, or void what it waits for. If it has ended, leave any later one alone."""
        job, conversation = call.job, call.origin.conversation
        numbers = [
            each.number
            for each in await self._store.queued(conversation)
            if each.item.queue == "turn" and is_lane_of(conversation, each.item.lane)
            if Work.decode(each.item.body).origin.key == call.turn
        ]
        if numbers and not job.lease.mark:  # first, so that it opens no request after they are read
            await job.commit(Signal(conversation, STOP, min(numbers) + 1), Mark(str(True)))
        requests = [
            each
            for each in await self._approvals.waiting_from(conversation)
            if each.origin.key == call.turn and not workflow_of(each.session)
        ]
        if not (requests or job.lease.mark):
            raise BadCommand("That turn is no longer running, so I stopped nothing.")
        for request in requests:
            job.add(*cancel(request, call.origin))
        return await call.signed("Stopping.")

    async def _halt(self, call: CommandCall, *also: Write) -> bool:
        """Stop what runs, and void what waits for a decision. Say whether there was either.

        `also` is committed with the stop, and so before any message that was queued can start.
        """
        job, number = call.job, call.job.lease.number
        conversation = SessionId.parse(call.session).conversation
        # The stop goes first, so that no turn opens a request after they are read. It must not be
        # repeated in a later attempt, when the next person's message may be the one that runs.
        if not job.lease.mark:
            was_running = any(
                each.number < number or not each.item.gate
                for each in await self._store.queued(conversation)
                if each.item.queue == "turn" and is_lane_of(conversation, each.item.lane)
            )
            await job.commit(Signal(conversation, STOP, number), *also, Mark(str(was_running)))
        requests = [
            each
            for each in await self._approvals.waiting_from(conversation)
            if not workflow_of(each.session)
        ]
        job.add(Signal(conversation, STOP, before=0))  # for a request that was decided in between
        for request in requests:
            job.add(*cancel(request, call.origin))
        return bool(requests) or job.lease.mark == str(True)

    async def _status(self, call: CommandCall) -> Said:
        session = call.position.key("session")
        now = await self._bindings.at(call.position, call.origin.options)
        lines = []
        for kind in KINDS.values():
            value = self._bindings.labeller(kind, call.origin)(now.resolved[kind].value)
            lines.append(f"{noun(kind).capitalize()}: {value}")
        held = [
            f"Waiting for a decision: {each.ask.tool} (ID {each.ask.id})"
            for each in await self._approvals.waiting_from(call.origin.conversation)
            if each.held
        ]
        workflows, starters = await self._workflows.describe(call.origin)
        held += workflows
        if not session:
            outside = "Each thread here is its own conversation. A new one starts with these:"
            return Said("\n".join([outside, *lines, *held]), names=starters)
        state = (await self._sessions.fold(session)).state
        queued = await self._store.queued(call.origin.conversation)
        waiting = sum(q.item.queue == "turn" and bool(q.item.gate) and not q.held for q in queued)
        used = f"about {state.weight // BYTES_A_TOKEN:,}"
        if self._catalog.canonical(now.model):
            used += f" of {self._catalog.get(now.model).info.context:,}"
        messages = f"{len(state.history)} message{'' if len(state.history) == 1 else 's'}"
        lines.append(f"History: {messages}, {used} tokens")
        lines.append(f"Queued: {waiting} message{'' if waiting == 1 else 's'} to answer")
        if title := await self._sessions.title(session):
            lines.append(f"Title: {title}")
        lines += [f"Waiting for a decision: {ask.tool} (ID {ask.id})" for ask in state.asks]
        lines += held
        if state.background:
            lines.append(f"Background tasks: {len(state.background)}")
        paused = await PAUSED.get(self._store, call.origin.conversation) is not None
        if call.origin.operator:  # the CLI's commands take it
            lines.append(f"Session ID: {session}")
        status = _STATES["interrupted" if paused else status_of(state)]
        return Said("\n".join([status, *lines]), names=starters)

    async def _undo(self, call: CommandCall) -> str:
        taken = await self._take_back(call, "undo")
        words = shorten(taken.text[:400], 60, placeholder="…")
        return await call.signed(f'Took back "{words}" and its answer. {NOT_UNDONE}')

    async def _retry(self, call: CommandCall) -> str:
        """Send the message again as the retrier's own, so that it has their rights and budget."""
        taken = await self._take_back(call, "retry")
        place = call.origin.place and replace(call.origin.place, ticket=None)
        origin = replace(call.origin, key=f"{call.origin.key}/retry", place=place)
        context = taken.context
        for refresh in self._on_retry:
            context = refresh(context)
        message = Message(text=taken.text, media=taken.media, context=context, session=call.session)
        call.job.add(Work(origin, message).enqueue("turn", origin.conversation, origin.key))
        return await call.signed(f"Trying again. {NOT_UNDONE}")

    async def _take_back(self, call: CommandCall, deed: str) -> Prompted:
        entries = await read_log(self._store, call.session)
        index, message = nth_last_message(entries, 1)
        if message.person != call.origin.person:
            await call.access.require(call.origin, "admin", f"{deed} someone else's message")
        elif people_affected(entries, index - 1) - {call.origin.person}:
            loss = "someone else's work would be taken back or cancelled with it"
            await call.access.require(call.origin, "admin", f"{deed} this message, as {loss}")
        await self._editor.revert(call.job, call.origin, call.session, entries, index - 1)
        return message
