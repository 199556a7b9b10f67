"""Defines what a feature can add to a bot.

A feature is a module in `features/` with a function `feature(services) -> Feature`, and a line in
`app/features.py`. If it has keys in the config, the module also lists them in `TABLES`. Every
process imports it, so it imports what is slow to load only when that is configured.

A feature in a folder can also add commands to `trunkline`: its `cli.py` lists typer functions in
`COMMANDS`, and they reach the bot through `operations/console.py`. `trunkline --help` imports that
file and the folder's `__init__.py`, so both import the rest only inside their functions.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from trunkline.adapters.events import Reaction
from trunkline.adapters.messages import Finding
from trunkline.agents.log.fold import State
from trunkline.agents.result import Result
from trunkline.agents.tools.tool import Tool
from trunkline.agents.turn import Turn
from trunkline.bindings.delivery import SessionId
from trunkline.bindings.values import value_class
from trunkline.bot.engine.job import Job
from trunkline.bot.engine.work import Origin, WorkKind
from trunkline.bot.services.access import Program
from trunkline.bot.services.commands import Command
from trunkline.bot.services.documents import Reader
from trunkline.bot.services.events import Listener
from trunkline.bot.services.sessions import Finder, SourceReader
from trunkline.bot.store.record import Record
from trunkline.bot.store.writes import Write

if TYPE_CHECKING:
    from aiohttp import web

WebApp: TypeAlias = "web.Application"
"""What routes are added to. aiohttp is slow to import, so a feature names this instead."""

Reviser = Callable[[Turn, str, bool], str]
"""Gets a turn, its answer so far and whether that is whole, and returns the text to show."""


@value_class
class Ability:
    """Tells people in `/help` what a tool lets the bot do, if they may use it there."""

    tool: str
    does: str
    """Follows "I can"."""
    example: str = ""
    """Something to ask."""


@value_class(kw_only=True)
class Feature:
    """Lists what one feature adds. Every field may be left out."""

    commands: Sequence[Command] = ()
    tools: Mapping[str, Sequence[Tool]] = field(default_factory=dict)
    """By the group under which an agent file can name them."""
    abilities: Sequence[Ability] = ()
    work: Sequence[WorkKind[Any]] = ()
    """What it puts in the inbox, and the function that serves each kind."""
    records: Sequence[Record[Any]] = ()
    """What it stores, so that erasure and retention reach it."""
    programs: Sequence[Program] = ()
    """People of its own, such as `hook:NAME`."""
    trigger: str = ""
    """Its word for what starts its turns, if no person does. A tool's refusal uses it."""
    models: Mapping[str, str] = field(default_factory=dict)
    """The models that it calls, by their keys in the config. The start and `doctor` check them."""

    context: Callable[[Job, Origin, State], Awaitable[str]] | None = None
    """Gives text for the model to read before a new message."""
    readers: Mapping[str, Reader] = field(default_factory=dict)
    """Each gives the words of a file, by the first part of its media type, such as `audio`."""
    on_answer: Reviser | None = None
    """Changes an answer on its way to a chat. The log keeps what the model wrote."""
    on_first_message: Callable[[Job, Origin, str, str], str] | None = None
    """Gets a new session's ID and its first words. It returns a name for the thread, or ""."""
    on_retry: Callable[[str], str] | None = None
    """Takes the context of a message that `/retry` sends again, and drops what is out of date."""
    on_result: Callable[[Origin, Result], Sequence[Write]] | None = None
    """Gives writes to commit with the result of a turn or a command."""
    on_thumb: Callable[[Reaction, Origin], Awaitable[None]] | None = None
    """Gets each 👍 and 👎 that is put on any message or taken off, before that is acknowledged."""
    sources: SourceReader | None = None
    """Names the documents in a result of its tools, of those that the origin may be told of."""
    listener: Listener | None = None
    """Gets every event of `services/events.py` while this process serves turns."""
    titles: Record[str] | None = None
    """Keeps each session's title, which is shown wherever the session is listed."""
    find_sessions: Finder | None = None
    """Lets every list of sessions be searched by what was said, and by whom."""
    histories: Callable[[SessionId | None], Iterable[Path]] | None = None
    """Lists the files that keep what an operator typed in a session, or with None in any.
    `session delete` and `store forget` remove them."""
    on_removal: Callable[[], Awaitable[None]] | None = None
    """Clears what it has derived from sessions on this machine. The same two commands call it."""
    send_trace: Callable[[SessionId, bool], Awaitable[int]] | None = None
    """Sends a session's spans to a collector, with or without their content, and counts them."""

    check: Callable[[], None] = lambda: None
    """Raises `ConfigError` at the start, once the agents and tools are known."""
    check_to_serve: Callable[[], None] = lambda: None
    """Raises `ConfigError` too, but only in a bot that is to serve, and so has its platforms."""
    check_ups: Mapping[str, Callable[[], Awaitable[list[Finding]]]] = field(default_factory=dict)
    """What `doctor` tries, by the config's table. It replaces the core's check of that table."""
    prepare: Callable[[], Awaitable[None]] | None = None
    """Stores what `serve` needs. It runs again if the store may have lost that."""
    running: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Is entered for as long as this process serves turns."""
    chores: Sequence[Callable[[], Awaitable[None]]] = ()
    """`serve` runs each of them once an hour."""
    routes: Callable[[WebApp], None] = lambda app: None
    """Adds its addresses to the port of `[http]`. Without that table, it is never called."""
    worker_routes: Callable[[WebApp], None] = lambda app: None
    """Adds the addresses at which `serve --worker` answers too."""
