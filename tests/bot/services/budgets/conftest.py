"""Round prices: input is free and a token of output costs $0.001, so a call reserves $0.30."""

import pytest

from trunkline.bot.services.budgets.ledger import calls_since
from trunkline.bot.store.sqlite.store import SqliteStore


@pytest.fixture(autouse=True)
def round_prices(rig):
    for entry in rig.config["models"].values():
        entry.update(price={"input": 0, "output": 1000}, max_output=300)


@pytest.fixture
def database(rig):
    return lambda: next(rig.folder.glob("data/*.db"))


@pytest.fixture
def ledger(database):
    """The settled calls, in order."""

    async def read():
        async with SqliteStore(database()) as store:
            return [call async for call in calls_since(store, 0)]

    return read


@pytest.fixture
def ask(slack):
    """Say something in a direct chat, as the member unless told, and wait for `expect`."""

    async def ask(text, expect, person=slack.member):
        return (await slack.ask(person, slack.direct(person), text, expect)).text

    return ask
