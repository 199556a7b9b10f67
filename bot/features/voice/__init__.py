"""Transcribes voice notes on this machine, if the extra `voice` is installed."""

import asyncio
import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from trunkline.adapters.messages import Finding
from trunkline.agents.tools.tool import ToolError
from trunkline.bindings.settings import Settings
from trunkline.bot.config.tables import Table
from trunkline.bot.services.documents import run_converter
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

SECONDS = 300
_NO_EXTRA = "Voice notes need the extra `voice`, which the operator has not installed."


class VoiceSettings(Settings):
    model: str = "base"
    """A size of Whisper, such as `small`, which is downloaded at its first use. Or a folder that
    holds a model for faster-whisper."""


VOICE = replace(Table.optional("voice", VoiceSettings), is_local=True)
TABLES = (VOICE,)


def feature(services: Services) -> Feature:
    settings = VOICE.of(services.config)
    transcriber = _Transcriber((settings or VoiceSettings()).model, services.config.folder)

    def check() -> None:
        if settings and not find_spec("faster_whisper"):
            logger.warning("[voice] has no effect without the extra: pip install trunkline[voice]")

    return Feature(
        readers={"audio": transcriber.transcribe},
        check=check,
        check_ups={"voice": transcriber.check_up} if settings else {},
    )


class _Transcriber:
    def __init__(self, model: str, folder: Path) -> None:
        self._model = model
        self._folder = folder
        self._one_at_a_time = asyncio.Lock()  # each takes a model's memory, and every core

    async def transcribe(self, data: bytes) -> str:
        if not await asyncio.to_thread(find_spec, "faster_whisper"):
            raise ToolError(_NO_EXTRA)
        program, where = Path(__file__).with_name("transcribe.py"), [self._model, str(self._folder)]
        async with self._one_at_a_time:
            return await run_converter(program, where, data, seconds=SECONDS, env=None)

    async def check_up(self) -> list[Finding]:
        await self.transcribe(b"")
        return [Finding("", "ok", f"The model {self._model} loads.")]
