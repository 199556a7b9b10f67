"""Makes dashboard.png: a real bot plays an on-call story on the loopback Slack, for Chromium.

uv run docs/images/dashboard.py            # the README's picture
uv run docs/images/dashboard.py FOLDER     # every page: light, dark and on a phone
"""

import asyncio
import random
import shutil
import socket
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import httpx
import tomli_w
from playwright.async_api import async_playwright

from trunkline.agents.messages import Usage
from trunkline.bot import Bot
from trunkline.bot.services.budgets import ledger
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.testing import Call, Fault, LoopbackSlack, Reply, ScriptedModel, until

TOKEN = "a-token-for-the-picture"
PRICES = {"acme/large": (5, 25), "acme/small": (1, 5), "acme/coder": (3, 15)}

PLUGIN = '''
from trunkline.agents import tool

@tool
async def metrics(query: str):
    """Query the metrics."""
    return "p99 2.41 s (0.31 s an hour ago)\\nerrors 4.2%\\npool in use 20 of 20"

@tool
async def deploys(service: str):
    """List the last deploys."""
    return "v482  12 min ago  Lower the database pool from 60 to 20\\nv481  2 days ago  Add retries"

@tool(ask=True)
async def rollback(service: str, to: str):
    """Roll a service back."""
    return f"{service} runs {to} on 6 of 6 replicas"
'''
AGENTS = {
    "oncall": "---\ndescription: Triages alerts.\ntools: [plugins, task]\n---\nYou are on call.",
    "history": "---\ndescription: Finds changes.\nmode: subagent\nmodel: acme/small\n---\nLook.",
}
ALERT = {
    "status": "firing",
    "groupKey": "checkout",
    "commonLabels": {"alertname": "CheckoutLatencyHigh", "severity": "critical"},
    "alerts": [
        {
            "status": "firing",
            "labels": {"alertname": "CheckoutLatencyHigh", "service": "checkout"},
            "annotations": {"summary": "p99 latency is above 2 s"},
        }
    ],
}
DIAGNOSIS = """**The database pool of `checkout` is exhausted.**

- p99 went from 0.31 s to 2.41 s, and 4.2% of requests fail.
- It began with `v482`, which lowered the pool from 60 connections to 20.

I propose to roll back to `v481`."""


def reply(text="", *calls, tokens=24_000):
    return Reply(text, calls, input_tokens=tokens, output_tokens=tokens // 40)


def write_config(folder, port, slack, model, channels, owner):
    (folder / "agents").mkdir()
    (folder / "ops.py").write_text(PLUGIN)
    for name, text in AGENTS.items():
        (folder / "agents" / f"{name}.md").write_text(text)
    alerts = f"slack:{channels[0].channel}"
    hook = {"to": alerts, "secret": TOKEN, "format": "alertmanager", "prompt": "Triage this alert."}
    config = {
        "bot": {"model": "acme/large", "data_dir": "data", "workspace": "workspace"}
        | {"plugins": ["ops.py"]},
        "store": {"url": f"sqlite:///{folder}/store.db"},
        "providers": {"acme": model.settings()},
        "models": {m: {"price": {"input": i, "output": o}} for m, (i, o) in PRICES.items()},
        "adapters": {"slack": {**slack.settings(), "rate_limit": False}},
        "access": {"owners": [f"slack:{owner.id}"]},
        "bindings": [{"at": alerts, "agent": "oncall", "lock": True}],
        "budgets": {"user_day": 3.5, "channel_day": 5, "bot_day": 12},
        "limits": {"shutdown_seconds": 0},
        "hooks": {"alerts": {**hook, "budget": 5}},
        "http": {"listen": f"127.0.0.1:{port}", "token": TOKEN},
    }
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    return folder / "config.toml"


async def invent_history(store, channels, people):
    """The days before today cannot be played, so their calls are written into the ledger."""
    chance, writes = random.Random(7), []
    spenders = ["hook:alerts", *(f"slack:{person.id}" for person in people)]
    for back in range(29, 0, -1):
        for _ in range(chance.randint(14, 24) if back % 7 in (5, 6) else chance.randint(52, 96)):
            (model,) = chance.choices(list(PRICES), (4, 5, 2))
            tokens = chance.randint(8_000, 60_000)
            call = ledger.Call(
                at=time.time() - back * 86400,
                person=chance.choices(spenders, (6, 5, 3, 2))[0],
                channel=f"slack:{chance.choices(channels, (8, 6, 3, 2))[0].channel}",
                session="earlier@1",
                agent="assistant",
                model=model,
                purpose="step",
                usage=Usage(tokens, 600, cost=Decimal(tokens * PRICES[model][0]) / 10**6),
            )
            reservation = ledger.StoredReservation(
                key="earlier", call=call, accounts=(), lease=(0, 0)
            )
            writes += reservation.settle(call.usage, estimated=False)
    await store.commit(writes)


async def play(url, slack, model, channels, people):
    """Returns the thread of the alert."""
    alerts, platform, releases, support = channels
    oncall, developer, owner = people

    async def ask(person, chat, text, *replies, expect=None):
        model.script(*replies)
        await slack.say(person, chat, text, mention=not chat.direct)
        return await slack.shown(expect or replies[-1].text)

    async def command(person, chat, line):
        before = len(slack.posted)
        await slack.say(person, chat, line, mention=True)
        await until(lambda: len(slack.posted) > before)

    await command(owner, support, "/model acme/small --channel")
    await command(owner, releases, "/model acme/coder --channel")
    await command(developer, platform, "/model acme/small --global")
    for person, chat, question, answer, tokens in [
        (developer, platform, "Why did the nightly backup take twice as long?", "A vacuum.", 190),
        (oncall, support, "Summarise this week's tickets about failed payments", "Eleven.", 380),
        (developer, releases, "Draft the release notes for v483", "Here is a draft.", 290),
        (developer, slack.direct(developer), "Help me word a handover", "Try this.", 140),
        (owner, platform, "Which certificates expire this month?", "Two do.", 170),
    ]:
        await ask(person, chat, question, reply(answer, tokens=tokens * 1000))
    slack.fail("send", forbidden := Fault("forbidden"))
    model.script(reply("The queue has drained, and no job was lost."))
    await slack.say(oncall, platform, "Has the export queue drained?", mention=True)
    await forbidden.reached.wait()
    undo = Call("rollback", {"service": "search", "to": "v97"})
    await ask(oncall, releases, "Roll search back to v97", reply("", undo), expect="wants to run")

    model.script(
        reply(
            "",
            Call("metrics", {"query": 'http_latency_p99{service="checkout"}'}),
            Call("task", {"agent": "history", "prompt": "What changed in checkout today?"}),
        ),
        reply("", Call("deploys", {"service": "checkout"}), tokens=6000),
        reply("`v482` lowered the database pool from 60 to 20, 12 minutes ago.", tokens=7000),
        reply(DIAGNOSIS, Call("rollback", {"service": "checkout", "to": "v481"})),
        reply("Rolled back. p99 is at **0.33 s** again, and the errors have stopped."),
    )
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        (await client.post(f"{url}/hooks/alerts", json=ALERT)).raise_for_status()
    card = await slack.shown("wants to run rollback for hook:alerts")
    await slack.click(oncall, card, "Approve")
    await slack.shown("Rolled back.")
    await command(developer, card.chat, "/model acme/coder --thread")
    answer = reply("No. 312 requests failed, and each succeeded when the client tried again.")
    await ask(developer, card.chat, "Did we lose any orders?", answer)
    return f"slack:{alerts.channel}:t:{card.chat.thread}"


async def photograph(url, thread, folder):
    pages = ["", "sessions", f"session?id={thread}", "bindings", "waiting", "audit"]
    looks = {"light": ("light", 1240), "dark": ("dark", 1240), "phone": ("light", 390)}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1240, "height": 800})
        await page.goto(url)
        if folder:
            await page.screenshot(path=f"{folder}/sign-in.png")
        await page.fill("#token", TOKEN)
        await page.click("text=Sign in")
        await page.wait_for_selector(".chart")
        if not folder:
            return await page.screenshot(path=Path(__file__).with_suffix(".png"), full_page=True)
        for path in pages:
            await page.goto(f"{url}/{path}")
            for look, (scheme, width) in looks.items():
                await page.emulate_media(color_scheme=scheme)
                await page.set_viewport_size({"width": width, "height": 600})
                name = path.partition("?")[0] or "spend"
                await page.screenshot(path=f"{folder}/{name}-{look}.png", full_page=True)


async def main(folder, pictures):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    async with LoopbackSlack() as slack, ScriptedModel() as model:
        channels = [slack.channel(name=name) for name in ("alerts", "ops", "payments", "support")]
        people = [slack.person("oncall", admin=True), *map(slack.person, ("developer", "owner"))]
        config = write_config(folder, port, slack, model, channels, people[-1])
        async with SqliteStore(folder / "store.db") as store:
            await invent_history(store, channels, people)
        async with Bot(config):
            await slack.connected()
            await photograph(url, await play(url, slack, model, channels, people), pictures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), sys.argv[1] if sys.argv[1:] else None))
