"""Runs a script where its session's agent would: once at most, between two entries of the log."""

import asyncio
import logging
import posixpath
from dataclasses import dataclass, field, replace
from shlex import quote
from typing import cast

from pydantic import JsonValue

from trunkline.agents.executors.protocol import (
    MAX_STREAM,
    BotExecutor,
    Executed,
    Execution,
    OutcomeUnknown,
)
from trunkline.agents.log.codec import Codec
from trunkline.agents.log.entries import ShellRan
from trunkline.agents.log.journal import Journal
from trunkline.agents.result import Result
from trunkline.agents.tools.tool import Tool, ToolContext, ToolError, ToolOutput
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.errors import nearest
from trunkline.bindings.levels import Position
from trunkline.bindings.values import value_class
from trunkline.bot.chat.inbound.admission import control_lane
from trunkline.bot.chat.turns.assigning import Assigner
from trunkline.bot.engine.job import STOP, Job, Stopped
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Conflict, Refused
from trunkline.bot.features.shell.script import STOPPING, Script
from trunkline.bot.services.approvals.needs import an_owner_meets, in_words, needs_in_force
from trunkline.bot.services.rules.policy import Deed
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import PAUSED, Sessions, StoredLog
from trunkline.bot.store.protocol import Store
from trunkline.bot.store.writes import Expect, Finish, Mark, Write

logger = logging.getLogger(__name__)

TIMED_OUT = 124
INCOMPLETE = 125
"""It ran, or may have, and its outcome or a part of its output is lost."""
STOPPED = 130
NOT_RUN = 255

_LOGGED = 10_000
"""The bytes of each stream that the log keeps."""
_POLL_SECONDS = 0.1
_UNKNOWN = "Its process ended while it ran, so its outcome is unknown. It was not run again."
_TOO_LONG = "Stopped after {:g} s. If it needs longer, give --timeout."
_CUT = f"The output was over {MAX_STREAM >> 20} MiB, so its middle is left out. Write it to a file."

_HINT_SECONDS = 5
_MOST = 500
_HINTS = {
    "place": ":",
    "commands": f"compgen -c -- {{word}} | sort -u | head -{_MOST} | tr '\\n' '\\0'",
    "paths": (
        f'shopt -s nullglob; set -- {{word}}*; for name in "${{{{@:1:{_MOST}}}}}"; do '
        '[ -d "$name" ] && name+=/; printf "%s\\0" "$name"; done'
    ),
}


@value_class
class Ending:
    status: int
    note: str = ""
    """What the operator should know beyond the script's own output."""
    executed: Executed = field(default_factory=Executed)
    is_stranded: bool = False
    """Whether it was refused because its directory is gone."""

    def as_result(self) -> Result:
        return Result(status="completed", reason=self.note, output=_ENDING.encode(self).decode())

    @classmethod
    def of(cls, result: Result) -> "Ending":
        """Read a stored result. One with no output was refused or cancelled before it ran."""
        if isinstance(result.output, str):
            return _ENDING.decode(result.output.encode())
        return cls(NOT_RUN, result.reason)


_ENDING = Codec[Ending](Ending)


class ScriptRunner:
    """Serves the scripts and hints in the inbox."""

    def __init__(self, services: Services) -> None:
        self._sandbox = Sandbox(services)
        self._sessions = services.sessions
        self._store = services.store

    async def serve(self, job: Job, origin: Origin, script: Script) -> None:
        if script.hint:
            result = (await self._sandbox.hint(origin, script)).as_result()
            return await job.finish(*self._sessions.store_result(origin, script.session, result))
        if not await self._sessions.summary(script.session):
            raise BadCommand(f"There is no session {script.session}.")
        await _ScriptJob(self._sandbox, self._sessions, self._store, job, origin, script).serve()


@dataclass(slots=True)
class _ScriptJob:
    """Runs one script. The lease records its directory once it has begun, so a retry runs nothing.

    In an interrupted session it runs aside, in a lane of its own, so as to pass the paused turn.
    """

    sandbox: "Sandbox"
    sessions: Sessions
    store: Store
    job: Job
    origin: Origin
    script: Script
    cwd: str = ""
    """Empty until the script has begun."""

    @property
    def _is_aside(self) -> bool:
        return self.job.lease.item.lane != self.origin.conversation

    async def serve(self) -> None:
        job, origin, script = self.job, self.origin, self.script
        self.cwd = job.lease.mark
        job.signals.allow_pause(False)
        try:
            async with job.signals.until_stopped(), alongside(self._watch_for_stop()):
                ending = Ending(INCOMPLETE, _UNKNOWN) if self.cwd else await self._run()
        except Stopped:
            job.discard()
            ending = Ending(STOPPED, "Stopped.")
        if ending is None:  # the session was resumed first, so it takes its place in line
            work, gate = Work(origin, script), control_lane(origin)
            return await job.finish(
                work.enqueue("turn", origin.conversation, origin.key, gate=gate)
            )
        result = await asyncio.to_thread(ending.as_result)
        stored = self.sessions.store_result(origin, script.session, result)
        entry = replace(self._entry(), status=ending.status, text=_excerpt(ending))
        if not (self.cwd and await self._log(entry, *stored, Finish())):
            await job.finish(*stored)

    async def _run(self) -> Ending | None:
        sandbox, script = self.sandbox, self.script
        context = await sandbox.context(self.origin, script.session)
        tool = await sandbox.tool(script.tool)
        await sandbox.pass_rules(self.origin, context, script, tool)
        self.cwd = posixpath.normpath(context.cwd / script.directory)
        if not await self._log(self._entry(), Mark(self.cwd)):
            return None
        return await sandbox.run(context, script, tool)

    async def _watch_for_stop(self) -> None:
        while await STOPPING.get(self.job, self.origin.key) is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self.job.signals.receive(STOP)

    def _entry(self) -> ShellRan:
        command, person = self.sandbox.redact(self.script.command), self.origin.person
        return ShellRan(person=person, command=command, cwd=self.cwd, tool=self.script.tool)

    async def _log(self, entry: ShellRan, *writes: Write) -> bool:
        """Commit an entry with `writes`. Aside, commit nothing unless the turn is still paused."""
        paused = Expect(PAUSED.key(self.origin.conversation), b"")
        if self._is_aside and not await self._turn_has_paused():
            return False
        log = StoredLog(self.script.session, self.sessions, self.job)
        (await Journal.open(log)).add(entry)
        try:
            await self.job.commit(*([paused] if self._is_aside else []), *writes)
        except Conflict:
            if not self._is_aside:
                raise
            self.job.discard()
            return False
        log.close()
        return True

    async def _turn_has_paused(self) -> bool:
        """Wait for any running tool, which an interruption lets finish."""
        store, conversation = self.store, self.origin.conversation
        while await PAUSED.get(store, conversation) is not None:
            lane = [q for q in await store.queued(conversation) if q.item.lane == conversation]
            if not any(each.held and each.item.queue == "turn" for each in lane):
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False


class Sandbox:
    """Runs a command with the executor, the directory and the variables of a session."""

    def __init__(self, services: Services) -> None:
        self.redact = services.redact
        self._bindings = services.bindings
        self._approvers = services.config.tables.approvals.by
        self._executors = services.executors
        self._rules = services.rules
        self._mcp = services.mcp
        self._groups = services.toolkit.tools
        self._timeout = services.config.tables.shell.timeout
        self._assigner = Assigner(services)

    async def context(self, origin: Origin, session: str) -> ToolContext:
        """Make the context that the session's `bash` tool would get at this moment."""
        id = SessionId.parse(session)
        now = await self._bindings.at(Position(id.delivery, id.number), origin.options)
        if not now.definition or any(r.lock and r.lock.stale for r in now.resolved.values()):
            raise BadCommand(
                f"A lock on {session} names something that no longer exists. "
                f"`trunkline bindings explain {session}` shows it."
            )
        toolserver = now.definition.toolserver
        return ToolContext(
            session=session,
            conversation=origin.conversation,
            person=origin.person,
            cwd=self._assigner.remote_cwd(origin, now.cwd) if toolserver else now.cwd,
            executor=self._executors[toolserver],
            env=now.setup.env,
        )

    async def tool(self, name: str) -> Tool | None:
        """Find the tool that `--tool` names. None stands for `bash` itself."""
        if name.lower() == "bash":
            return None
        tools = {key.lower(): tool for key, tool in (await self._tools()).items()}
        if name.lower() not in tools:
            raise BadCommand(f"No tool named {name} takes bash's arguments. {nearest(name, tools)}")
        return tools[name.lower()]

    async def pass_rules(
        self, origin: Origin, context: ToolContext, script: Script, tool: Tool | None
    ) -> None:
        """Refuse what a rule denies, or holds for approvers whom the operator cannot speak for."""
        if not self._rules:
            return
        policy = self._rules.policy_with(await self._mcp.tools()) if tool else self._rules.policy
        tool = tool or next(each for each in WORKSPACE_TOOLS if each.name == "bash")
        arguments = _arguments(tool, script)
        deed = Deed.of_tool(tool, arguments, await tool.subjects(arguments, context))
        ruling = await self._rules.judge(origin, deed, replace(policy, permissions={}))
        if ruling.refusal:
            raise Refused(ruling.refusal)
        needs = needs_in_force(self._approvers, tool.name, ruling.needs) if ruling.needs else ()
        if not an_owner_meets(needs):
            whose = ", and ".join(map(in_words, needs))
            raise Refused(
                f"By {ruling.source}, this needs approval from {whose}. Ask the bot in a chat."
            )

    async def run(self, context: ToolContext, script: Script, tool: Tool | None) -> Ending:
        timeout = script.timeout or self._timeout
        try:
            if tool:
                ending = await _call(tool, context, script, timeout)
            else:
                ending = await _execute(context, script, timeout)
        except OutcomeUnknown as error:
            ending = Ending(INCOMPLETE, str(error))
        except ToolError as error:
            ending = Ending(NOT_RUN, str(error))
        return await asyncio.to_thread(self._redacted, ending)

    async def hint(self, origin: Origin, script: Script) -> Ending:
        """Answer a question of the prompt, unlogged. Each answer in its stdout ends in a NUL."""
        assert script.hint
        if script.hint == "tools":
            tools = sorted((await self._tools()).items())
            rows = "".join(f"{name} {tool.spec.description[:200]}\0" for name, tool in tools)
            return Ending(0, "", Executed(stdout=rows.encode(errors="replace")))
        command = _HINTS[script.hint].format(word=quote(script.command))
        asked = replace(
            script, command=command, timeout=_HINT_SECONDS, is_followed=script.hint == "place"
        )
        return await self.run(await self.context(origin, script.session), asked, None)

    async def _tools(self) -> dict[str, Tool]:
        """List the tools that take `bash`'s arguments."""
        groups = [await self._mcp.tools(), *self._groups.values()]
        return {tool.name: tool for group in groups for tool in group if _takes_a_command(tool)}

    def _redacted(self, ending: Ending) -> Ending:
        """Take the bot's secrets out of the output, since it passes through the store."""

        def redact(data: bytes) -> bytes:
            text = self.redact(data.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")

        executed = ending.executed
        executed = replace(executed, stdout=redact(executed.stdout), stderr=redact(executed.stderr))
        return replace(ending, note=self.redact(ending.note), executed=executed)


async def _execute(context: ToolContext, script: Script, timeout: float) -> Ending:
    execution = Execution(
        command=script.command,
        directory=script.directory,
        env={**context.env, "OLDPWD": script.previous} if script.previous else context.env,
        timeout=script.timeout,
        is_followed=script.is_followed,
    )
    executed = await cast(BotExecutor, context.executor).execute(execution, context.cwd)
    if executed.status is None:
        return Ending(TIMED_OUT, _TOO_LONG.format(timeout), executed)
    if not executed.directory and executed.stderr:  # the sandbox says why it did not start
        return Ending(NOT_RUN, "The command did not run.", executed)
    if not executed.directory:
        gone = f"The command did not run: {script.directory} is gone, or cannot be entered."
        return Ending(NOT_RUN, gone, is_stranded=True)
    if executed.is_cut:
        return Ending(executed.status or INCOMPLETE, _CUT, executed)
    return Ending(executed.status, "", executed)


def _arguments(tool: Tool, script: Script) -> dict[str, JsonValue]:
    arguments: dict[str, JsonValue] = {"command": script.command}
    if script.timeout and tool.name != "bash" and "timeout" in _named(tool, "properties"):
        arguments["timeout"] = script.timeout
    return arguments


async def _call(tool: Tool, context: ToolContext, script: Script, timeout: float) -> Ending:
    """Run the command with another tool, which gives only a text, and no status or directory."""
    arguments = _arguments(tool, script)
    if script.directory != ".":
        (inside,) = await context.executor.resolve([script.directory], context.cwd)
        context = replace(context, cwd=context.cwd / inside)
    tool.convert(arguments)  # these two refuse wrong arguments before anything runs
    await tool.subjects(arguments, context)
    try:
        async with asyncio.timeout(timeout) as deadline:
            output = await tool.run(arguments, context)
    except ToolError as error:
        output = ToolOutput(str(error), is_error=True)
    except (Exception, SystemExit) as error:
        if deadline.expired():
            return Ending(TIMED_OUT, _TOO_LONG.format(timeout))
        logger.exception("%s: the tool %s failed", script.session, tool.name)
        output = ToolOutput(f"{tool.name} failed: {type(error).__name__}: {error}", is_error=True)
    text = output.text.encode(errors="replace")
    if len(text) > MAX_STREAM:
        text = text[: MAX_STREAM // 2] + b"\n" + text[-MAX_STREAM // 2 :]
        return Ending(INCOMPLETE, _CUT, Executed(stdout=text))
    if output.is_error:
        return Ending(1, "", Executed(stderr=text))
    return Ending(0, "", Executed(stdout=text))


def _takes_a_command(tool: Tool) -> bool:
    required = _named(tool, "required")
    return "command" in _named(tool, "properties") and required <= {"command", "timeout"}


def _named(tool: Tool, key: str) -> set[str]:
    names = tool.spec.parameters.get(key)
    return set(map(str, names)) if isinstance(names, list | dict) else set()


def _excerpt(ending: Ending) -> str:
    def cut(data: bytes) -> str:
        if len(data) > _LOGGED:
            data = b"%b\n[...]\n%b" % (data[: _LOGGED // 2], data[-_LOGGED // 2 :])
        return data.decode(errors="replace").removesuffix("\n")

    pieces = [cut(ending.executed.stdout), cut(ending.executed.stderr), ending.note]
    return "\n".join(filter(None, pieces))
