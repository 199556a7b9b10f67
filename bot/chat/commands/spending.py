"""Serves `/cost` and `/budget`."""

from dataclasses import replace

from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bot.chat.commands.people import People
from trunkline.bot.config.tables import BudgetsTable
from trunkline.bot.errors import BadCommand
from trunkline.bot.services.budgets.accounts import Balance
from trunkline.bot.services.budgets.money import show_nanos
from trunkline.bot.services.commands import Command, CommandCall
from trunkline.bot.services.services import Services
from trunkline.bot.services.sessions import LAST_TURNS

_USAGE = "Use /budget bot 100, /budget channel 20 or /budget @person 5. Also: 0, off or reset."


class SpendingCommands:
    def __init__(self, services: Services) -> None:
        self._accounts = services.budgets.accounts
        self._people = People(services)
        self._store = services.store
        self._timezone = services.config.tables.bot.timezone
        self.commands = (
            Command("cost", "Show what has been spent", self._cost, shows=True),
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
        return "\n".join(f"{b.account.heading}: {_spent(b)}" for b in balances)

    async def _budget(self, call: CommandCall) -> str:
        words = [word for word in call.words if word.lower() not in ("set", "to", "$", "usd")]
        if not words:
            days = f"Days begin at midnight ({self._timezone})."
            return "\n".join([*map(_standing, await self._balances(call)), days])
        await call.access.require(call.origin, "owner", "set a budget")
        if len(words) < 2:
            raise BadCommand(_USAGE)
        name, whose = self._target(call, words[:-1])
        deed = f"set the budget of {whose}" if whose else "set a budget that holds for everyone"
        await call.access.require_owner_of(call.origin, whose.partition(":")[0] or None, deed)
        changed = await self._accounts.set_limit(call.job, call.origin, name, whose, words[-1])
        return await call.signed(changed)

    async def _balances(self, call: CommandCall) -> list[Balance]:
        """Read the accounts here: the newest turn's, and those of programs that post here too."""
        session = call.position.key("session")
        last_turn = await LAST_TURNS.get(self._store, session) if session else None
        origin = replace(call.origin, key=last_turn or "")
        accounts = self._accounts.for_call(origin, session)
        accounts += [
            account
            for program, account in self._accounts.of_programs()
            if program.to and DeliveryId.parse(program.to).channel_id == origin.channel_id
        ]
        if not call.access.counts_for(origin, None):  # it holds other workspaces' spending
            accounts = [each for each in accounts if each.name != "bot_day"]
        return await self._accounts.balances(accounts)

    def _target(self, call: CommandCall, words: list[str]) -> tuple[str, str]:
        """Find which limit is meant, and whose it is, unless it is everyone's."""
        named = {name: (name, "") for name in BudgetsTable.model_fields}
        named |= {"bot": ("bot_day", ""), "channel": ("channel_day", call.origin.channel_id)}
        if len(words) == 1 and words[0].lower() in named:
            return named[words[0].lower()]
        if len(words) > 1 and words[0].lower() in ("user", "person"):
            words = words[1:]
        typed = " ".join(words)
        if person := self._people.find(call.origin, typed):
            return self._accounts.of_person(person).name, person
        hint = nearest(typed, [*named, *call.access.programs])
        raise BadCommand(f"{typed} is no budget and no person. {hint} {_USAGE}")


def _spent(balance: Balance) -> str:
    """Show what was spent, without passing an unknown price off as zero."""
    if not balance.unpriced:
        return show_nanos(balance.spent)
    return f"{show_nanos(balance.spent)} and an unknown amount" if balance.spent else "unknown"


def _standing(balance: Balance) -> str:
    name, limit = balance.account.name, balance.limit
    heading = f"{'Each turn' if name == 'turn' else balance.account.heading} ({name})"
    if limit is None:
        return f"{heading}: no limit"
    if name == "turn":
        return f"{heading}: {show_nanos(limit)}"
    return f"{heading}: {show_nanos(max(limit - balance.spent, 0))} left of {show_nanos(limit)}"
