"""Finds the records that the core declares, so that erasure and retention reach them."""

from typing import Any

from trunkline.bot.chat import runner
from trunkline.bot.chat.commands import help
from trunkline.bot.chat.context import state
from trunkline.bot.chat.handlers import arrivals, runs, timers
from trunkline.bot.chat.inbound import admission, albums, backfill, recent, threads
from trunkline.bot.chat.turns import answer, host, turn
from trunkline.bot.engine import heartbeat, names, posts, shelves, unreadable
from trunkline.bot.services import (
    access,
    approvals,
    binding_reader,
    definitions,
    ratings,
    sessions,
    workflows,
)
from trunkline.bot.services.budgets import accounts, asking, learned_prices, ledger, rollup, tallies
from trunkline.bot.services.erasure import eraser
from trunkline.bot.store.record import Record


def core_records() -> list[Record[Any]]:
    engine = (heartbeat, names, posts, shelves, unreadable)
    services = (access, approvals, binding_reader, definitions, sessions, workflows, eraser)
    budgets = (accounts, asking, learned_prices, ledger, rollup, tallies, ratings)
    chat = (admission, albums, backfill, recent, threads, runner, answer, help, host, turn)
    handlers = (arrivals, runs, timers, state)
    found = (vars(module).values() for module in (*engine, *services, *budgets, *chat, *handlers))
    return list(dict.fromkeys(each for some in found for each in some if isinstance(each, Record)))
