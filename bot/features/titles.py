"""Sessions' titles: their first words, until `bot.title_model` has written a better one."""

import logging

from trunkline.agents.agent import Agent
from trunkline.agents.attempts import call_model
from trunkline.agents.log.journal import Journal, MemoryLog
from trunkline.agents.messages import UserMessage
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.catalog import ready
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.protocol import Request
from trunkline.agents.result import Result
from trunkline.agents.tokens import Size, weigh_text
from trunkline.agents.turn import Assignment, Turn
from trunkline.bindings.kinds import MODEL
from trunkline.bot.chat.turns.host import Hosts, Workplace
from trunkline.bot.engine.job import Job, Stopped
from trunkline.bot.engine.work import Origin, Title, Work
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import TITLES
from trunkline.bot.store.writes import Put, Write

logger = logging.getLogger(__name__)

MAX_TITLE = 60
_ASK = "Write a title of at most six words for a conversation that opens like this. Only the title."


def entitle(parts: Services, origin: Origin, session: str, text: str) -> list[Write]:
    writes: list[Write] = [_put(session, text)]
    if parts.config.tables.bot.title_model:
        work = Work(origin, Title(session=session, text=text[:2000]))
        writes.append(work.enqueue("turn", TITLES + session, session))
    return writes


async def write_title(parts: Services, job: Job, origin: Origin, title: Title) -> None:
    host = Hosts(parts)._host(job, origin, title.session, Workplace())
    request = Request(
        system=_ASK, messages=[UserMessage(title.text)], max_output=400, thinking="none"
    )
    size = Size(uncounted=weigh_text(_ASK) + weigh_text(title.text))
    name = parts.config.tables.bot.title_model
    try:
        async with job.until_stopped():
            if name:
                # The config chose this model, so the person's role has no say in it.
                first, *fallbacks = parts.catalog.chain(parts.choices.canonical(MODEL, name))
                models = [await ready(first), *fallbacks]
                here = parts.executors[None]
                turn = Turn(
                    journal=await Journal.open(MemoryLog(id=title.session)),
                    seat=Assignment(
                        agent=Agent(name="title"), models=models, executor=here, cwd=Workplace().cwd
                    ),
                    kit=parts.kit,
                    host=host,
                    meter=host.meter,
                    person=origin.person,
                )
                _, response = await call_model(turn, request, lambda _: size, "title")
                parts.tell(TITLES + title.session, Result(status="completed", usage=turn.usage))
                written = response.message.text.strip(' \n"#*.')
                if not written or response.stop != "done":
                    raise ModelError("The model wrote no whole title.")
                job.add(_put(title.session, written))
    except (ModelError, LimitReached, Stopped) as error:
        logger.info("%s keeps its first words as its title. %s", title.session, error)
    await job.finish()


def first_words(text: str) -> str:
    words = " ".join(text[:400].split())
    if len(words) > MAX_TITLE:
        words = f"{words[:MAX_TITLE].rpartition(' ')[0] or words[: MAX_TITLE - 1]}…"
    return words


def _put(session: str, text: str) -> Put:
    return Put(TITLES + session, first_words(text).encode(errors="replace"))
