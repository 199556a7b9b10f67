"""Searches the audit trail, and gives each row its names and its session."""

import math
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import asdict, replace
from datetime import datetime

from trunkline.agents.log.entries import ENTRY
from trunkline.bindings.errors import BindingError, nearest
from trunkline.bindings.values import value_class
from trunkline.bot.config.timing import read_since, read_until
from trunkline.bot.engine.redaction import conceal
from trunkline.bot.operations.naming import NAME_HINT, Directory, tidy, within
from trunkline.bot.operations.web_access import Sees, Sight, sees_all
from trunkline.bot.services.audit import ACTIONS, AuditRow, numbered_rows
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES

_BATCH = 200
_MOST_READ = 100_000
"""How many rows one page looks through."""
_WORDLESS = (
    *("access", "approval", "bind", "budget", "cancel"),
    *("dashboard", "delete", "overspend", "question", "reply", "revert"),
)
"""The actions whose rows hold only IDs and settings. Another's may quote what was typed."""
_SESSION = re.compile(r"(?<!\S)[^\s@]+@[0-9]+(?:/[0-9]+)*(?!\S)")


@value_class(kw_only=True)
class AuditFilter:
    """Says which rows are wanted, as it was typed. A row must meet all that is given."""

    person: str = ""
    action: str = ""
    channel: str = ""
    since: str = ""
    until: str = ""
    """What begins then is left out."""

    def why_none(self) -> str:
        """Say that no row was found, and what may have been mistyped."""
        if (action := tidy(self.action).lower()) and action not in ACTIONS:
            return f"No row has the action {action}. {nearest(action, ACTIONS)}"
        if self.person or self.channel:
            return f"No row matches. {NAME_HINT}"
        return "Nothing is recorded here." if self == AuditFilter() else "No row matches."


@value_class(kw_only=True)
class Shown:
    """Holds a row as one reader may see it."""

    row: AuditRow
    number: int
    at: datetime
    hidden: bool
    """Whether its subject and values were taken out, as they may quote a chat."""
    who_name: str | None
    where_name: str | None
    session: str | None

    def as_json(self) -> dict[str, object]:
        more = {key: getattr(self, key) for key in ("who_name", "where_name", "session", "hidden")}
        return {**asdict(self.row), "at": self.at.isoformat(timespec="seconds"), **more}


class AuditSearch:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._names = services.names
        self._redact = services.redact
        self._zone = services.config.tables.bot.zone
        self._directory = Directory(services)

    async def page(
        self, wanted: AuditFilter, sees: Sees, after: int, limit: int
    ) -> tuple[list[Shown], int]:
        """Give the next rows, newest first, and the number to go on after, or 0 at the end.

        A page is short, though more may follow, if it had to look through very many.
        """
        since, passes = await self._test(wanted)
        rows: list[tuple[int, AuditRow]] = []
        looked = more = 0
        async with aclosing(numbered_rows(self._store, before=after)) as trail:
            async for number, row in trail:
                if row.at < since:
                    break
                is_wanted = passes(row)
                if looked == _MOST_READ or (is_wanted and len(rows) == limit):
                    more = number + 1
                    break
                looked += 1
                if is_wanted:
                    rows.append((number, row))
        return await self._shown(rows, sees), more

    async def all(self, wanted: AuditFilter, limit: int | None) -> AsyncGenerator[Shown]:
        """Yield the rows, newest first, for an operator, who may see everything."""
        after, left = 0, limit or math.inf
        while left:
            shown, after = await self.page(wanted, sees_all, after, int(min(left, _BATCH)))
            left = left - len(shown) if after else 0
            for each in shown:
                yield each

    async def _test(self, wanted: AuditFilter) -> tuple[float, Callable[[AuditRow], bool]]:
        since = read_since(wanted.since, self._zone, "since")
        until = read_until(wanted.until, self._zone, "until")
        people, action = await self._directory.people(wanted.person), tidy(wanted.action).lower()
        is_there = within(places := await self._directory.places(wanted.channel))

        def passes(row: AuditRow) -> bool:
            about = row.subject.partition(" ")[0] if row.action in _WORDLESS else ""
            return (
                row.at < until
                and action in ("", row.action)
                and (not people or row.who in people)
                and (not places or is_there(row.where) or is_there(about))
            )

        return since, passes

    async def _shown(self, rows: Sequence[tuple[int, AuditRow]], sees: Sees) -> list[Shown]:
        names = await self._names.of(id for _, row in rows for id in (row.who, row.where))
        sessions: dict[str, list[tuple[str, float]]] = {}
        shown = []
        for number, stored in rows:
            hidden = stored.action not in _WORDLESS and await _sight(sees, stored.where) != "words"
            row = replace(stored, subject=conceal(stored.subject, self._redact))
            row = replace(row, subject="", before=None, after=None) if hidden else row
            if row.where not in sessions:
                sessions[row.where] = await self._sessions_in(row.where)
            session = await self._session_of(row, sessions[row.where])
            shown.append(
                Shown(
                    row=row,
                    number=number,
                    at=datetime.fromtimestamp(row.at, self._zone),
                    hidden=hidden,
                    who_name=names.get(row.who),
                    where_name=names.get(row.where),
                    session=session if session and await sees(session) != "nothing" else None,
                )
            )
        return shown

    async def _sessions_in(self, conversation: str) -> list[tuple[str, float]]:
        """List a conversation's own sessions, oldest first, each with its last change."""
        found = [
            (int(number), stored.name, stored.value.updated)
            async for stored in SUMMARIES.scan(self._store, f"{conversation}@")
            if stored.value and (number := stored.name.rpartition("@")[2]).isdigit()
        ]
        return [(id, updated) for _, id, updated in sorted(found)]

    async def _session_of(self, row: AuditRow, there: Sequence[tuple[str, float]]) -> str | None:
        """Find the session that a row names, or else the last that had begun where it happened."""
        if named := _SESSION.search(row.subject):
            return named[0] if await self._store.get([SUMMARIES.key(named[0])]) else None
        over = [id for id, updated in there if updated < row.at]
        going = next((id for id, updated in there if updated >= row.at), None)
        if over and going:
            first = await self._store.read(going, 1, 1)
            return going if first and ENTRY.decode(first[0]).at <= row.at else over[-1]
        return over[-1] if over else going


async def _sight(sees: Sees, where: str) -> Sight:
    try:
        return await sees(where)
    except BindingError:  # it is no ID, so nothing says who may read it
        return "nothing"
