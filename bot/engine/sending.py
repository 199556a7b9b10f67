"""Makes a platform show one post, by sends, edits and deletes."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace

from trunkline.adapters.errors import MessageGone, Misconfigured, Rejected, TryLater
from trunkline.adapters.markdown import code_block, escape
from trunkline.adapters.markdown.settled import settled
from trunkline.adapters.messages import Attachment, Outgoing, Upload
from trunkline.agents.log.codec import Codec
from trunkline.bot.engine import pacing, streams
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.mentions import Mentions
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import (
    ANSWERS,
    CONTESTED_POSTS,
    RECEIPTS,
    Addressed,
    Attempt,
    Blob,
    Parent,
    Receipt,
    TurnRef,
    digest,
    message_name,
)
from trunkline.bot.engine.redaction import Redactor
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Mark, PutBlob

logger = logging.getLogger(__name__)

MAX_PARTS = 5
"""A longer answer arrives as its beginning and a file."""

_BEGINNING_PARTS = 2
_BEGINNING_CHARACTERS = 100_000
"""More than `MAX_PARTS` hold on any platform, so no more is rendered to find the beginning."""
_WHOLE_ANSWER = "answer.md"
_RENDER_IN_THREAD = 4000
_CLOCK_SKEW_SECONDS = 5
"""Small, since a file has no key, and an earlier one of its name and size looks like a copy."""
_UNSURE = ""
"""The digest of a message that may show an earlier text."""
_ATTEMPT = Codec[Attempt](Attempt)


class NoRoom(Exception):
    """Says that a preview must wait, since an answer may need the rest of the rate limit."""


@dataclass(slots=True, kw_only=True)
class Sending:
    """Makes the calls for one post, and keeps its receipt up to date with them."""

    job: Job
    platform: Platform
    store: Store
    pacer: pacing.Pacer
    redact: Redactor
    key: str
    addressed: Addressed
    receipt: Receipt
    last_call: tuple[Attempt, asyncio.Future[str | None]] | None = None
    """The newest send or edit, which goes on by itself if this is cancelled."""
    _mentions: Mentions | None = None
    _markdown: dict[str, str] = field(default_factory=dict)
    """The standard Markdown of each rendered part that has any."""

    @property
    def _lane(self) -> str:
        return self.job.lease.item.lane

    @property
    def _may_stream(self) -> bool:
        return not self.addressed.post.final and pacing.streams(self.platform, self.addressed.place)

    async def converge(self) -> None:
        if self.receipt.failure:
            self.receipt.failure = ""
            self._save()
        if parent := self.addressed.parent:
            if parent.emoji:
                return await self._react(parent)
            await self._move_under(parent)
        if self.job.lease.attempt > 1 or self.receipt.contested:
            self.receipt.contested = True
            self.job.add(CONTESTED_POSTS.put(self.key, self.addressed))
            self._save()
        if self.addressed.post.mentions:
            self._mentions = await Mentions.look_up(self.platform, self.store, self.addressed)
        stand_ins = await self._attach()
        kept = 0 if stand_ins else min(self.receipt.stand_ins, len(self.receipt.parts))
        self.receipt.stand_ins = kept + len(stand_ins)
        messages = self._messages([*[""] * kept, *stand_ins, *await self._parts()])
        if self.job.lease.attempt > 1:
            await self._recover(messages)
        if await self._draft(messages) or (self._may_stream and not messages):
            return None
        for index in range(kept, len(messages)):
            await self._show(index, messages[index])
        while len(self.receipt.parts) > len(messages):
            await self.remove(self.receipt.parts[-1][0])
            self.receipt.streams.pop(self.receipt.parts.pop()[0], None)
            self._save()
        if answers := self.addressed.post.answers:
            answered = TurnRef(answers.session, answers.ended)
            adapter, place = self.addressed.adapter, self.addressed.place
            for id, _ in self.receipt.parts:
                self.job.add(ANSWERS.put(message_name(adapter, place, id), answered))

    def doubt(self, message_id: str) -> None:
        """Have the next `converge` edit this message, whatever it was last told to show."""
        parts = self.receipt.parts
        parts[:] = [(each, _UNSURE if each == message_id else shown) for each, shown in parts]

    async def remove(self, message_id: str) -> None:
        await self._reserve_send(edit=True)
        await self.platform.adapter.delete(self.addressed.place, message_id)

    async def copies(self, attempt: Attempt) -> list[str]:
        try:
            return await self.platform.adapter.find(
                self.addressed.place, attempt.message, attempt.at
            )
        except Rejected as error:  # with no right to read, a second copy beats none
            logger.warning("%s: %s", self._lane, error)
            return []

    async def _draft(self, messages: list[Outgoing]) -> bool:
        """Show a preview as a draft, if the platform can and the post has no message yet."""
        adapter, place = self.platform.adapter, self.addressed.place
        fits = len(messages) == 1 and not (messages[0].final or self.receipt.parts)
        if not (fits and adapter.traits.drafts and place.direct):
            return False
        await self._reserve_send(edit=True)
        return await adapter.draft(place, messages[0])

    async def _react(self, parent: Parent) -> None:
        receipt = await RECEIPTS.get(self.store, parent.key) or Receipt()
        if not (message_id := receipt.message_id):
            raise Rejected("That post has no message to put a reaction on.")
        await self._reserve_send(edit=True)
        place = receipt.place or self.addressed.place
        await self.platform.adapter.react(place, message_id, parent.emoji)

    async def _move_under(self, parent: Parent) -> None:
        """Address the post to its parent's thread. Beside a parent with no message, it stays."""
        if not self.receipt.place:
            receipt = await RECEIPTS.get(self.store, parent.key) or Receipt()
            place = receipt.place or self.addressed.place
            if message_id := receipt.message_id:
                place = await self.platform.adapter.open_thread(place, message_id, parent.title)
            self.receipt.place = place
            self._save()
        self.addressed = replace(self.addressed, place=self.receipt.place)

    async def _attach(self) -> list[str]:
        """Upload the post's files. Return the messages that take the place of any refused."""
        post, stand_ins = self.addressed.post, []
        if post.file:
            name, text = post.file[0], self.redact(post.with_ids(post.file[1]))
            if not await self._upload_text(name, text):
                note = f"I cannot attach files here, so this is all of {escape(name)}:"
                stand_ins += await self._render(f"{note}\n{code_block(text)}")
        for blob in post.every_blob:
            if why := await self._upload_blob(blob):
                stand_ins += await self._render(
                    escape(f"I could not send the file {blob[0]}. {why}")
                )
        return stand_ins

    async def _upload_text(self, name: str, text: str) -> bool:
        """Upload it unless that is settled, and return whether the platform has it."""
        if not (self.receipt.uploaded or self.receipt.refusal):
            self.receipt.refusal = await self._upload(Upload(name, text.encode()))
            self.receipt.uploaded = not self.receipt.refusal
            self._save()
        return self.receipt.uploaded

    async def _upload_blob(self, blob: Blob) -> str:
        """Upload it unless that is settled, and return why it was refused, if it was."""
        (name, log, id), receipt = blob, self.receipt
        if blob == self.addressed.post.blob and (receipt.uploaded or receipt.refusal):
            return receipt.refusal  # an earlier release settled it
        if id not in receipt.blobs:
            data = await self.store.blob(log, id)
            gone = "It is no longer stored."
            receipt.blobs[id] = gone if data is None else await self._upload(Upload(name, data))
            self._save()
        self.job.add(PutBlob(log, id, None))
        return receipt.blobs[id]

    async def _upload(self, file: Upload) -> str:
        """Return why the platform refused a file, or nothing. The caller saves the receipt."""
        refusal = ""
        if not await self._was_uploaded(file):
            self.receipt.uploading = time.time()
            self._save()
            await self._reserve_send(edit=False)
            try:
                await self.platform.adapter.upload(self.addressed.place, file)
            except (Rejected, Misconfigured) as error:  # the latter, when it lacks a scope
                logger.warning("%s: a file was refused. %s", self._lane, error)
                refusal = self.redact(str(error)) or "It was refused."
            except TryLater:
                self.receipt.uploading = None
                self._save()
                raise
        self.receipt.uploading = None
        return refusal

    async def _was_uploaded(self, file: Upload) -> bool:
        """Look for a file that an earlier attempt sent but left no receipt for."""
        if (began := self.receipt.uploading) is None:
            return False
        await pacing.reserve_read(self.store, self.platform)
        try:
            lately = await self.platform.adapter.read_messages(
                self.addressed.place, since=began - _CLOCK_SKEW_SECONDS, limit=100
            )
        except (Rejected, Misconfigured) as error:  # a second copy beats none
            logger.info("%s: a file may arrive twice. %s", self._lane, error)
            return False
        return any(_is_copy(it, file) for each in lately if each.ours for it in each.attachments)

    async def _parts(self) -> list[str]:
        post = self.addressed.post
        redact = self.redact.but_links if self.addressed.instead else self.redact
        text = redact(post.text) if post.final else self.redact.unfinished(post.text)
        if self._may_stream:
            text = await asyncio.to_thread(settled, text)
        if post.private or self.platform.adapter.traits.live:  # everybody would see a file
            return await self._render(text)
        parts = await self._render(text[:_BEGINNING_CHARACTERS])
        if len(parts) <= MAX_PARTS and len(text) <= _BEGINNING_CHARACTERS:
            return parts
        if not post.final:
            return parts[:MAX_PARTS]
        if not await self._upload_text(_WHOLE_ANSWER, post.with_ids(text)):
            return await self._render(text)
        note = f"*That is the beginning. The whole answer is in the file `{_WHOLE_ANSWER}`.*"
        beginning = parts[:_BEGINNING_PARTS]
        unheard = (
            self._mentions.left_out(beginning) if self._mentions else []
        )  # a file tells nobody
        return [*beginning, *await self._render(" ".join([note, *unheard]))]

    async def _render(self, text: str) -> list[str]:
        if self._mentions:
            return await self._mentions.render(text, self._in_dialect)
        return await self._in_dialect(text)

    async def _in_dialect(self, text: str) -> list[str]:
        if len(text) > _RENDER_IN_THREAD:
            return await asyncio.to_thread(self._write, text)
        return self._write(text) if text.strip() else []

    def _write(self, text: str) -> list[str]:
        """Render a text, as standard Markdown too unless it is private or has a native mention."""
        adapter, post = self.platform.adapter, self.addressed.post
        is_plain = post.private or any(each.token in text for each in post.mentions)
        if is_plain or not (both := adapter.render_markdown(text)):
            return adapter.render(text)
        self._markdown.update(both)
        return [part for part, _ in both]

    def _messages(self, parts: list[str]) -> list[Outgoing]:
        post = self.addressed.post
        is_working = not post.final and any(task.state == "running" for task in post.tasks)
        if (post.activity or is_working) and not parts:
            parts = [""]
        messages = [
            Outgoing(
                key=f"{self.key}{index}",
                text=part,
                markdown=self._markdown.get(part, ""),
                tasks=post.tasks if index == len(parts) - 1 else (),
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
        return [*map(self._mentions.fill_in, messages)] if self._mentions else messages

    async def _recover(self, messages: list[Outgoing]) -> None:
        """Look for messages that an earlier attempt sent but left no receipt for."""
        parts, mark = self.receipt.parts, self.job.lease.mark
        parts[:] = [(message_id, _UNSURE) for message_id, _ in parts]
        self._save()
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
        running = [task for task in message.tasks if task.state == "running"]
        shown = digest(message.text, message.buttons, adapter.traits.live and message, *running)
        if index < len(parts):
            message_id, before = parts[index]
            if await self._append(index, message):
                parts[index] = (message_id, shown)
                return self._save()
            if before == shown == parts[index][1]:
                return None
            await self._reserve_send(edit=True)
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
        await self._reserve_send(edit=False)
        sent = await self._start_stream(message)
        sent = sent or await self._call(message, adapter.send(place, message))
        assert sent
        parts[index : index + 1] = [(sent, shown)]
        self._save()

    async def _start_stream(self, message: Outgoing) -> str | None:
        """Post a preview as a stream and return its ID, if the platform will have it."""
        if not (self._may_stream and (step := streams.addition(streams.EMPTY, message))):
            return None
        start = self.platform.adapter.start_stream(self.addressed.place, step[0])
        if sent := await self._call(message, start):
            self.receipt.streams[sent] = step[1]
        return sent

    async def _append(self, index: int, message: Outgoing) -> bool:
        """Make an open stream show a message. Return False if that is left to an edit."""
        parts, open_streams = self.receipt.parts, self.receipt.streams
        message_id, shown = parts[index]
        if not (before := open_streams.get(message_id)):
            return False
        step = None if shown == _UNSURE else streams.addition(before, message)
        if step and step[1] == before and not message.final:
            return True
        try:
            # An append is not safe to repeat, so the stream is in doubt until it has succeeded.
            del open_streams[message_id]
            self.doubt(message_id)
            self._save()
            if not step:
                return False
            await self._reserve_send(edit=False, append=not message.final)
            call = self.platform.adapter.append(self.addressed.place, message_id, step[0])
            await self._call(message, call, message_id)
        except (NoRoom, TryLater):
            open_streams[message_id], parts[index] = before, (message_id, shown)
            self._save()
            raise
        except Rejected as error:
            logger.info("%s: a stream has ended early, so it is edited. %s", self._lane, error)
            return False
        if not message.final:
            open_streams[message_id] = step[1]
        return True

    async def _call(
        self, message: Outgoing, call: Awaitable[str | None], message_id: str | None = None
    ) -> str | None:
        running = asyncio.ensure_future(call)
        self.last_call = (Attempt(self.key, message, time.time(), message_id), running)
        return await asyncio.shield(running)

    async def _reserve_send(self, *, edit: bool, append: bool = False) -> None:
        place, person = self.addressed.place, self.addressed.person
        limits = pacing.paces(self.platform, place, edit=edit)
        if append:
            limits = pacing.append_paces(self.platform)
        if not self.addressed.post.final and not await pacing.has_room(self.store, limits):
            raise NoRoom
        await self.job.commit()  # so that at most one call is ever without its receipt
        self.last_call = None
        # Asides count apart, or a person's flood would stall the lane that they share with others.
        aside = self._lane != self.job.lease.item.conversation
        own = pacing.allowance(self.platform, place, f"{person}/aside" if aside else person)
        await self.pacer.reserve_send(own | limits, person)
        await self.job.confirm()

    def _save(self) -> None:
        self.job.add(RECEIPTS.put(self.key, self.receipt))


def _is_copy(posted: Attachment, file: Upload) -> bool:
    """Compare sizes, and names by their letters and digits, since platforms replace the rest."""
    first, second = (re.sub(r"[^a-z0-9]", "", each.name.lower()) for each in (posted, file))
    return first == second and posted.size == len(file.data)
