"""Undoes `escape`, for a reader that shows Markdown as it is written."""

import re

from trunkline.adapters.markdown.literal import escape

_ESCAPE_OR_CODE = re.compile(
    r"""
      \\(?P<mark>[!-/:-@\[-`{-~])
    | &\#(?P<number>9|10|32|92);
    | (?P<fence>`++) (?: .*? (?<!`)(?P=fence)(?!`) )?
    """,
    re.VERBOSE | re.DOTALL,
)


def unescape(markdown: str) -> str:
    """Code, and markup that is not escaped, stay as they are."""

    def resolve(found: re.Match[str]) -> str:
        return chr(int(found["number"])) if found["number"] else found["mark"] or found[0]

    return _ESCAPE_OR_CODE.sub(resolve, markdown)


def is_escaped(markdown: str) -> bool:
    """Whether each line is what `escape` makes of some text."""
    return all(escape(unescape(line)) == line for line in markdown.split("\n"))
