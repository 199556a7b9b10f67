"""`/compact`, `/new`, `/stop` and `/status`."""

from trunkline.agents.compaction import compact
from trunkline.agents.log.entries import Compacted
from trunkline.agents.log.journal import Journal
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.errors import ModelError
from trunkline.agents.tokens import BYTES_A_TOKEN
from trunkline.bindings.kinds import KINDS
from trunkline.bot.chat.turns.host import TurnHost
from trunkline.bot.engine.job import STOP, Stopped
from trunkline.bot.services.approvals import cancel
from trunkline.bot.services.budgets.meter import BudgetMeter
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.sessions import PAUSED, RESTARTS, TITLES, StoredLog, status_of
from trunkline.bot.store.writes import Add, Mark, Signal, Write


async def _compact(call: CommandCall) -> Said:
    parts, job, origin = call.parts, call.job, call.origin
    journal = await Journal.open(StoredLog(call.session, parts.sessions, job))
    host = TurnHost(parts, job, origin, BudgetMeter(parts.budgets, job, origin, call.session))
    turn, warned = None, len(journal.state.progress.warnings)
    try:
        async with job.until_stopped():
            turn = await host.turn(journal)
            done = await compact(turn, focus=call.arguments, thorough=True)
    except (ModelError, LimitReached) as error:
        text = f"Nothing was compacted. {error}"
    except Stopped:
        text = "Stopped. Nothing was compacted."
    else:
        text = await _announce(call, done, journal) if done else "There is nothing to compact yet."
        text = "\n".join([text, *journal.state.progress.warnings[warned:]])
    return Said(text, usage=turn.usage) if turn else Said(text)


async def _announce(call: CommandCall, done: Compacted, journal: Journal) -> str:
    await call.job.commit()
    for hear in call.parts.compact_watchers:
        hear(call.session, journal.state.length)
    return await call.signed(f"Compacted: about {done.freed_tokens:,} tokens freed.")


async def _halt(call: CommandCall, *also: Write) -> bool:
    """Stop what runs, and void what waits for a decision. False if there was neither.

    `also` is committed with the stop, and so before any message that was queued can start.
    """
    parts, job, number = call.parts, call.job, call.job.lease.number
    conversation = call.session.partition("@")[0]
    # The stop goes first, so that no turn opens a request after they are read. It must not be
    # repeated in a later attempt, when the next person's message may be the one that runs.
    if not job.lease.mark:
        was_running = any(
            each.number < number or not each.item.gate
            for each in await parts.store.queued(conversation)
            if each.item.queue == "turn" and not each.item.lane.startswith(TITLES)
        )
        await job.commit(Signal(conversation, STOP, number), *also, Mark(str(was_running)))
    requests = [r for r in await parts.approvals.waiting() if r.origin.conversation == conversation]
    job.add(Signal(conversation, STOP, before=0))  # for a request that was decided in between
    for request in requests:
        job.add(*cancel(request, call.origin))
    return bool(requests) or job.lease.mark == str(True)


async def _stop(call: CommandCall) -> str:
    return await call.signed("Stopping.") if await _halt(call) else "Nothing is running."


async def _new(call: CommandCall) -> str:
    await _halt(call, Add(RESTARTS + call.origin.conversation, 1))
    return await call.signed("Started a new session.")


async def _status(call: CommandCall) -> str:
    parts, session = call.parts, call.position.key("session")
    now = await parts.choices.at(call.position, call.origin.options)
    lines = [
        f"{name.capitalize()}: {parts.choices.label(kind, now.resolved[kind].value)}"
        for name, kind in KINDS.items()
    ]
    if not session:
        return "\n".join([f"Channel: {call.origin.conversation}", *lines])
    state = (await parts.sessions.fold(session)).state
    queued = await parts.store.queued(call.origin.conversation)
    waiting = sum(q.item.queue == "turn" and bool(q.item.gate) and not q.held for q in queued)
    used = f"about {state.weight // BYTES_A_TOKEN:,}"
    if parts.catalog.canonical(now.model):
        used += f" of {parts.catalog.get(now.model).info.context:,}"
    messages = f"{len(state.history)} message{'' if len(state.history) == 1 else 's'}"
    lines += [f"History: {messages}, {used} tokens", f"Queued: {waiting}"]
    lines += [f"Title: {t.decode()}" for t in (await parts.store.get([TITLES + session])).values()]
    lines += [f"Waiting for a decision: {ask.tool} ({ask.id})" for ask in state.asks]
    if state.background:
        lines.append(f"Background tasks: {len(state.background)}")
    paused = await parts.store.get([PAUSED + call.origin.conversation])
    status = "interrupted by an operator" if paused else status_of(state)
    return "\n".join([f"Session: {session}, {status}", *lines])


COMMANDS = (
    Command(
        name="compact",
        description="Summarise the history now",
        usage="[what to keep]",
        run=_compact,
        queued=True,
    ),
    Command(name="new", description="Start a new session", run=_new, aliases=("reset",)),
    Command(name="stop", description="Stop the running turn, keeping its text", run=_stop),
    Command(name="status", description="Show this session", run=_status, shows=True),
)
