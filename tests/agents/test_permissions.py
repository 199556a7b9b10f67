import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trunkline.agents.permissions import Rules, judge
from trunkline.agents.tools.tool import tool
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.agents.tools.workspace.script import split
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import Settings, read_settings

TOOLS = {each.name: each for each in WORKSPACE_TOOLS}
SHELL = {
    "bash": {
        "git status*": "allow",
        "git *": "ask",
        "ls *": "allow",
        "printf *": "allow",
        "rm *": "deny",
        "git push*": "deny",
    }
}


class Config(Settings):
    permissions: Rules


@tool(ask=True)
def tickets_Close() -> None: ...  # noqa: N802 (MCP servers name their tools as they like)


def shell(command, rules=SHELL, *tighter):
    return judge(TOOLS["bash"], [command], rules, *tighter)


def test_without_rules_reading_is_allowed_and_the_rest_asks():
    allowed = {name for name, each in TOOLS.items() if judge(each, ["a"], {}) == "allow"}
    assert allowed == {"read", "glob", "grep"}
    assert allowed == {name for name, each in TOOLS.items() if each.read_only}
    assert {judge(TOOLS[name], ["a"], {}) for name in TOOLS.keys() - allowed} == {"ask"}


@pytest.mark.parametrize("name", ["write", "edit", "multiedit", "apply_patch"])
@pytest.mark.parametrize(
    ("paths", "verdict"),
    [
        (["notes/deep/a.md"], "allow"),
        (["notes/a.md", "src/a.py"], "ask"),
        (["notes/shared/a.md"], "ask"),
        (["notes/a.md", "notes/a.KEY"], "deny"),
        (["notes/Shared/a.md"], "ask"),
        (["app/[id]/a"], "allow"),
        (["app/i/a"], "ask"),
    ],
)
def test_deny_wins_then_the_longest_pattern_for_every_path(name, paths, verdict):
    patterns = {"./notes/*": "allow", "notes/shared/*": "ask", "*.key": "deny"}
    rules = {"write": {**patterns, "app/[id]/*": "allow", "*": "ask"}}
    assert judge(TOOLS[name], paths, rules) == verdict


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ({"tickets_*": "allow"}, "allow"),
        ({"tickets_*": {"*": "allow"}}, "allow"),
        ({"tickets_*": {"x*": "allow"}}, "ask"),
        ({"*": "ask", "tickets_*": "allow"}, "allow"),
        ({"tickets_*": "allow", "tickets_close": "ask"}, "ask"),
        ({"tickets_*": "deny", "tickets_close": "allow"}, "deny"),
        ({"other_*": "allow"}, "ask"),
    ],
)
def test_the_key_that_names_a_tool_most_closely_decides(rules, verdict):
    assert judge(tickets_Close, [], rules) == verdict


def test_an_agent_file_only_tightens_and_only_where_it_matches():
    assert shell("ls", SHELL, {"bash": {"cat *": "deny"}}) == "allow"
    assert shell("ls", SHELL, {}, {"bash": "ask"}) == "ask"
    assert shell("ls", SHELL, {"bash": {"ls *": "allow", "*": "ask"}}) == "allow"
    assert shell("cat a", SHELL, {"bash": "allow"}) == "ask"
    assert shell("rm a", SHELL, {"bash": "allow"}) == "deny"


@pytest.mark.parametrize(
    "command",
    [
        "git status",
        "  git\t'status'  -s # why; rm a",
        "ls && git status | ls *.py &\nls;",
        "git \\\n status",
        "ls 'a; rm b' \"c > d$\" e\\;f '$(g)' {} HEAD@{1}",
    ],
)
def test_a_script_is_allowed_when_each_command_is(command):
    assert shell(command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(f"ls{joint}cat a" for joint in (";", "&&", "||", "|", "&", "\n", " #\\\n", " a#b;")),
        *("ls $(ls)", "ls `ls`", 'ls "$(ls)"', "ls <(ls)", "ls $HOME", "ls ${x@P}", "ls $((1))"),
        *("ls > a", "ls 2>&1", "ls < a", "ls &> a", "ls |& ls", "ls <<E\nE", "ls <<< a"),
        *("(ls)", "{ ls; }", "PATH=. ls", "if ls; then ls; fi", "ls {a,b}", "ls 'open", "ls &&"),
        *("./ls", "env ls", "lsof", "'git status/../x'", "printf -v 'a[$(cat)]' x", "", "# ls"),
    ],
)
def test_anything_else_is_not_allowed_by_a_pattern(command):
    assert shell(command) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("rm", "ls; rm a", "'rm' a", 'r""m\ta', "\\rm a", "r\\\nm a", "/bin/rm a", "git  'push'"),
        *("ls $(rm a)", "ls `rm a`", 'ls "$(ls "$(rm a)")"', "(rm a)", "{ rm a; }", "ls <(rm a)"),
        *("A='b c' rm a", ">log rm a", "git 2>&1 push", "if rm a; then ls; fi", "! rm a"),
        *(
            "$'r\\x6d' a",
            "$'\\162\\u006d' $'\\;'",
            "rm${IFS}a",
            "{rm,a}",
            "cat <<E\n'\nE\nrm a",
            "ls >a #\\\nrm a",
            "rm 'a",
        ),
        *("sudo -u x rm a", "bash -c 'ls;rm a'", "ls | xargs rm", "find . -exec rm {} +"),
    ],
)
def test_a_deny_finds_its_command_however_it_is_written(command):
    assert shell(command) == "deny"
    assert shell(command, {"bash": "allow"}, SHELL) == "deny"


def test_a_bare_allow_covers_every_script_but_a_star_only_plain_ones():
    assert shell("ls $(ls) > a", {"bash": "allow"}) == "allow"
    assert shell("ls $(ls) > a", {"bash": {"*": "allow"}}) == "ask"
    assert shell("ls | cat", {"bash": {"*": "allow"}}) == "allow"
    assert shell("ls $(git log)", {"bash": "allow"}, SHELL) == "ask"


def test_a_pattern_may_be_spaced_and_quoted_as_a_command_is():
    assert shell("git commit -m 'a b'", {"bash": {'git  commit -m "a b"': "allow"}}) == "allow"


def test_rules_are_read_in_any_letter_case():
    table = {"permissions": {" Bash": {" Make * ": "ALLOW"}, "write": " Deny "}}
    rules = read_settings(Config, table, "config.toml").permissions
    assert rules == {"bash": {"Make *": "allow"}, "write": "deny"}


@pytest.mark.parametrize(
    ("rules", "complaint"),
    [
        ({"bash": "alow"}, "permissions: bash should be .*Did you mean allow"),
        ({"bash": {"ls *": True}}, r'"ls \*" of bash should be "allow", "ask" or "deny"'),
        ({"bash": "ask", "BASH": "allow"}, "given twice"),
        ("allow", "should be a table"),
    ],
)
def test_a_wrong_rule_is_named(rules, complaint):
    with pytest.raises(ConfigError, match=complaint):
        read_settings(Config, {"permissions": rules}, "config.toml")


# With no PATH, bash hands each command to this function, which records it and runs nothing.
RECORDER = r"""
PATH=$1/none LOG=$1/log
command_not_found_handle() {
    local IFS=$'\1'
    local words="$*"
    printf '%s\2' "${words//$'\n'/$'\3'}" >> "$LOG"
}
eval "$2"
"""
WORDS = st.sampled_from(["aa", "aa ", " bb", " ", "zap ", "z'a'p", '"zap"', "z\\ap", "'a b'", "''"])
JOINTS = st.sampled_from([";", "&&", "|", "&", "\n", "\t", "\\\n", "#", " #", "\\", "\r", "\\;"])
TRICKS = st.sampled_from([*"'\"`$(){},=<>!", "$(", "$'", "<<E\n", "\nE\n", "2>&1", "||", '\\"'])
NESTS = ["$({})", "`{}`", '"$({})"', "({})", "'{}'", '"{}"', "{{ {}; }}", "v=1 {}", "aa <({})"]
SCRIPTS = st.recursive(
    st.lists(WORDS | JOINTS | TRICKS, min_size=1, max_size=6).map("".join),
    lambda inner: (
        st.builds(str.format, st.sampled_from(NESTS), inner)
        | st.builds("{}{}{}".format, inner, JOINTS, inner)
    ),
    max_leaves=3,
)


def run_by_bash(script, folder):
    (folder / "log").write_text("")
    argv = [shutil.which("bash"), "--norc", "-c", RECORDER, "bash", folder, script]
    subprocess.run(argv, cwd=folder, env={}, input=b"", capture_output=True, timeout=30)
    records = (folder / "log").read_bytes().decode().replace("\3", "\n").split("\2")[:-1]
    return [tuple(record.split("\1")) for record in records]


@settings(max_examples=150)
@given(st.lists(WORDS | WORDS | JOINTS | TRICKS, max_size=9).map("".join).filter(split))
@example('aa "b\\\nc\\d\\"$" e\\\nf;bb')
def test_bash_runs_exactly_the_commands_that_the_splitter_sees(tmp_path, script):
    ran, seen = run_by_bash(script, tmp_path), split(script)
    if "||" in script:
        assert set(ran) <= set(seen)
    else:
        assert sorted(ran) == sorted(seen)


@settings(max_examples=250)
@given(SCRIPTS)
@example('aa "$(v=1 z\\ap)"')
def test_whatever_bash_runs_has_been_judged(tmp_path, script):
    programs = {command[0] for command in run_by_bash(script, tmp_path)}
    verdict = shell(script, {"bash": {"aa *": "allow", "zap *": "deny"}})
    if programs - {"aa"}:
        assert verdict != "allow"
    if "zap" in programs:
        assert verdict == "deny"
