"""Lets an agent post a file from its directory, with the tool `send_file`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, cast

from pydantic import Field

from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolContext, ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.bindings.backoff import Backoff
from trunkline.bot.chat.tools import Caller
from trunkline.bot.engine.outbox import receipt_of
from trunkline.bot.engine.posts import Post, reply
from trunkline.bot.errors import StoreError
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Item, PutBlob

MAX_BYTES = 10 * 10**6
"""Every platform takes a file of this size."""
_OUTCOME_SECONDS = 10
"""How long the model waits to hear of a refusal. The people are told however late it comes."""


def feature(services: Services) -> Feature:
    store, redact = services.store, services.redact

    @tool(idempotent=True)  # a rerun's post has the same key
    async def send_file(
        path: Annotated[str, Field(description="Relative to the working directory.")],
        context: CallContext,
    ) -> str:
        """Post a file to this conversation, for people to download. At most 10 MB."""
        caller = Caller.of(context)
        data = await cast(BotExecutor, context.executor).fetch(path, context.cwd, MAX_BYTES)
        if not data:
            raise ToolError(f"{path} is empty, and platforms refuse empty files.")
        text = data.decode("latin-1")
        if redact(text) != text:
            raise ToolError(f"{path} holds one of the bot's secrets, so it cannot be sent.")
        name, blob = PurePosixPath(path).name, f"file-{context.call.ref}"
        post = Post(text="", blob=(name, context.session, blob))
        writes = reply(caller.origin, f"{caller.origin.key}/{context.session}/{blob}", post)
        await caller.job.commit(PutBlob(context.session, blob, data), *writes)
        if writes and (why := await _refusal(store, writes[0].item)):
            raise ToolError(f"{name} could not be sent, and the people here have been told. {why}")
        return f"{name} is being sent."

    return Feature(tools={"files": [replace(send_file, permission="read", subjects=_paths)]})


async def _refusal(store: Store, item: Item) -> str:
    """Wait a little for the post's receipt, and return why the platform refused, if it did."""
    backoff = Backoff(longest=1, first=0.05)
    with suppress(TimeoutError, StoreError):  # the outbox carries on by itself
        async with asyncio.timeout(_OUTCOME_SECONDS):
            while not (receipt := await receipt_of(store, item.conversation, item.key)):
                await backoff.wait()
            return receipt.refusal
    return ""


async def _paths(arguments: JsonObject, context: ToolContext) -> Sequence[str]:
    """Resolve the path, so that the rules for reading files judge the call."""
    return await context.executor.resolve([str(arguments["path"])], context.cwd)
