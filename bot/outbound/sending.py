"""One attempt to make a platform show one post, by sends, edits and deletes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from trunkline.adapters.errors import MessageGone, Rejected
from trunkline.adapters.messages import Outgoing, Upload
from trunkline.agents.log.codec import Codec
from trunkline.bot.errors import LeaseLost
from trunkline.bot.job import Job
from trunkline.bot.outbound import pacing
from trunkline.bot.outbound.posts import ADDRESSED, Addressed, Attempt, digest
from trunkline.bot.runtime.platforms import Platform
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Mark, Put, PutBlob
from trunkline.bot.work import WEEK

logger = logging.getLogger(__name__)

RECEIPTS = "receipt/"
CONTESTED = "contested/"

MAX_PARTS = 5
"""A longer answer arrives as its beginning and a file."""

_BEGINNING_PARTS = 2
_BEGINNING_CHARACTERS = 100_000
"""More than `MAX_PARTS` hold on any platform, so no more is rendered to find the beginning."""
_WHOLE_ANSWER = "answer.md"
_RENDER_IN_THREAD = 4000
_UNSURE = ""
"""The digest of a message that may show an earlier text."""


@dataclass(slots=True)
class Receipt:
    """What the platform has of one post."""

    parts: list[tuple[str, str]] = field(default_factory=list)
    """Each message's ID, and a digest of what it shows."""
    uploaded: bool = False
    contested: bool = False
    """Whether an attempt was cut short. Its call may yet arrive, so the post is kept to mend it."""


RECEIPT = Codec[Receipt](Receipt)
_ATTEMPT = Codec[Attempt](Attempt)


class NoRoom(Exception):
    """A preview would take a turn that an answer may need."""


@dataclass(slots=True, kw_only=True)
class Sending:
    job: Job
    platform: Platform
    store: Store
    redact: Callable[[str], str]
    key: str
    addressed: Addressed
    receipt: Receipt
    last_call: tuple[Attempt, asyncio.Future[str | None]] | None = None
    """The newest send or edit, which goes on by itself if this is cancelled."""

    @property
    def _lane(self) -> str:
        return self.job.lease.item.lane

    async def converge(self) -> None:
        if self.job.lease.attempt > 1 or self.receipt.contested:
            self.receipt.contested = True
            self.job.add(Put(CONTESTED + self.key, ADDRESSED.encode(self.addressed), 86400))
            self._save()
        if not self.receipt.uploaded and (file := await self._file()):
            await self._upload(file)
        messages = self._messages(await self._parts())
        if self.job.lease.attempt > 1:
            await self._recover(messages)
        for index, message in enumerate(messages):
            await self._show(index, message)
        while len(self.receipt.parts) > len(messages):
            await self.remove(self.receipt.parts[-1][0])
            self.receipt.parts.pop()
            self._save()

    def doubt(self, message_id: str) -> None:
        """Have the next `converge` edit this message, whatever it was last told to show."""
        parts = self.receipt.parts
        parts[:] = [(each, _UNSURE if each == message_id else shown) for each, shown in parts]

    async def remove(self, message_id: str) -> None:
        await self._take_turn(edit=True)
        await self.platform.adapter.delete(self.addressed.place, message_id)

    async def copies(self, attempt: Attempt) -> list[str]:
        try:
            return await self.platform.adapter.find(
                self.addressed.place, attempt.message, attempt.at
            )
        except Rejected as error:  # with no right to read, a second copy beats none
            logger.warning("%s: %s", self._lane, error)
            return []

    async def _file(self) -> Upload | None:
        post = self.addressed.post
        if post.file:
            return Upload(post.file[0], self.redact(post.file[1]).encode())
        if post.blob and (data := await self.store.blob(*post.blob[1:])) is not None:
            return Upload(post.blob[0], data)
        return None

    async def _upload(self, file: Upload) -> None:
        await self._take_turn(edit=False)
        await self.platform.adapter.upload(self.addressed.place, file)
        if blob := self.addressed.post.blob:
            self.job.add(PutBlob(*blob[1:], None))
        self.receipt.uploaded = True
        self._save()

    async def _parts(self) -> list[str]:
        post = self.addressed.post
        text = self.redact(post.text)
        if post.private or self.platform.adapter.traits.live:  # everybody would see a file
            return await self._render(text)
        parts = await self._render(text[:_BEGINNING_CHARACTERS])
        if len(parts) <= MAX_PARTS and len(text) <= _BEGINNING_CHARACTERS:
            return parts
        if not post.final:
            return parts[:MAX_PARTS]
        try:
            if not self.receipt.uploaded:
                await self._upload(Upload(_WHOLE_ANSWER, text.encode()))
        except Rejected as error:
            logger.warning("%s: a long answer is sent as messages. %s", self._lane, error)
            return await self._render(text)
        note = f"*That is the beginning. The whole answer is in the file `{_WHOLE_ANSWER}`.*"
        return [*parts[:_BEGINNING_PARTS], *await self._render(note)]

    async def _render(self, text: str) -> list[str]:
        if len(text) > _RENDER_IN_THREAD:
            return await asyncio.to_thread(self.platform.adapter.render, text)
        return self.platform.adapter.render(text) if text.strip() else []

    def _messages(self, parts: list[str]) -> list[Outgoing]:
        post = self.addressed.post
        if post.activity and not parts:
            parts = [""]
        messages = [
            Outgoing(
                key=f"{self.key}{index}",
                text=part,
                first=not index,
                private=post.private,
                final=post.final,
                title="" if index else post.title,
            )
            for index, part in enumerate(parts)
        ]
        if messages and (post.buttons or post.activity or post.footer):
            activity = tuple(map(self.redact, post.activity))
            last = replace(
                messages[-1], buttons=post.buttons, activity=activity, footer=post.footer
            )
            messages[-1] = last
        return messages

    async def _recover(self, messages: list[Outgoing]) -> None:
        """After a crash or a cut connection, the last call may have worked and left no receipt."""
        parts, mark = self.receipt.parts, self.job.lease.mark
        parts[:] = [(message_id, _UNSURE) for message_id, _ in parts]
        attempts = [_ATTEMPT.decode(mark.encode())] if mark else []
        attempts += [
            Attempt(self.key, each, self.addressed.at) for each in messages[len(parts) :][:1]
        ]
        for attempt in attempts:
            if attempt.message.key != f"{self.key}{len(parts)}":
                continue
            known = [message_id for message_id, _ in parts]
            if found := [each for each in await self.copies(attempt) if each not in known]:
                parts.append((found[0], _UNSURE))
                self._save()
        if len(parts) < len(messages):
            logger.info("%s: an earlier send left no trace, so it is made again.", self._lane)

    async def _show(self, index: int, message: Outgoing) -> None:
        adapter, place, parts = self.platform.adapter, self.addressed.place, self.receipt.parts
        shown = digest(message.text, message.buttons, adapter.traits.live and message)
        if index < len(parts):
            message_id, before = parts[index]
            if before == shown:
                return None
            await self._take_turn(edit=True)
            try:
                await self._call(message, adapter.edit(place, message_id, message), message_id)
            except MessageGone:
                message = replace(message, key=digest(message.key, message_id))
            else:
                parts[index] = (message_id, shown)
                return self._save()
        if message.buttons or not message.final:
            # A newer post may replace this one, and recovery must look for what was really sent.
            self.job.add(Mark(_ATTEMPT.encode(Attempt(self.key, message, time.time())).decode()))
        await self._take_turn(edit=False)
        sent = await self._call(message, adapter.send(place, message))
        assert sent
        parts[index : index + 1] = [(sent, shown)]
        self._save()

    async def _call(
        self, message: Outgoing, call: Awaitable[str | None], message_id: str | None = None
    ) -> str | None:
        running = asyncio.ensure_future(call)
        self.last_call = (Attempt(self.key, message, time.time(), message_id), running)
        return await asyncio.shield(running)

    async def _take_turn(self, *, edit: bool) -> None:
        limits = pacing.paces(self.platform, self.addressed.place, edit=edit)
        if not self.addressed.post.final and not await pacing.has_room(self.store, limits):
            raise NoRoom
        await self.job.commit()  # so that at most one call is ever without its receipt
        self.last_call = None
        await pacing.take_turn(self.store, limits)
        if not self.job.still_ours():
            raise LeaseLost("This process was silent for longer than store.lease_seconds.")

    def _save(self) -> None:
        self.job.add(Put(RECEIPTS + self.key, RECEIPT.encode(self.receipt), WEEK))
