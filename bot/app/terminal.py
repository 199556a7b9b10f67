"""`trunkline chat`: the same bot, with a terminal for its platform."""

import asyncio
import sys
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from trunkline.adapters.terminal import TerminalAdapter
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.levels import Position
from trunkline.bot.app.assembly import assemble
from trunkline.bot.app.runtime import Service
from trunkline.bot.app.serve_inline import clear_the_way
from trunkline.bot.chat.declarations.plugins import Declared
from trunkline.bot.config.load import TERMINAL, Config
from trunkline.bot.engine.platforms import Platform
from trunkline.bot.engine.posts import reply
from trunkline.bot.engine.tasks import alongside
from trunkline.bot.engine.work import Origin
from trunkline.bot.operations.operator import (
    alone_in,
    bind_session,
    configure,
    operator,
    user_name,
    waiting_in,
)
from trunkline.bot.services.approvals import open_card
from trunkline.bot.services.services import Services


def chat(
    file: Path | None, *, model: str | None, agent: str | None, declared: Sequence[Declared] = ()
) -> None:
    """It carries on the last conversation. A second terminal, open at once, gets its own."""
    config = configure(file)
    for number in count(1):
        channel = "chat" if number == 1 else f"chat-{number}"
        delivery = DeliveryId(TERMINAL, channel, user=user_name())
        with alone_in(config, str(delivery)) as ours:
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
        await service.settled()

    terminal = TerminalAdapter(
        channel=delivery.channel, user=user_name(), history=config.chat_history, settled=settled
    )
    platform, conversation = Platform(name=TERMINAL, adapter=terminal), str(delivery)
    async with assemble(config, [platform], declared=declared) as parts:
        position = Position(delivery, await parts.sessions.current(conversation))
        origin = operator(conversation)
        await bind_session(parts, origin, position, agent=agent, model=model)
        if sys.stdin and sys.stdin.isatty():
            now = await parts.choices.at(position, origin.options)
            hint = "/help lists the commands, /new starts afresh, and Ctrl+D leaves."
            print(f"{now.agent} on {parts.catalog.label(now.model)}\n{hint}\n", file=sys.stderr)
        await _ask_again(parts, origin)
        service = Service(parts, pool=conversation)
        async with alongside(service.work(), clear_the_way(parts, delivery)):
            await platform.listen(service.inboxes[TERMINAL])
            parts.store.stop_waiting()


async def _ask_again(parts: Services, origin: Origin) -> None:
    """What an earlier chat left open was shown on a screen that is gone."""
    for request in await waiting_in(parts, origin.conversation):
        if request.expires > time.time():
            card = open_card(request.ask, request.requester, "requester", direct=True)
            await parts.store.commit(reply(request.asked_in, origin.key + request.ask.id, card))
