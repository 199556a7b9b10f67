"""Runs agents. This kernel needs no chat and no config."""

from trunkline.agents.agent import Agent
from trunkline.agents.events import Event, Retrying, TextDelta, ThinkingDelta
from trunkline.agents.executors.protocol import Executor
from trunkline.agents.log.entries import Ask, Exited, Responded, ToolFinished, ToolStarted
from trunkline.agents.log.lines import LogStore
from trunkline.agents.messages import (
    AssistantMessage,
    Media,
    Message,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from trunkline.agents.models.errors import ContextOverflow, ModelError
from trunkline.agents.models.protocol import (
    Delta,
    Model,
    ModelInfo,
    Price,
    Request,
    Response,
    ToolSpec,
)
from trunkline.agents.result import Result
from trunkline.agents.session import Session
from trunkline.agents.tools.tool import File, Tool, ToolContext, ToolError, ToolOutput, tool

__all__ = [
    "Agent",
    "Ask",
    "AssistantMessage",
    "ContextOverflow",
    "Delta",
    "Event",
    "Executor",
    "Exited",
    "File",
    "LogStore",
    "Media",
    "Message",
    "Model",
    "ModelError",
    "ModelInfo",
    "Price",
    "Request",
    "Responded",
    "Response",
    "Result",
    "Retrying",
    "Session",
    "TextDelta",
    "ThinkingDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolOutput",
    "ToolResult",
    "ToolSpec",
    "ToolStarted",
    "Usage",
    "UserMessage",
    "tool",
]
