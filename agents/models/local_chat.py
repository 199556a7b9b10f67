"""Our requests as mistralrs takes them, and its chunks as our responses."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from trunkline.agents.messages import AssistantMessage, Message, ToolCall, ToolResult, Usage
from trunkline.agents.models.opening import Opening, unparsed_call
from trunkline.agents.models.protocol import Delta, Request, Response

if TYPE_CHECKING:
    import mistralrs


class Answer:
    """Gathers the engine's chunks into a response."""

    def __init__(self, on_delta: Callable[[Delta], None], name: str) -> None:
        self._on_delta = on_delta
        self._name = name
        self._opening = Opening()
        self._text = self._thinking = ""
        self._calls: list[ToolCall] = []
        self._usage: Usage | None = None
        self._cut_off = False

    def add(self, chunk: "mistralrs.ChatCompletionChunkResponse") -> None:
        delta = chunk.choices[0].delta
        self._cut_off = chunk.choices[0].finish_reason == "length"
        if chunk.usage:
            tokens = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
            self._usage = Usage(*tokens, cost=Decimal(0))
        for call in delta.tool_calls or ():
            self._calls.append(ToolCall(call.id, call.function.name, call.function.arguments))
        if delta.reasoning_content:
            self._show([Delta(delta.reasoning_content, thinking=True)])
        # The engine streams a call's opening tag as text, before it knows that it is a call.
        if delta.content:
            self._show(self._opening.feed(delta.content))

    def finish(self) -> Response:
        if not self._calls:
            self._show(self._opening.end())
        if self._opening.wrote_call and not self._cut_off:
            raise unparsed_call(self._name, self._usage)
        calls = () if self._cut_off else tuple(self._calls)
        message = AssistantMessage(self._text, calls, self._thinking)
        return Response(message, self._usage, "cut_off" if self._cut_off else "done")

    def _show(self, deltas: list[Delta]) -> None:
        for delta in deltas:
            if delta.thinking:
                self._thinking += delta.text
            else:
                self._text += delta.text
            self._on_delta(delta)


def chat_request(request: Request, sampling: dict[str, Any]) -> "mistralrs.ChatCompletionRequest":
    import mistralrs

    functions = [
        {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
        for tool in request.tools
    ]
    schemas = [json.dumps({"type": "function", "function": each}) for each in functions]
    may_call = request.may_call and bool(schemas)
    # A grammar would rule out every call, so a schema binds only an answer that can make none.
    grammar = None if may_call or request.schema is None else json.dumps(dict(request.schema))
    return mistralrs.ChatCompletionRequest(
        messages=_turns(request),
        model="default",
        stream=True,
        max_tokens=request.max_output,
        # Told to call nothing, the engine still lists the tools and passes a call on as text.
        tool_schemas=schemas if may_call else None,
        tool_choice=mistralrs.ToolChoice.Auto if may_call else None,
        grammar=grammar,
        grammar_type="json_schema" if grammar else None,
        enable_thinking=request.thinking not in (None, "none"),
        **sampling,
    )


def _turns(request: Request) -> list[dict[str, str]]:
    """The history with alternating roles, which many chat templates insist on."""
    turns = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n" + _content(message)
        else:
            turns.append({"role": role, "content": _content(message)})
    return turns


def _content(message: Message) -> str:
    """The engine passes only roles and text to a template, so calls are written out as text."""
    lines = [message.text]
    if isinstance(message, AssistantMessage):
        for call in message.calls:
            body = f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments or "{}"}}}'
            lines.append(f"<tool_call>\n{body}\n</tool_call>")
    else:
        lines += [f"[{media.name} is attached, but you cannot see it]" for media in message.media]
    if isinstance(message, ToolResult):
        lines = ["<tool_response>", "Error:" if message.is_error else "", *lines]
        lines.append("</tool_response>")
    return "\n".join(filter(None, lines)).encode(errors="replace").decode()
