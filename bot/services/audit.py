"""Keeps the audit trail. Each row is committed together with the change that it records."""

import re
import time
from collections.abc import AsyncGenerator
from dataclasses import asdict, field

from trunkline.agents.log.codec import Codec
from trunkline.bindings.values import value_class
from trunkline.bot.engine.work import Origin
from trunkline.bot.store.protocol import Logs
from trunkline.bot.store.writes import Append

_LOG = "audit"
_PAGE = 200

ACTIONS = {
    "access": "changed the access of {subject}{change}",
    "allow": "was allowed {subject}",
    "approval": "took the approval of {subject}{change}",
    "ask": "had to ask to spend more: {subject}",
    "bind": "changed the binding {subject}{change}",
    "budget": "changed the budget {subject}{change}",
    "cancel": "cancelled {subject}",
    "command": "used the command {subject}",
    "connect": "tried to connect {subject}",
    "copy": "made a copy of the {subject}{change}",
    "create": "created the session {subject}",
    "dashboard": "used the dashboard: {subject}",
    "delete": "deleted the session {subject}",
    "disconnect": "disconnected {subject}{change}",
    "forget": "had me forget {subject}",
    "handler": "started the handler {subject}",
    "interrupt": "interrupted {subject}",
    "note": "changed the note {subject}{change}",
    "overspend": "allowed an overspend of {subject}",
    "post": "had me post to {subject}",
    "question": "took the question {subject}{change}",
    "queue": "queued {subject}",
    "refuse": "was refused: {subject}",
    "reply": "took the reply {subject}{change}",
    "resume": "resumed {subject}",
    "revert": "reverted {subject}{change}",
    "schedule": "changed the schedule {subject}{change}",
    "shell": "used the shell: {subject}",
    "simulate-crash": "simulated a crash of {subject}",
    "update": "updated {subject}{change}",
    "workflow": "took the workflow {subject}{change}",
}
"""How a sentence tells each action. One that is not here is told by its name."""
_DECIDED = ("approved", "denied", "answered", "cancelled")


@value_class(kw_only=True)
class AuditRow:
    at: float = field(default_factory=time.time)
    who: str
    where: str
    action: str
    subject: str = ""
    before: str | None = None
    after: str | None = None
    command: str = ""
    """The name of the command that was refused."""

    def sentence(self) -> str:
        """Tell the row in a sentence, on one line."""
        told = ACTIONS.get(self.action, "did {action}: {subject}{change}")
        if self.before == "waiting" and self.after in _DECIDED:
            told = "{after} {subject}"
        elif self.action == "approval" and self.after == "waiting" and not self.before:
            told = "asked for approval of {subject}"
        change = f" from {self.before or 'none'} to {self.after or 'none'}"
        deed = told.format(**asdict(self), change=change if self.before or self.after else "")
        return " ".join(f"{self.who} in {self.where} {deed.rstrip().removesuffix('.')}.".split())

    def describe(self) -> str:
        """Put the row on one line, so that no value can pose as another row."""
        deed = f"{self.action}: {self.subject}"
        if self.before or self.after:
            change = f"{self.before or 'none'} -> {self.after or 'none'}"
            deed = f"{self.action} {self.subject}: {change}"
        return " ".join(f"{self.who} in {self.where}: {deed}".split())


_ROW = Codec[AuditRow](AuditRow)


def audited(
    origin: Origin, action: str, subject: str, before: str | None = None, after: str | None = None
) -> Append:
    """Make the write that records who did what, and where."""
    row = AuditRow(
        who=origin.person,
        where=origin.conversation,
        action=action,
        subject=subject[:500],
        before=before,
        after=after,
    )
    return Append(_LOG, _ROW.encode(row))


def refused(origin: Origin, reason: str, command: str = "") -> Append:
    """Make the write that records a refusal, and the command that met it, if any did.

    Its arguments are left out, since they may be anybody's words.
    """
    if command and not re.search(rf"/{re.escape(command)}(?![\w-])", reason):
        reason = f"/{command}: {reason}"
    who, where = origin.person, origin.conversation
    row = AuditRow(who=who, where=where, action="refuse", subject=reason[:500], command=command)
    return Append(_LOG, _ROW.encode(row))


async def audit_trail(logs: Logs) -> AsyncGenerator[AuditRow, None]:
    """Read the rows, newest first."""
    async for _, row in numbered_rows(logs):
        yield row


async def numbered_rows(logs: Logs, before: int = 0) -> AsyncGenerator[tuple[int, AuditRow], None]:
    """Read all rows, or those before a number, newest first. The oldest is number 1."""
    length = await logs.length(_LOG)
    end = min(length, before - 1) if before else length
    while end > 0:
        start = max(end - _PAGE + 1, 1)
        page = await logs.read(_LOG, start, end - start + 1)
        for number, row in reversed(list(enumerate(page, start))):
            yield number, _ROW.decode(row)
        end = start - 1
