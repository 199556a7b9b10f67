"""What the lists give a viewer who does not oversee the bot."""

from types import SimpleNamespace

import pytest

from trunkline.bindings.kinds import Binding
from trunkline.bot.app.assembly import load_config, open_services
from trunkline.bot.engine.names import NAMES, Name
from trunkline.bot.errors import Refused
from trunkline.bot.features.dashboard.audit import Audit
from trunkline.bot.features.dashboard.bindings import BindingTree
from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.features.dashboard.sessions import SessionList
from trunkline.bot.operations.sessions import NoSuchSession
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.sessions import SUMMARIES, Summary


def asked(**query):
    async def sight(id):
        return "words" if id.startswith("slack:C007") else "nothing"

    return Parameters(query, SimpleNamespace(person="slack:U1", oversees=False, sight=sight))


async def test_a_member_finds_only_their_own_places(rig, slack):
    channels = [f"slack:C{n:03}" for n in range(120)]
    async with open_services(load_config(rig.configure())) as services:
        await services.store.commit(
            [
                *(SUMMARIES.put(f"{id}@1", Summary()) for id in channels),
                *(BINDINGS.put(f"{id} agent", Binding("plan")) for id in channels),
                NAMES.put("slack:C008", Name("#layoffs")),
            ]
        )
        page = await SessionList(services).page(asked())
        assert ([each.row.id for each in page["found"]], page["more"]) == (["slack:C007@1"], "")

        tree = BindingTree(services)
        page = await tree.page(asked())
        assert ([node.at for node in page["nodes"]], page["more"]) == (["global", "slack:C007"], "")
        for place in ("#layoffs", "#unheard-of", "slack:C008", "slack:C008@9", "slack:C999"):
            with pytest.raises(NoSuchSession, match=f"There is no place {place} that you may see"):
                await tree.page(asked(at=place))
        with pytest.raises(Refused, match="Only an owner"):
            await Audit(services).page(asked())
