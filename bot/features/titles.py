"""Gives each session a title: its first words, until `bot.title_model` has written a better one."""

import logging
from typing import Literal

from trunkline.agents.attempts import call_model
from trunkline.agents.messages import UserMessage
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.protocol import Request
from trunkline.agents.result import Result
from trunkline.agents.tokens import Size, weigh_text
from trunkline.bindings.kinds import MODEL
from trunkline.bindings.values import value_class
from trunkline.bot.chat.turns.host import Hosts
from trunkline.bot.config.tables import Table
from trunkline.bot.engine.job import Job, Stopped
from trunkline.bot.engine.work import Origin, Work, WorkKind
from trunkline.bot.services.events import InSession
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.record import SWEEP, Record

logger = logging.getLogger(__name__)

TITLE_MODEL = Table.optional(
    "bot.title_model", str, "The model that titles sessions. Without it, their first words do."
)
TABLES = (TITLE_MODEL,)
TITLES = Record("title/", str, erase=SWEEP, per_session=True)

MAX_TITLE = 60
_ASK = "Write a title of at most six words for a conversation that opens like this. Only the title."


@value_class(kw_only=True)
class Title:
    """Asks the model for a title for a session that opened with `text`."""

    kind: Literal["title"] = "title"
    session: str
    text: str


def feature(services: Services) -> Feature:
    title_model = TITLE_MODEL.of(services.config)
    bindings, events, hosts = services.bindings, services.events, Hosts(services)

    def begin(job: Job, origin: Origin, session: str, text: str) -> str:
        """Title a new session with its first words, and queue the work of finding a better one."""
        words = _first_words(text)
        job.add(TITLES.put(session, words))
        if title_model:  # in a lane of its own, so that the conversation does not wait for it
            work = Work(origin, Title(session=session, text=text[:2000]))
            job.add(work.enqueue("turn", TITLES.key(session), session))
        return words

    async def write(job: Job, origin: Origin, title: Title) -> None:
        """Replace the first words with the model's title. If that fails, they stay."""
        try:
            async with job.signals.until_stopped():
                if title_model:  # the config may have lost it since the work was queued
                    written = await ask(title_model, job, origin, title)
                    job.add(TITLES.put(title.session, _first_words(written)))
        except (ModelError, LimitReached, Stopped) as error:
            logger.info("%s keeps its first words as its title. %s", title.session, error)
        await job.finish()

    async def ask(model: str, job: Job, origin: Origin, title: Title) -> str:
        model = bindings.canonical(MODEL, model)
        turn = await hosts.side_turn(job, origin, title.session, agent="title", model=model)
        request = Request(
            system=_ASK, messages=[UserMessage(title.text)], max_output=400, thinking="none"
        )
        size = Size(uncounted=weigh_text(_ASK) + weigh_text(title.text))
        _, response = await call_model(turn, request, lambda _: size, "title")
        result = Result(status="completed", usage=turn.usage)
        events.emit(InSession(TITLES.key(title.session), result))
        written = response.message.text.strip(' \n"#*.')
        if not written or response.stop != "done":
            raise ModelError("The model wrote no whole title.")
        return written

    return Feature(
        on_first_message=begin,
        work=[WorkKind(Title, write)],
        records=[TITLES],
        titles=TITLES,
        models={TITLE_MODEL.key: title_model} if title_model else {},
    )


def _first_words(text: str) -> str:
    words = " ".join(text[:400].split())
    if len(words) > MAX_TITLE:
        words = f"{words[:MAX_TITLE].rpartition(' ')[0] or words[: MAX_TITLE - 1]}…"
    return words
