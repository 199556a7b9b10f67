"""Reads a Markdown file that opens with YAML, as those of agents and skills do."""

import json
import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import ReaderError

from trunkline.bindings.errors import ConfigError

MAX_BYTES = 2**20

_FRONT = re.compile(r"\s*---+[ \t]*\n(.*?)^[ \t]*---+[ \t]*$", re.DOTALL | re.MULTILINE)
_CURLY_QUOTED = re.compile(r"\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019")
_EXAMPLE = r"<example>(?:(?!<example>).)*?</example>"
_PROSE = re.compile(
    rf"""^((?:description|when.to.use|argument.hint):[ \t]+)
    (?![|>][-+\d]*[ \t]*(?:\#|$) | "(?:[^"\\]|\\.)*"[ \t]*(?:\#|$) | '(?:[^']|'')*'[ \t]*(?:\#|$)
      | \#[ ] | [\u201c\u2018][^\n]*[\u201d\u2019][ \t]*$)
    (\S(?: {_EXAMPLE} | [^\n]
      | \n(?=\s*(?:<example>|examples?:[ \t]*$))
      | \n+[ \t]+(?![\w-]+:|\s|\#))*)""",
    re.IGNORECASE | re.MULTILINE | re.DOTALL | re.VERBOSE,
)
"""A key that holds prose, if that is neither quoted nor a block. It takes in indented lines that
are not keys, and the `<example>` blocks that Claude Code writes."""
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_STAR = re.compile(r"^(\w+:[ \t]+)\*[ \t]*$", re.MULTILINE)


class _Loader(yaml.BaseLoader):
    """Keeps `no`, `1.10` and `12:30` as typed; each key's own type then applies."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        text = str(node.value)  # with curly quotes left on, a permission pattern would never match
        return text[1:-1] if _CURLY_QUOTED.fullmatch(text) else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        table = super().construct_mapping(node, deep)
        if len(table) < len(node.value):
            [(key, _)] = Counter(key.value for key, _ in node.value).most_common(1)
            raise ValueError(f"{key} is given twice. Remove one.")
        return table


def read_text(path: Path) -> str:
    """Read a file that an operator wrote, or raise a `ConfigError` that says what is wrong."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path}: it is larger than 1 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        fix = "Check its path and its permissions."
        raise ConfigError(f"{path}: it cannot be read: {error.strerror}. {fix}") from None


def _quoted(prose: re.Match[str]) -> str:
    """Quote values with colons or #channels, which people leave bare and YAML refuses."""
    text = " ".join(re.sub(r"[ \t]#[ \t].*", "", prose[2]).split())
    return prose[1] + json.dumps(text, ensure_ascii=False) + "\n" * prose[2].count("\n")


@lru_cache(maxsize=64)  # YAML is slow, and a start reads each file twice
def read_front_matter(path: Path, text: str) -> tuple[dict[str, object], str]:
    """Split a file into the keys that have values, and the body. Errors name `path`."""
    found = _FRONT.match(text)
    if not found:
        if text.lstrip().startswith("---"):
            raise ConfigError(f"{path}: the front matter never ends. Close it with a line of ---.")
        return {}, text.strip()
    if control := _CONTROL.search(found[1]):
        raise ConfigError(f"{path}: remove the control character {ord(control[0]):#04x}.")
    front = _PROSE.sub(_quoted, found[1].replace("\N{NO-BREAK SPACE}", " "))
    try:
        table = yaml.load(_STAR.sub(r'\1"*"', front), Loader=_Loader) or {}
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    except ReaderError as error:
        raise ConfigError(f"{path}: remove the control character {error.character:#04x}.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, found.start(1)) + 1 + (mark.line if mark else 0)
        problem = getattr(error, "problem", "it is not YAML")
        fix = "Quote a value that holds a colon or starts with *."
        if repr("\t") in str(problem):
            fix = "Use spaces in place of tabs."
        raise ConfigError(f"{path}, line {line}: {problem}. {fix}") from None
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: the front matter should be lines of `key: value`.")
    return {key: value for key, value in table.items() if value != ""}, text[found.end() :].strip()
