"""Keeps the audit trail. Each row is committed together with the change that it records."""

import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from trunkline.agents.log.codec import Codec
from trunkline.bot.engine.work import Origin
from trunkline.bot.store.protocol import Logs
from trunkline.bot.store.writes import Append

_LOG = "audit"
_PAGE = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRow:
    at: float = field(default_factory=time.time)
    who: str
    where: str
    action: str
    subject: str = ""
    before: str | None = None
    after: str | None = None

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


async def audit_trail(logs: Logs, skip: int = 0) -> AsyncGenerator[AuditRow, None]:
    """Read the rows, newest first."""
    end = await logs.length(_LOG) - skip
    while end > 0:
        start = max(end - _PAGE + 1, 1)
        for row in reversed(await logs.read(_LOG, start, end - start + 1)):
            yield _ROW.decode(row)
        end = start - 1
