"""From a request's body to what is stored of it. Pure."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qs

from trunkline.bot.engine.posts import digest
from trunkline.bot.features.hooks.formats import alertmanager, github, plain
from trunkline.bot.features.hooks.formats.report import BadPayload, Report
from trunkline.bot.features.hooks.notification import Notification
from trunkline.bot.features.hooks.settings import HookSettings

MAX_PAYLOAD = 12_000
"""Characters that the agent reads, so that a large notification costs little more than a small."""
MAX_DEPTH = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    hook: str
    settings: HookSettings
    body: bytes
    headers: Mapping[str, str]
    query: Mapping[str, str]


def read(request: Request, redact: Callable[[str], str]) -> Notification:
    report, to = _report(request, redact), request.settings.to
    payload = json.dumps(report.payload, ensure_ascii=False)
    if (over := len(payload) - MAX_PAYLOAD) > 0:
        payload = f"{payload[:MAX_PAYLOAD]}\n[{over:,} more characters were left out.]"
    return Notification(
        hook=request.hook,
        to=to,
        title=report.heading,
        summary=report.markdown(),
        payload=payload,
        occasion=report.occasion,
        group=None if report.group is None else digest(to, report.group),
        identity=digest(report.identity),
        repeats_for=report.repeats_for,
    )


def _report(request: Request, redact: Callable[[str], str]) -> Report:
    payload, header = _clean(_parse(request.body), redact), request.headers.get
    match request.settings.format:
        case "alertmanager":
            return alertmanager.read(payload)
        case "github":
            event = _storable(header("X-GitHub-Event", ""))
            return github.read(payload, event, header("X-GitHub-Delivery", ""))
        case "json":
            key, group = header("Idempotency-Key", ""), request.query.get("group", "")
            return plain.read(payload, request.hook, key, group)


def _parse(body: bytes) -> object:
    text = body.decode("utf-8-sig", "replace")
    if text.startswith("payload="):  # a form, which is what GitHub sends unless told otherwise
        text = parse_qs(text, keep_blank_values=True)["payload"][0]
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise BadPayload(f"The body is not JSON. {error}.") from None
    except (RecursionError, ValueError):
        raise BadPayload("The body is nested too deeply, or has a far too long number.") from None


def _clean(value: object, redact: Callable[[str], str], depth: int = 0) -> object:
    """Secrets go first: once a text is escaped or cut short, they can no longer be found."""
    if depth > MAX_DEPTH:
        raise BadPayload(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels.")
    match value:
        case str():
            return redact(_storable(value))
        case list():
            return [_clean(each, redact, depth + 1) for each in value]
        case dict():
            return {_clean(k, redact): _clean(v, redact, depth + 1) for k, v in value.items()}
    return value


def _storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
