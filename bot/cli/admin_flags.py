"""Declares `trunkline manifest`, `bindings`, `rules` and `store`, whose code loads when run."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from trunkline.bot.operations.console import Config, Json


class _Manifests(TyperGroup):
    """Asks the platforms for their commands at first use, since they are slow to import."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        del self.commands

    @cached_property
    def commands(self) -> Any:  # type: ignore[override]
        from trunkline.bot.cli.manifest import platform_commands

        return typer.main.get_group(platform_commands()).commands


manifest = typer.Typer(
    cls=_Manifests, help="Print what a platform needs to add the bot.", no_args_is_help=True
)
bindings = typer.Typer(help="Show and change bindings.", no_args_is_help=True)
rules = typer.Typer(help="Try rules before they take effect.", no_args_is_help=True)
store = typer.Typer(help="Look after the store.", no_args_is_help=True)

At = Annotated[str, Argument(metavar="AT", help="`global`, a delivery ID or a session ID.")]
Kind = Annotated[
    Literal["agent", "model", "cwd", "submodel"],
    Argument(metavar="KIND", case_sensitive=False, help="agent, model, cwd or submodel."),
]
ForAgent = Annotated[
    str | None, Option(metavar="NAME", help="Whose global model or submodel; * is every subagent.")
]


@bindings.command("list")
def list_bindings(
    channel: Annotated[str, Option(metavar="NAME", help="Only in it: #ops, or an ID.")] = "",
    config: Config = None,
    json: Json = False,
) -> None:
    """List every binding, from the config and from chat."""
    from trunkline.bot.cli.bindings import show_all

    show_all(config, channel, json)


@bindings.command()
def explain(at: At, config: Config = None, json: Json = False) -> None:
    """Show what is in force somewhere, and what it hides. AT may be a name, such as #ops."""
    from trunkline.bot.cli.bindings import explain_at

    explain_at(config, at, json)


@bindings.command("set")
def set_binding(
    at: At,
    kind: Kind,
    value: Annotated[str, Argument(metavar="VALUE", help="Leave it out to lock or unlock.")] = "",
    lock: Annotated[
        bool | None, Option("--lock/--unlock", help="A lock beats finer levels.")
    ] = None,
    for_agent: ForAgent = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Bind a value at the level that AT names."""
    from trunkline.bot.cli.bindings import bind

    if not value and lock is None:
        raise typer.BadParameter("give a VALUE, --lock or --unlock.")
    bind(config, at, kind, value, lock=lock, for_agent=for_agent, as_json=json)


@bindings.command()
def clear(
    at: At, kind: Kind, for_agent: ForAgent = None, config: Config = None, json: Json = False
) -> None:
    """Remove the binding at the level that AT names."""
    from trunkline.bot.cli.bindings import bind

    bind(config, at, kind, "reset", lock=None, for_agent=for_agent, as_json=json)


@rules.command()
def check(
    person: Annotated[str, Option(metavar="ID", help="Such as slack:U01, hook:alerts or api.")],
    at: Annotated[str, Option(metavar="ID", help="A channel, a thread, or `direct`.")],
    tool: Annotated[str | None, Option(metavar="NAME", help="A tool.")] = None,
    command: Annotated[str | None, Option(metavar="NAME", help="A chat command.")] = None,
    handler: Annotated[str | None, Option(metavar="NAME", help="A handler of your own.")] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="An agent.")] = None,
    arguments: Annotated[
        str, Option(metavar="JSON", help="An object. Defaults are filled in.")
    ] = "{}",
    config: Config = None,
    json: Json = False,
) -> None:
    """Explain whether someone may use a tool, a command or an agent there."""
    from trunkline.bot.cli.rules import check
    from trunkline.bot.config.rules import KINDS

    names = zip(KINDS, (tool, command, handler, agent), strict=True)
    given = [(kind, name) for kind, name in names if name is not None]
    if len(given) != 1:
        raise typer.BadParameter("give exactly one of --tool, --command, --handler and --agent.")
    check(config, person, at, *given[0], arguments, json)


@rules.command()
def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="The config to try.")],
    since: Annotated[
        str, Option(metavar="WHEN", help="A date, `all`, or an age such as 12h, 7d or 2w.")
    ] = "30d",
    config: Config = None,
    json: Json = False,
) -> None:
    """List the past calls that another config would have judged differently.

    It calls no model, runs no tool and changes nothing.
    """
    from trunkline.bot.cli.rules import replay

    replay(config, file, since, json)


@store.command()
def forget(
    person: Annotated[str, Argument(metavar="PERSON", help="Such as slack:U01.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Erase what a person wrote, and what was made from it."""
    from trunkline.bot.cli.storage import erase_person

    erase_person(config, person, json)


@store.command()
def copy(
    to: Annotated[str, Option(metavar="URL", help="An address such as store.url takes.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Copy everything into another store."""
    from trunkline.bot.cli.storage import copy_store

    copy_store(config, to, json)


@store.command()
def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Write a copy of the store to a file."""
    from trunkline.bot.cli.storage import back_up

    back_up(config, file, json)


@store.command()
def undelivered(config: Config = None, json: Json = False) -> None:
    """Show the messages that no platform has taken."""
    from trunkline.bot.cli.storage import show_undelivered

    show_undelivered(config, json)
