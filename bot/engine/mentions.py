"""Turns the tokens of a post's mentions into what its platform shows.

A native mention goes in after rendering, since a dialect would escape it. A name goes in before,
so that the dialect does.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Self

from trunkline.adapters.errors import OutcomeUnknown, PlatformError, TryLater
from trunkline.adapters.markdown import escape
from trunkline.adapters.markdown.dialect import BREAK
from trunkline.adapters.messages import Outgoing, Shown
from trunkline.adapters.platforms import written_id
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.names import names_of
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import Addressed, Mention, Post
from trunkline.bot.store.protocol import Lookup

logger = logging.getLogger(__name__)

_LOOK_UP_SECONDS = 5
_NAME_SECONDS = 1.5
"""A mention that notifies nobody waits less, since the directory may have its name."""
_PATIENCE_SECONDS = 5
"""For this long, a post waits for a look-up that failed. Then an ID beats a card that is late."""


@value_class
class Mentions:
    """Holds how the platform shows each of a post's mentions, by token."""

    post: Post
    shown: Mapping[str, Shown]

    @classmethod
    async def look_up(cls, platform: Platform, store: Lookup, addressed: Addressed) -> Self:
        post = addressed.post
        used = {each.token: each for each in post.mentions if each.token in post.text}
        shown = await asyncio.gather(
            *(_show(platform, addressed, each) for each in used.values()), return_exceptions=True
        )
        found, unnamed = {}, {}
        for (token, mention), each in zip(used.items(), shown, strict=True):
            if isinstance(each, BaseException):
                raise each
            if each:
                found[token] = each
            else:
                unnamed[token] = mention.id
        names = await names_of(store, unnamed.values())
        for token, id in unnamed.items():
            adapter, name = id.partition(":")[0], names.get(id)
            # The same name on another platform may be somebody else.
            elsewhere = "" if adapter == platform.name else f" on {adapter}"
            called = name + elsewhere if name else written_id(id)
            found[token] = Shown(called.replace("@", f"@{BREAK}"))  # or it could notify
        return cls(post, found)

    async def render(self, text: str, render: Callable[[str], Awaitable[list[str]]]) -> list[str]:
        """Render a text, leaving only whole tokens in it that can become native mentions."""
        text = await asyncio.to_thread(self._with_names, text)
        while True:
            parts = await render(text)
            whole = "\n".join(parts)
            cut = [token for token in self.shown if whole.count(token) < text.count(token)]
            if not cut:
                return parts
            text = text.replace(cut[0], self.post.with_ids(cut[0]))

    def left_out(self, parts: list[str]) -> list[str]:
        """List the tokens that are to notify someone, and are in none of these parts."""
        notifying = (token for token, each in self.shown.items() if each.user or each.user_group)
        return [token for token in notifying if not any(token in part for part in parts)]

    def fill_in(self, message: Outgoing) -> Outgoing:
        """Put the native mentions into a message, and list whom it may notify."""
        text = message.text
        here = [each for token, each in self.shown.items() if token in text]
        for token, each in self.shown.items():
            text = text.replace(token, each.markup)
        return replace(
            message,
            text=text,
            title=self.post.with_ids(message.title),
            users=tuple(dict.fromkeys(each.user for each in here if each.user)),
            user_groups=tuple(dict.fromkeys(each.user_group for each in here if each.user_group)),
        )

    def _with_names(self, text: str) -> str:
        """Write names for what is not native, and IDs in code and links, where no name fits."""
        from trunkline.adapters.markdown.prose import prose  # the parser is slow to load

        if not self.shown:
            return self.post.with_ids(text)
        tokens, numbers = re.compile("|".join(map(re.escape, self.shown))), count()
        in_prose = prose(tokens.sub(lambda found: f"{found[0]}{next(numbers)}x", text))
        numbers = count()

        def written(found: re.Match[str]) -> str:
            token, shown = found[0], self.shown[found[0]]
            if f"{token}{next(numbers)}x" not in in_prose:
                return self.post.with_ids(token)
            return token if shown.markup else escape(" ".join(shown.name.split()))

        return tokens.sub(written, text)


async def _show(platform: Platform, addressed: Addressed, mention: Mention) -> Shown | None:
    """Ask the platform. With None, it has nothing better than the ID."""
    if not mention.id.startswith(f"{platform.name}:"):
        return None
    target, notify = DeliveryId.parse(mention.id), mention.notifies
    try:
        async with asyncio.timeout(_LOOK_UP_SECONDS if notify else _NAME_SECONDS):
            shown = await platform.adapter.mention(addressed.place, target, notify=notify)
    except (PlatformError, TimeoutError) as error:
        may_pass = notify and isinstance(error, TryLater | OutcomeUnknown)
        if may_pass and time.time() < addressed.at + _PATIENCE_SECONDS:
            asked = error.retry_after if isinstance(error, TryLater) else None
            raise TryLater(str(error), retry_after=asked or 0.5) from None
        logger.warning("%s could not be looked up, and is not notified. %r", mention.id, error)
        return None
    return shown if shown.markup or shown.name.lstrip("@#") != target.channel else None
