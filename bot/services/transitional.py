"""Lets a record stand in for its prefix, until every user has switched."""

from typing import TypeVar

from trunkline.bot.store.record import Record

T = TypeVar("T")


class Both(Record[T]):
    def __add__(self, name: str) -> str:
        return self.key(name)

    def __str__(self) -> str:
        return self.prefix
