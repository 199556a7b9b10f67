"""Defines the messages between a bot and a toolserver: one JSON object in each."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from trunkline.agents.executors.protocol import Executed, Execution
from trunkline.agents.tools.tool import ToolOutput

PROTOCOL = "trunkline-tools.2"
"""The WebSocket subprotocol, by which two versions that cannot talk find that out."""
MAX_MESSAGE = 32 * 1024 * 1024


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    id: int
    """Chosen by the bot, and repeated in the reply."""


class Run(_Message):
    kind: Literal["run"] = "run"
    cwd: str
    tool: str
    arguments: dict[str, JsonValue]
    env: dict[str, str] = {}


class Execute(_Message):
    kind: Literal["execute"] = "execute"
    cwd: str
    execution: Execution


class Fetch(_Message):
    kind: Literal["fetch"] = "fetch"
    cwd: str
    path: str
    limit: int


class Resolve(_Message):
    kind: Literal["resolve"] = "resolve"
    cwd: str
    paths: list[str]


class Find(_Message):
    kind: Literal["find"] = "find"
    cwd: str
    path: str
    pattern: str


class Cancel(_Message):
    """Ends the request with this ID. Neither gets a reply."""

    kind: Literal["cancel"] = "cancel"


class Reply(_Message):
    output: ToolOutput = ToolOutput("")
    paths: list[str] = []
    executed: Executed = Executed()
    data: bytes = b""
    error: str | None = None
    may_have_run: bool = False
    """Despite the error."""


Request = Run | Execute | Fetch | Resolve | Find
INCOMING: TypeAdapter[Request | Cancel] = TypeAdapter(
    Annotated[Request | Cancel, Field(discriminator="kind")]
)
