"""Any JSON at all."""

import json

from trunkline.bot.engine.work import WEEK
from trunkline.bot.features.hooks.formats.report import Report, text_at

RETRY_SECONDS = 600
"""With no key, an equal body is a retry only for so long. Tomorrow's "backup failed" is news."""

_TITLES = ("title", "summary", "subject", "message", "text")
_FITS_A_TITLE = 150


def read(payload: object, hook: str, key: str, group: str) -> Report:
    fields = payload if isinstance(payload, dict) else {"": payload}
    named = next((k for k in _TITLES if 0 < len(text_at(fields, k).strip()) <= _FITS_A_TITLE), None)
    return Report(
        title=text_at(fields, named) if named else f"A notification for {hook}",
        lines=[_line(name, value) for name, value in fields.items() if name != named],
        payload=payload,
        identity=("key", key) if key else ("body", payload),
        repeats_for=WEEK if key else RETRY_SECONDS,
        group=group or None,
    )


def _line(name: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{name}: {text}" if name else text
