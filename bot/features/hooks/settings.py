"""A `[hooks.NAME]` table."""

from decimal import Decimal
from typing import Literal

from pydantic import Field, field_validator

from trunkline.bindings.delivery import DeliveryId, platform_id
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Secret, Settings, Word

HOOK = "hook:"
"""With its name after it, the person that a hook is."""

Format = Literal["alertmanager", "github", "json"]


class HookSettings(Settings):
    to: str
    """A channel such as `slack:C01`, a thread or topic such as `telegram:-100:t:7`, a direct
    chat such as `telegram:42:u:42`, or a person such as `slack:U01` or `discord:42`."""
    secret: Secret
    """A bearer token or, for GitHub, the key of the signature."""
    format: Word[Format] = "json"
    """How requests are read. Grafana's have Alertmanager's format."""
    prompt: str = "Look into this notification. Say briefly what it means, and what to do next."
    """What the agent is told after the payload. If it is empty, the hook only posts summaries."""
    resolved_prompt: str = ""
    """The same, for an alert group's resolution."""
    agent: Word[str] | None = None
    """The agent, unless one is bound there. Default: `bot.agent`."""
    role: Word[Role] = "member"
    """That of the person `hook:NAME`, which decides the agents and models that it may use."""
    tools: tuple[str, ...] | None = None
    """Narrows the tools of the agent and its subagents, and is written as in an agent's file.
    Default: the agent's."""
    budget: Decimal | None = Field(default=None, ge=0, le=1_000_000)
    """Dollars a day, apart from what chat spends. Without it, the hook is charged as a person
    is."""
    turns_per_hour: int = Field(default=20, ge=0)
    """Counted from the first turn of each hour. 0 means no limit."""

    @field_validator("to")
    @classmethod
    def _a_place_on_a_platform(cls, typed: str) -> str:
        to = DeliveryId.parse(typed)
        if not to.adapter or to.channel.startswith("#"):
            raise ValueError("it should be an adapter and a channel's ID, such as slack:C01")
        adapter = to.adapter.lower()
        user = to.user and platform_id(adapter, to.user)
        return str(DeliveryId(adapter, platform_id(adapter, to.channel), to.thread, user))
