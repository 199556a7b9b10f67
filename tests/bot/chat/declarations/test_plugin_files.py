"""A plugin's file is one module, whoever else imports it. Each test has a process of its own."""

import subprocess
import sys
from textwrap import dedent

import pytest

BOT = """
    from trunkline.bot import Bot
    bot = Bot()

    def roll_out():
        return "really rolled out"

    @bot.tool
    def free_space() -> str:
        return "1 GB"

    @bot.command
    def deploy():
        return roll_out()
"""
KEEPS = """
    from trunkline.agents import tool
    from trunkline.bot import command
    kept = []

    @tool
    def count() -> int:
        return len(kept)

    @command
    def keep(word: str):
        kept.append(word)
"""
SHOWS = """
    from keeps import count
    from trunkline.bot import command

    @command
    def show():
        from keeps import kept
        return " ".join(kept)
"""
TEST = """
import asyncio, sys
from trunkline.bot import Bot
from trunkline.bot.testing import Rehearsal
{first}

async def main():
    async with Rehearsal({bot}) as chat:
        for line in sys.argv[1:]:
            answer = await chat.say(line)
        print(answer)

asyncio.run(main())
"""


def last_answer(folder, plugins, *lines, first="", bot="Bot()"):
    (folder / "config.toml").write_text(f"[bot]\nplugins = {list(plugins)}")
    for name, source in plugins.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(dedent(source))
    command = [sys.executable, "-c", TEST.format(first=first, bot=bot), *lines]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=60).strip()


def test_a_bot_that_the_config_names_as_a_plugin_can_be_imported_and_rehearsed(tmp_path):
    answer = last_answer(tmp_path, {"bot.py": BOT}, "/deploy", first="import bot", bot="bot.bot")
    assert answer == "really rolled out"


@pytest.mark.parametrize("module", ["ops", "team.ops"])
def test_what_a_test_replaces_in_a_plugin_is_replaced_for_the_bot(tmp_path, module):
    first = f"import {module}; {module}.roll_out = lambda: 'pretended'"
    plugins = {f"{module.replace('.', '/')}.py": BOT}
    assert last_answer(tmp_path, plugins, "/deploy", first=first) == "pretended"


@pytest.mark.parametrize("order", [sorted, reversed])
def test_a_plugin_that_imports_another_shares_its_tools_and_variables(tmp_path, order):
    plugins = dict(order({"keeps.py": KEEPS, "shows.py": SHOWS}.items()))
    assert last_answer(tmp_path, plugins, "/keep this", "/show") == "this"


def test_a_plugin_named_like_another_module_does_not_take_its_place(tmp_path):
    source = """
        from trunkline.bot import command

        @command
        def red():
            import colorsys
            return str(colorsys.rgb_to_hsv(1, 0, 0)[2])
    """
    # As under the `trunkline` command, the working directory is not where imports start.
    first = "sys.path.remove('')"
    assert last_answer(tmp_path, {"colorsys.py": source}, "/red", first=first) == "1"


@pytest.mark.parametrize("order", [sorted, reversed])
@pytest.mark.parametrize("imports", ["from team.keeps", "from .keeps"])
def test_plugins_in_a_folder_can_import_each_other(tmp_path, order, imports):
    sources = {"team/keeps.py": KEEPS, "team/shows.py": SHOWS.replace("from keeps", imports)}
    assert last_answer(tmp_path, dict(order(sources.items())), "/keep this", "/show") == "this"


def test_files_of_one_name_in_two_folders_keep_their_own_classes(tmp_path):
    source = """
        from collections import namedtuple
        from trunkline.bot import Workflow, command
        Found = namedtuple("Found", "NAME")

        @command
        async def NAME(flow: Workflow):
            return repr(await flow.step(lambda: Found(1)))
    """
    plugins = {f"{name}/plugin.py": source.replace("NAME", name) for name in ("red", "blue")}
    assert last_answer(tmp_path, plugins, "/red") == "Found(red=1)"


def test_what_is_declared_and_would_be_passed_over_is_warned_of(tmp_path, capfd):
    source = """
        from trunkline.bot import before_message, before_tool, command, on_join

        def logged(function):
            return lambda *arguments: function(*arguments)

        @logged
        @before_message
        def wrapped(message): ...

        class Team:
            def method(self, call): ...

        before_tool(Team().method)

        for name in ("first", "last"):
            @command(name=name)
            @on_join(name=name)
            def looped(): ...
    """
    assert last_answer(tmp_path, {"ops.py": source}, "/last") == "Done."
    lost = "the guard wrapped, the guard method, the handler first, /first"
    assert f"The plugin ops.py does not add {lost}," in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "said"),
    [("team.ops", "at line 2 of team/ops.py: KeyError"), ("team/ops", "as a module, such as")],
)
def test_a_module_that_fails_to_load_says_where_or_why(tmp_path, name, said):
    (tmp_path / "config.toml").write_text(f"[bot]\nplugins = ['{name}']")
    (tmp_path / "team").mkdir()
    (tmp_path / "team/ops.py").write_text("import os\nos.environ['NOT_SET']")
    command = [sys.executable, "-c", TEST.format(first="", bot="Bot()")]
    assert said in subprocess.run(command, cwd=tmp_path, text=True, capture_output=True).stderr
