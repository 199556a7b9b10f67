"""Keys that a command prints."""

import asyncio

import pytest

from trunkline.agents.messages import UserMessage
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.protocol import Request
from trunkline.agents.models.settings import ProviderSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings
from trunkline.bot.testing import Failure, ScriptedModel, until

HI = Request(system="", messages=[UserMessage("hi")], max_output=100)


class Cloud:
    """A model server, and a command that prints the key which it takes just now."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.rotate("first-made-up-key")

    def rotate(self, key):
        self.server.key = key
        (self.folder / "key").write_text(f"{key}\n")

    @property
    def runs(self):
        return len(list(self.folder.glob("run.*")))

    def catalog(self, command="cat key", name="acme", **more):
        command = f"cd '{self.folder}'; touch run.$$; {command}"
        table = ProviderSettings(base_url=self.server.url, api_key_command=command, **more)
        return Catalog({name: table}, environ={})


@pytest.fixture
async def cloud(tmp_path):
    async with ScriptedModel() as server:
        yield Cloud(server, tmp_path)


async def ask(catalog, name="acme/small"):
    return (await catalog.get(name).respond(HI, lambda delta: None)).message.text


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_one_run_serves_all_callers_until_the_key_is_refused(cloud, api):
    async with cloud.catalog(api=api) as catalog:
        await asyncio.gather(*(ask(catalog, f"acme/m{n}") for n in range(5)))
        await ask(catalog)
        assert cloud.runs == 1
        cloud.rotate("second-made-up-key")
        assert await asyncio.gather(*(ask(catalog) for _ in range(5))) == ["You said: hi"] * 5
    assert cloud.runs == 2
    assert cloud.server.requests[-1].headers["authorization"] == "Bearer second-made-up-key"
    assert catalog.secrets() == ["first-made-up-key", "second-made-up-key"]


async def test_an_old_key_is_renewed_before_it_is_refused(cloud):
    async with cloud.catalog(api_key_seconds=0.01) as catalog:
        await ask(catalog)
        cloud.rotate("second-made-up-key")
        await asyncio.sleep(0.02)
        await ask(catalog)
    assert cloud.server.refusals == []


@pytest.mark.parametrize("status", [401, 403])
async def test_a_new_key_that_is_refused_too_ends_the_call(cloud, status):
    cloud.server.default = lambda asked: (
        cloud.rotate(f"made-up-key-{cloud.runs}")
        or Failure(status, f"{asked.headers['authorization']} has expired")
    )
    async with cloud.catalog() as catalog:
        with pytest.raises(ModelError, match="API key") as caught:
            await ask(catalog)
    assert cloud.runs == len(cloud.server.requests) == 2
    assert "made-up" not in caught.value.detail


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("cat key; echo Log in. KEY=$(cat key) >&2; exit 3", "status 3"),
        ("echo Log in. >&2", "print the key"),
        ("echo Log in. >&2; echo Your key:; cat key", "print the key"),
    ],
)
async def test_a_command_that_fails_says_why_without_what_it_printed(cloud, command, words):
    async with cloud.catalog(command) as catalog:
        errors = await asyncio.gather(ask(catalog), ask(catalog), return_exceptions=True)
    assert cloud.runs == 1
    for error in errors:
        assert words in str(error)
        assert "Log in." in error.detail
        assert "made-up" not in f"{error} {error.detail}"


async def test_a_command_that_hangs_is_given_up(cloud):
    async with cloud.catalog("sleep 600", connect_seconds=0.1) as catalog:
        with pytest.raises(ModelError, match="did not finish"):
            await ask(catalog)


async def test_a_caller_that_is_cancelled_leaves_the_run_to_the_next(cloud):
    async with cloud.catalog("test -e slow || { touch slow; sleep 600; }; cat key") as catalog:
        first, second = (asyncio.create_task(ask(catalog)) for _ in range(2))
        await until((cloud.folder / "slow").exists)
        first.cancel()
        assert await second == "You said: hi"


async def test_a_program_that_is_absent_is_named_in_the_log(cloud):
    table = ProviderSettings(base_url=cloud.server.url, api_key_command=["no-such-program", "a"])
    async with Catalog({"acme": table}) as catalog:
        with pytest.raises(ModelError, match="could not be started") as caught:
            await ask(catalog)
    assert "no-such-program" in caught.value.detail


async def test_a_built_in_provider_with_a_command_lacks_no_key(cloud):
    async with cloud.catalog(name="openai") as catalog:
        assert catalog.missing_key("openai/any") is None
        assert await ask(catalog, catalog.default()) == "You said: hi"


@pytest.mark.parametrize(
    "table", [{"api_key": "made-up", "api_key_command": "true"}, {"api_key_seconds": 5}]
)
def test_a_setting_that_could_not_take_effect_is_an_error(table):
    with pytest.raises(ConfigError, match="api_key_command"):
        read_settings(ProviderSettings, table, "config.toml")
