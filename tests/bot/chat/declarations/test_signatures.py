"""The signatures that people bring from other frameworks work, or are told what to change."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial, wraps
from typing import Annotated

import pytest
from pydantic import BeforeValidator, Field, RootModel

from trunkline.agents import tool
from trunkline.bindings import ConfigError
from trunkline.bot import Bot, Workflow, command
from trunkline.bot.testing import Rehearsal


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Hosts(RootModel[list[str]]):
    pass


class Client:
    def __call__(self, host: str): ...

    def restart(self, host: str): ...


@pytest.fixture
def bot(tmp_path):
    rule = 'command = "take"\narguments = { value = "high" }\nverdict = "deny"'
    (tmp_path / "config.toml").write_text(f"[[rules]]\n{rule}")
    return Bot(tmp_path / "config.toml")


@pytest.mark.parametrize("declare", [tool, command])
@pytest.mark.parametrize(
    ("function", "fix"),
    [
        (partial(Client().restart, host="db"), "Write a function that calls it"),
        (Client(), "Write a function that calls it"),
        (Client.restart, "Declare the method of an instance"),
    ],
)
def test_what_is_no_plain_function_is_refused_with_the_fix(declare, function, fix):
    with pytest.raises(ConfigError, match=fix):
        declare(name="restart")(function)


def test_a_tool_is_told_which_parameter_no_model_could_give():
    def restart(host: str, client: Client): ...

    with pytest.raises(ConfigError, match="parameter client of the tool restart"):
        tool(restart)


def test_a_workflow_is_told_that_its_wrapper_is_not_async():
    async def deploy(flow: Workflow): ...

    with pytest.raises(ConfigError, match="wrapper"):
        command(wraps(deploy)(lambda flow: deploy(flow)))


@pytest.mark.parametrize(
    ("hint", "typed", "read"),
    [
        (Sequence[int], "1 2", "[1, 2]"),
        (set[int] | None, "1 1", "{1}"),
        (tuple[Level, int], "1 5", "(<Level.LOW: 1>, 5)"),
        (tuple[Level, ...], "low", "(<Level.LOW: 1>,)"),
        (tuple[Level, ...], "low HIGH", "denies"),
        (Annotated[set[int], BeforeValidator(lambda text: text.split(","))], "1,2", "{1, 2}"),
    ],
)
async def test_any_collection_takes_the_remaining_words(bot, hint, typed, read):
    @bot.command
    def take(value: hint):
        return f"`{value!r}`"

    async with Rehearsal(bot) as chat:
        assert read in await chat.say(f"/take {typed}")


async def test_an_option_that_is_a_list_can_be_repeated(bot):
    @bot.command
    def take(*, value: list[Level] | None = None):
        return str([each.name for each in value])

    async with Rehearsal(bot) as chat:
        assert await chat.say("/take --value low --value=LOW") == "['LOW', 'LOW']"
        assert "denies" in await chat.say("/take --value high --value low")


async def test_a_field_as_the_default_gives_its_default_and_its_limits(bot):
    @bot.command
    def take(value: str = Field(max_length=3), copies: int = Field(3, ge=1)):
        return f"{value} {copies}"

    async with Rehearsal(bot) as chat:
        assert await chat.say("/take api") == "api 3"
        assert "COPIES should be greater" in await chat.say("/take api 0")
        assert "VALUE is missing" in await chat.say("/take")


async def test_a_step_may_return_a_root_model(bot):
    @bot.command
    async def take(flow: Workflow, value: str):
        return (await flow.step(lambda: Hosts([value]))).root[0]

    async with Rehearsal(bot) as chat:
        assert await chat.say("/take db") == "db"
