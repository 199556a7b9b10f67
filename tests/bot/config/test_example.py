"""config.example.toml keeps up with the code."""

import re
import tomllib
from pathlib import Path

import pytest

from trunkline.agents.models.pricing import rates_for
from trunkline.bot.app.assembly import feature_tables, load_config, read_catalog
from trunkline.bot.config import tables

ROOT = Path(__file__).parents[3]
EXAMPLE = (ROOT / "config.example.toml").read_text()
SWITCHED_ON = re.sub(r"(?m)^# ", "", EXAMPLE)


@pytest.fixture(autouse=True)
def variables(clean_environment, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", EXAMPLE):
        monkeypatch.setenv(name, "made-up-value")


def test_it_shows_every_table():
    assert (
        tomllib.loads(SWITCHED_ON).keys()
        == tables.tables_with(feature_tables()).model_fields.keys()
    )


@pytest.mark.parametrize("text", [EXAMPLE, SWITCHED_ON], ids=["as it is", "all switched on"])
async def test_it_loads_and_every_model_has_a_price(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    async with read_catalog(load_config(tmp_path / "config.toml")) as catalog:
        assert catalog.entries
        for name in catalog.entries:
            assert await rates_for(catalog.get(name).info), name


@pytest.mark.parametrize("text", [EXAMPLE, SWITCHED_ON], ids=["as it is", "all switched on"])
async def test_a_bot_starts_from_it_and_answers(rig, telegram, model, monkeypatch, text):
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", telegram.server.token)
    monkeypatch.setenv("ANTHROPIC_API_KEY", model.key)
    rig.write("ops.py", "")
    rig.write("runbooks/empty.md", "")
    rig.config = tomllib.loads(text)
    # Only addresses and the owner change, and what would need a server of its own is left out.
    for table in ("mcp", "toolservers", "http", "tracing", "hooks"):
        rig.config.pop(table, None)
    rig.config["adapters"] = {"telegram": rig.config["adapters"]["telegram"]}
    await rig.start(
        adapters={"telegram": {"api_url": telegram.server.url}},
        providers={"anthropic": {"base_url": model.url}},
        access={"owners": [telegram.id(telegram.owner)]},
    )
    await telegram.ask(telegram.owner, telegram.direct(telegram.owner), "hi", "You said: hi")
    assert model.requests[0].model == "claude-sonnet-5-5"
