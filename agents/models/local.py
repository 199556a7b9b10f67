"""A model that runs in this process, through mistralrs."""

import asyncio
import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from trunkline.agents.models.download import download, on_disk
from trunkline.agents.models.errors import ContextOverflow, ModelError
from trunkline.agents.models.local_chat import Answer, chat_request
from trunkline.agents.models.protocol import Delta, ModelInfo, Price, Request, Response
from trunkline.agents.threads import detached

if TYPE_CHECKING:
    import mistralrs

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Engine:
    runner: "mistralrs.Runner"
    context: int
    tools: bool
    sampling: dict[str, Any]


class LocalModel:
    """`local/NAME`, where NAME is on Hugging Face or is a folder. `info` is exact after `load`."""

    def __init__(
        self,
        name: str,
        *,
        context: int | None = None,
        max_output: int | None = None,
        tools: bool | None = None,
    ) -> None:
        self._source = name.removeprefix("local/")
        self._name = name
        self._context = context
        self._max_output = max_output
        self._tools = tools
        self._engine: _Engine | None = None
        self._loading = asyncio.Lock()

    @property
    def info(self) -> ModelInfo:
        context, tools = self._context or 2048, False
        if self._engine:
            context = min(self._context or self._engine.context, self._engine.context)
            tools = self._engine.tools
        return ModelInfo(
            self._name,
            context=context,
            max_output=self._max_output or min(max(context // 16, 128), 4096),
            tools=tools if self._tools is None else self._tools,
            price=Price(input=Decimal(0), output=Decimal(0)),
        )

    async def load(self) -> None:
        """Download the model unless it is cached, and start the engine, once."""
        async with self._loading:
            if self._engine:
                return
            if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
                raise ModelError(
                    f"{self._name} needs the `local` extra: start with "
                    "`uv run --extra local trunkline`, or run `pip install '.[local]'` in a clone."
                )
            failure = (
                f"{self._name} could not be loaded: choose a chat model with safetensors "
                "weights, a tokenizer.json and an architecture that mistral.rs supports."
            )
            folder = await _detached(lambda: on_disk(self._source), failure)
            folder = folder or await download(self._source)
            self._engine = await _detached(lambda: _start(folder), failure)

    async def respond(self, request: Request, on_delta: Callable[[Delta], None]) -> Response:
        await self.load()
        assert self._engine
        if not self.info.tools:
            request = replace(request, tools=())
        failure = f"{self._name} failed to answer; the log has the details."
        answer = Answer(on_delta, self._name)
        stream: Iterator[mistralrs.ChatCompletionChunkResponse]
        try:
            stream = _send(self._engine, request)
            while chunk := await _detached(lambda: next(stream, None), failure):
                answer.add(chunk)
        except (ModelError, TypeError, ValueError) as error:
            detail = error.detail if isinstance(error, ModelError) else repr(error)
            if "sequence length is greater" in detail:
                overflow = f"The conversation is too long for {self._name}."
                raise ContextOverflow(overflow, detail=detail) from error
            raise ModelError(failure, detail=detail) from error
        finally:
            # The engine generates until the stream is freed, and a traceback would keep it alive.
            stream = iter(())
        return answer.finish()


def _send(engine: _Engine, request: Request) -> "Iterator[mistralrs.ChatCompletionChunkResponse]":
    """Queue a request, which does not block. Reading the stream does."""
    stream = engine.runner.send_chat_completion_request(chat_request(request, engine.sampling))
    return cast("Iterator[mistralrs.ChatCompletionChunkResponse]", stream)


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
