"""Takes one step: builds the prompt and asks the model, compacting first if it must."""

import json
import logging
import platform
from collections.abc import Mapping
from dataclasses import replace

from trunkline.agents.attempts import Unfinished, call_model
from trunkline.agents.compaction import compact
from trunkline.agents.log.entries import Asked, Nudged, Responded
from trunkline.agents.log.fold import State
from trunkline.agents.media import MAX_BYTES, REQUEST_BYTES
from trunkline.agents.messages import AssistantMessage, Media
from trunkline.agents.meter import LimitReached
from trunkline.agents.models.errors import ContextOverflow, ModelError
from trunkline.agents.models.protocol import ModelInfo, Request
from trunkline.agents.tokens import BYTES_A_TOKEN, Size, weigh, weigh_text
from trunkline.agents.tools.find import in_request
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import Turn

logger = logging.getLogger(__name__)

_SPEAKERS = (
    "Where people share a conversation, each message opens with [its sender's name, ID]. "
    "To notify one of them, write <@ID>."
)
_GO_ON = "[Your answer was cut off. Go on from where it stopped, and repeat nothing.]"
OVERFLOWS = 3
"""How many times a step that the provider finds too long is compacted and sent again."""
MEDIA_FILES = 20
"""The newest media is sent up to this and `REQUEST_BYTES`, which every provider takes."""
_TOOL_PREAMBLE_TOKENS = 800
"""Providers add their own instructions to a request that has tools."""
_SHORT_HISTORY_TOKENS = 1000
"""No budget is helped by a summary of less than this."""


async def take(turn: Turn, tools: Mapping[str, Tool]) -> None:
    """Record the model's next answer, or an ask if a limit needs somebody to lift it first."""
    try:
        await _take(turn, tools)
    except LimitReached as limit:
        if not limit.ask:
            raise
        turn.record(Asked(call="", asks=(limit.ask,), refusal=str(limit)))


def _request(turn: Turn, tools: Mapping[str, Tool]) -> tuple[Request, int]:
    """Build the request without its history, and weigh it. A compaction may unload tools."""
    request = Request(
        system=system_prompt(turn, tools),
        messages=(),
        max_output=turn.model.max_output,
        tools=[tool.spec for tool in in_request(turn, tools)],
        may_call=not turn.state.progress.limit,
        thinking=turn.thinking or turn.agent.thinking,
        schema=turn.goal.schema,
        cache_key=turn.journal.log.id,
    )
    return request, _fixed_weight(request)


async def _take(turn: Turn, tools: Mapping[str, Tool]) -> None:
    request, fixed = _request(turn, tools)
    if not turn.compaction_failed and await _is_too_long(turn, fixed):
        try:
            await compact(turn, step=request)
        except (ModelError, LimitReached) as error:
            if isinstance(error, LimitReached) and error.ask:
                raise
            # The step may still fit, and the next ones should not each pay for another try.
            turn.compaction_failed = True
            logger.warning("%s: compaction failed: %s", turn.journal.log.id, error)
        request, fixed = _request(turn, tools)
    for _ in range(OVERFLOWS):
        try:
            return await _ask(turn, request, fixed)
        except ContextOverflow:
            # The window is smaller than we were told, so go by what has just failed to fit.
            window = min(turn.model.context, _likely_tokens(turn.state, fixed) * 3 // 4)
            if not await compact(turn, window=window):
                raise
            request, fixed = _request(turn, tools)
    await _ask(turn, request, fixed)


async def _is_too_long(turn: Turn, fixed: int) -> bool:
    """Say whether the history nearly fills the window, or costs a quarter of a budget to send."""
    state, info = turn.state, turn.model
    room = info.context * 9 // 10 - min(info.max_output, info.context // 4)
    if _likely_tokens(state, fixed) > room:
        return True
    # No summary shortens the system prompt, the tools or the newest message.
    newest = Size(uncounted=weigh(state.history[-1]))
    tokens = _history_size(state, info).high - fixed // BYTES_A_TOKEN - newest.high
    if tokens < _SHORT_HISTORY_TOKENS or not (budget := await turn.meter.allowance(info, tokens)):
        return False
    # With less than half of the budget left, the money would run out before the summary is whole.
    return tokens > budget.whole // 4 and budget.left >= budget.whole // 2


async def _ask(turn: Turn, request: Request, fixed: int) -> None:
    media = _newest_media(turn) if any(m.info.vision for m in turn.assignment.models) else []
    async with turn.toolkit.room.hold(len(media) * MAX_BYTES) as shrink:
        blobs = await _blobs(turn, media)
        shrink(sum(map(len, blobs.values())))
        await _ask_with(turn, request, fixed, blobs)


async def _ask_with(turn: Turn, request: Request, fixed: int, blobs: dict[str, bytes]) -> None:
    state, info = turn.state, turn.model
    left = max(info.context - _likely_tokens(state, fixed), info.context // 8)
    request = replace(
        request,
        messages=tuple(state.history),
        blobs=blobs,
        max_output=min(request.max_output, left),
    )

    def size(model: ModelInfo) -> Size:
        history = _history_size(state, model)
        # A PDF's pages are billed as text and as pictures, and only its size is known here.
        pdfs = sum(len(data) for data in blobs.values() if data.startswith(b"%PDF"))
        preamble = _TOOL_PREAMBLE_TOKENS if request.tools else 0
        return Size(
            tokens=history.tokens + min(pdfs, model.context),
            uncounted=history.uncounted + fixed + preamble,
        )

    model, response = await call_model(turn, request, size, "step")
    message = response.message
    if message.calls and not request.may_call:
        message = AssistantMessage(message.text)
    turn.draft.clear()
    turn.record(Responded(message=message, model=model, usage=response.usage, stop=response.stop))
    if isinstance(response, Unfinished):
        turn.record(Nudged(text=_GO_ON, continues=True))


def _fixed_weight(request: Request) -> int:
    schema = len(json.dumps(request.schema)) if request.schema else 0
    return weigh_text(request.system) + schema + sum(tool.weight for tool in request.tools)


def _history_size(state: State, model: ModelInfo) -> Size:
    """Measure the history. Another model's count is not used, since tokenizers differ."""
    if state.measured and state.measured[0] == model.name:
        _, tokens, weight = state.measured
        return Size(tokens=tokens, uncounted=state.weight - weight)
    return Size(uncounted=state.weight)


def _likely_tokens(state: State, fixed: int) -> int:
    """Return the next request's size: the provider's last count, and a guess at what came since."""
    _, tokens, weight = state.measured or ("", fixed // BYTES_A_TOKEN, 0)
    return tokens + (state.weight - weight) // BYTES_A_TOKEN


def _newest_media(turn: Turn) -> list[Media]:
    told = (each for each in turn.state.history if not isinstance(each, AssistantMessage))
    return [media for message in told for media in message.media][-MEDIA_FILES:]


async def _blobs(turn: Turn, media: list[Media]) -> dict[str, bytes]:
    blobs, room = {}, REQUEST_BYTES
    for each in reversed(media):
        data = await turn.journal.log.blob(each.blob)
        if data and len(data) <= room:
            blobs[each.blob] = data
            room -= len(data)
    return blobs


def system_prompt(turn: Turn, tools: Mapping[str, Tool]) -> str:
    agent, model = turn.agent, turn.model
    variants = (text for key, text in agent.variants.items() if key.lower() in model.name.lower())
    prompt = next(variants, agent.prompt).strip()
    if turn.is_tiny:
        return prompt.split("\n\n")[0]

    environment = [f"Working directory: {turn.assignment.cwd}"]
    if not agent.toolserver:
        environment.append(f"System: {platform.system()}")
    if turn.platform:
        environment.insert(0, f"Platform: {turn.platform}. Write Markdown. {_SPEAKERS}")
    sections = [prompt, "\n".join(["# Environment", *environment])]
    if "skill" in tools:
        skills = sorted(turn.toolkit.skills.items())
        listed = (f"- {skill.name}: {skill.description}" for _, skill in skills)
        heading = "# Skills\nLoad one with the `skill` tool before work that it covers."
        sections.append("\n".join([heading, *listed]))
    return "\n\n".join(sections)
