"""A mistake on the command line is told plainly, and the help is whole."""

import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("store", "forget", "slack:\udcff"), "not UTF-8"),
        (("bindings", "set", "slack:\udcff", "model", "fast"), "not UTF-8"),
        (("usage", "--by", "person"), "'--by': 'person' is not one of"),
        (("audit", "--limit", "0"), "'--limit': it should be"),
        (("bindings", "set", "globl", "model", "fast"), "no conversation globl. Write `global`"),
        (("bindings", "explain", "C01"), "no conversation C01"),
        (("bindings", "set", "slack:C01@7", "model", "fast"), "no session slack:C01@7"),
    ],
)
def test_on_the_command_line(trunkline, arguments, said):
    done = trunkline(*arguments)
    assert done.code != 0
    assert said in done.err


@pytest.mark.parametrize("group", ["", "session", "bindings", "store", "manifest"])
def test_no_summary_in_the_help_is_cut_short(trunkline, group):
    _, commands = trunkline(*group.split(), "--help").out.split("Commands:")
    assert "..." not in commands


def test_a_plain_name_takes_a_binding_once_it_is_in_use(trunkline):
    trunkline("session", "new", "nightly")
    assert trunkline("bindings", "set", "nightly", "model", "fast").code == 0


def test_a_backup_into_a_missing_folder(trunkline):
    trunkline("session", "list")
    assert "Name a file in a folder that exists" in trunkline("store", "backup", "nope/x.db").err


def test_a_locale_that_cannot_spell_an_answer(trunkline):
    sys.stdout.reconfigure(encoding="ascii")
    assert trunkline("session", "invoke", "nightly", "café").out == "You said: caf?\n"


@pytest.mark.parametrize(
    ("tables", "arguments", "said"),
    [
        ({}, ("store", "backup", "~no-one/x.db"), "~no-one/x.db cannot be written"),
        ({}, ("store", "copy", "--to", "sqlite:///~no-one/x.db"), "~no-one/x.db"),
        ({}, ("replay", "--max-cost", "1", "--agent", "~no-one/a.md"), "~no-one/a.md"),
        ({"bot": {"plugins": ["~no-one/ops.py"]}}, ("doctor",), "there is no file"),
        ({"knowledge": {"docs": {"path": "~no-one"}}}, ("doctor",), "~no-one"),
    ],
)
def test_a_tilde_that_names_no_user_is_part_of_the_path(trunkline, config, tables, arguments, said):
    trunkline("session", "list")
    for name, table in tables.items():
        config[name] = config.get(name, {}) | table
    done = trunkline(*arguments)
    assert said in done.out + done.err


def test_a_copy_to_a_relative_path_gives_the_url_that_the_config_needs(trunkline, config):
    trunkline("session", "new", "nightly")
    said = trunkline("store", "copy", "--to", "sqlite:///moved.db").out
    config["store"] = {"url": said.split('"')[1]}
    assert "nightly@1" in trunkline("session", "list").out


def test_a_workflow_that_is_not_there_is_no_misspelt_adapter(trunkline):
    assert "There is no session workflow:" in trunkline("session", "get", "workflow:2a588c0e").err
    assert trunkline("session", "new", "workflow:2a588c0e").code == 1
