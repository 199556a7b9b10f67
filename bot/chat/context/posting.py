"""Sends an author's posts, edits, replies and reactions through the outbox.

Each takes two calls. The first queues it, and the second waits a little for its receipt.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import JsonValue

from trunkline.adapters.emoji import is_emoji, plain_emoji
from trunkline.adapters.messages import Button, Place
from trunkline.bindings.backoff import Backoff
from trunkline.bindings.errors import nearest
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.calls import Call
from trunkline.bot.chat.context.contents import FileToPost, GivenFile, checked_post
from trunkline.bot.chat.context.reading import link_to
from trunkline.bot.chat.context.scene import Scene
from trunkline.bot.engine.outbox import receipt_of
from trunkline.bot.engine.posts import RECEIPTS, Blob, Parent, Post, Receipt, digest, reply
from trunkline.bot.engine.private import private_places, privately
from trunkline.bot.engine.work import Origin, place_of
from trunkline.bot.errors import BadCommand, ContextError, StoreError
from trunkline.bot.store.writes import SHARED, Enqueue, PutBlob, Write

logger = logging.getLogger(__name__)

RECEIPT_SECONDS = 10
"""How long a call waits to hear what became of a post. The outbox then carries on by itself."""
_TITLE_CHARACTERS = 100


@value_class
class _Route:
    """Says where a post goes, and in which lane."""

    origin: Origin
    """The person's, moved to the post's place."""
    aside: bool
    private: bool = False
    parent: Parent | None = None


@value_class
class _Sent:
    """Says what a platform has of a post."""

    key: str
    """The outbox's, under which the receipt is kept."""
    receipt: Receipt
    link: str | None


class SentPost:
    """A post that was made through a `Context`."""

    def __init__(self, scene: Scene, route: _Route, key: str, post: Post) -> None:
        self._scene = scene
        self._route = route
        self._key = key
        self._post = post
        self._sent: _Sent | None = None

    @property
    def link(self) -> str | None:
        """Its address. None if it has none, or if the platform has not taken it yet."""
        return self._sent.link if self._sent else None

    async def edit(self, text: str, *, buttons: Iterable[Button] = ()) -> None:
        """Replace its text and its buttons. An empty text removes it, but for its files."""
        post = replace(checked_post(self._scene, text, buttons), blobs=self._post.blobs)

        async def do(_: str) -> tuple[None, Sequence[Write]]:
            return None, [*await self._revive(), *self._enqueue(post)]

        await self._scene.calls.make(Call("edit", self._where, _summary(post), None, do))
        self._post = post
        await self._wait()

    async def react(self, emoji: str) -> None:
        """Put an emoji on it, named as `"ticket"` or `"🎫"`."""
        if not (isinstance(emoji, str) and await asyncio.to_thread(is_emoji, emoji)):
            raise ContextError('Give one emoji, or its name: "🎫" or "ticket".')
        if self._route.private:
            raise ContextError("A private post takes no reactions.")
        parent = Parent(self._outbox_key, emoji=plain_emoji(emoji))
        route = replace(self._route, parent=parent)
        await _send(self._scene, "react", route, Post(text=""), [], self)

    async def reply(
        self, text: str, *, files: Iterable[GivenFile] = (), buttons: Iterable[Button] = ()
    ) -> "SentPost":
        """Post in its thread, or where it can have none, in reply to it. Private stays private."""
        route = self._route
        if not route.private:
            parent = Parent(self._outbox_key, title=await asyncio.to_thread(_title, self._post))
            route = replace(route, parent=parent)
        return await _check_and_send(self._scene, route, text, files, buttons, self)

    @property
    def _where(self) -> str:
        return self._route.origin.conversation

    @property
    def _outbox_key(self) -> str:
        return digest(self._where, self._key)

    def _enqueue(self, post: Post) -> list[Enqueue]:
        origin, route = self._route.origin, self._route
        if not route.private:
            return reply(origin, self._key, post, aside=route.aside, parent=route.parent)
        try:
            return privately(origin, self._scene.platforms.get(origin.adapter), self._key, post)
        except BadCommand:
            raise ContextError(f"There is no way to reach {origin.person} alone.") from None

    async def _revive(self) -> list[Write]:
        """Put its receipt back if that has expired, as in a workflow that waited for weeks."""
        if not (sent := self._sent):
            return []
        stored = await RECEIPTS.read(self._scene.store, sent.key)
        return [] if stored.value else stored.put(sent.receipt)

    async def _wait(self) -> None:
        """Learn what became of it, and raise if it was refused."""

        async def do(_: str) -> tuple[_Sent | None, Sequence[Write]]:
            return await self._outcome(), ()

        call = Call("receipt", self._where, None, _Sent | None, do)
        self._sent = await self._scene.calls.make(call) or self._sent

    async def _outcome(self) -> _Sent | None:
        origin, found = self._route.origin, None
        # A command of the CLI sends only what is for its own conversation.
        if origin.pool == self._scene.calls.origin.pool:
            with suppress(TimeoutError):
                async with asyncio.timeout(RECEIPT_SECONDS):
                    found = await self._receipt()
        if not found:
            logger.info("%s: a post is still waiting in the outbox.", self._where)
            return None
        key, place, receipt = found
        if receipt.failure:
            raise ContextError(f"{self._where} refused this. {receipt.failure}")
        for name, _, blob in self._post.blobs:
            if why := receipt.blobs.get(blob):
                told = "and the people here have been told"
                raise ContextError(f"{name} could not be sent, {told}. {why}")
        platform, id = self._scene.platforms.get(origin.adapter), receipt.message_id
        link = await link_to(platform, receipt.place or place, id) if platform and id else None
        return _Sent(key, receipt, link)

    async def _receipt(self) -> tuple[str, Place, Receipt]:
        """Wait for its receipt. A private post tries each of its places under a key of its own."""
        origin, key = self._route.origin, self._outbox_key
        assert origin.place
        places = [origin.place]
        if self._route.private:
            platform = self._scene.platforms.get(origin.adapter)
            places = private_places(origin, platform, with_files=bool(self._post.blobs)) or places
        backoff = Backoff(longest=0.5, first=0.02)
        while True:
            with suppress(StoreError):  # the time limit ends this
                if receipt := await receipt_of(self._scene.store, self._where, key):
                    if not (receipt.failure and places[1:]):
                        return key, places[0], receipt
                    key, places = digest(key), places[1:]
            await backoff.wait()


async def post(
    scene: Scene,
    text: str,
    *,
    to: str | None = None,
    files: Iterable[GivenFile] = (),
    buttons: Iterable[Button] = (),
    private: bool = False,
) -> SentPost:
    """Post wherever the bot can. It is not asked whether the person could."""
    return await _check_and_send(scene, _route(scene, to, private), text, files, buttons)


def _route(scene: Scene, to: str | None, private: bool) -> _Route:
    origin = scene.calls.origin
    target = None if to is None or to == origin.conversation else scene.identify(to)
    if not target:
        if not origin.place:
            raise ContextError(f"{origin.conversation} is no chat. Say where to post, with to=.")
        # A ticket is for the command's own reply, and what goes by it cannot always be edited.
        place = origin.place if private else replace(origin.place, ticket=None)
        return _Route(replace(origin, place=place), aside=not scene.in_turn, private=private)
    if private and str(target) != origin.person:
        raise ContextError(
            f"private=True is for {origin.person}, here. To reach anyone else alone, leave it "
            "out and give their ID as to=."
        )
    known = {*scene.adapters, *(scene.platforms if origin.pool == SHARED else ())}
    if target.adapter not in known:
        raise ContextError(
            f"There is no adapter {target.adapter}. {nearest(target.adapter, known)}"
        )
    there = replace(
        origin,
        conversation=str(target),
        adapter=target.adapter,
        place=place_of(target),
        pool=SHARED,
    )
    return _Route(there, aside=True)


async def _check_and_send(
    scene: Scene,
    route: _Route,
    text: str,
    files: Iterable[GivenFile],
    buttons: Iterable[Button],
    parent: SentPost | None = None,
) -> SentPost:
    checked, attached = checked_post(scene, text, buttons), FileToPost.all_of(files, scene.redact)
    if not (checked.text.strip() or attached):
        raise ContextError("A post needs a text or a file.")
    return await _send(scene, "reply" if parent else "post", route, checked, attached, parent)


async def _send(
    scene: Scene,
    kind: str,
    route: _Route,
    post: Post,
    files: Sequence[FileToPost],
    parent: SentPost | None,
) -> SentPost:
    def under(key: str) -> SentPost:
        blobs: list[Blob] = [
            (file.name, scene.calls.session, f"file-{digest(key, number)}")
            for number, file in enumerate(files)
        ]
        return SentPost(scene, route, key, replace(post, blobs=tuple(blobs)))

    async def do(key: str) -> tuple[str, Sequence[Write]]:
        new, writes = under(key), await parent._revive() if parent else []
        for file, (_, log, blob) in zip(files, new._post.blobs, strict=True):
            writes.append(PutBlob(log, blob, await file.read(scene.redact)))
        return key, [*writes, *new._enqueue(new._post)]

    given: dict[str, JsonValue] = {
        "files": [file.summary for file in files],
        "private": route.private,
        "emoji": route.parent.emoji if route.parent else "",
    }
    arguments = _summary(post) | {name: value for name, value in given.items() if value}
    sent = under(await scene.calls.make(Call(kind, route.origin.conversation, arguments, str, do)))
    await sent._wait()
    return sent


def _summary(post: Post) -> dict[str, JsonValue]:
    """Describe a post, for a replay to compare and for a person to read."""
    summary: dict[str, JsonValue] = {"text": post.with_ids(post.text)} if post.text else {}
    if post.buttons:
        summary["buttons"] = [{"label": it.label, "command": it.command} for it in post.buttons]
    return summary


def _title(post: Post) -> str:
    """Name a post's thread after the words of its first line."""
    from trunkline.adapters.markdown.prose import prose  # the parser is slow to load

    first = post.with_ids(post.text).strip().partition("\n")[0]
    return " ".join(prose(first[: 10 * _TITLE_CHARACTERS]).split())[:_TITLE_CHARACTERS]
