"""Sessions, events and results as JSON, the same on the command line and over HTTP."""

from dataclasses import asdict, fields
from datetime import datetime

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from trunkline.agents.events import Event
from trunkline.agents.log.entries import Responded
from trunkline.agents.result import Result
from trunkline.bot.engine.redaction import Redact, conceal_all
from trunkline.bot.operations.listing import Details, Pending, QueuedWork, Row


def record_view(record: Row | QueuedWork | Pending) -> dict[str, object]:
    values = ((each.name, getattr(record, each.name)) for each in fields(record))
    return {name: v.isoformat() if isinstance(v, datetime) else v for name, v in values}


def details_view(details: Details) -> dict[str, object]:
    return {
        **record_view(details.row),
        "queued": list(map(record_view, details.queued)),
        "pending": list(map(record_view, details.pending)),
    }


def event_view(session: str, event: Event, redact: Redact) -> JsonValue:
    found = asdict(event)
    if isinstance(event, Responded):
        del found["message"]["raw"]
    line = {"kind": event.kind, "session": session, **found}
    return conceal_all(to_jsonable_python(line), redact, json_key="arguments")


def result_view(session: str, key: str, result: Result | None, redact: Redact) -> dict[str, object]:
    usage = asdict(result.usage) if result else {"cost": None}
    return {
        "session": session,
        "key": key,
        "status": result.status if result else "pending",
        "text": redact(result.text) if result else "",
        "error": redact(result.reason) if result and result.status == "failed" else None,
        "cost_usd": usage.pop("cost"),
        "usage": usage or None,
        "pending": [ask.id for ask in result.pending] if result else [],
    }
