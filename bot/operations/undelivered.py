"""The replies of the last week that no platform would take."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.engine.outbox import UNDELIVERED
from trunkline.bot.engine.posts import ADDRESSED
from trunkline.bot.engine.redaction import conceal
from trunkline.bot.services.services import Services
from trunkline.bot.store.protocol import all_records


@dataclass(frozen=True, slots=True, kw_only=True)
class Undelivered:
    at: datetime
    to: str
    direct: bool
    person: str
    why: str
    text: str


async def undelivered(parts: Services) -> AsyncGenerator[Undelivered]:
    """In no particular order."""
    async for _, stored in all_records(parts.store, UNDELIVERED):
        kept = ADDRESSED.decode(stored)
        yield Undelivered(
            at=datetime.fromtimestamp(kept.at, parts.config.tables.bot.zone),
            to=str(DeliveryId(kept.adapter, kept.place.channel, thread=kept.place.thread)),
            direct=kept.place.direct,
            person=kept.person,
            why=kept.failure,
            text=conceal(kept.post.text, parts.kit.redact),
        )
