"""Declares `trunkline session` and its commands. Each imports its code only when run."""

from typing import Annotated, Literal

import typer
from typer import Argument, Option

from trunkline.bot.operations.console import Config, Id, Json

session = typer.Typer(
    name="session", help="Inspect, drive and repair sessions.", no_args_is_help=True
)


def _pairs(flag: str, help: str) -> object:
    return Option(flag, metavar="NAME=VALUE", help=help)


@session.command()
def new(
    id: Id,
    agent: Annotated[str | None, Option(metavar="NAME", help="The session's agent.")] = None,
    env: Annotated[list[str] | None, _pairs("--env", "A variable for its tools.")] = None,
    sets: Annotated[list[str] | None, _pairs("--set", "agent, model, cwd or thinking.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Create a session. A first invoke creates one too."""
    from trunkline.bot.cli import session_control

    session_control.new(config, id, agent, env or (), sets or (), json)


@session.command()
def get(id: Id, config: Config = None, json: Json = False) -> None:
    """Show a session's state. That includes what is queued and what is pending."""
    from trunkline.bot.cli import session_reading

    session_reading.show_session(config, id, json)


@session.command("list")
def list_sessions(
    filters: Annotated[
        list[str] | None,
        Option("--filter", metavar="FILTER", help='Such as "status = idle". All must hold.'),
    ] = None,
    search: Annotated[str, Option(metavar="WORDS", help="In its title or its text.")] = "",
    channel: Annotated[str, Option(metavar="NAME", help="Such as #ops, or an ID.")] = "",
    person: Annotated[str, Option(metavar="NAME", help="Who wrote in it: a name or an ID.")] = "",
    order: Annotated[
        Literal["id", "newest"], Option(case_sensitive=False, help="Which come first.")
    ] = "id",
    config: Config = None,
    json: Json = False,
) -> None:
    """List sessions.

    A filter compares id, status, agent, revision, model, title, tokens, cost or updated with a
    value, by =, !=, <, <=, >, >= or like.
    """
    from trunkline.bot.cli import session_reading
    from trunkline.bot.operations.session_search import Search

    wanted = Search(words=search, channel=channel, person=person, newest_first=order == "newest")
    session_reading.show_sessions(config, wanted, filters or (), json)


@session.command()
def oplog(
    id: Id,
    start: Annotated[int, Option("--from", min=0, metavar="N", help="The first index.")] = 1,
    query: Annotated[str | None, Option(metavar="Q", help="Show only what matches.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show a session's log.

    A query has words, "quoted words", /regex/ and field:value, joined by AND, OR, NOT and
    parentheses, as in: tool-start arguments.path:src/app.py
    """
    from trunkline.bot.cli import session_reading

    session_reading.show_log(config, id, start, query, json)


@session.command()
def export(
    id: Id,
    format: Annotated[
        Literal["markdown", "otel"] | None,
        Option(case_sensitive=False, help="Default: markdown. otel is one span a line."),
    ] = None,
    no_content: Annotated[
        bool, Option("--no-content", help="Leave words, arguments and results out of spans.")
    ] = False,
    otlp: Annotated[
        bool, Option("--otlp", help="Send the trace to the collector that the config names.")
    ] = False,
    config: Config = None,
    json: Annotated[bool, Option("--json", help="The same as --format otel.")] = False,
) -> None:
    """Print a session's transcript or its trace. The trace can go to a collector."""
    from trunkline.bot.cli import session_reading

    if (json or otlp) and format == "markdown":
        other = "--otlp" if otlp else "--json"
        raise typer.BadParameter(f"give only one of {other} and --format markdown.")
    if otlp:
        session_reading.send_trace(config, id, not no_content, json)
    elif json or format == "otel":
        session_reading.show_trace(config, id, not no_content)
    elif no_content:
        raise typer.BadParameter("--no-content needs --format otel.")
    else:
        session_reading.show_transcript(config, id)


@session.command()
def invoke(
    id: Id,
    text: Annotated[str | None, Argument(metavar="TEXT", help="A message, or a /command.")] = None,
    trigger: Annotated[bool, Option("--trigger", help="Only queue it, and print its key.")] = False,
    key: Annotated[
        str | None,
        Option("--idempotency-key", metavar="K", help="If used before, give that result."),
    ] = None,
    lookup: Annotated[bool, Option("--lookup", help="Only fetch that key's result.")] = False,
    no_stream: Annotated[bool, Option("--no-stream", help="Print the answer when whole.")] = False,
    post: Annotated[bool, Option("--post", help="Post the answer to the platform too.")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Send a message, and stream the answer.

    Exit codes: 0 answered, 1 not sent, 3 failed, 4 cancelled, 5 suspended or not yet finished.
    """
    from trunkline.bot.cli import session_live

    if lookup and (trigger or key is None):
        raise typer.BadParameter(
            "--lookup needs --idempotency-key, and does not go with --trigger."
        )
    if text is None and not lookup:
        raise typer.BadParameter("give the TEXT to send.")
    flags = session_live.Flags(
        key=key, trigger=trigger, lookup=lookup, live=not no_stream, post=post, as_json=json
    )
    raise typer.Exit(session_live.invoke(config, id, text or "", flags))


@session.command()
def stream(id: Id, config: Config = None, json: Json = False) -> None:
    """Follow a session until Ctrl+C. It shows text, tool calls and tool output."""
    from trunkline.bot.cli import session_live

    session_live.stream(config, id, json)


@session.command()
def update(
    id: Id,
    revision: Annotated[str, Argument(metavar="REVISION", help="A number, or `latest`.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Pin a session to a revision of its agent, or unpin it."""
    from trunkline.bot.cli import session_control

    session_control.update(config, id, revision, json)


@session.command()
def interrupt(id: Id, config: Config = None, json: Json = False) -> None:
    """Pause a session's turn, keeping its queue."""
    from trunkline.bot.cli import session_control

    session_control.interrupt(config, id, json)


@session.command()
def resume(id: Id, config: Config = None, json: Json = False) -> None:
    """Carry an interrupted session on from where it stood."""
    from trunkline.bot.cli import session_control

    session_control.resume(config, id, json)


@session.command()
def simulate_crash(id: Id, config: Config = None, json: Json = False) -> None:
    """Drop the running turn with no clean-up. Recovery then takes it."""
    from trunkline.bot.cli import session_control

    session_control.simulate_crash(config, id, json)


@session.command()
def cancel_invocation(
    id: Id,
    key: Annotated[str, Argument(metavar="KEY", help="As `invoke --trigger` or `get` shows it.")],
    config: Config = None,
    json: Json = False,
) -> None:
    """Remove a queued message."""
    from trunkline.bot.cli import session_control

    session_control.cancel(config, id, key, json)


@session.command()
def revert(
    id: Id,
    to: Annotated[
        int | None, Option("--last-oplog-index", min=1, metavar="N", help="The last entry to keep.")
    ] = None,
    invocations: Annotated[
        int | None,
        Option(
            "--number-of-invocations", min=1, metavar="N", help="How many messages to take back."
        ),
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Take a session back. What tools did, and what was spent, is not undone."""
    from trunkline.bot.cli import session_control

    if (to is None) == (invocations is None):
        raise typer.BadParameter("give one of --last-oplog-index and --number-of-invocations.")
    session_control.revert(config, id, to, invocations or 1, json)


@session.command()
def delete(id: Id, config: Config = None, json: Json = False) -> None:
    """Delete a session and those of its subagents. The next message starts afresh."""
    from trunkline.bot.cli import session_control

    session_control.delete(config, id, json)
