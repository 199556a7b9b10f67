"""Reads the conditions that filter a list of sessions, such as `status = idle`."""

import fnmatch
import operator
import re
from collections.abc import Callable
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any, get_args

from trunkline.bindings.errors import nearest
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.sessions import SessionStatus

MAX_FILTER = 1000
UNKNOWN = "unknown"

_TEXTS = ("id", "status", "agent", "model", "title")
_NUMBERS = ("revision", "tokens", "cost")
_FIELDS = (*_TEXTS, *_NUMBERS, "updated")
_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SHAPE = re.compile(r"(\w+)\b\s*([=!<>~]+|like\b)\s*(.*)", re.IGNORECASE | re.DOTALL)
_SECOND = re.compile(rf"(?:,|\s(?:and|or)\s)\s*(?:{'|'.join(_FIELDS)})\s*(?:[=!<>]|like\b)")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_AS_GLOB = str.maketrans({"%": "*", "_": "?", "?": "[?]", "[": "[[]"})


def read_filter(typed: str, zone: tzinfo) -> Callable[[object], bool]:
    """Read a condition as a test of a session's row. A time that names no zone is in `zone`."""
    if len(typed) > MAX_FILTER:
        raise BadCommand(f"A filter may have {MAX_FILTER:,} characters.")
    try:
        field, sign, value = _split(typed.strip().casefold())
        test = _test(field, sign, value, zone)
    except BadCommand as error:
        raise BadCommand(f"The filter {typed!r} cannot be used. {error}") from None
    return lambda row: test(getattr(row, field))


def _split(text: str) -> tuple[str, str, str]:
    found = _SHAPE.fullmatch(text)
    if not found or found[2] not in (*_COMPARE, "like"):
        raise BadCommand(
            'Write a field, one of = != < <= > >= like, and a value, as in "status = idle".'
        )
    field, sign, value = found.groups()
    if field not in _FIELDS:
        raise BadCommand(f"There is no field {field}. {nearest(field, _FIELDS)}")
    if not value:
        raise BadCommand(f'Put a value after {sign}. An empty one is written "".')
    if value[:1] + value[1:][-1:] in _QUOTES and value[0] not in value[1:-1]:
        return field, sign, value[1:-1]
    if _SECOND.search(value):
        raise BadCommand("Give each condition a filter of its own. A session must pass them all.")
    return field, sign, value


def _test(field: str, sign: str, value: str, zone: tzinfo) -> Callable[[Any], bool]:
    if sign == "like":
        # fnmatch's patterns do not backtrack, however many wildcards they have.
        glob = (value if set(value) & set("%_*") else f"%{value}%").translate(_AS_GLOB)
        pattern = re.compile(fnmatch.translate(glob))
        return lambda found: bool(pattern.match(_as_text(found)))
    compare = _COMPARE[sign]
    if field == "updated":
        return _time_test(compare, value, zone)
    if field in _NUMBERS:
        return _number_test(compare, value)
    if field == "status" and value not in get_args(SessionStatus):
        raise BadCommand(f"There is no status {value}. {nearest(value, get_args(SessionStatus))}")
    return lambda found: compare(found.casefold(), value)


def _as_text(found: object) -> str:
    if isinstance(found, datetime):
        found = found.isoformat()
    return UNKNOWN if found is None else str(found).casefold()


def _number_test(compare: Callable[[Any, Any], bool], value: str) -> Callable[[Any], bool]:
    if value in (UNKNOWN, "null") and compare in (operator.eq, operator.ne):
        return lambda found: compare(found, None)
    if not re.fullmatch(r"\$?-?([0-9]+\.?[0-9]*|\.[0-9]+)", value):
        raise BadCommand(f"Write a number with no comma, such as 2 or 0.50, or `= {UNKNOWN}`.")
    number = Decimal(value.removeprefix("$"))
    return lambda found: compare is operator.ne if found is None else compare(found, number)


def _time_test(
    compare: Callable[[Any, Any], bool], value: str, zone: tzinfo
) -> Callable[[Any], bool]:
    """Compare with a time, or with a date, which stands for its whole day."""
    try:
        if len(value) <= len("2026-12-01"):
            day = datetime.now(zone).date() if value == "today" else date.fromisoformat(value)
            return lambda found: compare(found.date(), day)
        moment = datetime.fromisoformat(value.upper())
        seconds = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise BadCommand("Write today, or a time such as 2026-12-01 or 2026-12-01T09:30.") from None
    return lambda found: compare(found.timestamp(), seconds)
