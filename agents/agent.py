"""Defines an agent: a prompt, a model and tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trunkline.agents.models.protocol import Model, Thinking
from trunkline.agents.permissions import Rules
from trunkline.agents.tools.tool import Tool
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.roles import Role

if TYPE_CHECKING:
    from pydantic import BaseModel

    from trunkline.agents.result import Result

Mode = Literal["primary", "subagent", "all"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Agent:
    """A prompt, a model and tools. It holds no conversation: a `Session` does."""

    name: str = "agent"
    prompt: str = "You are a helpful assistant."
    description: str = ""
    model: str | Model | None = None
    """PROVIDER/NAME, or a model of your own."""
    tools: Sequence[str | Tool] = ()
    """Tools, and names of built-in ones. A name may be a pattern, `plugins` or `mcp`."""
    permissions: Rules = field(default_factory=dict)
    """Rules that can only tighten those in force, for this agent and its subagents."""
    mode: Mode = "all"
    role: Role = "member"
    """The least role that may use it."""
    max_steps: int = 100
    thinking: Thinking | None = None
    read_only: bool = False
    """Whether it and its subagents get only the tools that change nothing."""
    variants: Mapping[str, str] = field(default_factory=dict)
    """Prompts that replace `prompt` for models whose name holds the key, such as `claude`."""
    toolserver: str | None = None
    """The `[toolservers.NAME]` that runs its file tools and shell."""
    revision: int | None = None
    """The number that a bot has given this text of its file."""

    def __post_init__(self) -> None:
        is_one = isinstance(self.tools, str | Tool)
        if is_one or not all(isinstance(each, str | Tool) for each in self.tools):
            raise ConfigError(
                f"The tools of {self.name} should be a list of names and of functions with @tool."
            )

    async def run(
        self,
        prompt: str,
        *,
        files: Sequence[str | Path] = (),
        output: "type[BaseModel] | None" = None,
        until_exit: bool = False,
        **options: Any,
    ) -> "Result":
        """Answer a prompt in a new session. The options are those of `Session` and its `run`."""
        from trunkline.agents.session import Session

        async with Session(self, **options) as session:
            return await session.run(prompt, files=files, output=output, until_exit=until_exit)
