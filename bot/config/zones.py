"""Shows a moment in one of the time zones that the config or a person has named."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo


def zone_named(name: str) -> tzinfo:
    """Return the zone. UTC works even on a machine that has no database of zones."""
    return UTC if name == "UTC" else ZoneInfo(name)


def moment(at: float, zone: str) -> str:
    """Write a Unix time, as in `Thu 2026-12-31 09:00`."""
    return f"{datetime.fromtimestamp(at, zone_named(zone)):%a %Y-%m-%d %H:%M}"


def time_with_zone(at: float, zone: str) -> str:
    return f"{moment(at, zone)} ({zone})"
