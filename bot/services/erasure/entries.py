"""Decides which entries of a session's log came of a person's turns, and what is left of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, Message
from trunkline.bot.services.erasure.sweep import ERASED


def byline(person: str, names: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern for quoted lines that are the person's, by their ID or by their name."""
    named = (re.escape(f'"{" ".join(name.split())[:80]}"') for name in names)
    authors = "|".join([rf"\w+ by {re.escape(person)} \(.*?\)", *named])
    return re.compile(rf"^> (?:{authors}): (.*(?:\n>  .*)*)", re.MULTILINE)


def erase_turns(
    entries: Sequence[e.Entry | None], person: str, by: re.Pattern[str]
) -> Iterator[e.Entry | None]:
    """Yield each entry as it is to stay. None stands for one that cannot be read.

    Once the model has read the person's words, its summaries and reasoning may hold them too.
    """
    theirs = has_read = False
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
        has_read |= theirs
        match entry:
            case e.Decided() | e.ShellRan():
                yield _erase(entry) if entry.person == person else entry
            case e.Compacted() | e.Reverted() if has_read:
                yield _erase(entry)
            case _ if entry and theirs:
                yield _erase(entry)
            case e.Prompted() if by.search(entry.context):
                has_read = True
                yield replace(entry, context="")
            case e.Responded() if has_read:
                yield replace(entry, message=replace(entry.message, thinking="", raw=None))
            case _:
                yield entry


def _erase(entry: e.Entry) -> e.Entry:
    match entry:
        case e.Prompted():
            return replace(entry, text=ERASED, speaker="", media=(), context="")
        case e.Responded():
            return replace(entry, message=_erase_answer(entry.message))
        case e.ToolStarted():
            return replace(entry, arguments="{}")
        case e.ToolFinished():
            return replace(entry, text=ERASED, media=())
        case e.Asked():
            return replace(entry, asks=tuple(map(erase_ask, entry.asks)))
        case e.Decided() | e.TaskFinished() | e.Nudged() | e.Warned():
            return replace(entry, text=entry.text and ERASED)
        case e.Exited():
            return replace(entry, message=ERASED)
        case e.Compacted():  # the kept messages no longer say whose they are
            return replace(entry, summary=ERASED, kept=tuple(map(_erase_message, entry.kept)))
        case e.Reverted() if entry.kept:
            return replace(entry, kept=tuple(map(_erase_message, entry.kept)))
        case e.ShellRan():
            return replace(entry, command=ERASED, text="")
    return entry


def _erase_message(message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return _erase_answer(message)
    return replace(message, text=ERASED, media=())


def _erase_answer(answer: AssistantMessage) -> AssistantMessage:
    """Keep only the calls, emptied, so that each result still follows its call."""
    return AssistantMessage(ERASED, tuple(replace(call, arguments="{}") for call in answer.calls))


def erase_ask(ask: e.Ask) -> e.Ask:
    return replace(ask, arguments="{}", question=ask.question and ERASED, options=())


def is_erased(entry: e.Entry | None) -> bool:
    return isinstance(entry, e.Prompted | e.ToolFinished) and entry.text == ERASED
