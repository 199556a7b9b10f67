"""Makes an answer's citations agree with the documents that its agent has really been given."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from trunkline.adapters.markdown import escape
from trunkline.agents.log.entries import ToolFinished
from trunkline.agents.messages import AssistantMessage, UserMessage
from trunkline.agents.turn import Turn
from trunkline.bot.features.search.settings import Shelf

TOOLS = ("search_docs", "read_doc")
SOURCE = "[Source: {id}, cite as <{cite}>]"
"""Heads each passage. A document's own lines are quoted, so none can pass for this one."""
MOST_LISTED = 3

_SOURCE = re.compile(r"^\[Source: (.+), cite as <(.*)>\]$", re.MULTILINE)
_SUFFIX = r"\.(?:md|markdown|mdx|te?xt|rst|adoc|html?|pdf|docx|xlsx)"
_DOCUMENT = re.compile(rf"[^:]+{_SUFFIX}", re.I)
_IN_ADDRESS = re.compile(rf".+?{_SUFFIX}(?=$|[?#&])", re.I)
_CITED = re.compile(
    r"""
      ```.*?``` | `[^`\n]+`
    | (?<!!)\[(?P<label>[^\[\]\n]{1,300})\]\((?:<(?P<angled>[^<>\n]+)>|(?P<to>[^()\s]+))[^()\n]*\)
    | <?(?P<bare>https?://[^\s<>()]*[^\s<>().,;:!?*_"'])>?
    """,
    re.VERBOSE | re.DOTALL,
)
_NOT_READ = "(not a source that I read)"


@dataclass(slots=True)
class _Given:
    links: dict[str, str] = field(default_factory=dict)
    """How to cite each document that the session has been given, by its ID."""
    newest: dict[str, str] = field(default_factory=dict)
    """The same for those of this turn that were read or, if none was, for its hits."""


def revise(shelves: Mapping[str, Shelf], turn: Turn, text: str, is_final: bool) -> str:
    """Link what was retrieved and unlink what was not. If nothing is cited, list the sources."""
    given, cited = _given(turn), list[str]()

    def checked(found: re.Match[str]) -> str:
        target, label = found["angled"] or found["to"] or found["bare"], found["label"]
        if not (target and (ids := [*_meant(shelves, target)])):
            return found[0]
        if not (id := next((each for each in ids if each in given.links), None)):
            return f"{label or escape(ids[0].partition('/')[2])} {_NOT_READ}"
        cited.append(id)
        if "://" in target:
            return found[0]
        return _link(label, given.links[id]) or f"{label} ({escape(id)})"

    text = _CITED.sub(checked, text)
    if not (is_final and given.newest) or cited:
        return text
    listed = list(given.newest.items())[:MOST_LISTED]
    links = (_link(escape(id.partition("/")[2]), link) or escape(id) for id, link in listed)
    return f"{text}\n\nSources consulted: {', '.join(links)}"


def sources_in(result: ToolFinished) -> list[str]:
    """List the IDs of the documents that a call gave."""
    return [id for id, _ in _SOURCE.findall(result.text)] if result.tool in TOOLS else []


def _link(label: str, target: str) -> str:
    return f"[{label}](<{target}>)" if "://" in target else ""


def _meant(shelves: Mapping[str, Shelf], target: str) -> Iterator[str]:
    """Yield the IDs of the documents that a link may stand for, whether or not they exist."""
    address = unquote(target.partition("#")[0])
    for name, shelf in shelves.items():
        before, _, after = unquote(shelf.settings.url or "").partition("{path}")
        whole = unquote(target) if "#" in before else address
        if before and whole.startswith(before):
            path = whole.removeprefix(before).removesuffix(after.partition("#")[0])
            if found := _IN_ADDRESS.match(path):  # scripts and dashboards may lie beside them
                yield f"{name}/{found[0]}"
        elif _DOCUMENT.fullmatch(address):
            yield from (address, f"{name}/{address.removeprefix('./')}")


def _given(turn: Turn) -> _Given:
    given, read, names = _Given(), dict[str, str](), list[str]()
    for message in turn.state.history:
        if isinstance(message, UserMessage):
            given.newest, read = {}, {}
        elif isinstance(message, AssistantMessage):
            names = [call.name for call in message.calls]  # their results follow, in order
        elif names and (name := names.pop(0)) in TOOLS:
            found: dict[str, str] = {}
            for id, link in _SOURCE.findall(message.text):
                found.setdefault(id, link)  # that of its best section
            given.links |= found
            (read if name == "read_doc" else given.newest).update(found)
    for child in turn.children:
        given.links |= _given(child).links
    given.newest = read or given.newest
    return given
