"""Finds an answer in the logs: the last one of a chat, or the one that a message belongs to."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trunkline.agents.log import entries as e
from trunkline.agents.log.turns import by_message
from trunkline.bindings.delivery import SessionId
from trunkline.bot.engine.posts import TurnRef
from trunkline.bot.engine.work import Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.audience import Audiences, Chat
from trunkline.bot.services.commands import CommandCall
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import SUMMARIES, read_log

_THREADS_LOOKED_AT = 10


@dataclass(slots=True)
class Answer:
    """Holds all that came of one message, through any waits for a decision or a task."""

    session: str
    prompt: e.Prompted
    entries: dict[int, e.Entry]
    """By their index in the log. The last is a `TurnEnded`."""

    @property
    def index(self) -> int:
        return next(reversed(self.entries))

    @property
    def ended(self) -> e.TurnEnded:
        entry = self.entries[self.index]
        assert isinstance(entry, e.TurnEnded)
        return entry

    @property
    def models(self) -> list[str]:
        """List the model of each step."""
        return [each.model for each in self.entries.values() if isinstance(each, e.Responded)]


def answers_in(session: str, entries: Sequence[e.Entry]) -> Iterator[Answer]:
    """Split a log into its answers, without what was taken back or has not ended yet."""
    for prompt, own in by_message(entries):
        if ends := [index for index, entry in own.items() if isinstance(entry, e.TurnEnded)]:
            yield Answer(session, prompt, {n: it for n, it in own.items() if n <= ends[-1]})


class Answers:
    def __init__(self, services: Services) -> None:
        self._audience = Audiences(services).of
        self._sessions = services.sessions
        self._store = services.store

    async def last(self, call: CommandCall) -> Answer:
        """Find the last answer where a command was typed. Outside the threads, it is in any."""
        here = call.position.key("session")
        sessions = [here] if here else await self._newest_sessions(call.origin)
        found = [a for id in sessions for a in answers_in(id, await read_log(self._store, id))]
        if not found:
            raise BadCommand("There is no answer in this conversation yet.")
        return max(found, key=lambda each: each.ended.at)

    async def named(self, answered: TurnRef) -> Answer | None:
        """Find an answer, even one that was taken back. None if its session has been deleted."""
        entries = await read_log(self._store, answered.session)
        for index, entry in enumerate(entries, 1):
            if isinstance(entry, e.TurnEnded) and entry.at == answered.ended:
                logs = (entries, entries[:index])
                found = (each for log in logs for each in answers_in(answered.session, log))
                return next((each for each in found if index in each.entries), None)
        return None

    async def _newest_sessions(self, origin: Origin) -> list[str]:
        """List the sessions that were last active in a channel, if all its readers can see them."""
        assert origin.place
        summaries = [
            (each.value.updated, each.name)
            for start in ("@", ":")
            async for each in SUMMARIES.scan(self._store, origin.channel_id + start)
            if each.value and "/" not in each.name
        ]
        audience, found = self._audience(origin), []
        for _, name in heapq.nlargest(_THREADS_LOOKED_AT, summaries):
            id = SessionId.parse(name)
            is_theirs = id.delivery.user in (None, origin.place.user)
            if is_theirs and id.number == await self._sessions.current(id.conversation):
                place = replace(origin.place, thread=id.delivery.thread, message=None)
                if await audience.allows(Chat(origin.adapter, place)):
                    found.append(name)
        return found
