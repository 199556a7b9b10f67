import pytest

from trunkline.bot.app.assembly import build_bot, load_config
from trunkline.bot.operations.submitting import operator
from trunkline.bot.store.open import open_store


@pytest.fixture
async def db(rig, request):
    """The rig's store, from outside. It is SQLite unless the test also asks for `store`."""
    if "store" in request.fixturenames:
        request.getfixturevalue("store")
    (rig.folder / "data").mkdir()
    config = load_config(rig.configure())
    async with open_store(config.store_url, config.tables.store.prefix) as db:
        yield db


@pytest.fixture
def services(rig, db):
    """A bot's services over the test's `db`, with no bot running."""
    return build_bot(load_config(rig.configure()), store=db)[0]


@pytest.fixture
def forget(services):
    return lambda person: services.eraser.erase(person, operator())
