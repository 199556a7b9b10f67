"""Gives a feature's command line the shared flags, and its way to the bot above it.

`trunkline --help` imports this, so it imports nothing else of the bot's.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol, TypeVar

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from trunkline.bindings.delivery import DeliveryId
    from trunkline.bot.services.services import Services

T = TypeVar("T")

ServeInline = Callable[["DeliveryId"], AbstractAsyncContextManager[None]]
"""Keeps a conversation served while its block runs: by `serve` if one is alive, or else here."""


class Console(Protocol):
    """Does for a command what only the CLI can. It is the `obj` of every `typer.Context`."""

    def open(
        self, file: Path | None, build: "Callable[[Services, ServeInline], T]"
    ) -> AbstractAsyncContextManager[T]:
        """Open the bot of a config for an operator, and yield what `build` makes from it."""

    def complete_session(self, context: Context, incomplete: str) -> list[str]:
        """List the session IDs that start with what has been typed."""


def _complete_session(context: Context, incomplete: str) -> list[str]:
    console: Console = context.obj
    return console.complete_session(context, incomplete)


Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Default: TRUNKLINE_CONFIG, else ./config.toml."),
]
Json = Annotated[bool, Option("--json", help="Print JSON: one object a line.")]
Id = Annotated[
    str,
    Argument(
        metavar="ID",
        help="A session ID, a delivery ID or a plain name.",
        autocompletion=_complete_session,
    ),
]
