"""The commands and their flags. Each imports what it needs only when it is run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trunkline.bot.operations.console import Config, Json

store = typer.Typer(help="Look after the store.", no_args_is_help=True)


@store.command()
def forget(
    person: Annotated[str, Argument(metavar="PERSON", help="Such as slack:U01.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Erase what a person wrote, and what was made from it."""
    from trunkline.bot.cli import admin
    from trunkline.bot.operations import operator

    operator.administer(config, lambda parts: admin.forget_person(parts, person, json))


@store.command()
def copy(
    to: Annotated[str, Option(metavar="URL", help="An address such as store.url takes.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Copy everything into another store."""
    from trunkline.bot.cli.store.copying import copy_store

    copy_store(config, to, json)


@store.command()
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Write a copy of the store to a file."""
    from trunkline.bot.cli.store.copying import back_up

    back_up(config, file, json)


@store.command()
def undelivered(config: Config = None, json: Json = False) -> None:
    """Show the messages that no platform has taken."""
    from trunkline.bot.cli.store.undelivered import show_undelivered
    from trunkline.bot.operations import operator

    operator.administer(config, lambda parts: show_undelivered(parts, json))
