"""The commands and their flags. Each imports what it needs only when it is run."""

from typing import Annotated

import typer
from typer import Option

from trunkline.bot.operations.console import Config, Json

manifest = typer.Typer(help="Print what a platform needs to add the bot.", no_args_is_help=True)


def init(
    platform: Annotated[
        list[str] | None, Option(metavar="NAME", help="slack, discord or telegram. Repeatable.")
    ] = None,
    owner: Annotated[
        list[str] | None, Option(metavar="ID", help="Such as telegram:42. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="ID", help="A person, channel, group or server to let in. Repeatable."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="PROVIDER/NAME, or a built-in provider.")
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The address of a provider of your own.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="USD", help="The most to spend in a day, or `off`. Default: 20.")
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing, and take defaults.")] = False,
    force: Annotated[bool, Option("--force", help="Replace a config that exists.")] = False,
    config: Config = None,
) -> None:
    """Write a first config, with no secret in it.

    On a terminal it asks for what the flags leave out.
    """
    from trunkline.bot.cli.init import Flags, init

    flags = Flags(
        platforms=" ".join(platform or ()),
        owners=" ".join(owner or ()),
        allow=" ".join(allow or ()),
        model=model or "",
        base_url=base_url or "",
        budget=budget or "",
    )
    init(config, flags, yes=yes, force=force)


def doctor(
    spend: Annotated[
        bool | None,
        Option(
            "--spend/--no-spend",
            help="Make a tiny paid call to every model, or to none. Default: only where the "
            "provider's free list of models leaves a doubt.",
        ),
    ] = None,
    timeout: Annotated[
        int, Option(min=1, max=3600, metavar="SECONDS", help="The deadline of each check.")
    ] = 20,
    config: Config = None,
    json: Json = False,
) -> None:
    """Check the config and all that it names.

    Each failure comes with its fix, and makes the exit code 1.
    """
    from trunkline.bot.cli.doctor import doctor

    raise typer.Exit(doctor(config, seconds=timeout, spend=spend, as_json=json))


@manifest.command()
def slack(
    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="The bot's public address, for HTTP events."),
    ] = None,
    pane: Annotated[
        bool, Option("--pane/--no-pane", help="The assistant pane, which guests cannot use.")
    ] = True,
    config: Config = None,
    json: Json = False,
) -> None:
    """Print the Slack app's manifest, with any plugins' commands. It needs no token."""
    from trunkline.bot.cli.manifest import print_manifest

    print_manifest(config, url, pane=pane, as_json=json)


@manifest.command()
def discord(
    application: Annotated[
        int | None,
        Option(min=1, metavar="ID", help="The application's ID. Default: the token's."),
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Print the link that adds the bot to a Discord server."""
    from trunkline.bot.cli.manifest import print_invites

    print_invites(config, application, as_json=json)
