"""Serves `/usage`: what a person has spent lately or, for an owner, the whole bot."""

from trunkline.bot.config.timing import read_since
from trunkline.bot.engine.private import is_read_by_others
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.usage import UsageReport
from trunkline.bot.services.budgets.ledger import Call
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services

MAX_DAYS = 31
"""A channel's messages wait for its commands, so a longer report is left to the CLI."""
_ROWS = 10
_BY = {
    **{name + end: name for name in ("channel", "model", "agent", "day") for end in ("", "s")},
    **dict.fromkeys(("person", "people", "user", "users"), "user"),
}
_AGES = {"week": "7d", "month": "30d"}
_USAGE = "[today|week|month] [by person|channel|model|agent|day]"
_NAMED = ("user", "channel")


def _read(words: list[str]) -> tuple[str, str]:
    """Tell what to sum by from how far to look back. In "3 days", "days" is part of the second."""
    by, age = "", list[str]()
    for word in words:
        if word in _BY and not (age and age[-1].isdigit()):
            by = by or _BY[word]
        else:
            age.append(word)
    return by, " ".join(age)


def feature(services: Services) -> Feature:
    report, zone, clock = UsageReport(services), services.config.tables.bot.zone, services.clock
    platforms = services.platforms

    async def usage(call: CommandCall) -> Said:
        origin, words = call.origin, [it for it in map(str.lower, call.words) if it != "by"]
        is_owner = await call.access.has(origin, "owner")
        sees_all = is_owner and not is_read_by_others(origin, platforms.get(origin.adapter))
        by, age = _read(words)
        by, age = by or ("channel" if sees_all else "model"), age or "week"
        try:
            since = read_since(_AGES.get(age, age), zone, now=clock())
        except BadCommand:  # its advice is for the CLI, which has no limit and no words for `by`
            raise BadCommand(f"I cannot read {age[:50]!r}. Use /usage {_USAGE}.") from None
        if since < clock() - (MAX_DAYS + 1) * 86400:
            raise BadCommand(f"I look back {MAX_DAYS} days here. `trunkline usage` goes further.")

        def counts(each: Call) -> bool:
            if not sees_all:
                return each.person == origin.person
            return call.access.counts_for(origin, each.channel.partition(":")[0])

        rows, total = await report.sums(by, since, only=counts)
        when = {"week": "in the last 7 days", "month": "in the last 30 days", "today": "today"}
        whose = "Everyone together has" if sees_all else "You have"
        period = f"in the last {age}" if age[0].isdigit() and "-" not in age else f"since {age}"
        lines = [f"{whose} spent {total.cost} {when.get(age, period)}."]
        shown = rows[-MAX_DAYS:] if by == "day" else rows[:_ROWS]
        lines += [f"{name}: {each.cost}" for name, each in shown]
        if len(rows) > len(shown):
            lines.append(f"And {len(rows) - len(shown)} more.")
        if is_owner and not sees_all:
            lines.append("Others can read this, so for everyone's, ask me in a direct chat.")
        return Said("\n".join(lines), names=[name for name, _ in shown if by in _NAMED])

    command = Command(
        name="usage",
        description="Show what was spent lately, and on what",
        run=usage,
        usage=_USAGE,
        secret=True,
        group="Spending",
        details="You see your own spending. An owner sees everyone's.",
        example="month by model",
    )
    return Feature(commands=[command])
