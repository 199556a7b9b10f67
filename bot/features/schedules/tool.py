"""The tool with which an agent schedules a prompt."""

import time
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from trunkline.agents.asks import decision, own_decision
from trunkline.agents.tools.tool import Tool, ToolError, tool
from trunkline.agents.turn import CallContext
from trunkline.bot.chat.tools import Caller as TurnHost
from trunkline.bot.chat.tools import commit_afresh, for_a_person
from trunkline.bot.features.schedules import changes
from trunkline.bot.features.schedules.timing import read_timing, show

_YES = ("confirm", "confirmed", "yes", "y", "yes please", "ok", "okay")


# The present time is a result, not a line of the system prompt, which would then never be cached.
@tool(idempotent=True)
async def schedule(
    context: CallContext,
    action: Literal["list", "add", "remove"],
    when: Annotated[str, Field(description="YYYY-MM-DD HH:MM for once, or 5 cron fields.")] = "",
    prompt: Annotated[str, Field(description="What you will be told then, in full.")] = "",
    timezone: Annotated[str, Field(description="An IANA name, if not the bot's.")] = "",
    id: Annotated[str, Field(description="What to remove.")] = "",
) -> str:
    """Reminders and recurring prompts in this chat. `list` also gives the present date, time and
    zone: call it first. The person is asked to confirm a change, so do not ask them yourself."""
    with for_a_person(context) as host:
        zone = await changes.zone_of(host.parts, timezone)
        match action:
            case "list":
                return await _list(host, zone)
            case "add":
                return await _add(context, host, when, prompt, zone)
            case "remove":
                return await _remove(context, host, id)


async def _list(host: TurnHost, zone: str) -> str:
    """Others' prompts are left out, so that they are in no log but their own turns'."""
    origin = host.origin
    found = await changes.visible(host.parts, origin)
    own = [changes.line(each, origin) for each in found if each.origin.person == origin.person]
    listed = "\n".join(own) or "None."
    return f"It is now {show(time.time(), zone)}.\nThis person's schedules here:\n{listed}"


async def _add(context: CallContext, host: TurnHost, when: str, prompt: str, zone: str) -> str:
    parts, origin = host.parts, host.origin
    new = await changes.draft(
        parts,
        origin,
        read_timing(when, zone),
        parts.kit.redact(prompt.strip()),
        key=f"{origin.key} {context.session} {context.call.ref}",
        overdue=bool(own_decision(context, "question")),  # it passed while they were deciding
    )
    plan = partial(changes.add, parts, new)
    await plan()  # so that nobody is asked to confirm what would be refused
    await _confirm(context, f"Run this {new.describe()}, with your rights?\n{new.prompt}")
    await commit_afresh(host.job, plan)
    return f"Added schedule {new.id}: {new.describe()}."


async def _remove(context: CallContext, host: TurnHost, id: str) -> str:
    parts, origin = host.parts, host.origin
    _, old = await changes.find(parts, origin, id, "remove")
    plan = partial(changes.remove, parts, origin, old.id)
    await plan()
    await _confirm(context, f"Remove schedule {old.id}, which runs {old.timing.describe()}?")
    await commit_afresh(host.job, plan)
    return f"Removed schedule {old.id}."


async def _confirm(context: CallContext, question: str) -> None:
    """A question, not an approval: no rule waives it, and "make it 10" is an answer too."""
    decided = await decision(context, "question", question=question, options=("Confirm", "Cancel"))
    if not decided.approved:
        raise ToolError(f"It was not confirmed, so nothing changed. {decided.text}".strip())
    if decided.text.lower().replace(",", "").strip(" .!") not in _YES:
        raise ToolError(f"It was not confirmed, so nothing changed. They answered: {decided.text}")


TOOLS: tuple[Tool, ...] = (schedule,)
