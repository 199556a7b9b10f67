"""Health, readiness and metrics."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from trunkline.bot import Bot
from trunkline.bot.store.open import open_store
from trunkline.bot.store.writes import Enqueue, Item
from trunkline.bot.testing import Call, Failure, Reply, until


async def test_a_listener_a_standby_and_a_worker_are_all_ready(rig, telegram, new_port):
    first, second, third = new_port(), new_port(), new_port()
    await rig.start(http={"listen": first.address, "worker_listen": third.address})
    report = await first.readiness(lambda report: report["adapters"]["telegram"] == "listening")
    assert (report["ready"], report["store"]) == (True, "ok")
    async with (
        Bot(rig.configure(), worker=True),
        Bot(rig.configure(http={"listen": second.address})),
    ):
        for port in (second, third):
            report = await port.readiness(lambda report: report["ready"])
            assert report["adapters"] == {"telegram": "standby"}
        paths = ("/metrics", "/api/usage", "/")
        assert [(await third.get(path)).status for path in paths] == [200, 404, 404]
        await rig.stop()
        await second.readiness(lambda report: report["adapters"]["telegram"] == "listening")


async def test_a_platform_that_goes_away_shows_in_readiness_alone(rig, slack, port):
    await rig.start(http={"listen": port.address})
    await port.readiness(lambda report: report["ready"])
    await slack.server.__aexit__()
    report = await port.readiness(lambda report: not report["ready"])
    assert (report["adapters"], report["store"]) == ({"slack": "silent"}, "ok")
    assert (await port.get("/healthz")).status == 200
    assert (await port.metrics())["adapter_up slack"] == 0


async def test_a_store_that_is_down_shows_until_it_is_back(rig, slack, port, redis_server):
    http = {"listen": port.address, "token": "token-that-reads"}
    await rig.start(http=http, store={"url": f"{redis_server.url}?timeout=0.2", "lease_seconds": 1})
    redis_server.kill()
    await port.readiness(lambda report: report["store"] == "down" and not report["ready"])
    assert (await port.get("/healthz")).status == 200
    assert (await port.get("/api/sessions", Authorization="Bearer token-that-reads")).status == 503
    metrics = await port.metrics()
    assert (metrics["store_up"], "queue_depth turn waiting" in metrics) == (0, False)
    assert metrics["errors_total logged"] > 0
    redis_server.start()
    await port.readiness(lambda report: report["ready"])


async def test_a_replica_that_is_stopping_is_not_ready(rig, slack, port, model):
    await rig.start(http={"listen": port.address}, limits={"shutdown_seconds": 20})
    model.script(Reply("slowly", hold=(hold := asyncio.Event())))
    await slack.tell(slack.member, slack.channel, "hi")
    await until(lambda: model.requests)
    stopping = asyncio.create_task(rig.stop())
    assert not (await port.readiness(lambda report: not report["serving"]))["ready"]
    hold.set()
    await stopping


async def test_metrics_count_turns_money_and_queues_and_name_nobody(rig, slack, port, model):
    await rig.start(http={"listen": port.address})
    thread, hold = await slack.thread(), asyncio.Event()
    model.script(
        Failure(429, retry_after=0),
        Reply(calls=[Call("invented_tool")], input_tokens=1000, output_tokens=10, delay=0.1),
        Reply("done", hold=hold, input_tokens=2000, output_tokens=20),
        Failure(400, "no"),
    )
    await slack.server.acknowledged(await slack.tell(slack.member, thread, "one"))
    await slack.server.acknowledged(await slack.tell(slack.member, thread, "two"))
    await until(lambda: len(model.requests) == 3)
    busy = await port.metrics()
    assert (busy["queue_depth turn running"], busy["queue_depth turn waiting"]) == (1, 1)
    assert busy["queue_age_seconds turn"] > 0

    hold.set()
    await slack.ask(slack.member, thread, "/nonsense", "no command")
    await until(lambda: len(model.requests) == 4)
    async with asyncio.timeout(20):
        while not (metrics := await port.metrics())["turns_total failed"]:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    expected = {
        "turns_total completed": 1,
        "turn_duration_seconds_count": 2,
        "time_to_first_text_seconds_count": 1,
        "time_to_first_text_seconds_bucket 0.05": 0,
        "model_calls_total acme/large step": 4,
        "tokens_total acme/large input": 3000,
        "tokens_total acme/large output": 30,
        "cost_usd_total acme/large": pytest.approx(0.00306),
        "tool_calls_total": 1,
        "errors_total tool": 1,
        "errors_total model_retry": 1,
        "errors_total refusal": 1,
        "errors_total logged": 0,
        "errors_total failed_item": 0,
        "queue_depth turn waiting": 0,
    }
    assert {name: metrics[name] for name in expected} == expected
    named = (slack.member.id, slack.channel.channel, "invented_tool")
    assert [name for name in metrics if any(each in name for each in named)] == []


async def test_a_metrics_token_closes_metrics_and_opens_nothing_else(rig, slack, port):
    await rig.start(http={"listen": port.address, "metrics_token": "for-prometheus"})
    token = {"Authorization": "Bearer for-prometheus"}
    assert [(await port.get(path)).status for path in ("/metrics", "/healthz")] == [401, 200]
    assert [(await port.get(p, **token)).status for p in ("/metrics", "/api/usage")] == [200, 401]


async def test_each_mcp_server_shows_whether_it_is_up(rig, slack, port):
    source = "from mcp.server.mcpserver import MCPServer; MCPServer('desk').run()"
    mcp = {"desk": {"command": [sys.executable, "-c", source]}, "gone": {"command": "./absent"}}
    await rig.start(http={"listen": port.address}, mcp=mcp)
    async with asyncio.timeout(60):
        while not (metrics := await port.metrics())["mcp_server_up desk"]:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    assert metrics["mcp_server_up gone"] == 0


async def test_promtool_accepts_the_metrics_and_the_manuals_queries(rig, slack, port):
    if not shutil.which("promtool"):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("This needs promtool: apt-get install prometheus")
    await rig.start(http={"listen": port.address}, mcp={"gone": {"command": "./absent"}})
    await slack.ask(slack.member, slack.channel, "hi", "You said")
    text = await (await port.get("/metrics")).text()
    manual = (Path(__file__).parents[4] / "docs/monitoring.md").read_text()
    queries = re.search(r"(?s)```promql\n(.*?)```", manual)[1].splitlines()
    assert set(re.findall(r"trunkline_\w+", " ".join(queries))) <= set(re.findall(r"\w+", text))
    rules = [{"alert": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    file = rig.write("rules.yml", json.dumps({"groups": [{"name": "manual", "rules": rules}]}))
    for check in (["metrics"], ["rules", file]):
        command = ["promtool", "check", *check]
        done = await asyncio.to_thread(
            subprocess.run, command, input=text, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


async def test_an_item_that_cannot_be_served_is_counted(rig, slack, port):
    await rig.start(http={"listen": port.address})
    async with open_store(f"sqlite:///{rig.folder}/data/trunkline.db") as store:
        item = Item(queue="turn", lane="slack:C09", key="1", conversation="slack:C09", body=b"{}")
        await store.commit([Enqueue(item)])
    async with asyncio.timeout(20):
        while not (metrics := await port.metrics())["errors_total failed_item"]:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert metrics["errors_total failed_item"] == 1
