"""Gives each emoji one spelling, whichever way a person or a platform writes it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

_VARIATION = re.compile("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")
"""Variation selectors and skin tones."""
_NAME = re.compile(r":?([\w+'-]+)(?:::?skin-tone-[\d-]+)*:?|<a?:(\w+):\d+>")
"""A name as Slack writes it, or a custom emoji as Discord does."""

THUMBS = ("👍", "👎")
_THUMB_NAMES = {"+1": "👍", "thumbsup": "👍", "-1": "👎", "thumbsdown": "👎"}


def thumb(written: str) -> str:
    """Give 👍 or 👎 if that is the emoji, in any skin tone, and else "". It loads no data."""
    plain = bare(written.partition("::")[0])
    return plain if plain in THUMBS else _THUMB_NAMES.get(plain, "")


def plain_emoji(written: str) -> str:
    """Spell an emoji so that it can be compared: "ticket", ":Ticket:" and "🎫" all give "🎫".

    Skin tones are dropped. An unknown name is taken for a custom emoji's, and gives ":name:".
    Other text comes back as it is, since it may be an emoji that is newer than our data.
    """
    written = written.strip()
    if known := _characters().get(bare(written)):
        return known
    if not (named := _NAME.fullmatch(written)):
        return bare(written)
    name = (named[1] or named[2]).lower()
    return _characters().get(name.replace("-", "_"), f":{name}:")


def is_emoji(written: str) -> bool:
    """Say whether the text is one emoji, or could be the name of one."""
    if short_name(plain := plain_emoji(written)):
        return True
    import regex

    return bool(regex.fullmatch(r"(?=\p{Extended_Pictographic})\X", plain))  # newer than our data


def custom_name(emoji: str) -> str | None:
    """Give the name of a custom emoji that `plain_emoji` has spelt, or None for any other."""
    named = _NAME.fullmatch(emoji) if emoji.startswith(":") else None
    return named[1] if named else None


def short_name(emoji: str) -> str | None:
    """Give the name by which Slack knows an emoji that `plain_emoji` has spelt."""
    return custom_name(emoji) or _short_names().get(emoji)


def bare(characters: str) -> str:
    """Take out the variation selectors and the skin tones, unless they are all there is."""
    return _VARIATION.sub("", characters) or characters


def _table() -> list[list[str]]:
    """Read each emoji with its spellings, the first of which is its name on Slack."""
    lines = files(__package__).joinpath("emoji.txt").read_text("utf-8").splitlines()
    return [line.split() for line in lines if not line.startswith("//")]


@cache
def _characters() -> Mapping[str, str]:
    """Map each name, and each emoji in any skin tone with its variations removed, to the emoji."""
    return {bare(each).replace("-", "_"): row[0] for row in _table() for each in row}


@cache
def _short_names() -> Mapping[str, str]:
    return {emoji: name for emoji, name, *_ in _table()}
