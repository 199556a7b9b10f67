"""Showing a bot's guards the messages and tool calls of its turns."""

from copy import deepcopy
from functools import partial

from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError
from trunkline.bot.chat.declarations.decorators import PendingCall, PendingMessage, pass_guards
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Message, Origin
from trunkline.bot.errors import Refused
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services


async def guard_message(parts: Services, origin: Origin, message: Message) -> None:
    pending = PendingMessage(
        text=message.text,
        files=(*(a.name for a in message.attachments), *(m.name for m in message.media)),
        person=origin.person,
        role=await parts.access.role(origin) or "member",
        conversation=origin.conversation,
    )
    await pass_guards(parts.plugins.before_message, pending)


async def guard_call(
    parts: Services, job: Job, origin: Origin, agent: str, tool: str, arguments: JsonObject
) -> None:
    role = await job.retry_while_unavailable(partial(parts.access.role, origin))
    pending = PendingCall(
        tool=tool,
        arguments=deepcopy(arguments),
        agent=agent,
        person=origin.person,
        role=role or "member",
        conversation=origin.conversation,
    )
    try:
        await pass_guards(parts.plugins.before_tool, pending)
    except Refused as refusal:
        job.add(audited(origin, "refuse", parts.kit.redact(f"{tool}: {refusal}")))
        raise ToolError(f"This call was refused, and did not run. {refusal}") from None
