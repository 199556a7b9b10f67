"""The tool with which an agent posts a file from its directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, cast

from pydantic import Field

from trunkline.agents.executors.protocol import BotExecutor
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolContext, ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.bot.outbound.posts import Post, reply
from trunkline.bot.store.writes import PutBlob
from trunkline.bot.turns.host import TurnHost

MAX_BYTES = 10 * 10**6
"""What every platform takes."""


@tool(name="send_file", idempotent=True)  # its post is stored with its result, or not at all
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
    host.job.add(PutBlob(context.session, blob, data), *reply(host.origin, key, post))
    return f"{name} is being sent."


async def _subjects(arguments: JsonObject, context: ToolContext) -> Sequence[str]:
    await _send_file.subjects(arguments, context)
    return await context.executor.resolve([str(arguments["path"])], context.cwd)


SEND_FILE = replace(_send_file, permission="read", subjects=_subjects)
