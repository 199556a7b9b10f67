"""Starts a workflow: stores what caused it as the start of its log, and queues its first wake."""

import secrets

from pydantic_core import from_json, to_json

from trunkline.agents.log import entries as e
from trunkline.agents.log.codec import Codec
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.handlers.cause import Cause
from trunkline.bot.chat.workflows.log import WorkflowLog
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin, Proceed, Work
from trunkline.bot.services.approvals.requests import without_ticket
from trunkline.bot.services.audit import audited
from trunkline.bot.services.sessions import SUMMARIES, Sessions, Summary
from trunkline.bot.services.workflows import WORKFLOWS, Unfinished, session_of

_CAUSE = Codec[Cause](Cause)


def start_workflow(
    job: Job, origin: Origin, handler: DeclaredHandler, cause: Cause, sessions: Sessions
) -> None:
    """Add the writes that start a workflow to a job. They conflict if its new ID is taken."""
    session = session_of(secrets.token_hex(4))
    workflow = Unfinished(
        session=session,
        title=handler.title,
        origin=without_ticket(origin),
        secret=secrets.token_hex(16),
        at=job.clock(),
    )
    started = e.WorkflowStarted(
        handler=handler.name,
        person=origin.person,
        conversation=origin.conversation,
        text=cause.message.text if cause.found and cause.message else cause.text,
        cause=from_json(_CAUSE.encode(cause)),
    )
    job.add(
        SUMMARIES.absent(session),
        *WorkflowLog(job, session, Summary()).writes(e.Created(), started),
        WORKFLOWS.put(session, workflow),
        workflow.enlist(),
        audited(origin, "workflow", workflow.label, None, "running"),
        Work(origin, Proceed(session=session, first=True)).enqueue("turn", session, "start"),
    )
    if titles := sessions.titles:
        job.add(titles.put(session, handler.title))


def cause_of(started: e.WorkflowStarted) -> Cause:
    return _CAUSE.decode(to_json(started.cause))
