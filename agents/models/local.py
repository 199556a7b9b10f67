"""Runs a model in this process, through mistralrs."""

import asyncio
import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from trunkline.agents.messages import AssistantMessage, Message, ToolCall, ToolResult, Usage
from trunkline.agents.models.download import download, on_disk
from trunkline.agents.models.errors import ContextOverflow, ModelError
from trunkline.agents.models.opening import Opening, unparsed_call
from trunkline.agents.models.protocol import Delta, ModelInfo, Price, Request, Response
from trunkline.agents.models.wires.wire import as_function
from trunkline.agents.threads import detached
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    import mistralrs

    _Stream = Iterator[mistralrs.ChatCompletionChunkResponse]

T = TypeVar("T")


@value_class
class _Engine:
    runner: "mistralrs.Runner"
    context: int
    tools: bool
    sampling: dict[str, Any]


@dataclass(eq=False)
class LocalModel:
    """Runs `local/NAME`, from Hugging Face or a folder. `info` is exact after `load`."""

    name: str
    _: KW_ONLY
    context: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    _engine: _Engine | None = field(default=None, init=False)
    _loading: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    @property
    def info(self) -> ModelInfo:
        context, tools = self.context or 2048, False
        if self._engine:
            context = min(self.context or self._engine.context, self._engine.context)
            tools = self._engine.tools
        return ModelInfo(
            self.name,
            context=context,
            max_output=self.max_output or min(max(context // 16, 128), 4096),
            tools=tools if self.tools is None else self.tools,
            price=Price(input=Decimal(0), output=Decimal(0)),
        )

    async def load(self) -> None:
        """Download the model unless it is cached, and start the engine, once."""
        async with self._loading:
            if self._engine:
                return
            if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
                raise ModelError(
                    f"{self.name} needs the `local` extra: start with "
                    "`uv run --extra local trunkline`, or run `pip install '.[local]'` in a clone."
                )
            failure = (
                f"{self.name} could not be loaded: choose a chat model with safetensors "
                "weights, a tokenizer.json and an architecture that mistral.rs supports."
            )
            source = self.name.removeprefix("local/")
            folder = await _detached(lambda: on_disk(source), failure)
            folder = folder or await download(source)
            self._engine = await _detached(lambda: _start(folder), failure)

    async def respond(self, request: Request, on_delta: Callable[[Delta], None]) -> Response:
        await self.load()
        assert self._engine
        if not self.info.tools:
            request = replace(request, tools=())
        failure = f"{self.name} failed to answer; the log has the details."
        answer = _Answer(on_delta, self.name)
        try:
            # Queueing a request does not block. Reading the stream does.
            sent = _chat_request(request, self._engine.sampling)
            stream = cast("_Stream", self._engine.runner.send_chat_completion_request(sent))
            while chunk := await _detached(lambda: next(stream, None), failure):
                answer.add(chunk)
        except (ModelError, TypeError, ValueError) as error:
            detail = error.detail if isinstance(error, ModelError) else repr(error)
            if "sequence length is greater" in detail:
                overflow = f"The conversation is too long for {self.name}."
                raise ContextOverflow(overflow, detail=detail) from error
            raise ModelError(failure, detail=detail) from error
        finally:
            # The engine generates until the stream is freed, and a traceback would keep it alive.
            stream = iter(())
        return answer.finish()


def _start(folder: Path) -> _Engine:
    os.environ.setdefault("RUST_LOG", "off")
    # With a thread on every core, the engine slows tenfold as soon as anything else runs.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for variable in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"):
        os.environ.setdefault(variable, str(max(cores // 2, 1)))
    import mistralrs

    template = _template(folder)
    weights = any(folder.glob("*.safetensors"))
    if not (template and weights and (folder / "tokenizer.json").exists()):
        raise ValueError(f"{folder} lacks a chat template, weights or tokenizer.json")
    which = mistralrs.Which.Plain(model_id=str(folder))
    runner = mistralrs.Runner(cast("mistralrs.Which", which), prefix_cache_n=4)
    atexit.register(_let_reads_finish)

    # The publisher's advice wins. Without any, the likeliest word keeps a tiny model on the
    # subject, and the penalty keeps it from looping.
    advice = _json(folder / "generation_config.json")
    defaults = {"temperature": 0.0, "top_p": None, "top_k": None, "repetition_penalty": 1.1}
    sampling = {key: advice.get(key, default) for key, default in defaults.items()}
    return _Engine(runner, runner.max_sequence_length() or 2048, "tools" in template, sampling)


def _template(folder: Path) -> str:
    file = folder / "chat_template.jinja"
    if file.exists():
        return file.read_text(encoding="utf-8")
    return str(_json(folder / "tokenizer_config.json").get("chat_template") or "")


def _json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}


async def _detached(work: Callable[[], T], failure: str) -> T:
    def guarded() -> T:
        try:
            return work()
        except ModelError:
            raise
        except BaseException as error:  # A panic in Rust is not an Exception.
            detail = repr(error)
        raise ModelError(failure, detail=detail)

    return await detached(guarded, name=__name__)


def _let_reads_finish() -> None:
    """Wait briefly for the next token: a thread that gets one while Python shuts down aborts it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    deadline = time.monotonic() + 3
    for thread in threading.enumerate():
        if thread.name == __name__:
            thread.join(deadline - time.monotonic())


class _Answer:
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


def _chat_request(request: Request, sampling: dict[str, Any]) -> "mistralrs.ChatCompletionRequest":
    import mistralrs

    functions = map(as_function, request.tools)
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
    """Make the history's roles alternate, as many chat templates insist."""
    turns = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        role = "assistant" if isinstance(message, AssistantMessage) else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n" + _content(message)
        else:
            turns.append({"role": role, "content": _content(message)})
    return turns


def _content(message: Message) -> str:
    """Write a message as text, calls too: the engine passes a template nothing else."""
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
