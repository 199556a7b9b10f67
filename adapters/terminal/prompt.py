"""Edits the line that a person types, with history and the completion of commands."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout

from trunkline.adapters.messages import MenuEntry

logger = logging.getLogger(__name__)

HISTORY_BYTES = 256 * 1024
EXIT = MenuEntry("exit", "Leave the chat")


class Prompt:
    """Reads one message at a time. A paste is one message, and Alt+Enter starts a new line."""

    def __init__(self, history: Path | None) -> None:
        keys = KeyBindings()
        keys.add("c-c")(lambda event: event.current_buffer.reset())
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        self._session: PromptSession[str] = PromptSession(
            [("bold ansicyan", "> ")],
            history=PrivateHistory(history) if history else None,
            key_bindings=keys,
            prompt_continuation="  ",
            # While this holds, room is kept for the menu, which pushes the last answer up.
            complete_while_typing=Condition(lambda: get_app().current_buffer.text[:1] == "/"),
        )

    async def read(self, menu: Sequence[MenuEntry]) -> str | None:
        """Read what is typed, or None after Ctrl+D."""
        about = {f"/{entry.name}": entry.description for entry in [*menu, EXIT]}
        commands = WordCompleter(list(about), meta_dict=about, ignore_case=True, sentence=True)
        try:
            # A message that arrives meanwhile is printed above the prompt.
            with patch_stdout(raw=True):
                line = await self._session.prompt_async(
                    completer=commands, handle_sigint=False, set_exception_handler=False
                )
        except EOFError:
            return None
        return _encodable(line)


class PrivateHistory(FileHistory):
    """Keeps typed lines in a private file. It drops the older half when full, and never fails."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def load_history_strings(self) -> Iterable[str]:
        try:
            return super().load_history_strings()
        except OSError as error:
            logger.warning("The prompt's history cannot be read: %s", error)
            return ()

    def store_string(self, string: str) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            self._path.chmod(0o600)
            super().store_string(_encodable(string))
            if self._path.stat().st_size > HISTORY_BYTES:
                newer = self._path.read_bytes()[-HISTORY_BYTES // 2 :]
                _, heading, entries = newer.partition(b"\n# ")
                self._path.write_bytes(heading + entries)
        except OSError as error:
            logger.warning("The prompt's history cannot be saved: %s", error)


def _encodable(text: str) -> str:
    """Replaces the surrogates that the editor keeps for undecodable bytes: none can be stored."""
    return text.encode(errors="replace").decode()
