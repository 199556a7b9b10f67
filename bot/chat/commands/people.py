"""Serves `/access` and `/audit`."""

import re
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from trunkline.adapters.platforms import parse_person, platform_info, written_id
from trunkline.bindings.delivery import adapter_of, person_id
from trunkline.bindings.errors import Unavailable
from trunkline.bot.engine.job import STOP
from trunkline.bot.engine.posts import plain, with_names
from trunkline.bot.engine.private import is_read_by_others, privately
from trunkline.bot.engine.work import Origin, Work
from trunkline.bot.errors import BadCommand, Refused
from trunkline.bot.services.access import GRANTS, WITH_ARTICLE, Grant
from trunkline.bot.services.audit import audit_trail, audited
from trunkline.bot.services.commands import Command, CommandCall, Said
from trunkline.bot.services.services import Services
from trunkline.bot.store.writes import Signal

_USAGE = "Use /access grant @person member|admin, /access revoke @person or /access block @person."
_GROUP = "For owners"
_AUDIT_ROWS = 100
_UNGRANTED = "no longer has a role from /access"


class People:
    """Works out whom a command names."""

    def __init__(self, services: Services) -> None:
        self._access = services.access
        self._adapters = services.config.adapters
        self._platforms = services.platforms

    def find(self, origin: Origin, typed: str) -> str | None:
        """Read a mention, a person's ID or a program's."""
        programs = {name.lower(): name for name in self._access.programs}
        if typed.lower() in programs:
            return programs[typed.lower()]
        here = self._platforms.get(origin.adapter)
        if here and (user := here.adapter.mentioned_user(typed)):
            return person_id(origin.adapter, user)
        adapter, _, user = typed.partition(":")
        known = adapter.lower() in (*self._platforms, *self._adapters)
        return parse_person(typed, self._adapters) if known and user and " " not in user else None


class AccessCommands:
    def __init__(self, services: Services) -> None:
        self._config = services.config
        self._names = services.names
        self._people = People(services)
        self._platforms = services.platforms
        self._store = services.store
        self.commands = (
            Command(
                name="access",
                description="Show or change who may use me",
                usage="[grant @person member|admin] [revoke|block @person]",
                run=self._access,
                role="owner",
                shows=True,
                group=_GROUP,
                details=(
                    "A member can talk to me. An admin can also approve actions and change a "
                    "channel's settings. `revoke` takes back what `grant` or `block` did, and "
                    "`block` shuts someone out whatever else lets them in."
                ),
                example="grant @ann admin",
            ),
            Command(
                name="audit",
                description="Show the newest changes and refusals",
                usage="[ROWS]",
                run=self._audit,
                role="owner",
                secret=True,
                group=_GROUP,
                example="50",
            ),
        )

    async def _access(self, call: CommandCall) -> Said:
        words = call.words
        match [word.lower() for word in words]:
            case [] | ["list"]:
                return await self._list(call)
            case ["grant", _, *_, "member" | "admin" as role]:
                return await self._change(call, " ".join(words[1:-1]), role)
            case ["grant", *_, "owner"]:
                raise BadCommand("Owners are named in the config, under access.owners.")
            case ["revoke", _, *_]:
                return await self._change(call, " ".join(words[1:]), None)
            case ["block", _, *_]:
                return await self._change(call, " ".join(words[1:]), "blocked")
        raise BadCommand(_USAGE)

    async def _list(self, call: CommandCall) -> Said:
        people = [(owner, "owner, by the config") for owner in sorted(call.access.owners)]
        for person, grant in (await call.access.grants()).items():
            to_copy = f" (ID {written_id(person)})" if call.origin.place else ""
            people.append((person, grant + to_copy))
        may_see = partial(call.access.counts_for, call.origin)
        lines = [f"{person}: {role}" for person, role in people if may_see(adapter_of(person))]
        for name in filter(may_see, self._config.adapters):
            settings = self._config.adapters[name]
            default = platform_info(settings.platform).allowed_by_default
            listed = (_as_id(name, each) for each in settings.allow or ())
            allowed = default if settings.allow is None else ", ".join(listed) or "nobody"
            lines.append(f"On {name}, the config lets in {allowed}.")
        text = "\n".join(lines) or "Nobody has been given access."
        return Said(text, names=self._names.ids_in(text))

    async def _change(self, call: CommandCall, typed: str, grant: Grant | None) -> Said:
        access, person = call.access, self._people.find(call.origin, typed)
        if person is None:
            raise BadCommand(
                f"I cannot tell who {typed} is. "
                "Mention them, or give the ID that /whoami shows them."
            )
        adapter = adapter_of(person)
        await access.require_owner_of(call.origin, adapter, f"change the access of {person}")
        if program := access.programs.get(person):
            given = f"[{program.table}] gives it in the config" if program.table else "its code has"
            raise BadCommand(
                f"{person} has the role that {given}, and that cannot be changed from chat. "
                f"To stop it spending at once, use /budget {person} 0."
            )
        if await access.is_owner(person):
            raise Refused(f"{person} is an owner, and that cannot be changed from chat.")
        stored = await GRANTS.read(self._store, person)
        before = stored.value
        if grant is None and before is None:
            raise BadCommand(
                f"{person} was given nothing with /access, so there is nothing to revoke. "
                "To shut them out, use /access block."
            )
        outcome = await self._outcome(call, person, grant)
        loses_grant = grant != "admin" and before not in (None, "blocked", grant)
        call.job.add(
            *(await self._stop_turns_of(person) if loses_grant or grant == "blocked" else ()),
            *(stored.put(grant) if grant else stored.drop()),
            audited(call.origin, "access", person, before, grant),
        )
        if adapter == call.origin.adapter and (place := call.origin.place) and not place.direct:
            self._names.meet(replace(call.origin, person=person, name=""))
        return Said(await call.signed(f"{person} {outcome}"), names=[person])

    async def _outcome(self, call: CommandCall, person: str, grant: Grant | None) -> str:
        """Say which role will be in force. A grant only adds to the config's and the platform's."""
        if grant == "blocked":
            return "is now blocked."
        adapter = adapter_of(person)
        platform, found = self._platforms.get(adapter), None
        with suppress(Unavailable):  # the change must not wait for the platform
            found = await call.access.role_with_grant(person, grant, beside=call.origin)
        if not (platform and found):
            least = f"is now at least {WITH_ARTICLE[grant]}" if grant else _UNGRANTED
            return f"{least}. I could not ask {adapter} which role it gives them."
        role, why = found
        if grant is None:
            standing = WITH_ARTICLE[role] if role else "not let in"
            text = f"{_UNGRANTED}: they are {standing}, as {why}."
        elif role and role != grant:
            text = (
                f"is still {WITH_ARTICLE[role]}, as {why}. I have noted the grant, but it cannot "
                f"lower a role. Change that on {adapter}, or use /access block."
            )
        else:
            text = f"is now {WITH_ARTICLE[grant]}."
        may_give_more = role != "admin" if call.access.platform_admins else role is None
        if may_give_more and not platform.adapter.traits.workspace and platform.allow:
            text += " A group in the config's allow list may give them more there."
        return text

    async def _stop_turns_of(self, person: str) -> list[Signal]:
        """Stop their running turns, which would keep their old rights. Later ones are checked."""
        signals = []
        for each in await self._store.queued(None):
            item, runs = each.item, each.held and each.item.queue == "turn"
            with suppress(ValueError):  # an unreadable item must not keep a block from holding
                if runs and Work.decode(item.body).origin.person == person:
                    before = each.number + 1 if item.gate else 0
                    signals.append(Signal(item.conversation, STOP, before=before))
        return signals

    async def _audit(self, call: CommandCall) -> Said:
        await call.access.require_owner_of(call.origin, None, "read the audit trail")
        typed = call.arguments or "20"
        if not (re.fullmatch("[0-9]{1,3}", typed) and 0 < int(typed) <= _AUDIT_ROWS):
            raise BadCommand(f"Give a number of rows from 1 to {_AUDIT_ROWS}, as in /audit 50.")
        zone, lines = self._config.tables.bot.zone, []
        async with aclosing(audit_trail(self._store)) as trail:
            async for row in trail:
                when = f"{datetime.fromtimestamp(row.at, zone):%Y-%m-%d %H:%M}"
                lines.append(f"{when} {row.sentence()}")
                if len(lines) == int(typed):
                    break
        text = "\n".join(reversed(lines)) or "The audit trail is empty."
        origin, ids = call.origin, self._names.ids_in(text)
        if not is_read_by_others(origin, platform := self._platforms.get(origin.adapter)):
            return Said(text, names=ids)
        key = f"{call.job.lease.item.key}/audit"
        call.job.add(*privately(origin, platform, key, with_names(plain(text), ids)))
        return Said("Others can read this, so I am sending you the audit trail in a direct chat.")


def _as_id(adapter: str, allowed: str) -> str:
    """Write an entry of `allow` as the ID of the person or the place that it names."""
    return "everyone" if allowed == "*" else person_id(adapter, allowed.removeprefix(f"{adapter}:"))
