"""Stores the ratings that come as `/feedback`, or as 👍 and 👎 on an answer."""

import logging
import re
from dataclasses import replace
from typing import Literal

from trunkline.adapters.emoji import thumb
from trunkline.adapters.events import Reaction
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.admission import Admission
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import ANSWERS, message_name
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.feedback.answers import Answer, Answers
from trunkline.bot.services.commands import QUOTES, CommandCall, Said
from trunkline.bot.services.events import Rated
from trunkline.bot.services.ratings import RATINGS, Rating, Verdict, keeping
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

MAX_WORDS = 1000
"""In characters."""
_SENDING_SECONDS = 3
"""How long a thumb waits for a message that may be an answer which is still being sent."""
_VERDICTS: dict[str, Verdict] = {"good": "good", "bad": "bad", "👍": "good", "👎": "bad"}
_TYPED = re.compile(rf"(good\b|bad\b|\S*)[{QUOTES}]?[\s,.:;!\u2013\u2014]*(.*)", re.I | re.S)
_QUOTED = re.compile(rf"\A[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]\Z")


@value_class(kw_only=True)
class Thumb:
    kind: Literal["thumb"] = "thumb"
    message: str
    """As `message_name` gives it."""
    verdict: Verdict
    removed: bool = False


class Rater:
    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._admission = Admission(services)
        self._answers = Answers(services)
        self._events = services.events
        self._store = services.store

    async def command(self, call: CommandCall) -> Said:
        typed = _TYPED.fullmatch(call.arguments.lstrip(QUOTES))
        assert typed
        word, text = typed[1], _QUOTED.sub(r"\1", typed[2])
        if not (verdict := _VERDICTS.get(thumb(word.strip(":")) or word.lower())):
            raise BadCommand("Begin with good or bad, as in /feedback bad it missed the outage.")
        if len(text) > MAX_WORDS:
            raise BadCommand(f"Feedback has at most {MAX_WORDS:,} characters.")
        answer = await self._answers.last(call)
        if not answer.models:
            raise BadCommand("No model answered the last message, so there is nothing to rate.")
        await self._rate(call.job, answer, call.origin.person, verdict, text)
        asker = answer.prompt.person
        to_whom = "" if asker == call.origin.person else f" to {asker}"
        return Said(f"Thanks. You rated the last answer{to_whom} as {verdict}.", names=[asker])

    async def notice(self, event: Reaction, origin: Origin) -> None:
        """Queue a member's thumb, unless it is on something else than an answer."""
        if event.from_bot or not event.place.message:
            return
        name = message_name(origin.adapter, event.place, event.place.message)
        # People see a message a moment before the outbox has stored what it is.
        is_busy = await self._store.is_answering(origin.pool)
        is_known = await ANSWERS.get(self._store, name) is not None
        if not ((is_known or is_busy) and await self._access.has(origin, "member")):
            return
        origin = replace(origin, key=f"{origin.key}/thumb")
        payload = Thumb(message=name, verdict=_VERDICTS[event.emoji], removed=event.removed)
        lane, delay = f"thumbs/{name}/{origin.person}", 0 if is_known else _SENDING_SECONDS
        queued = Work(origin, payload).enqueue("control", lane, origin.key, delay=delay)
        rate = self._admission.count(f"thumbs/{origin.person}", None)
        if await self._admission.commit_once(origin, rate, queued):
            logger.warning("%s: skipped a rating past the limit for a minute.", origin.person)

    async def serve(self, job: Job, origin: Origin, given: Thumb) -> None:
        answered = await ANSWERS.get(self._store, given.message)
        answer = await self._answers.named(answered) if answered else None
        if answer and answer.models:
            await self._rate(job, answer, origin.person, given.verdict, removed=given.removed)
        await job.finish()

    async def _rate(
        self,
        job: Job,
        answer: Answer,
        person: str,
        verdict: Verdict,
        text: str = "",
        *,
        removed: bool = False,
    ) -> None:
        """Replace a person's rating. Their words stay until they give others, or change sides."""
        stored = await RATINGS.read(self._store, answer.session)
        ratings = stored.value.ratings if stored.value else ()
        old = next(
            (it for it in ratings if it.person == person and it.turn in answer.entries), None
        )
        others = [each for each in ratings if each is not old]
        same = old if old and old.verdict == verdict else None
        if removed:
            return await job.commit(*(keeping(stored, others) if same and not same.text else ()))
        rating = Rating(
            session=answer.session,
            turn=answer.index,
            person=person,
            verdict=verdict,
            text=text or (same.text if same else ""),
            agent=answer.prompt.agent,
            model=answer.models[-1],
            answered_at=answer.ended.at,
        )
        await job.commit(*keeping(stored, [*others, rating]))
        if not same:
            self._events.emit(Rated(rating))
