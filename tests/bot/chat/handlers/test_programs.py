"""Hooks and timers start their handlers, each as a person of its own."""

from datetime import datetime

import httpx
import pytest
from ports import free_port
from pydantic import BaseModel

from trunkline.bindings import ConfigError
from trunkline.bot import Bot, Context
from trunkline.bot.testing import Rehearsal, Reply

SECRET = "a-secret-for-the-hook"
HOOK = f'[http]\nlisten = "127.0.0.1:1"\n[hooks.builds]\nto = "slack:C01"\nsecret = "{SECRET}"\n'
MONDAY_AT_EIGHT = datetime(2031, 5, 5, 8)
HOUR = 3600


class Build(BaseModel):
    number: int
    passed: bool


@pytest.fixture
def configured(tmp_path):
    def configured(text=""):
        (tmp_path / "config.toml").write_text(text)
        return Bot(tmp_path / "config.toml")

    return configured


async def test_a_hook_starts_its_handler_once_and_no_turn(rig, team, model, caplog):
    address = f"127.0.0.1:{free_port()}"
    hook = {"to": f"{team.name}:{team.channel.channel}", "secret": SECRET, "prompt": "Look."}
    bot = Bot(rig.configure(http={"listen": address}, hooks={"builds": hook}))

    @bot.on_hook("builds")
    def report(ctx: Context, build: Build) -> str | None:
        return None if build.passed else f"Build {build.number} failed, says {ctx.person}."

    headers = {"Authorization": f"Bearer {SECRET}"}
    async with bot, httpx.AsyncClient(base_url=f"http://{address}", headers=headers) as client:
        wrong = await client.post("/hooks/builds", json={"number": "many"})
        assert (wrong.status_code, "number" in wrong.json()["error"]) == (400, True)
        statuses = [
            (await client.post("/hooks/builds", json={"number": n, "passed": n == 1})).json()
            for n in (1, 2, 2, 3)
        ]
        await team.server.shown("Build 3")
    assert [each["status"] for each in statuses] == ["accepted", "accepted", "repeat", "accepted"]
    said = [post.text for post in team.server.posted]
    assert said == [f"Build {n} failed, says hook:builds." for n in (2, 3)]
    assert model.requests == []
    assert "hooks.builds.prompt has no effect" in caplog.text


async def test_a_hooks_agent_spends_the_hooks_budget(configured):
    bot = configured(f"{HOOK}budget = 100\n")

    @bot.on_hook("builds")
    async def explain(ctx: Context, payload: dict) -> str:
        return await ctx.agent(f"Explain {payload['log']}")

    async with Rehearsal(bot) as chat:
        chat.model.script(Reply("No space left.", cost=200))
        assert await chat.call_hook("builds", {"log": "ENOSPC"}) == "No space left."
        assert "budget" in await chat.call_hook("builds", {"log": "again"})
        assert "hello" in await chat.say("hello")


async def test_a_timer_keeps_its_time_through_restarts_and_is_a_person(configured):
    bot = configured('[groups]\nrobots = ["timer:morning"]')

    @bot.every("0 9 * * MON-FRI", to="slack:C01", timezone="UTC")
    async def morning(ctx: Context) -> str:
        return f"{ctx.person}, {ctx.role}: {await ctx.agent('Greet the team.')}"

    async with Rehearsal(bot, start=MONDAY_AT_EIGHT) as chat:
        chat.model.default = lambda request: Reply("Morning.")
        assert await chat.advance(HOUR - 60) == ""
        await chat.restart()
        assert await chat.advance(60) == "timer:morning, member: Morning."
        await chat.advance(7 * 24 * HOUR - 60)
        assert len(chat.posted("slack:C01")) == 5

        await chat.restart(configured())
        assert await chat.advance(48 * HOUR) == ""


@pytest.mark.timeout(180)
async def test_a_timer_goes_off_on_one_of_two_replicas(rig, slack, store):
    def replica():
        bot = Bot(rig.configure())

        @bot.every("* * * * *", to=f"slack:{slack.channel.channel}")
        async def tick(ctx: Context) -> str:
            return f"Tick {await ctx.bot_state.update('ticks', lambda n: n + 1, 0)}."

        return bot

    async with replica(), replica():
        await slack.server.shown("Tick 1.", timeout=70)
        await slack.ask(slack.member, slack.channel, "!whoami", "member")
    assert sum("Tick" in post.text for post in slack.server.posted) == 1


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda bot: bot.on_hook("bulids"), r"no \[hooks.bulids\]. Did you mean builds"),
        (lambda bot: bot.on_hook("builds", role="admin"), "needs a higher role"),
        (lambda bot: bot.every("0 9 * * *", to="slakc:C01"), "no adapter slakc"),
        (lambda bot: bot.every("every day", to="slack:C01"), "every: "),
        (lambda bot: bot.on_message("(", at="slack:C01"), "is not a pattern"),
        (lambda bot: bot.on_message("x", at="#ops"), "is a name"),
        (lambda bot: bot.on_reaction("two words"), "not one emoji"),
    ],
)
async def test_a_handler_that_could_never_run_stops_the_start(configured, declare, message):
    async def start():
        bot = configured(HOOK)

        @declare(bot)
        def handler() -> None: ...

        async with Rehearsal(bot):
            pass

    with pytest.raises(ConfigError, match=message):
        await start()


async def test_a_handler_listens_only_at_its_places(configured):
    bot = configured()

    @bot.on_message("hi", at=["slack:C01", "direct"])
    def greet() -> str:
        return "Hello."

    async with Rehearsal(bot) as chat:
        heard = [
            await chat.say("hi", by="slack:U01", at=at, mention=False)
            for at in ("slack:C01", "slack:C01:t:5", "slack:C02")
        ]
        assert heard == ["Hello.", "Hello.", ""]
        assert "Hello." in await chat.say("hi", by="slack:U01", at="slack:U01")
