"""A mistake in a file is told with its fix."""

import pytest


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"model": "acme/large"}, "model: there is no such key here. Move it under [bot]."),
        ({"bot": {"owners": ["slack:U1"]}}, "Move it under [access]."),
        ({"bindings": {"at": "global", "agent": "plan"}}, "[[bindings]]"),
        ({"bindings": [{"at": "global", "agent": "plan", "lock": "?"}]}, "be true or false"),
        ({"bindings": [{"at": "globl", "agent": "plan"}]}, 'Write "global"'),
        ({"budgets": {"turn": "$2"}}, "budgets.turn: it should be a number, with no unit"),
        ({"budgets": {"turn": True}}, "budgets.turn: it should be a number, with no unit"),
        ({"limits": {"turn_seconds": "5m"}}, "it should be a number, with no unit"),
        ({"limits": {"concurrent_turns": 1.5}}, "it should be a whole number"),
        ({"bot": {"model": ["a"]}}, "bot.model: it should be text in quotes"),
    ],
)
def test_in_the_config(trunkline, config, tables, said):
    config.update(tables)
    config["bot"]["data_dir"] = "data"
    done = trunkline("chat")
    assert done.code == 1
    assert said in done.err


def test_a_tab_in_an_agent_file(trunkline, tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "ops.md").write_text("---\npermissions:\n\tbash: deny\n---\nHelp.")
    said = trunkline("chat").err
    assert "ops.md, line 3" in said
    assert "Use spaces in place of tabs." in said


def test_a_file_that_is_missing(trunkline):
    assert "Check its path" in trunkline("chat", "--config", "missing.toml").err
