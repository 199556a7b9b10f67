"""What people are told about their budgets."""

from dataclasses import dataclass, field

from trunkline.bot.engine.job import Job
from trunkline.bot.errors import Conflict
from trunkline.bot.services.budgets.accounts import Balance, balance_of
from trunkline.bot.services.budgets.money import show_nanos
from trunkline.bot.store.protocol import Records
from trunkline.bot.store.writes import Expect, Put

WARN_PERCENT = 80

COVERS = {
    "--max-cost": "this run",
    "turn": "this turn",
    "session": "this session",
    "user_day": "you today",
    "channel_day": "this channel today",
    "bot_day": "the whole bot today",
    "hook_day": "this hook today",
}
_RESETS = {
    "--max-cost": "with the next run",
    "turn": "with the next message",
    "session": "with /new",
}


def no_price(model: str) -> str:
    return (
        f"{model} has no known price, so a budget cannot cover it. "
        f'Set `price = {{ input = …, output = … }}` under `[models."{model}"]` in the config.'
    )


def _is_near(amount: int, limit: int) -> bool:
    return amount * 100 >= limit * WARN_PERCENT


@dataclass(slots=True)
class Notices:
    """Those of one job."""

    job: Job
    records: Records
    timezone: str
    _unwarned: dict[str, tuple[Balance, int]] = field(default_factory=dict)
    """The limits that it has spent under, with what its last settlement added to `charged`."""
    _cuts: dict[str, str] = field(default_factory=dict)

    def stopped(self, balance: Balance, needed: int) -> str:
        """Why a call may not start. That budget then needs no other notice."""
        account, limit = balance.account, balance.limit or 0
        self._unwarned.pop(account.key, None)
        self._cuts.pop(account.key, None)
        text = (
            f"The {account.name} budget stopped me: {show_nanos(max(limit - balance.spent, 0))} of "
            f"{show_nanos(limit)} is left for {COVERS[account.name]}, and the next call could "
            f"cost {show_nanos(needed)}. It resets {self._resets(balance)}"
        )
        if needed <= limit:
            return f"{text}."
        remedy = "" if account.name == "--max-cost" else " An owner can raise it with /budget."
        return f"{text}, but even all of it is too little for that call.{remedy}"

    def cut_short(self, balance: Balance) -> None:
        account = balance.account
        self._unwarned.pop(account.key, None)
        self._cuts[account.key] = (
            f"The {account.name} budget of {show_nanos(balance.limit or 0)} for "
            f"{COVERS[account.name]} left no room for a longer answer. "
            f"It resets {self._resets(balance)}."
        )

    def settled(self, balance: Balance, change: int) -> None:
        """A budget that was under half way to its warning at the reservation is not read again."""
        charged = self.job.sums.get(balance.account.charged, balance.spent) + max(change, 0)
        near = balance.limit and _is_near(2 * charged, balance.limit)
        if near and balance.warned != b"%d" % (balance.limit or 0):
            self._unwarned[balance.account.key] = balance, change

    async def take(self) -> list[str]:
        """The notices to end a turn with. Of all turns, one gets the warning about a limit."""
        notices, unwarned = list(self._cuts.values()), self._unwarned.values()
        if not unwarned:
            return notices
        # Sums that count reservations rule most turns out, at the price of a read and no commit.
        found = await self.records.get([key for b, _ in unwarned for key in b.account.records])
        for balance, change in unwarned:
            now, limit = balance_of(balance.account, found), balance.limit or 0
            if _is_near(now.spent + max(now.held + change, 0), limit):
                notices += await self._warn(now, limit)
        return notices

    async def _warn(self, balance: Balance, limit: int) -> list[str]:
        await self.job.commit()
        account, mark = balance.account, b"%d" % limit
        spent = max(self.job.sums.get(account.spent, 0), balance.spent)
        if balance.warned == mark or not _is_near(spent, limit):
            return []
        try:
            await self.job.commit(
                Expect(account.warned, balance.warned), Put(account.warned, mark, account.ttl)
            )
        except Conflict:
            return []
        return [
            f"The {account.name} budget has reached {WARN_PERCENT}%: {show_nanos(spent)} of "
            f"{show_nanos(limit)} is spent for {COVERS[account.name]}."
        ]

    def _resets(self, balance: Balance) -> str:
        return _RESETS.get(balance.account.name, f"at midnight ({self.timezone})")
