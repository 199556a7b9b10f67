"""The main jobs, with a real model that the environment names. See docs/models.md.

The prompts are tiny and plain, so that a very small model passes: this proves wires, not judgement.
"""

import os

import pytest
import tomli_w
from pydantic import BaseModel

from trunkline.agents import Agent, AssistantMessage, Session, ToolResult, UserMessage, tool
from trunkline.bot import Bot
from trunkline.bot.testing import LoopbackDiscord, LoopbackSlack, LoopbackTelegram, until

ENVIRON = dict(os.environ)  # as it is before each test's is cleaned
MODEL = ENVIRON.get("TRUNKLINE_LIVE_MODEL", "")
BASE_URL = ENVIRON.get("TRUNKLINE_LIVE_BASE_URL")
KEY = ENVIRON.get("TRUNKLINE_LIVE_KEY")
APIS = ENVIRON.get("TRUNKLINE_LIVE_API", "").replace(",", " ").split()
PATIENCE = 600  # seconds, for a model on a busy CPU
PROMPT = "You look after servers. Use your tools, and tell the user what they return."

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not MODEL, reason="Set TRUNKLINE_LIVE_MODEL to a model, as PROVIDER/NAME."),
    pytest.mark.timeout(3 * PATIENCE),
    pytest.mark.xdist_group("live"),  # one call at a time, as a small server or a new account needs
]


@pytest.fixture(autouse=True)
def keys(clean_environment, monkeypatch):
    """Puts back what leads to a provider, but no platform's token."""
    for name, value in ENVIRON.items():
        leads = name.startswith(("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "LLM_GATEWAY_"))
        if leads or name.lower().endswith("_proxy"):
            monkeypatch.setenv(name, value)
    exempt = ENVIRON.get("no_proxy") or ENVIRON.get("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{exempt}")


@pytest.fixture(params=APIS or [None], ids=lambda api: api or "default")
def providers(request):
    given = {"base_url": BASE_URL, "api_key": KEY, "api": request.param}
    table = {key: value for key, value in given.items() if value}
    return {MODEL.partition("/")[0]: table} if table else {}


@pytest.fixture
def restarted():
    return []


@pytest.fixture
def restart(restarted):
    def restart(host: str) -> str:
        """Restart a host."""
        restarted.append(host)
        return f"{host} has restarted. The ticket number is 4817."

    return restart


class Log(list):
    async def read(self):
        return list(self)

    async def append(self, lines):
        self.extend(lines)


async def test_a_tool_is_called_and_its_result_is_told(providers):
    @tool(read_only=True)
    def uptime(host: str) -> str:
        """How long a host has been up."""
        return f"{host} has been up for 73 days."

    agent = Agent(model=MODEL, prompt=PROMPT, tools=[uptime], max_steps=4)
    result = await agent.run("What is the uptime of the host db7?", providers=providers)
    assert result.status == "completed", result.reason
    told = [message.text for message in result.messages if isinstance(message, ToolResult)]
    assert "db7 has been up for 73 days." in told
    assert "73" in result.text
    assert result.usage.input_tokens > 0
    assert result.usage.output_tokens > 0


async def test_an_approval_resumes_in_a_new_session(providers, restart, restarted):
    agent = Agent(model=MODEL, prompt=PROMPT, tools=[tool(ask=True)(restart)], max_steps=4)
    log = Log()
    result = await agent.run("Restart the host db7.", providers=providers, log=log)
    assert (result.status, restarted) == ("suspended", []), result.reason or result.text
    async with Session(agent, providers=providers, log=log) as session:
        result = await session.resume(approve=True)
    assert (result.status, restarted) == ("completed", ["db7"]), result.reason
    assert "4817" in result.text


async def test_an_answer_is_typed(providers):
    class Uptime(BaseModel):
        host: str
        days: int

    agent = Agent(model=MODEL, prompt="Extract the facts.")
    said = "The host db7 has been up for 73 days."
    result = await agent.run(said, output=Uptime, providers=providers)
    assert result.output == Uptime(host="db7", days=73), result.reason


async def test_a_compaction_keeps_what_matters(providers):
    earlier = [
        UserMessage("The broken host is called zebra9."),
        AssistantMessage("Noted: the broken host is zebra9."),
        UserMessage("Thank you."),
        AssistantMessage("You are welcome."),
    ]
    agent = Agent(model=MODEL, prompt="Answer in one sentence.")
    async with Session(agent, providers=providers, messages=earlier) as session:
        await session.compact("The name of the broken host.")
        assert earlier[0] not in session.history
        assert "zebra9" in session.history[0].text.lower()
        result = await session.run("What is the broken host called?")
    assert result.status == "completed", result.reason
    assert "zebra9" in result.text.lower()


@pytest.mark.parametrize("platform", [LoopbackSlack, LoopbackDiscord, LoopbackTelegram])
async def test_a_message_leads_to_a_call_a_card_a_click_and_an_answer(
    providers, restart, restarted, platform, tmp_path
):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "ops.md").write_text(f"---\ntools: [restart]\n---\n{PROMPT}")
    async with platform() as server:
        ann = server.person("ann")
        config = {
            "bot": {"model": MODEL, "agent": "ops", "data_dir": "data", "workspace": "workspace"},
            "providers": providers,
            "adapters": {server.name: server.settings()},
            "access": {"owners": [f"{server.name}:{ann.id}"]},
        }
        (tmp_path / "config.toml").write_text(tomli_w.dumps(config))
        bot = Bot(tmp_path / "config.toml")
        bot.tool(ask=True)(restart)

        async def shown(wanted, seconds=PATIENCE):
            try:
                return await until(lambda: next(filter(wanted, server.posted), None), seconds)
            except TimeoutError:
                pytest.fail(f"The bot said only {[each.text for each in server.posted]}")

        async with bot:
            await server.connected()
            words = "Restart the host db7, and tell me the ticket number."
            await server.say(ann, server.direct(ann), words)
            card = await shown(lambda posted: "Approve" in posted.buttons)
            assert ("db7" in card.text, restarted) == (True, [])
            before = list(server.posted)
            await server.click(ann, card, "Approve")
            await shown(lambda posted: posted not in before)
            await shown(lambda posted: posted not in before and "4817" in posted.text, 30)
    assert (restarted, server.refusals) == (["db7"], [])
