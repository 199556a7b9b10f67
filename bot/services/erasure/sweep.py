"""Takes a person's messages and names out of any stored value, and their turns out of a log.

Only letters, digits and emoji are compared, so no escaping, markup or line break hides a match.
"""

import hashlib
import html
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from pydantic import JsonValue

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, Media, Message
from trunkline.bindings.values import value_class

ERASED = "[erased]"
SHORTEST_QUOTE = 12
"""A shorter message, such as "thanks", turns up in texts that owe nothing to it."""
SHORTEST_NAME = 3

_TEXT = frozenset(
    {"text", "thinking", "summary", "question", "options", "prompt", "title", "author", "label"}
)
"""Keys whose values are swept even if they are one word. Elsewhere that is an ID or a keyword."""
_EXACT = frozenset({"cwd", "env", "key", "ref", "value", "cron"})
"""Keys whose values may hold spaces, but would stop working if they were changed."""

_HEAD = 8
_FILL = "\0"
_ESCAPE = re.compile(
    r"\\+u[dD][89abAB]\w\w\\+u[dD][c-fC-F]\w\w|\\+u\w{4}|\\+[nrtbf]|&#?\w{1,8};|(?:%[0-9A-F]{2})+",
    re.ASCII,
)
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese put no spaces between words, so each character counts as one."""
_LETTERS = re.compile(rf"[^\W_]+|[{_EMOJI}]")
_WORD = re.compile(rf"(?=\w)[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]{_FILL}*)+")
_KEPT = re.compile(r'read_output with id "([\w.-]+)"')
_JSON_KEY = re.compile(r'"\w+"\s*:')
_ARGUMENTS = re.compile(r"(?<= ).+(?= \()", re.DOTALL)
"""Matches the middle of `/command arguments (outcome)`, in the audit trail."""

Span = tuple[int, int]


@dataclass(slots=True)
class Phrases:
    """Holds what to look for, as digests only, so that it can be stored during an erasure."""

    digests: set[str] = field(default_factory=set)
    lengths: dict[int, set[int]] = field(default_factory=dict)
    """The lengths of the messages, by a short checksum of their first letters."""
    name_lengths: set[int] = field(default_factory=set)
    """The lengths of the names, in words."""

    def add_message(self, text: str) -> None:
        """Look for a message, both as it is and with whatever looks like an escape decoded."""
        for letters in {_letters(text), _letters(_unescaped(text))}:
            if len(text) >= SHORTEST_QUOTE and len(letters) >= _HEAD:
                self.lengths.setdefault(_checksum(letters[:_HEAD]), set()).add(len(letters))
                self.digests.add(_digest(letters))

    def add_name(self, name: str, person: str) -> None:
        """Look for a name. One that is too short counts only beside the person's ID."""
        words = _words(_unescaped(name))
        if len(words) < 2 and len("".join(words)) < SHORTEST_NAME:
            words = _words(f"{name} {person}") if words else []
        if words:
            self.name_lengths.add(len(words))
            self.digests.add(_name_digest(words))

    def in_json(self, text: str) -> bool:
        """Say whether any is in a JSON text. A key that is spelt like a name does not count."""
        values = _unescaped(_JSON_KEY.sub("", text))
        return any(self._names(values)) or any(self._messages(_unescaped(text)))

    def remove(self, text: str) -> str:
        plain, pieces, done = _unescaped(text.replace(ERASED, " " * len(ERASED))), [], 0
        for start, end in sorted([*self._messages(plain), *self._names(plain)]):
            if start >= done:
                pieces += [text[done:start], ERASED]
            done = max(done, end)
            while plain.startswith(_FILL, done):
                done += 1
        return "".join([*pieces, text[done:]])

    def _messages(self, plain: str) -> Iterator[Span]:
        letters = _letters(plain)
        found = [
            (at, at + length)
            for at in range(len(letters) - _HEAD + 1 if self.lengths else 0)
            for length in self.lengths.get(_checksum(letters[at : at + _HEAD]), ())
            if at + length <= len(letters) and _digest(letters[at : at + length]) in self.digests
        ]
        if found:
            places = [at for run in _LETTERS.finditer(plain) for at in range(*run.span())]
            yield from ((places[start], places[end - 1] + 1) for start, end in found)

    def _names(self, plain: str) -> Iterator[Span]:
        found = list(_WORD.finditer(plain)) if self.name_lengths else []
        words = [word[0].replace(_FILL, "") for word in found]
        for length in self.name_lengths:
            for at in range(len(words) - length + 1):
                if _name_digest(words[at : at + length]) in self.digests:
                    yield found[at].start(), found[at + length - 1].end()


def _unescaped(text: str) -> str:
    """Replace each escape by its character and then filling, so that positions do not move."""

    def decode(match: re.Match[str]) -> str:
        escape = match[0]
        if escape[0] != "\\":
            plain = html.unescape(escape) if escape[0] == "&" else unquote(escape)
        else:
            try:
                plain = json.loads(re.sub(r"\\+", r"\\", f'"{escape}"'))
            except ValueError:
                plain = escape
        return plain.ljust(len(escape), _FILL)

    return _ESCAPE.sub(decode, text)


def _letters(plain: str) -> str:
    # Of all letters, only this one grows when it is made small.
    return "".join(_LETTERS.findall(plain)).replace("İ", "I").lower()


def _words(plain: str) -> list[str]:
    return [word.replace(_FILL, "") for word in _WORD.findall(plain)]


def _checksum(letters: str) -> int:
    return zlib.crc32(letters.encode()) & 0xFFFF


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def _name_digest(words: list[str]) -> str:
    """Hash a name. Case counts in one of a single word, or Will would take every "will"."""
    return _digest(f" {' '.join(words).lower() if words[1:] else words[0]}")


def parsed(stored: bytes) -> JsonValue:
    """Read a stored value as JSON if it is a list or an object, and otherwise as text."""
    text = stored.decode(errors="replace")
    try:
        value: JsonValue = json.loads(text) if text.startswith(("{", "[")) else text
    except ValueError:
        return text
    return value


@value_class
class Sweep:
    """Takes a person out of stored values of any type, even one that this version cannot read."""

    person: str
    phrases: Phrases

    def stored(self, stored: bytes, key: str = "") -> bytes:
        """Sweep a value as if it lay under `key`. With nothing to take out, its bytes stay."""
        before = parsed(stored)
        if (after := self._value(before, key)) == before:
            return stored
        text = after if isinstance(after, str) else json.dumps(after, ensure_ascii=False)
        return text.encode(errors="replace")

    def _value(self, value: JsonValue, key: str) -> JsonValue:
        match value:
            case _ if key in _EXACT:
                return value
            case {"json": str(signed)} if key == "raw":  # it cannot be changed, only left out
                return None if self.phrases.in_json(signed) else value
            case dict():
                return {name: self._field(value, name) for name in value}
            case list():
                return [self._value(each, key) for each in value]
            case str() if key == "arguments" and value.lstrip().startswith("{"):
                # With a piece cut out, a call that has yet to run might do something else.
                return "{}" if self.phrases.in_json(value) else value
            case str() if key in _TEXT or key == "arguments" or not re.fullmatch(r"[!-~]*", value):
                return self.phrases.remove(value)
        return value

    def _field(self, table: dict[str, JsonValue], key: str) -> JsonValue:
        value, theirs = table[key], table.get("person") == self.person
        if key in ("name", "speaker") and "person" in table:
            return "" if theirs else value  # a namesake keeps theirs
        if key == "subject" and (table.get("who"), table.get("action")) == (self.person, "command"):
            return _ARGUMENTS.sub(ERASED, str(value), count=1)
        if key == "text" and theirs:
            return value and ERASED
        return self._value(value, "text" if key == "name" and "media_type" in table else key)


def byline(person: str, names: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern for quoted lines that are the person's, by their ID or by their name."""
    id = re.escape(person)
    named = (re.escape(f'"{" ".join(name.split())[:80]}"') for name in names)
    by_id = (rf"\w+ by {id} \(.*?\)", rf"(?:↳ )?\[[^\]\n]*, {id}, [^\]\n]*\]")
    authors = "|".join([*by_id, *named])
    return re.compile(rf"^> (?:{authors}): (.*(?:\n>  .*)*)", re.MULTILINE)


def erase_turns(
    entries: Sequence[e.Entry | None], person: str, by: re.Pattern[str]
) -> Iterator[e.Entry | None]:
    """Yield each entry as it is to stay. None stands for one that cannot be read.

    Once the model has read the person's words, its summaries and reasoning may hold them too.
    """
    theirs = has_read = started_it = False
    waiting: set[str | int] = set()
    for entry in entries:
        match entry:
            case e.Prompted():
                theirs = entry.person == person
            case e.WorkflowStarted():
                started_it = entry.person == person
            case e.CallStarted() | e.CallFinished():  # a form's answer, or the person's own state
                is_form = (entry.type, entry.name) == ("form", person)
                theirs = is_form or (entry.type == "state" and f'"{person}"' in entry.arguments)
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
            case _ if entry and (theirs or started_it):
                yield _erase(entry)
            case e.Prompted() if by.search(entry.context):
                has_read = True
                yield replace(
                    entry, context="", media=_without_files(entry.media, by, entry.context)
                )
            case e.ToolFinished() if by.search(entry.text):
                has_read = True
                yield _erase(entry)
            case e.Responded() if has_read:
                yield replace(entry, message=replace(entry.message, thinking="", raw=None))
            case _:
                yield entry


def _without_files(media: Sequence[Media], by: re.Pattern[str], context: str) -> tuple[Media, ...]:
    """Drop the files that came with the person's quoted messages, which name them."""
    theirs = "\n".join(by.findall(context))
    return tuple(each for each in media if each.name not in theirs)


def blobs_of(entry: e.Entry | None) -> set[str]:
    """Name the blobs that an entry keeps: its files, and the texts that were cut from it."""
    if not isinstance(entry, e.Prompted | e.ToolFinished) or entry.text == ERASED:
        return set()
    if isinstance(entry, e.Prompted):
        media, ids = entry.media, _KEPT.findall(f"{entry.context}\n{entry.text}")
    else:
        media, ids = (*entry.media, *entry.unseen), [entry.call, *_KEPT.findall(entry.text)]
    return {*(each.blob for each in media), *(f"output-{id}" for id in ids)}


def _erase(entry: e.Entry) -> e.Entry:
    match entry:
        case e.Prompted():
            return replace(entry, text=ERASED, speaker="", media=(), context="")
        case e.Responded():
            return replace(entry, message=_erase_answer(entry.message))
        case e.ToolStarted():
            return replace(entry, arguments="{}")
        case e.ToolFinished():
            return replace(entry, text=ERASED, media=(), unseen=())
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
        case e.WorkflowStarted():
            return replace(entry, text=entry.text and ERASED, cause=None)
        case e.CallStarted():
            return replace(entry, arguments="{}")
        case e.CallFinished():
            text = entry.text if entry.text in ("", "null") else ERASED
            return replace(entry, arguments="{}", text=text)
    return entry


def _erase_message(message: Message) -> Message:
    if isinstance(message, AssistantMessage):
        return _erase_answer(message)
    return replace(message, text=ERASED, media=())


def _erase_answer(answer: AssistantMessage) -> AssistantMessage:
    """Keep only the calls, emptied, so that each result still follows its call."""
    return AssistantMessage(ERASED, tuple(replace(call, arguments="{}") for call in answer.calls))


def erase_ask(ask: e.Ask) -> e.Ask:
    return replace(ask, arguments="{}", question=ask.question and ERASED, options=(), form="")
