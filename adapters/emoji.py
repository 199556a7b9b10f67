"""Gives each emoji one spelling, whichever way a person or a platform writes it."""

import re
from collections.abc import Mapping
from functools import cache

_VARIATION = re.compile("[\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")
"""Variation selectors and skin tones."""
_NAME = re.compile(r":?([\w+'-]+)(?:::?skin-tone-[\d-]+)*:?|<a?:(\w+):\d+>")
"""A name as Slack writes it, or a custom emoji as Discord does."""

THUMBS = ("👍", "👎")
_THUMB_NAMES = {"+1": "👍", "thumbsup": "👍", "-1": "👎", "thumbsdown": "👎"}


def thumb(written: str) -> str:
    """Give 👍 or 👎 if that is the emoji, in any skin tone, and else "". It loads no data."""
    bare = _bare(written.partition("::")[0])
    return bare if bare in THUMBS else _THUMB_NAMES.get(bare, "")


def plain_emoji(written: str) -> str:
    """Spell an emoji so that it can be compared: "ticket", ":Ticket:" and "🎫" all give "🎫".

    Skin tones are dropped. An unknown name is taken for a custom emoji's, and gives ":name:".
    Other text comes back as it is, since it may be an emoji that is newer than our data.
    """
    written = written.strip()
    if known := _characters().get(_bare(written)):
        return known
    if not (named := _NAME.fullmatch(written)):
        return _bare(written)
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


def _bare(characters: str) -> str:
    return _VARIATION.sub("", characters) or characters


@cache
def _characters() -> Mapping[str, str]:
    """Map each name, and each emoji in any skin tone with its variations removed, to the emoji."""
    from emoji_data_python import emoji_data  # it reads a megabyte, which most bots never need

    found = {_bare(tone.char): e.char for e in emoji_data for tone in e.skin_variations.values()}
    found |= {name.replace("-", "_"): e.char for e in emoji_data for name in e.short_names}
    return found | {_bare(each.char): each.char for each in emoji_data}


@cache
def _short_names() -> Mapping[str, str]:
    from emoji_data_python import emoji_data

    return {each.char: each.short_name for each in emoji_data}
