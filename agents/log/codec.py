"""Converts typed values to and from the JSON that is stored."""

import json
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

T = TypeVar("T")


class Codec(Generic[T]):
    """Encodes and decodes one type."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._kind)

    def encode(self, value: T) -> bytes:
        try:
            return self._adapter.dump_json(value)
        except PydanticSerializationError:  # half of a surrogate pair, which UTF-8 cannot hold
            plain = self._adapter.dump_python(value)
            return json.dumps(plain, ensure_ascii=False, default=str).encode(errors="replace")

    def decode(self, data: bytes) -> T:
        return self._adapter.validate_json(data)
