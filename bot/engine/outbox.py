"""Sends each stored post, in order, and retries until the platform has it."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from trunkline.adapters.errors import PlatformError, Rejected, TryLater
from trunkline.bindings.backoff import pause_after
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.logs import OutageLog
from trunkline.bot.engine.pacing import Pacer
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import (
    ADDRESSED,
    CONTESTED_POSTS,
    RECEIPTS,
    UNDELIVERED_POSTS,
    Addressed,
    Attempt,
    Receipt,
    digest,
    note_delivery,
)
from trunkline.bot.engine.redaction import Redactor
from trunkline.bot.engine.sending import NoRoom, Sending
from trunkline.bot.errors import LeaseLost, StoreError
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Enqueue

logger = logging.getLogger(__name__)

GIVE_UP_SECONDS = 86400

_SURPRISE_ATTEMPTS = 3
"""How often a post is tried if its adapter raises something that is no `PlatformError`."""
_STALE_SECONDS = 5
"""How long a preview may wait for room."""
_STRAY_SECONDS = 5
"""How long a process that has lost its lease waits to hear what became of its last call."""


class Outbox:
    def __init__(
        self,
        platforms: Mapping[str, Platform],
        store: Store,
        redact: Redactor,
        log_outage: OutageLog,
    ) -> None:
        self._platforms = platforms
        self._store = store
        self._pacer = Pacer(store)
        self._redact = redact
        self._log_outage = log_outage

    async def serve(self, job: Job) -> None:
        item = job.lease.item
        addressed = ADDRESSED.decode(item.body)
        stray = addressed.stray
        sending = None
        try:
            try:
                sending = await self._open(job, stray.post if stray else item.key, addressed)
                await (self._mend(sending, stray) if stray else sending.converge())
            except StoreError:
                raise
            except Exception as error:
                await self._failed(job, addressed, error, sending)
            else:
                if (answers := addressed.post.answers) and answers.refusal and not stray:
                    job.add(await note_delivery(job, answers, arrived=True))
                await job.finish()
        except (asyncio.CancelledError, LeaseLost):
            if sending:
                await self._own_up(sending)
            raise
        except StoreError as error:  # a read failed, and the receipts so far must not be lost
            self._log_outage(error)
            await job.postpone(pause_since(addressed.at), attempted=False)

    async def _open(self, job: Job, key: str, addressed: Addressed) -> Sending:
        platform = self._platforms.get(addressed.adapter)
        if not platform:
            raise Rejected(f"The adapter {addressed.adapter} is no longer configured.")
        if not platform.connected.is_set():
            raise TryLater(f"{platform.name} is not connected.", retry_after=0)
        return Sending(
            job=job,
            platform=platform,
            store=self._store,
            pacer=self._pacer,
            redact=self._redact,
            key=key,
            addressed=addressed,
            receipt=await RECEIPTS.get(self._store, key) or Receipt(),
        )

    async def _failed(
        self, job: Job, addressed: Addressed, error: Exception, sending: Sending | None
    ) -> None:
        """Try the post again later, or give it up."""
        lease, waited = job.lease, time.time() - addressed.at
        if isinstance(error, NoRoom):
            if waited > _STALE_SECONDS:
                return await job.finish()  # the next preview, or the answer, says it all
            return await job.postpone(pause_since(addressed.at, longest=1), attempted=False)
        hopeless = isinstance(error, Rejected) or waited > GIVE_UP_SECONDS
        if not isinstance(error, PlatformError):
            if hopeless or lease.attempt >= _SURPRISE_ATTEMPTS:
                reason = f"The adapter {addressed.adapter} failed: {error!r}"
                return await self._set_aside(job, addressed, sending, reason, error)
            return await job.postpone(pause_after(lease.attempt, longest=1), attempted=True)
        if hopeless:
            return await self._set_aside(job, addressed, sending, str(error))
        if isinstance(error, TryLater) and error.retry_after is not None:
            logger.debug("%s: %s", lease.item.lane, error)
            asked = min(error.retry_after, GIVE_UP_SECONDS)
            return await job.postpone(max(asked, pause_since(addressed.at)), attempted=False)
        self._log_outage(error)
        await job.postpone(pause_after(lease.attempt, first=0.5, longest=30), attempted=True)

    async def _set_aside(
        self,
        job: Job,
        addressed: Addressed,
        sending: Sending | None,
        reason: str,
        surprise: Exception | None = None,
    ) -> None:
        item = job.lease.item
        if not addressed.stray:  # whoever waits for the post reads why in its receipt
            receipt = sending.receipt if sending else await RECEIPTS.get(self._store, item.key)
            failed = replace(
                receipt or Receipt(), failure=self._redact(reason) or "It was refused."
            )
            job.add(RECEIPTS.put(item.key, failed), *addressed.post.drop_blobs())
        if addressed.instead and not addressed.stray:
            logger.warning("%s: a private post was not delivered: %s", item.lane, reason)
            body = ADDRESSED.encode(replace(addressed.instead, at=time.time()))
            return await job.finish(Enqueue(replace(item, key=digest(item.key), body=body)))
        message = "%s: a reply cannot be delivered, and is set aside: %s"
        counted = {"failed_item": surprise is not None}  # the metrics go by this
        logger.error(message, item.lane, reason, exc_info=surprise, extra=counted)
        is_reaction = addressed.parent and addressed.parent.emoji
        if addressed.post.final and not (addressed.stray or is_reaction):
            kept = replace(addressed, failure=self._redact(reason))
            if answers := kept.post.answers:
                answers = replace(answers, refusal=kept.failure or "It was refused.")
                kept.post = replace(kept.post, answers=answers)
                job.add(await note_delivery(job, answers, arrived=False))
            job.add(UNDELIVERED_POSTS.put(item.key, kept))
        await job.finish()

    async def _own_up(self, sending: Sending) -> None:
        """Queue a look at the last call, behind whoever has the post now."""
        if not sending.last_call:
            return
        attempt, running = sending.last_call
        await asyncio.wait([running], timeout=_STRAY_SECONDS)
        if running.done() and not running.cancelled() and not running.exception():
            attempt = replace(attempt, message_id=attempt.message_id or running.result())
        running.cancel()
        lease = sending.job.lease
        item = replace(
            lease.item,
            key=f"stray/{lease.number}/{lease.token}",
            body=ADDRESSED.encode(replace(sending.addressed, stray=attempt)),
        )
        try:
            await self._store.commit([Enqueue(item)])
        except StoreError as error:
            logger.error("%s: a reply may stay there twice. %s", item.lane, error)

    async def _mend(self, sending: Sending, attempt: Attempt) -> None:
        """Delete a second copy, and undo an edit that overtook a newer one."""
        ours = [message_id for message_id, _ in sending.receipt.parts]
        if not ours:
            return  # nothing else was delivered
        kept = await CONTESTED_POSTS.get(self._store, sending.key)
        landed = [attempt.message_id] if attempt.message_id else await sending.copies(attempt)
        for message_id in landed:
            if message_id not in ours:
                await sending.remove(message_id)
            elif kept:
                sending.addressed = kept
                sending.doubt(message_id)
                await sending.converge()


def pause_since(at: float, *, first: float = 0.25, longest: float = 5) -> float:
    """Choose a pause that grows with the time since `at`, where tries are not counted."""
    return pause_after(1, first=first + max(time.time() - at, 0) / 4, longest=longest)


async def receipt_of(store: Store, conversation: str, key: str) -> Receipt | None:
    """Read what the platform has of a post. None if the post still waits."""
    if any(each.item.key == key for each in await store.queued(conversation)):
        return None
    return await RECEIPTS.get(store, key) or Receipt()


async def posted_as(store: Store, conversation: str, key: str) -> list[str] | None:
    """Read the IDs of a post's messages: None while it waits, and [] if it was given up."""
    receipt = await receipt_of(store, conversation, key)
    return None if receipt is None else [id for id, _ in receipt.parts]
