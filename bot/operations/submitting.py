"""Sends work from outside any chat, as the operator or a program, and waits for its result."""

import asyncio
import itertools
import os
import pwd
import uuid
from collections.abc import Callable
from dataclasses import asdict, replace

from trunkline.agents.result import Result
from trunkline.bindings.delivery import SessionId, person_id
from trunkline.bot.chat.inbound.admission import Admission
from trunkline.bot.config.load import TERMINAL
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.engine.work import WEEK, CommandLine, Message, Origin, Payload, Work, place_of
from trunkline.bot.errors import BadCommand, Conflict
from trunkline.bot.services.approvals import EXPIRY_LANE
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import RESULTS, StoredResult, result_name
from trunkline.bot.store.protocol import Queued, Queues
from trunkline.bot.store.writes import Write

MAX_KEY = 200

_QUICK_POLLS = 50
"""A wait looks this many times 20 ms apart, and then every 50 ms."""


def operator(conversation: str = "shell") -> Origin:
    """Make the origin of one act of the operator: whoever runs the CLI, who acts as an owner."""
    person = person_id(TERMINAL, user_name())
    return Origin(conversation=conversation, person=person, key=uuid.uuid4().hex, operator=True)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run as a number with no account
        return str(os.getuid())


def collecting(who: Origin, session: SessionId, key: str | None = None) -> Origin:
    """Make an origin whose result is stored for its sender to collect.

    The result lasts a week. Under a `key` of the caller's own, it lasts as long as the session.
    """
    if key is not None and not (0 < len(key) <= MAX_KEY and key.isprintable()):
        raise BadCommand(f"A key has 1 to {MAX_KEY} printable characters.")
    collect = (key, None) if key else (uuid.uuid4().hex, float(WEEK))
    return replace(who, conversation=session.conversation, key=uuid.uuid4().hex, collect=collect)


def collect_key(origin: Origin) -> str:
    """Give the key under which the result of a `collecting` origin is stored."""
    assert origin.collect
    return origin.collect[0]


class Submitter:
    def __init__(self, services: Services) -> None:
        self._store = services.store
        self._sessions = services.sessions
        self._adapters = services.config.adapters
        self._admission = Admission(services)

    def posting(self, origin: Origin, flag: str = "--post") -> Origin:
        """Make the answer go to the conversation's platform too."""
        to = origin.delivery
        if to.adapter not in self._adapters:
            raise BadCommand(
                f"{flag} needs a conversation on a configured platform, which {to} is not."
            )
        return replace(origin, adapter=to.adapter, place=place_of(to))

    async def read(self, session: SessionId, text: str) -> Message | CommandLine:
        """Read a text as a chat would: as a command if it is one, or else as a message."""
        return await self._admission.read(session, text)

    async def submit(
        self,
        origin: Origin,
        session: SessionId,
        payload: Payload,
        *first: Write,
        rate_limited: bool = False,
    ) -> bool:
        """Queue the work, unless its key was used before. Returns whether it was queued."""
        key = collect_key(origin)
        unused = RESULTS.absent(result_name(origin.conversation, key))
        row = audited(origin, "queue", f"{payload.kind} {key} for {session}")
        writes = [unused, *first, *self._sessions.store_result(origin, str(session), None), row]
        try:
            await self._admission.admit(origin, payload, *writes, rate_limited=rate_limited)
        except Conflict as conflict:
            if conflict.write == unused:
                return False
            raise
        return True

    async def look_up(self, conversation: str, key: str) -> StoredResult | None:
        return await self._sessions.result(conversation, key)

    async def wait(
        self, conversation: str, key: str, must_stop: Callable[[], bool] = lambda: False
    ) -> tuple[StoredResult | None, bool]:
        """Wait until all that came of some work has run on any replica, background tasks included.

        Returns what is then stored under the key, and whether the work is over. It is not over
        only if `must_stop()` became true first.
        """
        for poll in itertools.count():
            stored, last_look = await self.look_up(conversation, key), must_stop()
            if not stored:
                return None, True
            # Reading the conversation's queue costs more, and work seldom ends with no result.
            if stored.result or poll % 20 == 19:
                left = await unfinished(self._store, conversation)
                if all(work.origin.key != stored.key for _, work in left):
                    return await self.look_up(conversation, key), True
            if last_look:
                break
            await asyncio.sleep(0.02 if poll < _QUICK_POLLS else 0.05)
        return stored, False

    async def result(self, origin: Origin) -> Result | None:
        """Wait for the result of a `collecting` origin. None if its work ended without one."""
        stored, _ = await self.wait(origin.conversation, collect_key(origin))
        return stored.result if stored else None


async def unfinished(queues: Queues, conversation: str) -> list[tuple[Queued, Work]]:
    """List a conversation's work, without the timers of requests that wait for people."""
    return [
        (each, Work.decode(each.item.body))
        for each in await queues.queued(conversation)
        if each.item.queue in ("turn", "control") and not each.item.lane.startswith(EXPIRY_LANE)
    ]


def key_of(queued: Queued, work: Work) -> str:
    """Give the key by which an operator names an item: the one `invoke` printed, or its own."""
    collect = work.origin.collect
    return collect[0] if collect and queued.item.key == work.origin.key else queued.item.key


def result_json(session: str, key: str, result: Result | None, redact: Redact) -> dict[str, object]:
    usage = asdict(result.usage) if result else {"cost": None}
    return {
        "session": session,
        "key": key,
        "status": result.status if result else "pending",
        "text": redact(result.text) if result else "",
        "error": redact(result.reason) if result and result.status == "failed" else None,
        "cost_usd": usage.pop("cost"),
        "usage": usage or None,
        "pending": [ask.id for ask in result.pending] if result else [],
    }
