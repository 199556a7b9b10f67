"""Puts arbitrary text into Markdown so that it reads as written, and takes it out again.

The modules of this package render Markdown for a platform, whose dialect is in its own folder.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

LANGUAGE = re.compile(r"[A-Za-z0-9_+#.-]{1,32}")
_MARKUP = re.compile(
    r"""
      [\\`*\[\]<>|~]
    | (?<![^\W_])_ | _(?![^\W_])    # an underscore inside a word means nothing
    | &(?=\#|\w+;|\w*\Z)            # an entity
    | \A[-+=\#:(] | [\#!]\Z         # these join with what is around the text
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"\A(\d+)([.)])(?=\s|\Z)")
_FRAGILE_SPACE = re.compile(r"\A[ \t]|[ \t]\Z|\n")
_ESCAPE_OR_CODE = re.compile(
    r"""
      \\(?P<mark>[!-/:-@\[-`{-~])
    | &\#(?P<number>9|10|32|92);
    | (?P<fence>`++) (?: .*? (?<!`)(?P=fence)(?!`) )?
    """,
    re.VERBOSE | re.DOTALL,
)


def escape(text: str) -> str:
    """Makes text read as written in a paragraph, heading, list, quote or table, but not in code.

    The result is one line of source, so it cannot end whatever it is put in.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = _MARKUP.sub(r"\\\g<0>", text)
    if text.endswith("\\"):
        # A table reads any backslash before its "|" as an escape, even an escaped one.
        text = text[:-2] + "&#92;"
    text = _LIST_NUMBER.sub(r"\1\\\2", text)
    return _FRAGILE_SPACE.sub(lambda space: f"&#{ord(space[0])};", text)


def code_block(text: str, language: str = "") -> str:
    """Fences text so that nothing in it can close the block. Put it on lines of its own."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    language = language.strip()
    if not LANGUAGE.fullmatch(language):
        language = ""
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def unescape(markdown: str) -> str:
    """Undoes `escape`. Code, and markup that is not escaped, stay as they are."""

    def resolve(found: re.Match[str]) -> str:
        return chr(int(found["number"])) if found["number"] else found["mark"] or found[0]

    return _ESCAPE_OR_CODE.sub(resolve, markdown)


def is_escaped(markdown: str) -> bool:
    """Says whether each line is what `escape` makes of some text."""
    return all(escape(unescape(line)) == line for line in markdown.split("\n"))


def __getattr__(name: str) -> Callable[[str], list[str]]:
    """Offers each built-in platform's renderer here too, as `to_PLATFORM`."""
    if name.startswith("to_"):
        with suppress(ModuleNotFoundError):
            module = import_module(f"trunkline.adapters.{name.removeprefix('to_')}.markdown")
            renderer: Callable[[str], list[str]] = getattr(module, name)
            return renderer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
