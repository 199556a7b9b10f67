"""`/access` and `/audit`."""

from contextlib import aclosing
from datetime import datetime

from trunkline.bindings.delivery import parse_person, person_id
from trunkline.bot.commands.registry import Command, Invocation
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.job import STOP
from trunkline.bot.oversight.access import GRANTS, Grant, program_roles
from trunkline.bot.oversight.audit import audit_trail, audited
from trunkline.bot.store.writes import Drop, Expect, Put, Signal
from trunkline.bot.work import WORK

_USAGE = "Use /access grant @person member|admin, /access revoke @person or /access block @person."
_AUDIT_ROWS = 100
_NOW: dict[Grant | None, str] = {
    "member": "is now a member",
    "admin": "is now an admin",
    "blocked": "is now blocked",
    None: "now has only what the config or the platform gives",
}


def find_person(call: Invocation, typed: str) -> str | None:
    """A mention, an ID such as slack:U01, or a program: `api`, `hook:NAME` or `schedule:NAME`."""
    programs = {name.lower(): name for name in program_roles(call.parts.config.tables)}
    if typed.lower() in programs:
        return programs[typed.lower()]
    platforms, here = call.parts.platforms, call.origin.adapter
    if here in platforms and (user := platforms[here].adapter.mentioned_user(typed)):
        return person_id(here, user)
    adapter, _, user = typed.partition(":")
    known = adapter.lower() in (*platforms, *call.parts.config.adapters)
    return parse_person(typed) if known and user and " " not in user else None


async def _access(call: Invocation) -> str:
    words = call.words
    match [word.lower() for word in words]:
        case [] | ["list"]:
            return await _list(call)
        case ["grant", _, *_, "member"]:
            return await _change(call, " ".join(words[1:-1]), "member")
        case ["grant", _, *_, "admin"]:
            return await _change(call, " ".join(words[1:-1]), "admin")
        case ["grant", *_, "owner"]:
            raise BadCommand("Owners are named in the config, under access.owners.")
        case ["revoke", _, *_]:
            return await _change(call, " ".join(words[1:]), None)
        case ["block", _, *_]:
            return await _change(call, " ".join(words[1:]), "blocked")
    raise BadCommand(_USAGE)


async def _list(call: Invocation) -> str:
    parts = call.parts
    lines = [f"{owner}: owner, by the config" for owner in sorted(parts.access.owners)]
    lines += [f"{person}: {grant}" for person, grant in (await parts.access.grants()).items()]
    for name, settings in parts.config.adapters.items():
        default = "the workspace's full members" if settings.platform == "slack" else "nobody"
        allowed = default if settings.allow is None else ", ".join(settings.allow) or "nobody"
        lines.append(f"{name} allows {allowed}")
    return "\n".join(lines) or "Nobody has been given access."


async def _change(call: Invocation, typed: str, grant: Grant | None) -> str:
    access, person = call.parts.access, find_person(call, typed)
    if person is None:
        raise BadCommand(
            f"I cannot tell who {typed} is. Mention them, or give the ID that /whoami shows them."
        )
    if person in program_roles(call.parts.config.tables):
        kind, _, name = person.partition(":")
        table = f"[{kind}s.{name}]" if name else "[http]"
        raise BadCommand(
            f"{person} has the role that {table} gives it in the config, and that cannot be "
            f"changed from chat. To stop it spending at once, use /budget {person} 0."
        )
    if await access.is_owner(person):
        raise Refused(f"{person} is an owner, and that cannot be changed from chat.")
    before = await access.grant(person)
    if grant is None and before is None:
        raise BadCommand(
            f"{person} has no grant to revoke. If the config or the workspace lets them in, "
            "use /access block."
        )
    lowered = grant == "blocked" or (grant != "admin" and before not in (None, "blocked", grant))
    call.job.add(
        *(await _stop_turns_of(call, person) if lowered else ()),
        Expect(GRANTS + person, before.encode() if before else None),
        Put(GRANTS + person, grant.encode()) if grant else Drop(GRANTS + person),
        audited(call.origin, "access", person, before, grant),
    )
    return await call.signed(f"{person} {_NOW[grant]}.")


async def _stop_turns_of(call: Invocation, person: str) -> list[Signal]:
    """What waits is judged when it starts. What has started would keep the rights that it had."""
    return [
        Signal(each.item.conversation, STOP, before=each.number + 1 if each.item.gate else 0)
        for each in await call.parts.store.queued(None)
        if each.held and each.item.queue == "turn"
        if WORK.decode(each.item.body).origin.person == person
    ]


async def _audit(call: Invocation) -> str:
    typed = call.arguments or "20"
    if not (
        typed.isascii() and typed.isdigit() and len(typed) < 4 and 0 < int(typed) <= _AUDIT_ROWS
    ):
        raise BadCommand(f"Give a number of rows from 1 to {_AUDIT_ROWS}, as in /audit 50.")
    zone, lines = call.parts.config.tables.bot.zone, []
    async with aclosing(audit_trail(call.parts.store)) as trail:
        async for row in trail:
            when = f"{datetime.fromtimestamp(row.at, zone):%Y-%m-%d %H:%M}"
            lines.append(f"{when} {row.describe()}")
            if len(lines) == int(typed):
                break
    return "\n".join(reversed(lines)) or "The audit trail is empty."


COMMANDS = (
    Command(
        name="access",
        description="List, grant, revoke or block access",
        usage="[grant @person member|admin] [revoke|block @person]",
        run=_access,
        role="owner",
        shows=True,
    ),
    Command(
        name="audit",
        description="Show the newest changes and refusals",
        usage="[ROWS]",
        run=_audit,
        role="owner",
        secret=True,
    ),
)
