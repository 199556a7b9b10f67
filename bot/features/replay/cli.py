"""Declares `trunkline replay` and its flags. It imports its code only when run."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from trunkline.bot.operations.console import Config, Json


def replay(
    context: typer.Context,
    max_cost: Annotated[str, Option(metavar="USD", help="A hard limit on this replay.")],
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="A date, `all`, or an age such as 12h. Default: 7d, or all of a --session.",
        ),
    ] = None,
    session: Annotated[
        str | None, Option(metavar="ID", help="Only this session, even if it is a direct chat.")
    ] = None,
    rated: Annotated[
        Literal["good", "bad"] | None,
        Option(case_sensitive=False, help="Only the answers that someone rated so."),
    ] = None,
    agent: Annotated[
        str | None,
        Option(metavar="NAME", help="An agent, or a file's path. Default: the one that answered."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Default: the one that the agent has there today.")
    ] = None,
    direct: Annotated[bool, Option("--direct", help="Take in direct chats too.")] = False,
    limit: Annotated[
        int, Option(min=1, max=100_000, metavar="N", help="Only the newest N turns.")
    ] = 1000,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page with the answers side by side.")
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Answer past turns again, with another agent file or model.

    Tools' results come from the log: no tool runs, and nothing is posted.
    """
    from trunkline.bot.features.replay.command import Flags, run

    flags = Flags(
        max_cost=max_cost,
        since=since,
        session=session,
        rated=rated,
        agent=agent,
        model=model,
        direct=direct,
        limit=limit,
        html=html,
        as_json=json,
    )
    raise typer.Exit(asyncio.run(run(context.obj, config, flags)))


COMMANDS = (replay,)
