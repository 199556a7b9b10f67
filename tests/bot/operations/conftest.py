"""A bot's services over the rig's store, and a way to lay sessions down in it."""

import json

import pytest

from trunkline.agents.log.entries import ENTRY
from trunkline.bot.app.assembly import load_config, open_services
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.writes import Append, Put


@pytest.fixture
async def services(rig):
    async with open_services(load_config(rig.configure())) as services:
        yield services


@pytest.fixture
def lay(services):
    """Store a session. An entry given as a dict is stored as it is, so it may be of any kind."""

    def encode(entry):
        if isinstance(entry, dict):
            return json.dumps({"at": 1.8e9, **entry}).encode()
        return ENTRY.encode(entry)

    async def lay(id, *entries, title="", **summary):
        row = Put(SUMMARIES.key(id), SUMMARIES.encode(Summary(**summary)))
        appends = [Append(id, encode(entry)) for entry in entries]
        await services.store.commit([row, Put(f"title/{id}", title.encode()), *appends])

    return lay
