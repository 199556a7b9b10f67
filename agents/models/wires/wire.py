"""Defines a wire, and writes the pieces of a request that all wires share."""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from pydantic_core import PydanticSerializationError, to_json

from trunkline.agents.messages import AssistantMessage, Media
from trunkline.agents.models.families import family_of
from trunkline.agents.models.protocol import ModelInfo, Request, ToolSpec
from trunkline.agents.models.settings import ProviderSettings
from trunkline.bindings.values import value_class

if TYPE_CHECKING:
    from trunkline.agents.models.wires.reader import OnDelta, Reader

Json = dict[str, Any]

PDF = "application/pdf"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Target:
    """The model that a request is written for."""

    def __init__(self, info: ModelInfo, settings: ProviderSettings) -> None:
        self.name = info.name
        """PROVIDER/NAME."""
        self.model = info.name.partition("/")[2]
        """NAME, as its provider knows it."""
        self.settings = settings
        self.family = family_of(info.name)
        readable = (*IMAGES, PDF) if settings.pdfs else IMAGES
        self.media_types = readable if info.vision else ()


@value_class
class Wire:
    """One HTTP API for models."""

    path: str
    body: Callable[[Request, Target], Json]
    """Writes a request that `history.tidy` has been over."""
    reader: Callable[[Target, Request, "OnDelta"], "Reader"]
    headers: Mapping[str, str] = field(default_factory=dict)


def encode(value: object) -> bytes:
    """Write JSON that every server can parse: no NaN, and no half of a surrogate pair."""
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:  # rare, and too dear to look for in every request
        return to_json(_mend_all(value), inf_nan_mode="null")


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace those that have no other half."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mend_all(value: object) -> object:
    match value:
        case str():
            return mend(value)
        case Mapping():
            return {_mend_all(key): _mend_all(item) for key, item in value.items()}
        case list() | tuple():
            return [_mend_all(item) for item in value]
    return value


def as_function(tool: ToolSpec) -> Json:
    """Describe a tool as OpenAI's wires do."""
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}


def base64_of(media: Media, request: Request) -> str:
    return base64.b64encode(request.blobs[media.blob]).decode()


def data_url(media: Media, request: Request) -> str:
    return f"data:{media.media_type};base64,{base64_of(media, request)}"


def short_key(key: str) -> str:
    """Return a cache key within OpenAI's 64 characters."""
    return key if len(key) <= 64 else hashlib.sha256(key.encode(errors="replace")).hexdigest()


def replayed(message: AssistantMessage, calls: list[Json], call_type: str) -> list[Json] | None:
    """Rebuild the provider's own form of an answer with our calls, if each has a place in it."""
    if not message.raw:
        return None
    items: list[Json] = json.loads(message.raw.json)
    places = [item for item in items if item["type"] == call_type]
    if len(places) != len(calls):
        return None
    for place, call in zip(places, calls, strict=True):
        place |= call
    return items
