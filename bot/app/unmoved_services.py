"""Declares, for features that do not yet, what the services need of them. Transitional."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from trunkline.bot.config.load import Config
from trunkline.bot.features.feature import Feature
from trunkline.bot.services import sessions
from trunkline.bot.services.access import Program
from trunkline.bot.store.record import Erase, Record


def unmoved_in_services(config: Config, built: Mapping[str, Feature]) -> Iterator[Feature]:
    tables: Any = config.tables
    old: Any = sessions
    if "titles" not in built:
        yield Feature(records=[old.TITLES], session_labels={"title": old.TITLES})
    if "hooks" not in built:
        for name, it in tables.hooks.items():
            hook = Program(id=f"hook:{name}", role=it.role, table=f"hooks.{name}", to=it.to)
            yield Feature(programs=[replace(hook, budget=it.budget)])
    if "memory" not in built:
        memory = import_module("trunkline.bot.features.memory")

        def notes(stored: Any, person: str) -> Any:
            book = memory.Notebook(stored.record.key(stored.name), stored.data)
            others = [note for note in book.notes if note.person != person]
            count = len(book.notes) - len(others)
            return book.rewrite(others) if count else [], count

        kind: Any = tuple[memory.Note, ...]  # type: ignore[name-defined]
        yield Feature(
            records=[Record("notes/", kind, erase=Erase(remove=notes, counted_as="notes"))]
        )
    if "schedules" not in built:
        books = import_module("trunkline.bot.features.schedules.book")

        def schedules(stored: Any, person: str) -> Any:
            if stored.name != person:
                return [], 0
            book = books._read(person, stored.data)
            return book.rewrite([], time.time()), len(book.schedules)

        erase = Erase(remove=schedules, counted_as="schedules")
        yield Feature(
            records=[Record("schedules/", bytes, erase=erase)],
            on_result=old.tell_schedule,
            programs=[
                Program(id=f"schedule:{name}", role=it.role, table=f"schedules.{name}", to=it.to)
                for name, it in tables.schedules.items()
            ],
        )
