"""Runs a conversation in the operator's own process, for `trunkline chat` and `trunkline run`."""

import asyncio
import sys
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from trunkline.adapters.terminal import TerminalAdapter
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.kinds import AGENT, MODEL
from trunkline.bindings.levels import Position
from trunkline.bot.app.assembly import Extensions, load_config, open_bot
from trunkline.bot.app.process import log_to_stderr
from trunkline.bot.app.runtime import ModelCheck, Runtime
from trunkline.bot.app.serve_inline import InlineServer, try_lock
from trunkline.bot.chat.declarations.decorators import Declared
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import reply
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.operations.submitting import operator, user_name
from trunkline.bot.services.approvals import ApprovalRequest
from trunkline.bot.services.binding_editor import Change
from trunkline.bot.services.binding_reader import InForce
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Write


class LocalConversation:
    """Gives an operator's conversation a runtime of its own, which serves nothing else."""

    def __init__(self, services: Services, extensions: Extensions, origin: Origin) -> None:
        self.runtime = Runtime(services, extensions, pool=origin.conversation)
        self._origin = origin
        self._store = services.store
        self._approvals = services.approvals
        self._bindings = services.bindings
        self._editor = services.binding_editor
        self._models = ModelCheck(services)

    async def bind(self, position: Position, *, agent: str | None, model: str | None) -> InForce:
        """Apply `--agent` and `--model`, both or neither, once the model has proved usable."""
        origin = self._origin
        now = await self._bindings.at(position, origin.options)
        writes: list[Write] = []
        for kind, typed in ((AGENT, agent), (MODEL, model)):
            if typed:
                change = Change(kind=kind, level="session", typed=typed.strip())
                planned = await self._editor.plan(origin, now, change)
                writes += planned.writes
                now = self._bindings.rebound(now, planned.bindings, origin.options)
        # An earlier choice is not tried here: if it fails, /model must still be there to undo it.
        if writes or now.model == self._bindings.default_model:
            await self._models.announce(now.model)
        if writes:
            await self._store.commit(writes)
        return now

    async def waiting(self) -> list[ApprovalRequest]:
        """List the conversation's open requests."""
        return await self._approvals.waiting_from(self._origin.conversation)

    async def show_cards_again(self) -> None:
        """Post the cards that an earlier chat left open, since its screen is gone."""
        for request in await self.waiting():
            if request.expires > time.time() and not request.is_asked_elsewhere():
                card = self._approvals.board.card(request, request.asked_in)
                key = self._origin.key + request.ask.id
                await self._store.commit(reply(request.asked_in, key, card))


def chat(
    file: Path | None, *, model: str | None, agent: str | None, declared: Sequence[Declared] = ()
) -> None:
    """Carry on the last conversation in this terminal. A second terminal gets its own."""
    config = load_config(file)
    log_to_stderr(config, service=False)
    for number in count(1):
        channel = "chat" if number == 1 else f"chat-{number}"
        delivery = DeliveryId(TERMINAL, channel, user=user_name())
        with try_lock(config, str(delivery)) as ours:
            if ours:
                return asyncio.run(_chat(config, delivery, declared, model=model, agent=agent))


async def _chat(
    config: Config,
    delivery: DeliveryId,
    declared: Sequence[Declared],
    *,
    model: str | None,
    agent: str | None,
) -> None:
    async def settled() -> None:
        await local.runtime.settled()

    terminal = TerminalAdapter(
        channel=delivery.channel, user=user_name(), history=config.chat_history, settled=settled
    )
    platform, conversation = Platform(name=TERMINAL, adapter=terminal), str(delivery)
    async with open_bot(config, [platform], declared=declared) as (services, extensions):
        local = LocalConversation(services, extensions, operator(conversation))
        position = Position(delivery, await services.sessions.current(conversation))
        now = await local.bind(position, agent=agent, model=model)
        if sys.stdin and sys.stdin.isatty():
            hint = "/help lists the commands, /new starts afresh, and Ctrl+D leaves."
            print(f"{now.agent} on {services.catalog.label(now.model)}\n{hint}\n", file=sys.stderr)
        await local.show_cards_again()
        backlog = InlineServer(services, extensions).serve_backlog(delivery)
        async with alongside(local.runtime.work(), backlog):
            await platform.listen(local.runtime.inboxes[TERMINAL])
            services.store.stop_waiting()
