"""Loads the templates, and gives them filters that escape, redact and word each value."""

import json
import time
from collections.abc import Callable
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import partial
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from trunkline.adapters.markdown.parser import cjk_emphasis
from trunkline.adapters.terminal.text import harmless
from trunkline.bot.config.tables import BotTable
from trunkline.bot.engine.redaction import Redact, conceal, read_arguments
from trunkline.bot.features.dashboard.chart import columns
from trunkline.bot.services.budgets.money import show

MAX_TEXT = 6000

_MAX_CELLS = 2000
"""A table's short rows are padded, so a little text can make a great many cells."""
_SPANS = ((86400, "d"), (3600, "h"), (60, "min"))


def environment(table: BotTable, redact: Redact) -> Environment:
    """Load the templates, and the filters for their values. Everything is escaped and redacted."""

    def clipped(text: str) -> str:
        """Redact a text and then shorten it, since a cut could leave half of a secret."""
        text = harmless(conceal(text, redact))
        left = len(text) - MAX_TEXT
        return text if left <= 0 else f"{text[:MAX_TEXT]}\n\n[… and {left:,} more characters]"

    templates = Environment(
        loader=PackageLoader("trunkline.bot.features.dashboard"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: clipped(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(link=_link, columns=columns, timezone=table.timezone)
    templates.filters.update(
        money=_money,
        count=_count,
        duration=_duration,
        relative=_relative,
        exact=_exact,
        moment=partial(_moment, table.zone),
        arguments=_arguments,
        markdown=partial(_markdown, _parser(), clipped),
    )
    return templates


def _link(page: str, /, **query: object) -> str:
    asked = urlencode({key: value for key, value in query.items() if value}, safe=":@/")
    return f"./{page}?{asked}" if asked else f"./{page}"


def _parser() -> MarkdownIt:
    """Parse no HTML, links or images, so that a model can load nothing and disguise no address."""
    parser = MarkdownIt("js-default", {"breaks": True}).use(cjk_emphasis)
    return parser.disable(["link", "image", "autolink", "reference"])


def _markdown(parser: MarkdownIt, clipped: Callable[[str], str], text: str) -> Markup:
    text = clipped(text)
    lines = text.split("\n")
    if len(lines) * max(line.count("|") for line in lines) > _MAX_CELLS:
        return Markup('<p class="plain">{}</p>').format(text)
    tokens = parser.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which our own policy forbids
        if token.type == "table_open":
            token.attrs["tabindex"] = "0"  # it may scroll
        if token.type == "fence":
            token.info = ""  # it would become a class
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _arguments(text: str) -> list[tuple[str, str]]:
    """List a call's arguments by name, or as they were written if they are no JSON object."""
    value = read_arguments(text) if len(text) <= MAX_TEXT else None
    if not isinstance(value, dict):
        return [("", text)] if text.strip() else []
    return [
        (name, each if isinstance(each, str) else json.dumps(each, ensure_ascii=False))
        for name, each in value.items()
    ]


def _money(dollars: Decimal | None) -> str:
    return show(round(dollars, 2) if dollars and dollars >= Decimal("0.01") else dollars)


def _count(number: int) -> str:
    if number >= 10**6:
        return f"{number / 10**6:,.1f}M"
    return f"{number:,}"


def _duration(seconds: float) -> str:
    if seconds >= 120:
        size, unit = next(span for span in _SPANS if seconds >= 2 * span[0])
        return f"{seconds / size:,.0f} {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def _moment(zone: tzinfo, at: float | datetime) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at, zone)


def _exact(at: datetime) -> str:
    year = "" if at.year == datetime.now(at.tzinfo).year else f" {at.year}"
    return f"{at.day} {at:%b}{year}, {at:%H:%M %Z}"


def _relative(at: datetime) -> str:
    ahead = at.timestamp() - time.time()
    for size, unit in _SPANS:
        if count := int(abs(ahead) // size):
            return f"in {count} {unit}" if ahead > 0 else f"{count} {unit} ago"
    return "within a minute" if ahead > 1 else "just now"
