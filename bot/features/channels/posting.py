"""Serves `post`, which writes in a person's name, and only where they could themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from trunkline.adapters.errors import Misconfigured, Rejected
from trunkline.adapters.markdown import escape
from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolContext, ToolError
from trunkline.agents.turn import CallContext
from trunkline.bindings.delivery import DeliveryId, user_of
from trunkline.bot.chat.context.context import Context
from trunkline.bot.chat.tools import Caller
from trunkline.bot.features.channels.places import Places, told_to_the_model
from trunkline.bot.services.audit import audited
from trunkline.bot.services.services import Services


class Posting:
    def __init__(self, places: Places, services: Services) -> None:
        self._places = places
        self._access = services.access

    async def post(
        self,
        call: CallContext,
        ctx: Context,
        to: Annotated[str, Field(description="A #channel, a link, or a person's ID.")],
        text: Annotated[str, Field(min_length=1)],
    ) -> str:
        """Write to another channel or a person, for the asker, who is then asked to confirm."""
        caller = Caller.of(call)
        target = await self._target(caller, to)
        name = escape(" ".join((await self._access.name(caller.origin)).split())[:80])
        posted = await ctx.post(f"On behalf of {name}:\n\n{text}", to=target)
        caller.job.add(audited(caller.origin, "post", target))
        return f"Posted. {posted.link or ''}".strip()

    async def subjects(self, arguments: JsonObject, call: ToolContext) -> Sequence[str]:
        """Give the permissions the target's ID, and keep anyone from being asked in vain."""
        assert isinstance(call, CallContext)
        return [await self._target(Caller.of(call), str(arguments["to"]))]

    async def _target(self, caller: Caller, written: str) -> str:
        origin = caller.origin
        with told_to_the_model():
            platform, here = await self._places.here(origin)
            is_person = origin.person.startswith(f"{platform.name}:")
            if is_person and (place := await self._places.find(origin, written)):
                user, adapter = user_of(origin.person), platform.adapter
                try:
                    there = (await adapter.describe(place)).place
                    there = replace(there, group=here.group) if there.direct else there
                    # A direct chat is named by its person. By its own ID, it could be anyone's.
                    is_named = not there.direct or there.user == place.channel
                    is_own = there.direct and there.user == user
                    if is_named and (is_own or await adapter.may(user, "post", there)):
                        channel = place.channel if there.direct else there.channel
                        return str(DeliveryId(platform.name, channel, thread=there.thread))
                except (Rejected, Misconfigured):
                    pass
        why = f"I post only where {origin.person} could, and I cannot tell that they could there."
        caller.job.add(audited(origin, "refuse", f"post: {why}"))
        raise ToolError(why)
