"""Declares the `trunkline` command, its top-level commands and their flags.

`--help` and tab completion read every declaration, so each command imports its code only when run.
"""

import errno
import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn, TypeVar

import typer
from typer import Argument, Option

from trunkline.bot import features
from trunkline.bot.app.features import FEATURES
from trunkline.bot.cli.admin_flags import bindings, manifest, rules, store
from trunkline.bot.cli.completion import complete_session, rejoin_bash_words
from trunkline.bot.cli.session_flags import session
from trunkline.bot.operations.console import Config, Console, Json, ServeInline

if TYPE_CHECKING:
    from trunkline.bot.services.services import Services

T = TypeVar("T")

WRONG_USAGE = 3
"""Not the usual 2, which from `run` means that the agent never called `exit`."""


class _Console(Console):
    def open(
        self, file: Path | None, build: "Callable[[Services, ServeInline], T]"
    ) -> AbstractAsyncContextManager[T]:
        from trunkline.bot.cli.opening import open_for_feature

        return open_for_feature(file, build)

    def complete_session(self, context: typer.Context, incomplete: str) -> list[str]:
        return complete_session(context, incomplete)


app = typer.Typer(
    help="A chat-ops bot that a whole team can share.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "obj": _Console()},
)

Model = Annotated[str | None, Option(metavar="NAME", help="Set this session's model.")]
Agent = Annotated[str | None, Option(metavar="NAME", help="Set this session's agent.")]
Since = Annotated[
    str | None, Option(metavar="WHEN", help="A date, `today`, or an age such as 12h, 7d or 2w.")
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("trunkline"))
        raise typer.Exit


@app.callback()
def _before(
    config: Config = None,
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    if config:
        os.environ["TRUNKLINE_CONFIG"] = str(config)


@app.command()
def serve(
    config: Config = None,
    worker: Annotated[
        bool, Option("--worker", help="Take turns, and hold no inbound connection.")
    ] = False,
) -> None:
    """Run the bot on the configured platforms."""
    from trunkline.bot.app.bot import Bot

    Bot(config, worker=worker).run()


@app.command()
def chat(config: Config = None, model: Model = None, agent: Agent = None) -> None:
    """Talk to the bot in this terminal, or pipe it lines.

    It carries on your last conversation. Type /new for a fresh one, and /help for the commands.
    """
    from trunkline.bot.app.terminal import chat

    chat(config, model=model, agent=agent)


@app.command()
def run(
    prompt: Annotated[list[str] | None, Argument(metavar="PROMPT", hidden=True)] = None,
    config: Config = None,
    model: Model = None,
    agent: Agent = None,
    session: Annotated[
        str | None,
        Option(metavar="ID", help="A name to start or carry on, or an ID that a run printed."),
    ] = None,
    thinking: Annotated[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
        Option(case_sensitive=False, help="How hard the model reasons."),
    ] = None,
    max_cost: Annotated[str | None, Option(metavar="USD", help="A hard limit on this run.")] = None,
    schema: Annotated[
        Path | None, Option(metavar="FILE", help="A JSON schema that the answer must fit.")
    ] = None,
    until_exit: Annotated[
        bool, Option("--until-exit", help="Go on until the agent calls `exit`.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Approve whatever would ask.")] = False,
    plain: Annotated[bool, Option("--plain", help="Print the text alone.")] = False,
    events: Annotated[bool, Option("--events", help="Print a JSON line for each event.")] = False,
    json: Annotated[bool, Option("--json", help="Print one JSON object: the default.")] = False,
) -> None:
    """Run one turn in this directory, for a script.

    Stdin is the prompt, or is added to it. ![](FILE) in the prompt attaches an image or a PDF.

    Exit codes: 0 success, 1 the agent reported failure, 2 it never called `exit`, 3 the run
    failed, hit a limit or could not start, 4 cancelled, 5 suspended.
    """
    from trunkline.bot.cli.run import Flags, run

    if plain + events + json > 1:
        raise typer.BadParameter("give only one of --plain, --events and --json.")
    flags = Flags(
        prompt=" ".join(prompt or ()),
        model=model,
        agent=agent,
        session=session,
        thinking=thinking,
        max_cost=max_cost,
        schema=schema,
        until_exit=until_exit,
        yes=yes,
        form="plain" if plain else "events" if events else "json",
    )
    raise typer.Exit(run(config, flags))


@app.command()
def usage(
    context: typer.Context,
    by: Annotated[
        Literal["user", "channel", "model", "agent", "group", "day", "month"],
        Option(case_sensitive=False, help="What to sum by."),
    ] = "day",
    since: Since = "30d",
    until: Annotated[
        str | None, Option(metavar="WHEN", help="Leave out the calls from then on.")
    ] = None,
    config: Config = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show what models have cost.

    With --until or --by month, --since is `all` unless you give it.
    """
    from trunkline.bot.cli.reports import show_usage

    if json and csv:
        raise typer.BadParameter("give only one of --json and --csv.")
    source = context.get_parameter_source("since")
    if source and source.name == "DEFAULT" and (until or by == "month"):
        since = "all"
    show_usage(config, by, since, "json" if json else "csv" if csv else "table", until)


@app.command()
def audit(
    person: Annotated[str, Option(metavar="NAME", help="Who did it: a name, or an ID.")] = "",
    action: Annotated[str, Option(metavar="NAME", help="Such as refuse or bind.")] = "",
    channel: Annotated[str, Option(metavar="NAME", help="Where: #ops, or an ID.")] = "",
    since: Since = None,
    until: Annotated[str, Option(metavar="WHEN", help="Only what came before then.")] = "",
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Show at most N rows.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show changes, decisions and refusals, newest first."""
    from trunkline.bot.cli.reports import show_audit
    from trunkline.bot.operations.audit import AuditFilter

    wanted = AuditFilter(
        person=person, action=action, channel=channel, since=since or "", until=until
    )
    show_audit(config, wanted, limit, json)


@app.command()
def toolserver(
    root: Annotated[Path, Option(metavar="DIR", help="Where the tools may work.")] = Path(),
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8765",
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A config whose [shell] table applies.")
    ] = None,
) -> None:
    """Run file tools and the shell for a bot on another machine.

    The bot must send the token that TRUNKLINE_TOOLSERVER_TOKEN holds.
    """
    from trunkline.bot.cli.toolserver import toolserver

    toolserver(root, listen, config)


@app.command()
def init(
    platform: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="slack, discord, telegram or matrix. Repeatable."),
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


@app.command()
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


def _add_feature_commands() -> dict[str, int]:
    """Add the `COMMANDS` of each listed feature that has a `cli.py`. No other is imported.

    Returns each one's exit code for wrong usage, which that file may set as `WRONG_USAGE`.
    """
    codes = {}
    for name in FEATURES:
        if Path(features.__path__[0], name, "cli.py").exists():
            module = import_module(f"{features.__name__}.{name}.cli")
            for command in module.COMMANDS:
                app.command(command.__name__)(command)
                codes[command.__name__] = getattr(module, "WRONG_USAGE", WRONG_USAGE)
    return codes


_USAGE_CODES = _add_feature_commands()
app.add_typer(manifest, name="manifest")
app.add_typer(session)
app.add_typer(bindings, name="bindings")
app.add_typer(rules, name="rules")
app.add_typer(store, name="store")


def _flush() -> None:
    """Write what stdout still holds. If that failed at exit, Python would report it as a crash."""
    try:
        print(end="", flush=True)
    except OSError as error:
        from trunkline.bot.operations.printing import discard_stdout

        discard_stdout()
        if not isinstance(error, BrokenPipeError):
            raise


def main() -> NoReturn:
    gc.set_threshold(1_000_000)  # importing makes many objects, and no garbage
    rejoin_bash_words()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # its locale may not spell what people wrote
    try:
        code = app(prog_name="trunkline", standalone_mode=False)
        _flush()
        sys.exit(code)
    except typer.TyperException as error:
        message = error.message.removeprefix("Value error, ")  # pydantic's words, as is Input
        error.message = message.replace("Input should", "it should")
        error.show()  # type: ignore[attr-defined]  # the class that declares it is private
        context = getattr(error, "ctx", None)
        sys.exit(_USAGE_CODES.get(context.info_name if context else "", WRONG_USAGE))
    except Exception as error:
        from trunkline.adapters.terminal.text import harmless
        from trunkline.bindings.errors import TrunklineError

        if isinstance(error, UnicodeEncodeError) and not "".join(sys.argv).isprintable():
            sys.exit("An argument is not UTF-8 text. Retype it, or set the terminal to UTF-8.")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            with suppress(OSError):
                _flush()
            sys.exit(f"A write failed: {error.strerror}.")
        if not isinstance(error, TrunklineError):
            raise
        sys.exit(harmless(str(error)))
