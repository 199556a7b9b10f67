"""Runs `trunkline search`. Its user is the operator, so no audience rule applies."""

import sys
from datetime import datetime
from pathlib import Path

from trunkline.agents.words import excerpt
from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.search.chats import Chats
from trunkline.bot.features.search.knowledge import Knowledge
from trunkline.bot.operations.console import Console
from trunkline.bot.operations.printing import one_line, print_json, until_pipe_closes

_SHOWN = 160

Row = dict[str, str | None]


async def show(
    console: Console,
    file: Path | None,
    query: str,
    shelf: str | None,
    sessions: bool,
    limit: int,
    as_json: bool,
) -> None:
    opened = console.open(file, lambda it, _: (Knowledge(it), Chats(it), it.config.tables.bot.zone))
    async with opened as (knowledge, chats, zone):
        if sessions:
            rows: list[Row] = [
                {
                    "session": each.session,
                    "at": datetime.fromtimestamp(each.at, zone).isoformat("T", "seconds"),
                    "person": each.person,
                    "text": f"{each.question}\n\n{each.answer}".strip(),
                }
                for each in await chats.search(query, None, limit)
            ]
        else:
            rows = await _passages(knowledge, query, shelf, limit)
    with until_pipe_closes():
        for row in rows:
            if as_json:
                print_json(row)
            else:
                where = [row.get(key) for key in ("session", "at", "knowledge", "path", "section")]
                shown = [*filter(None, where), excerpt(row["text"] or "", query, _SHOWN)]
                print("  ".join(map(one_line, shown)))
    if not rows:
        print("Nothing was found.", file=sys.stderr)


async def _passages(knowledge: Knowledge, query: str, shelf: str | None, limit: int) -> list[Row]:
    names = list(knowledge.shelves)
    if not names:
        raise BadCommand("The config has no [knowledge.NAME]. For conversations, add --sessions.")
    if shelf is not None:
        if (name := shelf.strip().lower()) not in names:
            raise BadCommand(f"The config has no [knowledge.{shelf}]. {nearest(name, names)}")
        names = [name]
    return [
        {
            "knowledge": each.shelf.name,
            "path": each.path,
            "section": each.section,
            "url": each.link or None,
            "text": each.text,
        }
        for each in await knowledge.search(query, names, limit)
    ]
