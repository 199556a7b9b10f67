"""What a message says in words, wherever Discord keeps them, with names for IDs. Pure."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import discord

from trunkline.adapters.messages import Quoted

Said = discord.Message | discord.MessageSnapshot
Names = Mapping[str, str]
"""By what `mentions` gives: `@ID` for a person, `@&ID` for a role, `#ID` for a channel."""

_MARKUP = re.compile(
    r"""
      ```.+?``` | `[^`]+`  # Discord shows what is in code as it was typed
    | <(?P<kind>@[!&]?|\#)(?P<id>[0-9]{1,20})>
    | <a?(?P<emoji>:\w{1,32}:)[0-9]{1,20}>
    | <(?P<command>/[-\w ]{1,98}):[0-9]{1,20}>
    | <t:(?P<time>[0-9]{1,11})(?::[a-zA-Z])?>
    """,
    re.VERBOSE | re.DOTALL,
)


def mentions(text: str) -> list[str]:
    return list(dict.fromkeys(_key(match) for match in _MARKUP.finditer(text) if match["id"]))


def with_names(text: str, names: Names) -> str:
    def shown(match: re.Match[str]) -> str:
        if match["id"] and (name := names.get(_key(match))):
            return match["kind"][0] + name
        if match["time"]:
            return f"{datetime.fromtimestamp(int(match['time']), UTC):%Y-%m-%d %H:%M:%S} UTC"
        return match["emoji"] or match["command"] or match[0]

    return _MARKUP.sub(shown, text)


def written(message: Said) -> str:
    """Its text, stickers and poll. A bot may lay its text out in components, with no content."""
    lines = [message.content, *_displayed(message.components)]
    lines += [f"[sticker: {sticker.name}]" for sticker in message.stickers]
    if isinstance(message, discord.Message) and (poll := message.poll):
        lines += [f"[poll: {poll.question}]", *(f"- {answer.text}" for answer in poll.answers)]
    return _lines(lines)


def embedded(message: Said) -> str:
    """The words of its embeds, where monitoring tools put their alerts."""
    return _lines(line for embed in message.embeds for line in _embed(embed))


def quote(message: discord.Message, me: discord.ClientUser) -> Quoted:
    """With the names that need no call: those that came with it, and those of the cache."""
    text = _lines([_everything(message), *map(_everything, message.message_snapshots)])
    return Quoted(
        id=str(message.id),
        author=message.author.display_name,
        text=with_names(text, _at_hand(message, text)),
        ours=message.author.id == me.id,
    )


def referred_to(message: discord.Message, me: discord.ClientUser) -> Quoted | None:
    """What it replies to or forwards. Discord does not say who wrote a forwarded message."""
    reference = message.reference
    if reference and message.message_snapshots:
        text = _lines(map(_everything, message.message_snapshots))
        text = with_names(text, _at_hand(message, text))
        return Quoted(id=str(reference.message_id), author="someone (forwarded)", text=text)
    if reference and isinstance(reference.resolved, discord.Message):
        return quote(reference.resolved, me)
    return None


def _key(match: re.Match[str]) -> str:
    return match["kind"].rstrip("!") + match["id"]


def _at_hand(message: discord.Message, text: str) -> Names:
    names = {f"@{user.id}": user.display_name for user in message.mentions}
    if guild := message.guild:
        for key in mentions(text):
            target = int(key.lstrip("@&#"))
            if named := guild.get_role(target) or guild.get_channel_or_thread(target):
                names[key] = named.name.removeprefix("@")
    return names


def _everything(message: Said) -> str:
    files = (f"[file: {file.filename}]" for file in message.attachments)
    return _lines([written(message), embedded(message), *files])


def _embed(embed: discord.Embed) -> list[str | None]:
    fields = (f"{field.name}: {field.value}" for field in embed.fields)
    return [
        embed.author.name,
        embed.title,
        embed.url,
        embed.description,
        *fields,
        embed.footer.text,
    ]


def _displayed(components: Iterable[Any]) -> Iterator[str]:
    for component in components:
        if isinstance(component, discord.TextDisplay):
            yield component.content
        yield from _displayed(getattr(component, "children", ()))


def _lines(lines: Iterable[str | None]) -> str:
    return "\n".join(filter(None, lines))
