"""`/access` and `/audit`."""

from contextlib import aclosing, suppress
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from trunkline.bindings.delivery import parse_person, person_id
from trunkline.bindings.errors import Unavailable
from trunkline.bot.engine.job import STOP
from trunkline.bot.engine.work import WORK
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.access import GRANTS, WITH_ARTICLE, Grant, program_roles, stand_in
from trunkline.bot.services.audit import audit_trail, audited
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.store.writes import Drop, Expect, Put, Signal

_USAGE = "Use /access grant @person member|admin, /access revoke @person or /access block @person."
_AUDIT_ROWS = 100
_UNGRANTED = "now has only what the config or the platform gives"


def find_person(call: CommandCall, typed: str) -> str | None:
    """A mention, an ID such as slack:U01, or a program: `api`, `hook:NAME` or `schedule:NAME`."""
    programs = {name.lower(): name for name in program_roles(call.parts.config.tables)}
    if typed.lower() in programs:
        return programs[typed.lower()]
    platforms, here = call.parts.platforms, call.origin.adapter
    if here in platforms and (user := platforms[here].adapter.mentioned_user(typed)):
        return person_id(here, user)
    adapter, _, user = typed.partition(":")
    adapters = call.parts.config.adapters
    known = adapter.lower() in (*platforms, *adapters)
    return parse_person(typed, adapters) if known and user and " " not in user else None


async def _access(call: CommandCall) -> str:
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


async def _list(call: CommandCall) -> str:
    parts = call.parts
    people = [(owner, "owner, by the config") for owner in sorted(parts.access.owners)]
    people += (await parts.access.grants()).items()
    may_see = partial(parts.access.counts_for, call.origin)
    lines = [f"{person}: {role}" for person, role in people if may_see(person.partition(":")[0])]
    for name in filter(may_see, parts.config.adapters):
        settings = parts.config.adapters[name]
        default = "the workspace's full members" if settings.platform == "slack" else "nobody"
        allowed = default if settings.allow is None else ", ".join(settings.allow) or "nobody"
        lines.append(f"{name} allows {allowed}")
    return "\n".join(lines) or "Nobody has been given access."


async def _change(call: CommandCall, typed: str, grant: Grant | None) -> str:
    access, person = call.parts.access, find_person(call, typed)
    if person is None:
        raise BadCommand(
            f"I cannot tell who {typed} is. Mention them, or give the ID that /whoami shows them."
        )
    adapter = person.partition(":")[0]
    await access.require_owner_of(call.origin, adapter, f"change the access of {person}")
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
    outcome = await _outcome(call, person, grant)
    lowered = grant == "blocked" or (grant != "admin" and before not in (None, "blocked", grant))
    call.job.add(
        *(await _stop_turns_of(call, person) if lowered else ()),
        Expect(GRANTS + person, before.encode() if before else None),
        Put(GRANTS + person, grant.encode()) if grant else Drop(GRANTS + person),
        audited(call.origin, "access", person, before, grant),
    )
    return await call.signed(f"{person} {outcome}")


async def _outcome(call: CommandCall, person: str, grant: Grant | None) -> str:
    """The role that will be in force. A grant only adds to what the config and platform give."""
    if grant == "blocked":
        return "is now blocked."
    there = stand_in(person, beside=call.origin)
    platform, found = call.parts.platforms.get(there.adapter), None
    with suppress(Unavailable):  # the change must not wait for the platform
        found = await call.parts.access.role_under(grant, there) if platform else None
    if not (platform and found):
        least = f"is now at least {WITH_ARTICLE[grant]}" if grant else _UNGRANTED
        return f"{least}. I could not ask {there.adapter} which role it gives them."
    role, why = found
    if grant is None:
        text = f"{_UNGRANTED}: they are {WITH_ARTICLE[role] if role else 'not let in'}, as {why}."
    elif role and role != grant:
        text = (
            f"is still {WITH_ARTICLE[role]}, as {why}. The grant is stored, but a grant cannot "
            f"lower a role: change that on {there.adapter}, or use /access block."
        )
    else:
        text = f"is now {WITH_ARTICLE[grant]}."
    if role != "admin" and not platform.adapter.traits.workspace and platform.allow:
        text += " A group in the config's allow list may give them more there."
    return text


async def _stop_turns_of(call: CommandCall, person: str) -> list[Signal]:
    """What waits is judged when it starts. What has started would keep the rights that it had."""
    signals = []
    for each in await call.parts.store.queued(None):
        item, runs = each.item, each.held and each.item.queue == "turn"
        with suppress(ValidationError):  # another version's item must not keep a block from holding
            if runs and WORK.decode(item.body).origin.person == person:
                before = each.number + 1 if item.gate else 0
                signals.append(Signal(item.conversation, STOP, before=before))
    return signals


async def _audit(call: CommandCall) -> str:
    await call.parts.access.require_owner_of(call.origin, None, "read the audit trail")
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
