"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trunkline.bot.cli.completion import complete_session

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
        autocompletion=complete_session,
    ),
]
