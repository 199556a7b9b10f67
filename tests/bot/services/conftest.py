import pytest

from trunkline.bot.app.assembly import build_bot, load_config
from trunkline.bot.operations.operator import operator


@pytest.fixture
def services(rig, db):
    """A bot's services over the test's `db`, with no bot running."""
    return build_bot(load_config(rig.configure()), store=db)[0]


@pytest.fixture
def forget(services):
    return lambda person: services.eraser.erase(person, operator())
