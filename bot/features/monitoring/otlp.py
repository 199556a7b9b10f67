"""Transitional."""

from trunkline.bindings.delivery import SessionId
from trunkline.bot.features.monitoring import feature
from trunkline.bot.services.services import Services


async def send_session(parts: Services, session: SessionId, *, content: bool) -> int:
    send = feature(parts).send_trace
    assert send
    return await send(session, content)
