"""Checks the text, the buttons and the files that an author wants posted."""

import asyncio
import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from trunkline.adapters.messages import Button
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.chat.context.scene import Scene
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.redaction import Redact
from trunkline.bot.errors import ContextError
from trunkline.bot.services.commands import parse

MAX_FILES = 10
MAX_FILE_BYTES = 10 * 10**6
"""Every platform takes a file of this size."""
MAX_BUTTONS = 25
MAX_LABEL = 75
MAX_COMMAND_BYTES = 64

GivenFile = str | os.PathLike[str] | tuple[str, bytes]


def checked_post(scene: Scene, text: str, buttons: Iterable[Button]) -> Post:
    if not isinstance(text, str):
        raise ContextError(f"A post's text is a str, and not {type(text).__name__}.")
    listed = [buttons] if isinstance(buttons, Button) else list(buttons)
    if len(listed) > MAX_BUTTONS:
        raise ContextError(f"A post has at most {MAX_BUTTONS} buttons.")
    if listed and not text.strip():
        raise ContextError("A post with buttons needs a text.")
    return replace(scene.post_of(text), buttons=tuple(_button(scene, each) for each in listed))


def _button(scene: Scene, button: Button) -> Button:
    if not isinstance(button, Button):
        raise ContextError('Write each button like Button("Take it", "/take").')
    label = scene.redact(scene.with_ids(" ".join(str(button.label).split())))
    command = scene.with_ids(str(button.command).strip())
    subject = f"The button {label[:MAX_LABEL]!r}"
    if not 0 < len(label) <= MAX_LABEL:
        raise ContextError(f"{subject} needs a label of 1 to {MAX_LABEL} characters.")
    if (size := len(command.encode(errors="replace"))) > MAX_COMMAND_BYTES:
        raise ContextError(
            f"{subject} has a command of {size} bytes, and the limit is {MAX_COMMAND_BYTES}. "
            "Keep the rest in a state, and pass its key."
        )
    if not parse(command):
        raise ContextError(f"{subject} needs a command, such as /take 42.")
    if scene.redact(command) != command:
        raise ContextError(f"{subject} has one of the bot's secrets in its command.")
    return Button(label, command)


@value_class
class FileToPost:
    """Names a file. One on disk is read only when it is posted, and so not again on a replay."""

    name: str
    source: Path | bytes

    @classmethod
    def all_of(cls, files: Iterable[GivenFile], redact: Redact) -> list[Self]:
        listed: list[object] = [files] if isinstance(files, str | os.PathLike) else list(files)
        if len(listed) == 2 and isinstance(listed[1], bytes):  # one pair, with no list around it
            listed = [tuple(listed)]
        if len(listed) > MAX_FILES:
            raise ContextError(f"A post has at most {MAX_FILES} files.")
        return [cls._of(each, redact) for each in listed]

    @classmethod
    def _of(cls, file: object, redact: Redact) -> Self:
        match file:
            case str() | os.PathLike():
                return cls(redact(Path(file).name), Path(file))
            case (str(name), bytes() | bytearray() as data) if name.strip():
                return cls(redact(name.strip()), bytes(data))
        raise ContextError('Give each file as a path, or as a name and bytes: ("a.csv", b"1,2").')

    @property
    def summary(self) -> JsonValue:
        """What a replay compares."""
        if isinstance(self.source, Path):
            return self.name
        return [self.name, hashlib.blake2b(self.source, digest_size=10).hexdigest()]

    async def read(self, redact: Redact) -> bytes:
        return await asyncio.to_thread(self._read, redact)

    def _read(self, redact: Redact) -> bytes:
        data = self.source if isinstance(self.source, bytes) else _from_disk(self.source, redact)
        if not data:
            raise ContextError(f"{self.name} is empty, and platforms refuse empty files.")
        if len(data) > MAX_FILE_BYTES:
            raise ContextError(f"{self.name} is over the limit of {MAX_FILE_BYTES // 10**6} MB.")
        if redact(text := data.decode("latin-1")) != text:
            raise ContextError(f"{self.name} holds one of the bot's secrets, so it cannot be sent.")
        return data


def _from_disk(path: Path, redact: Redact) -> bytes:
    try:
        if not (path := from_home(path)).is_file():  # a pipe would never end
            raise ContextError(redact(f"There is no file {path.absolute()}."))
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ContextError(redact(f"{path.name} cannot be read: {error.strerror}.")) from None
