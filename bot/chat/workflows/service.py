"""Serves each wake of a workflow as one job: checks its starter, takes in the news, and runs it."""

import asyncio
import logging
from dataclasses import replace

from trunkline.agents.log import entries as e
from trunkline.bindings.errors import capital
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.contexts import Contexts
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.plugins import Plugins
from trunkline.bot.chat.handlers.cause import Cause, approvers_of, arguments_for, find_handler
from trunkline.bot.chat.handlers.replies import reply_text
from trunkline.bot.chat.handlers.rights import Rights
from trunkline.bot.chat.workflows.calls import WorkflowCalls
from trunkline.bot.chat.workflows.endings import Endings, Wakeup, explain
from trunkline.bot.chat.workflows.fingerprint import fingerprint
from trunkline.bot.chat.workflows.log import WorkflowLog
from trunkline.bot.chat.workflows.run import Broken, Mismatch, Revoked, Terms
from trunkline.bot.chat.workflows.starting import cause_of
from trunkline.bot.chat.workflows.workflow import Workflow
from trunkline.bot.engine import logs
from trunkline.bot.engine.job import STOP, Job, Stopped
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.work import Origin, Proceed, Resume, Wake, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.events import HandlerFailed
from trunkline.bot.services.rules.judging import NeedsApproval
from trunkline.bot.services.services import Services
from trunkline.bot.services.workflows import WORKFLOWS
from trunkline.bot.store.writes import Mark

logger = logging.getLogger(__name__)

MISSING_SECONDS = 600
"""How long a workflow waits for a process that has its handler, as during a rolling deploy."""


@value_class
class _Body:
    """Holds a workflow's function, with what its arguments are built from."""

    handler: DeclaredHandler
    cause: Cause
    role: Role | None


class Workflows:
    """Serves every workflow of a bot. It keeps nothing about one between its wakes."""

    def __init__(self, services: Services, plugins: Plugins) -> None:
        self.replays_each_wake = False
        """Whether to replay a workflow with no effect before it waits or ends, as tests do."""
        self._access = services.access
        self._approvals = services.approvals
        self._events = services.events
        self._health = services.health
        self._redact = services.redact
        self._store = services.store
        self._contexts = Contexts(services, plugins)
        self._endings = Endings(services)
        self._rights = Rights(services)
        durable = (each for each in plugins.handlers if each.is_workflow)
        self._codes = {each: fingerprint(each.function) for each in durable}

    async def serve(self, job: Job, origin: Origin, news: Proceed | Resume | Wake) -> None:
        """Take a workflow as far as it can go, with what the item brings."""
        session, item = news.session, job.lease.item
        logs.session.set(session)
        if item.queue == "control":  # it has waited where it held up no other wake
            return await job.finish(Work(origin, news).enqueue("turn", session, item.key))
        try:
            await self._wake(job, origin, news)
        except Stopped:
            if await WORKFLOWS.get(job, session):
                # It has only inherited the stop of the turn that queued it. This sheds that.
                lane = f"{session} {item.key}"
                return await job.finish(Work(origin, news).enqueue("control", lane, item.key))
            await self._endings.stopped(
                job, origin, await WorkflowLog.open(job, self._store, session)
            )

    async def _wake(self, job: Job, origin: Origin, news: Proceed | Resume | Wake) -> None:
        workflow = await WORKFLOWS.get(job, news.session)
        if not workflow or job.lease.signal == STOP:
            raise Stopped
        if is_first := isinstance(news, Proceed) and news.first:
            workflow = replace(workflow, origin=origin)  # which may have a ticket to answer
        log = await WorkflowLog.open(job, self._store, news.session)
        assert log.history.start
        cause = cause_of(log.history.start)
        handler = find_handler(self._codes, log.history.start.handler, cause)
        wakeup = Wakeup(job, workflow, log, is_private=bool(handler and handler.is_private))
        if job.give_up_reason:
            return await self._endings.fail(wakeup, job.give_up_reason)
        if not handler:
            return await self._wait_for_handler(wakeup)
        try:
            role = await self._check_starter(workflow.origin, handler, cause, is_first=is_first)
        except Refused as refusal:
            job.add(audited(workflow.origin, "refuse", f"{workflow.label}: {refusal}"))
            why = f"I cannot carry on for {workflow.origin.person}. {refusal}"
            return await self._endings.fail(wakeup, why)
        outdated = await _take_in(log, news, self._codes[handler])
        try:
            await self._run(wakeup, _Body(handler, cause, role), outdated)
        except Revoked:
            why = "Its code has changed, and it was not approved again."
            await self._endings.fail(wakeup, why, status="cancelled")
        except (Mismatch, Broken) as error:
            await self._fail(wakeup, handler, error)

    async def _check_starter(
        self, origin: Origin, handler: DeclaredHandler, cause: Cause, *, is_first: bool
    ) -> Role | None:
        """Give the starter's present role, or raise `Refused` if they could not start it now."""
        try:
            role = await self._rights.check(origin, handler, cause)
        except NeedsApproval:
            raise Refused(
                "The rules have become stricter since it began. Start it again."
            ) from None
        except BadCommand:
            raise Refused("Its arguments no longer fit the command.") from None
        if not (is_first or origin.from_bot or await self._access.is_present(origin)):
            raise Refused("They are no longer in this chat.")
        return role

    async def _run(self, wakeup: Wakeup, body: _Body, outdated: str) -> None:
        handler = body.handler
        terms = Terms(
            module=handler.function.__module__,
            code=self._codes[handler],
            timeout=handler.timeout,
            outdated=outdated,
            must_yield=lambda: self._health.is_stopping or bool(wakeup.job.signals.word),
        )
        ended = await self._drive(wakeup, body, terms)
        if self.replays_each_wake and not (ended and (ended.cancelled() or ended.exception())):
            ended = await self._drive(wakeup, body, replace(terms, is_trial=True)) or ended
        if not ended:
            await self._endings.suspend(wakeup)
        elif ended.cancelled():
            await self._fail(wakeup, handler, Broken("Something that it awaited was cancelled."))
        elif error := ended.exception():
            await self._fail(wakeup, handler, error)
        else:
            await self._endings.complete(wakeup, ended.result())

    async def _drive(self, wakeup: Wakeup, body: _Body, terms: Terms) -> asyncio.Task[Post] | None:
        handler, cause, role, origin = body.handler, body.cause, body.role, wakeup.workflow.origin
        calls = WorkflowCalls(wakeup.workflow, wakeup.log, terms, self._approvals, self._redact)
        scene = self._contexts.scene(
            calls, role=role, approved_by=approvers_of(handler, origin), message=cause.message
        )

        async def function() -> Post:
            arguments = arguments_for(handler, cause, origin, role, Workflow(scene, calls))
            answer = await handler.function(**arguments)
            return scene.post_of(reply_text(handler, answer, self._redact))

        async with wakeup.job.signals.until_stopped():
            return await calls.run.drive(function())

    async def _fail(self, wakeup: Wakeup, handler: DeclaredHandler, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):  # a TaskGroup's
            error = error.exceptions[0]
        if isinstance(error, Refused):
            wakeup.job.add(audited(wakeup.workflow.origin, "refuse", self._redact(str(error))))
        elif isinstance(error, Exception) and not isinstance(error, BadCommand):
            self._events.emit(HandlerFailed(handler.name, error))
            # A mismatch quotes arguments, which an erasure could not take out of the bot's log.
            trace = None if isinstance(error, Mismatch) else error
            logger.error("%s failed. %s", wakeup.workflow.label, explain(error), exc_info=trace)
        await self._endings.fail(wakeup, self._redact(explain(error)))

    async def _wait_for_handler(self, wakeup: Wakeup) -> None:
        """Leave the item to another process, or a later release, for a while."""
        job, workflow = wakeup.job, wakeup.workflow
        if not job.lease.mark:
            notice = (
                f"{capital(workflow.label)} cannot go on, since I no longer have its handler. In "
                f"case this is a deploy, I will keep trying for {MISSING_SECONDS // 60} minutes."
            )
            logger.warning("%s", notice)
            job.add(Mark(repr(job.clock())), *wakeup.notice("missing", notice))
        elif job.clock() - float(job.lease.mark) >= MISSING_SECONDS:
            return await self._endings.fail(wakeup, "Its handler has been removed or renamed.")
        waited = job.clock() - float(job.lease.mark or job.clock())
        await job.postpone(min(1 + waited / 4, 15), attempted=False)


async def _take_in(log: WorkflowLog, news: Proceed | Resume | Wake, code: str) -> str:
    """Record what an item brings, unless no call waits for it, as when it comes a second time.

    An approval that was asked for by other code is not recorded. Its call is returned instead.
    """
    if isinstance(news, Proceed):
        if sleep := log.history.open.get(news.slept):
            await log.add(e.CallFinished(call=sleep.call, type=sleep.type, name="", status="done"))
        return ""
    entry = news.decision if isinstance(news, Resume) else news.result
    if not (call := log.history.waiting_for(entry)):
        return ""
    if isinstance(entry, e.Decided) and entry.approved and call.code not in ("", code):
        return call.call
    await log.add(entry)
    return ""
