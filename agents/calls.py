"""Reads, checks and runs a step's tool calls: in order, once each, and only if permitted."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, takewhile

from trunkline.agents.arguments import read_call, values_of
from trunkline.agents.asks import Suspended, approved_by, decision, own_decision
from trunkline.agents.endings import MAX_REPEATS
from trunkline.agents.log.entries import Asked, Need, ToolFinished, ToolStarted, Warned
from trunkline.agents.log.fold import OpenCall, State
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.permissions import is_denied, judge
from trunkline.agents.toolbox import own_tools
from trunkline.agents.tools.builtin import cut_and_keep
from trunkline.agents.tools.find import is_finder
from trunkline.agents.tools.tool import Tool, ToolError, ToolOutput, Verdict
from trunkline.agents.turn import CallContext, CallRuling, Turn
from trunkline.bindings.errors import Unavailable, nearest

logger = logging.getLogger(__name__)

AT_ONCE = 16
_DENIED = "The permission rules deny this call to {}. Do not try again."
_NO_WAY_ROUND = "The call did not run, and the person has been told why. Do not try again."
_UNKNOWN = (
    "Work was interrupted while this call ran, so its outcome is unknown. It was not run "
    "again. Check what happened before you repeat it."
)


class _Denied(ToolError):
    """The permissions or a rule deny a call."""


def ready(state: State, tools: Mapping[str, Tool]) -> list[OpenCall]:
    """Choose what to run now: one call that changes things, or the next few that only read."""

    def only_reads(call: OpenCall) -> bool:
        return call.call.name in tools and tools[call.call.name].read_only

    if late := [call for call in state.parked if not call.waiting]:
        return late[:1]
    unfinished = [call for call in state.step if not call.result]
    batch = list(takewhile(only_reads, unfinished)) or unfinished[:1]
    return [call for call in batch if not call.waiting][:AT_ONCE]


async def run(turn: Turn, batch: Sequence[OpenCall], tools: Mapping[str, Tool]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for call in batch:
                group.create_task(_run_one(turn, call, tools))
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def _run_one(turn: Turn, call: OpenCall, tools: Mapping[str, Tool]) -> None:
    session, name = turn.journal.log.id, call.call.name
    context = CallContext(
        session=session,
        conversation=turn.conversation or session.partition("@")[0],
        person=turn.person,
        cwd=turn.assignment.cwd,
        executor=turn.assignment.executor,
        env=turn.assignment.env,
        turn=turn,
        call=call,
    )
    denied = False
    try:
        output = await _attempt(context, tools)
    except Suspended as suspended:
        turn.record(Asked(call=call.ref, asks=suspended.asks))
        return
    except ToolError as error:
        output, denied = ToolOutput(str(error), is_error=True), isinstance(error, _Denied)
    except Unavailable:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        # A tool that calls sys.exit, or awaits something cancelled, must not take us with it.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        logger.exception("%s: the tool %s failed", session, name)
        output = ToolOutput(f"{name} failed: {type(error).__name__}: {error}", is_error=True)
    _finish(turn, call, output, denied=denied)
    await turn.journal.log.flush()


async def _attempt(context: CallContext, tools: Mapping[str, Tool]) -> ToolOutput:
    turn, call = context.turn, context.call
    name, tool = call.call.name, tools.get(call.call.name)
    if call.started and not (tool and (tool.idempotent or tool.read_only)):
        turn.record(Warned(text=f"I was interrupted while {name} ran; its outcome is unknown."))
        raise ToolError(_UNKNOWN)
    if tool is None:
        referee, hidden = turn.toolkit.referee, own_tools(turn).get(name)
        if hidden and referee and not referee.offers(hidden):
            raise _Denied(f"{await referee.refuse_unoffered(hidden)} {_NO_WAY_ROUND}")
        if hidden and is_denied(hidden, turn.toolkit.rules):
            raise _Denied(_DENIED.format(name))
        raise ToolError(f"There is no tool named {name}. {nearest(name, tools)}")
    if turn.state.progress.repeats.get((name, call.call.arguments), 0) > MAX_REPEATS:
        raise ToolError("This call did not run: you have just made it several times.")
    arguments, text = read_call(call.call.arguments, tool.spec.parameters)
    if text != call.call.arguments:  # so that an approval's card shows what will run
        context = replace(context, call=replace(call, call=replace(call.call, arguments=text)))
    verdict = await _permit(context, tool, arguments)
    turn.record(ToolStarted(call=call.ref, tool=name, arguments=text, verdict=verdict))
    await turn.journal.log.flush()
    return await tool.run(arguments, replace(context, approved_by=approved_by(context)))


async def _permit(context: CallContext, tool: Tool, arguments: JsonObject) -> Verdict:
    """Check that a call may run. Every kind of tool passes here, a subagent's too."""
    turn, schema = context.turn, tool.spec.parameters
    received = tool.convert(arguments)  # first, so that nobody is asked about what cannot run
    subjects = await tool.subjects(arguments, context)
    if referee := turn.toolkit.referee:
        ruling = await referee.rule(context, tool, arguments, subjects)
    else:
        values = chain(values_of(arguments, schema), values_of(received, schema))
        tighter = (agent.permissions for agent in (*turn.ancestors, turn.agent))
        ruling = CallRuling(judge(tool, subjects, turn.toolkit.rules, *tighter, values=values))
    if ruling.refusal:
        raise _Denied(f"{ruling.refusal} {_NO_WAY_ROUND}")
    if ruling.verdict == "deny":
        raise _Denied(_DENIED.format(tool.name))
    if turn.toolkit.guard:
        await turn.toolkit.guard(turn.agent.name, tool.name, arguments)
    if is_finder(tool):  # it shows only what a request with fewer tools would have
        return "allow"
    # A decision stands even where the rules have since become more lenient.
    asks = ruling.needs or (ruling.verdict == "ask" and not turn.approve_all)
    if asks or own_decision(context, "approval"):
        needs = ruling.needs or ([Need("")] if asks else [])
        needs = [each if each.by or each.rule else Need(tool.approver) for each in needs]
        decided = await decision(context, "approval", subjects=subjects, needs=needs)
        if not decided.approved:
            raise ToolError(f"This call was denied, and did not run. {decided.text}".strip())
    return ruling.verdict


def _finish(turn: Turn, call: OpenCall, output: ToolOutput, *, denied: bool) -> None:
    text, files, model = turn.toolkit.redact(output.text), output.files, turn.model
    if hidden := [file.name for file in files if not model.sees(file.media_type)]:
        unseen = f"{model.name} cannot see {', '.join(hidden)}."
        turn.record(Warned(text=unseen))
        text = f"{text}\n[{unseen}]"
    if files and turn.platform and not turn.ancestors:
        text = f"{text}\n[To show the people a file, put ![]({files[0].name}) in your answer.]"
    kept = turn.keep(files)
    turn.record(
        ToolFinished(
            call=call.ref,
            tool=call.call.name,
            text=cut_and_keep(turn, call.ref, text),
            is_error=output.is_error,
            denied=denied,
            media=tuple(each for each in kept if model.sees(each.media_type)),
            unseen=tuple(each for each in kept if not model.sees(each.media_type)),
        )
    )
