"""`/schedule`."""

import re

from trunkline.bot.errors import BadCommand
from trunkline.bot.features.schedules import changes
from trunkline.bot.features.schedules.timing import read_timing
from trunkline.bot.services.commands import QUOTES, Command, CommandCall

_USAGE = (
    'Use /schedule add "0 9 * * 1-5" PROMPT, /schedule add "2030-01-31 09:00" PROMPT, '
    "/schedule list, /schedule remove ID or /schedule resume ID. "
    "Put --tz Europe/Berlin before the prompt for another time zone."
)
_ZONE = r"(?:--|[\u2013\u2014])(?:tz|timezone)[=\s]+(\S+)\s*"
_WHEN = (
    rf"[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]"
    r"|(@\w+|\d{4}-\S+\s+\d\S*|(?:[\d*]\S*\s+){3}\S+\s+\S+)"  # with the quotes left out
)
_ADD = re.compile(rf"\S+\s+(?:{_ZONE})?(?:{_WHEN})\s*(?:{_ZONE})?(.*)", re.I | re.S)


async def _schedule(call: CommandCall) -> str:
    parts, origin = call.parts, call.origin
    match [word.lower().strip(".,") for word in call.words]:
        case [] | ["list"]:
            lines = [changes.line(each, origin) for each in await changes.visible(parts, origin)]
            return "\n".join(lines) or f"Nothing is scheduled here. {_USAGE}"
        case ["add", *_] if found := _ADD.fullmatch(call.arguments):
            before, quoted, bare, after, prompt = found.groups("")
            return await _add(call, quoted or bare, (before or after).strip(QUOTES), prompt)
        case ["remove" | "delete", id]:
            call.job.add(*await changes.remove(parts, origin, id))
            return await call.signed(f"Removed schedule {id}.")
        case ["resume", id]:
            call.job.add(*await changes.resume(parts, origin, id))
            return await call.signed(f"Resumed schedule {id}.")
    raise BadCommand(_USAGE)


async def _add(call: CommandCall, when: str, zone: str, prompt: str) -> str:
    parts, origin = call.parts, call.origin
    if re.search(rf"\s{_ZONE}$", prompt[-100:], re.I):
        raise BadCommand("Put --tz and its zone before the prompt.")
    timing = read_timing(when, await changes.zone_of(parts, zone))
    new = await changes.draft(parts, origin, timing, prompt, key=origin.key)
    call.job.add(*await changes.add(parts, new))
    return await call.signed(f"Added schedule {new.id}: {new.describe()}.")


COMMANDS = (
    Command(
        name="schedule",
        description="List, add or remove prompts that run at set times",
        usage="[add 'CRON' [--tz ZONE] PROMPT] [remove|resume ID]",
        run=_schedule,
        shows=True,
    ),
)
