"""Lists the replies of the last week that no platform would take."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime, tzinfo

from trunkline.bindings.delivery import DeliveryId
from trunkline.bot.engine.posts import UNDELIVERED_POSTS
from trunkline.bot.engine.redaction import Redact, conceal
from trunkline.bot.store.protocol import Records


@dataclass(frozen=True, slots=True, kw_only=True)
class Undelivered:
    at: datetime
    to: str
    direct: bool
    person: str
    why: str
    text: str


async def undelivered_replies(
    store: Records, zone: tzinfo, redact: Redact
) -> AsyncGenerator[Undelivered]:
    """Yield them in no particular order."""
    async for stored in UNDELIVERED_POSTS.scan(store):
        if reply := stored.value:
            yield Undelivered(
                at=datetime.fromtimestamp(reply.at, zone),
                to=str(DeliveryId(reply.adapter, reply.place.channel, thread=reply.place.thread)),
                direct=reply.place.direct,
                person=reply.person,
                why=reply.failure,
                text=conceal(reply.post.text, redact),
            )
