"""Defines a command. One registry drives parsing, role checks, `/help` and the native menus."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import KW_ONLY, replace
from difflib import get_close_matches

from trunkline.adapters.messages import Button, MenuEntry
from trunkline.adapters.options import Option
from trunkline.agents.messages import NO_USAGE, Usage
from trunkline.agents.models.protocol import JsonObject
from trunkline.bindings.levels import Position
from trunkline.bindings.roles import Role
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.posts import Post
from trunkline.bot.engine.work import CommandLine, Origin
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.access import Access

# Phones add full stops, odd spaces, direction marks and curly quotes, and some type a wide slash.
_LINE = re.compile(
    r"\s*[/!\uff0f]([A-Za-z][A-Za-z0-9_-]{0,31})(?:@\w+)?(?:[.!?]*\s*|\s+(.*))", re.S
)
_INVISIBLE = re.compile(r"[\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069]")
_FOLDERS = re.compile(
    r"boot|data|dev|etc|home|lib|media|mnt|opt|proc|root|run|s?bin|srv|sys|tmp|usr|var"
)
QUOTES = "\"'`\u201c\u201d\u201e\u2018\u2019\u201a\u00ab\u00bb"


def parse(text: str) -> CommandLine | None:
    """Read a text that has the form of a command, whether or not there is one of that name."""
    found = _LINE.fullmatch(_INVISIBLE.sub("", text).replace("\xa0", " "))
    return found and CommandLine(name=found[1].lower(), arguments=(found[2] or "").strip())


@value_class
class CommandCall:
    """Describes one use of a command. What it adds to `job` is committed with its reply."""

    access: Access
    job: Job
    origin: Origin
    arguments: str
    position: Position
    """It has no session if the command was given outside any conversation."""
    name: str
    """The one of the command's names that was typed."""
    turn: str = ""
    """See `CommandLine.turn`."""

    @property
    def words(self) -> list[str]:
        return [bare for word in self.arguments.split() if (bare := word.strip(QUOTES))]

    @property
    def session(self) -> str:
        if session := self.position.key("session"):
            return session
        raise BadCommand(
            "That works on one conversation, and here each thread is its own. "
            f"Open the thread, mention me, and write !{self.name}."
        )

    async def signed(self, text: str) -> str:
        """Add who made a change to its announcement, unless the chat is direct."""
        if self.origin.place and self.origin.place.direct:
            return text
        return f"{text} (by {await self.access.name(self.origin)})"


@value_class
class Said:
    """Holds a reply in plain text, with the choices that it offers and what it cost."""

    text: str
    buttons: tuple[Button, ...] = ()
    usage: Usage = NO_USAGE
    names: Collection[str] = ()
    """The IDs in the text that a chat shows as names."""


@value_class
class Signature:
    """Tells the rules what a declared command's arguments are."""

    names: tuple[str, ...]
    read: Callable[[str], tuple[JsonObject, JsonObject]]
    """Gives their values, defaults included: with each choice as it is typed, and as its value."""
    fill: Callable[[JsonObject], tuple[JsonObject, JsonObject]]
    """Gives the same for values by name. A required one that is left out stays out."""


@value_class
class Command:
    """Pairs a command's name and its line in `/help` with the function that serves it."""

    name: str
    description: str
    run: Callable[[CommandCall], Awaitable[Post | Said | str]]
    """Returns the reply: a `Post` in Markdown, or plain text."""
    usage: str = ""
    _: KW_ONLY
    role: Role = "member"
    aliases: tuple[str, ...] = ()
    queued: bool = False
    """Whether it writes to the session's log, and so waits its turn as a message does."""
    shows: bool = False
    """Whether, with no arguments, it only shows something. A native one then answers privately."""
    secret: bool = False
    """Whether it always answers privately, where the platform can."""
    suggest: Callable[[Role], Iterable[str]] | None = None
    """Gives the arguments to offer someone with this role while they type."""
    bars: Callable[[Origin, str], Awaitable[str]] | None = None
    """Says why one of those is of no use to the person there, if it is not."""
    signature: Signature | None = None
    """Without one, rules see a single argument, `text`."""
    options: tuple[Option, ...] = ()
    """Its arguments for a menu with typed fields, where `usage` does not say enough."""
    group: str = ""
    """Its heading in `/help`. A plugin's has none."""
    details: str = ""
    """What `/help NAME` adds to the description, in Markdown."""
    example: str = ""
    """Arguments that show a usual use."""


class Registry:
    """Lists a bot's commands, in the order of `/help`."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.replaced: list[str] = []
        """The built-in names that plugins have taken over."""
        self._by_name: dict[str, Command] = {}

    def add(self, *commands: Command) -> None:
        for command in commands:
            self.commands.append(command)
            self._by_name |= dict.fromkeys((command.name, *command.aliases), command)

    def give_up(self, name: str) -> None:
        """Free a name for a plugin. The command that had it stays under any others that it has."""
        commands, self.commands, self._by_name = self.commands, [], {}
        for command in commands:
            if left := [each for each in (command.name, *command.aliases) if each != name]:
                self.add(replace(command, name=left[0], aliases=tuple(left[1:])))
        self.replaced.append(name)

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    @property
    def menu(self) -> list[MenuEntry]:
        return [
            MenuEntry(
                name,
                c.description,
                c.usage,
                suggests=bool(c.suggest),
                options=c.options,
                is_alias=name != c.name,
                is_declared=bool(c.signature),
            )
            for name, c in self._by_name.items()
        ]

    def find(self, name: str) -> Command | None:
        return self._by_name.get(name)

    def read(self, text: str) -> CommandLine | None:
        """Find the command that a text means, even a misspelt one. Return None for a message.

        A sentence can open with a path. So an unknown /name makes a message if it is a well-known
        folder, or if it resembles no command and several words follow it.
        """
        line = parse(text)
        if not line or self.find(line.name) or text.lstrip().startswith("!"):
            return line
        if _FOLDERS.fullmatch(line.name):
            return None
        is_sentence = len(line.arguments.split(maxsplit=1)) > 1
        is_slip = get_close_matches(line.name, self._by_name, cutoff=0.7)
        return None if is_sentence and not is_slip else line

    def is_private(self, line: CommandLine, *, native: bool) -> bool:
        command = self.find(line.name)
        return bool(
            command and (command.secret or (native and command.shows and not line.arguments))
        )
