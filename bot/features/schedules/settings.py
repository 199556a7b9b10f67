"""A `[schedules.NAME]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Settings, Word
from trunkline.bot.features.schedules.timing import read_cron, read_zone

SCHEDULE = "schedule:"
"""Starts a scheduled turn's `Origin.trigger`, and the person that a configured schedule is."""


class ScheduleSettings(Settings):
    to: Annotated[str, AfterValidator(lambda to: str(DeliveryId.parse(to)))]
    """A channel, a thread or a direct chat, as a delivery ID, or a person such as `slack:U01`."""
    cron: Annotated[str, AfterValidator(read_cron)]
    """Five fields, or a name such as `@daily`."""
    prompt: str = Field(min_length=1)
    """What the agent is told. It may be longer than the 1,000 characters that chat allows."""
    timezone: Annotated[str, AfterValidator(read_zone)] | None = None
    """The zone that `cron` is read in. Default: `bot.timezone`."""
    agent: Word[str] | None = None
    """The agent, unless one is bound there. Default: `bot.agent`."""
    role: Word[Role] = "member"
    """That of the person `schedule:NAME`."""
