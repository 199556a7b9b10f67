"""The tool with which an agent posts a file from its directory."""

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
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.engine.outbox import receipt_of
from trunkline.bot.engine.posts import Post, reply
from trunkline.bot.errors import StoreError
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Item, PutBlob

MAX_BYTES = 10 * 10**6
"""What every platform takes."""
_OUTCOME_SECONDS = 10
"""How long the model waits to hear of a refusal. The people are told however late it comes."""


@tool(name="send_file", idempotent=True)  # a second run makes a post with the same key
async def _send_file(
    path: Annotated[str, Field(description="Relative to the working directory.")],
    context: CallContext,
) -> str:
    """Post a file to this conversation, for people to download. At most 10 MB."""
    host = context.turn.host
    assert isinstance(host, TurnHost)
    data = await cast(BotExecutor, context.executor).fetch(path, context.cwd, MAX_BYTES)
    if not data:
        raise ToolError(f"{path} is empty, and platforms refuse empty files.")
    text = data.decode("latin-1")
    if host.parts.kit.redact(text) != text:
        raise ToolError(f"{path} holds one of the bot's secrets, so it cannot be sent.")
    name, blob = PurePosixPath(path).name, f"file-{context.call.ref}"
    post = Post(text="", blob=(name, context.session, blob))
    key = f"{host.origin.key}/{context.session}/{blob}"
    writes = reply(host.origin, key, post)
    await host.job.commit(PutBlob(context.session, blob, data), *writes)
    if writes and (refusal := await _refusal(host.parts.store, writes[0].item)):
        raise ToolError(f"{name} could not be sent, and the people here have been told. {refusal}")
    return f"{name} is being sent."


async def _refusal(store: Store, item: Item) -> str:
    """Why the platform would not take the file, if it says so in time."""
    backoff = Backoff(longest=1, first=0.05)
    with suppress(TimeoutError, StoreError):  # the outbox carries on by itself
        async with asyncio.timeout(_OUTCOME_SECONDS):
            while not (receipt := await receipt_of(store, item.conversation, item.key)):
                await backoff.wait()
            return receipt.refusal
    return ""


async def _subjects(arguments: JsonObject, context: ToolContext) -> Sequence[str]:
    return await context.executor.resolve([str(arguments["path"])], context.cwd)


SEND_FILE = replace(_send_file, permission="read", subjects=_subjects)
