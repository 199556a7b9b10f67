"""What a bot is built from, and what it leaves unloaded."""

import pkgutil
import sys
from importlib import import_module

import pytest

import trunkline.bot
from trunkline.bot.app.assembly import build_bot, load_config
from trunkline.bot.store.record import Record

PLUGIN = '''
from pathlib import Path

from trunkline.agents import tool

Path(__file__).with_name("imported").touch()


@tool
def deploy() -> str:
    """Ship it."""
    return "Shipped."
'''
HEAVY = ("aiohttp.web", "jinja2", "prometheus_client")


def test_erasure_knows_every_record_in_the_source(rig):
    declared = set()
    for found in pkgutil.walk_packages(trunkline.bot.__path__, "trunkline.bot."):
        if not found.name.endswith("__main__"):
            values = vars(import_module(found.name)).values()
            declared |= {each for each in values if isinstance(each, Record)}
    services, _ = build_bot(load_config(rig.configure()))

    unknown = declared - set(services.eraser.records)
    # No bot has the record with which `doctor` tries the store. It is empty, and dropped at once.
    assert {record.prefix for record in unknown} == {"doctor/"}


@pytest.mark.parametrize(
    ("tables", "agent", "is_needed"),
    [
        ({}, "tools: [plugins]", False),
        ({}, "tools: [deploy]", True),
        ({}, "tools: Read, deploy", True),
        ({"permissions": {"deploy": "ask"}}, "tools: [plugins]", True),
    ],
)
async def test_listing_bindings_imports_a_plugin_only_if_its_tool_is_named(
    rig, tables, agent, is_needed
):
    rig.write("plugin.py", PLUGIN)
    rig.write("agents/shipper.md", f"---\n{agent}\n---\nShip things.")
    rig.configure(bot={"plugins": ["plugin.py"]}, **tables)
    done = await rig.cli("bindings", "list")
    assert (done.code, "deploy" in done.err) == (0, False)
    assert (rig.folder / "imported").exists() == is_needed


async def test_features_that_are_not_configured_import_nothing_heavy(rig):
    program = f"""
        import sys
        from trunkline.bot.app.assembly import build_bot, load_config
        from trunkline.bot.app.runtime import Runtime

        Runtime(*build_bot(load_config()))
        sys.exit(" ".join(sys.modules.keys() & {HEAVY}) or None)
    """
    process = await rig.spawn(program=(sys.executable, rig.write("program.py", program)))
    assert await process.wait() == 0
