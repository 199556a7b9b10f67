"""Which entries of a session log came of a person's turns, and what is left of them. Pure."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, Message
from trunkline.bot.services.sessions.sweep import ERASED


def byline(person: str, names: Iterable[str]) -> re.Pattern[str]:
    """Matches quoted material that is theirs: a note by ID, a chat message by name."""
    named = (re.escape(f'"{" ".join(name.split())[:80]}"') for name in names)
    authors = "|".join([rf"\w+ by {re.escape(person)} \(.*?\)", *named])
    return re.compile(rf"^> (?:{authors}): (.*(?:\n>  .*)*)", re.MULTILINE)


def blank_turns(
    entries: Sequence[e.Entry | None], person: str, by: re.Pattern[str]
) -> Iterator[e.Entry | None]:
    """Each entry as it is to stay. None stands for one that cannot be read.

    Once the model has read the person's words, its summaries and reasoning may hold them too.
    """
    theirs = heard = False
    waiting: set[str | int] = set()
    for entry in entries:
        match entry:
            case e.Prompted():
                theirs = entry.person == person
            case e.Asked() if theirs:
                waiting |= {ask.id for ask in entry.asks}
            case e.Decided():
                theirs = entry.ask in waiting or (entry.person == person and bool(entry.text))
            case e.TaskStarted() if theirs:
                waiting.add(entry.child)
            case e.TaskFinished():
                theirs = entry.child in waiting
        heard |= theirs
        match entry:
            case e.Decided() | e.ShellRan():
                yield _blank(entry) if entry.person == person else entry
            case e.Compacted() | e.Reverted() if heard:
                yield _blank(entry)
            case _ if entry and theirs:
                yield _blank(entry)
            case e.Prompted() if by.search(entry.context):
                heard = True
                yield replace(entry, context="")
            case e.Responded() if heard:
                yield replace(entry, message=replace(entry.message, thinking="", raw=None))
            case _:
                yield entry


def _blank(entry: e.Entry) -> e.Entry:
    match entry:
        case e.Prompted():
            return replace(entry, text=ERASED, speaker="", media=(), context="")
        case e.Responded():
            return replace(entry, message=_blank_answer(entry.message))
        case e.ToolStarted():
            return replace(entry, arguments="{}")
        case e.ToolFinished():
            return replace(entry, text=ERASED, media=())
        case e.Asked():
            return replace(entry, asks=tuple(map(blank_ask, entry.asks)))
        case e.Decided() | e.TaskFinished() | e.Nudged() | e.Warned():
            return replace(entry, text=entry.text and ERASED)
        case e.Exited():
            return replace(entry, message=ERASED)
        case e.Compacted():  # the kept messages no longer say whose they are
            return replace(entry, summary=ERASED, kept=tuple(map(_blank_message, entry.kept)))
        case e.Reverted() if entry.kept:
            return replace(entry, kept=tuple(map(_blank_message, entry.kept)))
        case e.ShellRan():
            return replace(entry, command=ERASED, text="")
    return entry


def _blank_message(message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return _blank_answer(message)
    return replace(message, text=ERASED, media=())


def _blank_answer(answer: AssistantMessage) -> AssistantMessage:
    """The calls stay, emptied, so that each result still follows its call."""
    return AssistantMessage(ERASED, tuple(replace(call, arguments="{}") for call in answer.calls))


def blank_ask(ask: e.Ask) -> e.Ask:
    return replace(ask, arguments="{}", question=ask.question and ERASED, options=())
