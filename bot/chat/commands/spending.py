"""Serves `/cost` and `/budget`."""

from dataclasses import replace

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bot.chat.commands.people import People
from trunkline.bot.config.tables import BudgetsTable
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.hooks.settings import HOOK
from trunkline.bot.services.access import program_roles
from trunkline.bot.services.audit import audited
from trunkline.bot.services.budgets.accounts import (
    OFF,
    Account,
    Balance,
    accounts_for,
    balance_keys,
    balance_of,
    hook_accounts,
    limit_in,
    limit_keys,
)
from trunkline.bot.services.budgets.meter import COVERS
from trunkline.bot.services.budgets.money import read_dollars, show_nanos, to_nanos
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import LAST_TURNS
from trunkline.bot.store.writes import Drop, Expect, Put

_USAGE = "Use /budget bot 100, /budget channel 20 or /budget @person 5. Also: 0, off or reset."


class SpendingCommands:
    def __init__(self, services: Services) -> None:
        self._people = People(services)
        self._store = services.store
        self._tables = services.config.tables
        self.commands = (
            Command(
                name="cost", description="Show what has been spent", run=self._cost, shows=True
            ),
            Command(
                name="budget",
                description="Show what is left, or set a limit",
                usage="[bot|channel|@person AMOUNT|off|reset]",
                run=self._budget,
                shows=True,
            ),
        )

    async def _cost(self, call: CommandCall) -> str:
        balances = await self._balances(call)
        if not call.position.key("session"):
            balances = [each for each in balances if each.account.name != "turn"]
        return "\n".join(f"{_covers(b.account)}: {_spent(b)}" for b in balances)

    async def _budget(self, call: CommandCall) -> str:
        tables = self._tables
        words = [word for word in call.words if word.lower() not in ("set", "to", "$", "usd")]
        if not words:
            days = f"Days begin at midnight ({tables.bot.timezone})."
            return "\n".join([*map(_standing, await self._balances(call)), days])
        await call.access.require(call.origin, "owner", "set a budget")
        if len(words) < 2:
            raise BadCommand(_USAGE)
        name, whose = self._target(call, words[:-1])
        deed = f"set the budget of {whose}" if whose else "set a budget that holds for everyone"
        await call.access.require_owner_of(call.origin, whose.partition(":")[0] or None, deed)
        keys, value = limit_keys(name, whose), _amount(words[-1])
        found, hook = await self._store.get(keys), hook_accounts(tables).get(whose)
        configured = hook.configured if hook else getattr(tables.budgets, name)
        before = limit_in(found, keys, configured)
        call.job.add(Expect(keys[0], found.pop(keys[0], None)))
        after = limit_in({**found, keys[0]: value} if value else found, keys, configured)
        was, now = ("off" if each is None else show_nanos(each) for each in (before, after))
        of_whom = f" of {whose}" if whose else ""
        call.job.add(
            Put(keys[0], value) if value else Drop(keys[0]),
            audited(call.origin, "budget", name + of_whom, was, now),
        )
        return await call.signed(f"The {name} budget{of_whom} is now {now}; it was {was}.")

    async def _balances(self, call: CommandCall) -> list[Balance]:
        """Read the accounts here: the newest turn's, and those of programs that post here too."""
        store, session = self._store, call.position.key("session")
        last = await store.get([LAST_TURNS + session]) if session else {}
        origin = replace(call.origin, key=next(iter(last.values()), b"").decode())
        tables = self._tables
        accounts = accounts_for(origin, session, tables)
        accounts += [
            account
            for person, account in hook_accounts(tables).items()
            if DeliveryId.parse(tables.hooks[person.removeprefix(HOOK)].to).channel_id
            == origin.channel_id
        ]
        if not call.access.counts_for(origin, None):  # it holds other workspaces' spending
            accounts = [each for each in accounts if each.name != "bot_day"]
        found = await store.get(balance_keys(accounts))
        return [balance_of(account, found) for account in accounts]

    def _target(self, call: CommandCall, words: list[str]) -> tuple[str, str]:
        """Find which limit is meant, and whose it is, unless it is everyone's."""
        named = {name: (name, "") for name in BudgetsTable.model_fields}
        named |= {"bot": ("bot_day", ""), "channel": ("channel_day", call.origin.channel_id)}
        if len(words) == 1 and words[0].lower() in named:
            return named[words[0].lower()]
        if len(words) > 1 and words[0].lower() in ("user", "person"):
            words = words[1:]
        typed, tables = " ".join(words), self._tables
        if person := self._people.find(call.origin, typed):
            return "hook_day" if person in hook_accounts(tables) else "user_day", person
        hint = nearest(typed, [*named, *program_roles(tables)])
        raise BadCommand(f"{typed} is no budget and no person. {hint} {_USAGE}")


def _covers(account: Account) -> str:
    if account.name == "hook_day":
        return f"The hook {account.whose.removeprefix(HOOK)} today"
    return COVERS[account.name].capitalize()


def _spent(balance: Balance) -> str:
    """Show what was spent, without passing an unknown price off as zero."""
    if not balance.unpriced:
        return show_nanos(balance.spent)
    return f"{show_nanos(balance.spent)} and an unknown amount" if balance.spent else "unknown"


def _standing(balance: Balance) -> str:
    name, limit = balance.account.name, balance.limit
    heading = f"{'Each turn' if name == 'turn' else _covers(balance.account)} ({name})"
    if limit is None:
        return f"{heading}: no limit"
    if name == "turn":
        return f"{heading}: {show_nanos(limit)}"
    return f"{heading}: {show_nanos(max(limit - balance.spent, 0))} left of {show_nanos(limit)}"


def _amount(word: str) -> bytes | None:
    """Give the record's value, or None to go back to the config's."""
    if word.lower() in ("off", "reset"):
        return OFF if word.lower() == "off" else None
    return b"%d" % to_nanos(read_dollars(word))
