"""Reads the times and zones that people write, and finds when a schedule or a timer is next due."""

import math
import re
import time
from datetime import UTC, date, datetime, tzinfo
from itertools import pairwise
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

from trunkline.bindings.errors import nearest
from trunkline.bindings.values import value_class
from trunkline.bot.config.zones import time_with_zone, zone_named
from trunkline.bot.errors import BadCommand

if TYPE_CHECKING:
    from cronsim import CronSim

MIN_MINUTES = 5

_MAX_LENGTH = 200
_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d)[ T](\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:?\d\d)?", re.I
)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORMS = (
    'Write five cron fields (minute, hour, day, month, weekday), such as "0 9 * * 1-5", or one '
    'date and time, such as "2030-01-31 09:00".'
)


class BadTiming(BadCommand, ValueError):
    """A time or a zone cannot be used. As a `ValueError`, it is a mistake in a config too."""


@value_class(kw_only=True)
class Timing:
    """Says when a schedule runs: by a cron expression, or else at one moment."""

    zone: str
    cron: str = ""
    at: float = 0

    def after(self, moment: float) -> float | None:
        """Return the first time that is later than `moment`, if there is one."""
        if not self.cron:
            return self.at if self.at > moment else None
        # In an hour that the clocks repeat, cronsim can give a time from the first pass.
        times = (each.timestamp() for each in self._times(moment))
        return next((each for each in times if each > moment), None)

    def describe(self) -> str:
        if not self.cron:
            return f"once, on {time_with_zone(self.at, self.zone)}"
        words = self._times(0).explain()
        return f"{words[0].lower()}{words[1:]} ({self.zone})"

    def _times(self, moment: float) -> "CronSim":
        return _cron(self.cron, datetime.fromtimestamp(moment, zone_named(self.zone)))


def read_zone(name: str) -> str:
    """Return a zone's name in its proper spelling. This reads the disk."""
    if name.strip().upper() == "UTC":
        return "UTC"
    zones = {zone.lower(): zone for zone in available_timezones()}
    if found := zones.get("_".join(name.lower().split())):
        return found
    raise BadTiming(f"There is no such time zone. {nearest(name, zones.values())}")


def read_timing(text: str, zone: str) -> Timing:
    text = " ".join(text.split())
    moment = _MOMENT.fullmatch(text)
    if not moment:
        return Timing(zone=zone, cron=read_cron(text))
    day, hour, rest, offset = moment.groups("")
    try:
        at = datetime.fromisoformat(f"{day} {hour:0>2}{rest}{offset.upper()}")
        at = at if offset else at.replace(tzinfo=zone_named(zone))
        time_with_zone(at.timestamp(), zone)  # near the year 1 or 9999, it may be out of range
    except (ValueError, OverflowError):
        raise BadTiming(f"There is no such date and time as {text}.") from None
    return Timing(zone=zone, at=at.timestamp())


def read_cron(text: str, *, min_minutes: int = MIN_MINUTES) -> str:
    """Check a cron expression, and return it as five fields. Phones turn hyphens into dashes."""
    fields = re.sub("[\u2010-\u2015]", "-", _SHORTHANDS.get(text.strip().lower(), text)).split()
    if len(fields) != 5 or len(text) > _MAX_LENGTH:
        raise BadTiming(f"That is not a time that I can read. {_FORMS}")
    cron = " ".join(fields)
    times = _cron(cron, datetime.now(UTC))
    minutes = sorted(hour * 60 + minute for hour in times.hours for minute in times.minutes)
    if any(b - a < min_minutes for a, b in pairwise([*minutes, minutes[0] + 24 * 60])):
        raise BadTiming(f"A schedule's times must be at least {min_minutes} minutes apart.")
    if next(times, None) is None:
        raise BadTiming(f'No day fits "{cron}".')
    return cron


def read_until(typed: str | None, zone: tzinfo, flag: str = "--until") -> float:
    """Read the end of a period as a Unix time. What begins then is left out."""
    return read_since(typed, zone, flag) or math.inf


def read_since(typed: str | None, zone: tzinfo, flag: str = "--since", now: float = 0) -> float:
    """Read a typed date or age as a Unix time."""
    now = now or time.time()
    text = (typed or "all").strip().lower()
    if text == "all":
        return 0
    if age := re.fullmatch(r"([0-9]{1,6}) ?([mhdw])(?:in|inute|our|ay|eek)?s?", text):
        return now - int(age[1]) * _UNITS[age[2]]
    if text in ("today", "yesterday"):
        day = datetime.fromtimestamp(now, zone).toordinal() - (text == "yesterday")
        text = date.fromordinal(day).isoformat()
    try:
        moment = datetime.fromisoformat(text.upper())
        return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        raise BadCommand(
            f"{flag} cannot read {typed!r}. Write a date such as 2026-12-01, today, all, or an "
            "age such as 12h, 7d or 2w."
        ) from None


def _cron(cron: str, start: datetime) -> "CronSim":
    from cronsim import CronSim, CronSimError  # most bots have no schedule

    try:
        return CronSim(cron, start)
    except CronSimError as error:
        raise BadTiming(f'{error} in "{cron}". {_FORMS}') from None
    except (TypeError, ValueError, AssertionError):  # as for "1#2/3", which it only half reads
        raise BadTiming(f'"{cron}" cannot be read. {_FORMS}') from None
