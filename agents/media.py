"""Tells whether a file is one that models accept, and bounds the memory that such files take."""

import asyncio
import re
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from trunkline.agents.tools.tool import File, ToolError

MAX_BYTES = 5 * 1024 * 1024
MAX_SIDE = 8000
"""Anthropic's limit in pixels. A refused image stays in history and fails every later turn."""
REQUEST_BYTES = 20 * 2**20
"""What every provider takes in one request."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_JPEG_MARKER = re.compile(rb"\xff+([^\xff])")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 2000


class Room:
    """Makes turns wait while others hold too many bytes of files, each of which is copied several
    times on its way to a model. Whatever fits goes first, so light turns pass heavy ones."""

    def __init__(self) -> None:
        self._free = 2 * REQUEST_BYTES + 2 * MAX_BYTES
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def hold(self, size: int) -> AsyncIterator[Callable[[int], None]]:
        """Hold that many bytes, but no more than a request's. It gives a way to hold fewer."""
        held = min(size, REQUEST_BYTES)
        while held > self._free:
            await self._freed.wait()
        self._free -= held

        def shrink(to: int) -> None:
            nonlocal held
            if to < held:
                self._free, held = self._free + held - to, to
                self._freed.set()
                self._freed = asyncio.Event()

        try:
            yield shrink
        finally:
            shrink(0)


def media_type(data: bytes) -> str | None:
    """Return the type of image or PDF that `data` starts as, if any."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return kind
    return None


def sniff(name: str, data: bytes) -> File:
    """Check that a model can take a file, or raise a `ToolError` that says why none would."""
    kind = media_type(data)
    if kind is None:
        raise ToolError(f"{name} is not a PNG, JPEG, GIF, WebP or PDF file, going by its content.")
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over 5 MiB, the limit for an image or a PDF.")
    if kind != "application/pdf":
        try:
            width, height = _dimensions(kind, data)
        except struct.error:
            width = height = 0
        if not (width and height):
            raise ToolError(f"{name} is damaged: its header gives no width and height.")
        if max(width, height) > MAX_SIDE:
            raise ToolError(
                f"{name} is {width} by {height} pixels, and the limit is {MAX_SIDE} a side."
            )
    return File(name, kind, data)


def _dimensions(kind: str, data: bytes) -> tuple[int, ...]:
    match kind, data[12:16]:
        case "image/png", b"IHDR":
            return struct.unpack_from(">II", data, 16)
        case "image/gif", _:
            return struct.unpack_from("<HH", data, 6)
        case "image/jpeg", _:
            return _jpeg_dimensions(data)
        case "image/webp", b"VP8 ":
            return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        case "image/webp", b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case "image/webp", b"VP8X":
            sides = struct.unpack_from("3s3s", data, 24)
            return tuple(int.from_bytes(side, "little") + 1 for side in sides)
    return 0, 0


def _jpeg_dimensions(data: bytes) -> tuple[int, int]:
    at = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        marker = _JPEG_MARKER.match(data, at)
        if not marker:
            break
        length, _, height, width = struct.unpack_from(">HBHH", data, marker.end())
        if ord(marker[1]) in _JPEG_FRAMES:
            return width, height
        at = marker.end() + length
    return 0, 0
