"""Lists what the services and the engine store, for erasure and retention."""

from typing import Any

from trunkline.bot.engine import heartbeat, posts, unreadable
from trunkline.bot.services import access, approvals, binding_reader, definitions, sessions
from trunkline.bot.services.budgets import accounts, learned_prices, ledger
from trunkline.bot.services.erasure import eraser
from trunkline.bot.store.record import Record

RECORDS: tuple[Record[Any], ...] = (
    *(*heartbeat.RECORDS, *posts.RECORDS, *unreadable.RECORDS),
    *(*access.RECORDS, *approvals.RECORDS, *binding_reader.RECORDS, *definitions.RECORDS),
    *(*accounts.RECORDS, *learned_prices.RECORDS, *ledger.RECORDS),
    *(*sessions.RECORDS, *eraser.RECORDS),
)
