"""The on-call example, from the alert to the bill."""

import os
import shutil
import tomllib
from pathlib import Path

import httpx
import pytest
import tomli_w
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from ports import free_port

from trunkline.bot import Bot
from trunkline.bot.testing import Call, LoopbackSlack, Reply, ScriptedModel, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "oncall"
CHECKOUT = {"namespace": "shop", "deployment": "checkout"}
NO_SRE = "Only someone in the group sre may decide this."
KUBECTL = """#!/bin/sh
echo "$*" >>"$0.calls"
case "$1 $2" in
    "get pods") echo "checkout-7d9f 1/1 Running 0 4m" ;;
    "logs "*) echo "KeyError: 'currency'" ;;
    "rollout history") printf '41 v1.8.0\\n42 v1.9.0\\n' ;;
    "rollout undo") echo "deployment.apps/checkout rolled back" ;;
    *) exit 1 ;;
esac
"""


@pytest.fixture
def kubectl(tmp_path, monkeypatch):
    """Stands in for the program, and gives the calls so far."""
    program = tmp_path / "bin" / "kubectl"
    program.parent.mkdir()
    program.write_text(KUBECTL)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return lambda: program.with_suffix(".calls").read_text()


@pytest.fixture
async def prometheus(clean_environment, monkeypatch):
    async def query(request):
        series = {"metric": {"__name__": request.query["query"]}, "value": [1772421120, "0.14"]}
        data = {"resultType": "vector", "result": [series]}
        return web.json_response({"status": "success", "data": data})

    app = web.Application()
    app.router.add_get("/api/v1/query", query)
    async with Server(app, host="127.0.0.1") as server:
        monkeypatch.setenv("PROMETHEUS_URL", str(server.make_url("/")))
        yield


def shown(slack, words):
    return sum(words in post.text for post in slack.posted)


def set_up(folder, slack, model):
    """The example's own files, in which only addresses change. Returns the config and the URL."""
    file = shutil.copytree(EXAMPLE, folder / "oncall") / "config.toml"
    config = tomllib.loads(file.read_text())
    config["http"]["listen"] = f"127.0.0.1:{free_port()}"
    config["adapters"]["slack"] |= {**slack.settings(), "rate_limit": False}
    config["providers"] = {"anthropic": {"base_url": model.url, "api_key": model.key}}
    file.write_text(tomli_w.dumps(config))
    return file, f"http://{config['http']['listen']}/hooks/alerts"


@pytest.mark.usefixtures("prometheus")
async def test_an_incident_from_the_alert_to_the_bill(tmp_path, monkeypatch, kubectl):
    sender = httpx.AsyncClient(headers={"Authorization": "Bearer the-alerts-secret"})
    async with LoopbackSlack() as slack, ScriptedModel() as model, sender:
        admin, engineer = slack.person("admin", admin=True), slack.person("engineer")
        owner, channel = slack.person("owner"), slack.channel()
        monkeypatch.setenv("ONCALL_CHANNEL", channel.channel)
        sre = slack.person("sre")
        monkeypatch.setenv("SRE_GROUP", sres := slack.user_group("sre", sre))
        monkeypatch.setenv("ALERTS_SECRET", "the-alerts-secret")
        monkeypatch.setenv("TRUNKLINE_OWNERS", f"slack:{owner.id}")
        config, url = set_up(tmp_path, slack, model)
        alert = (EXAMPLE / "alert.json").read_text()
        looks = [
            Call("metrics", {"query": "checkout:error_ratio:rate5m"}),
            Call("pods", {"namespace": "shop"}),
            Call("logs", CHECKOUT),
            Call("history", CHECKOUT),
            Call("pods", {"namespace": "--all-namespaces"}),
        ]
        model.script(
            Reply(calls=[Call("skill", {"name": "triage"})]),
            Reply(calls=looks),
            Reply("It began with revision 42.", [Call("roll_back", {**CHECKOUT, "revision": 41})]),
            "Checkout is back on revision 41.",
            "Orders with no currency.",
        )

        async with Bot(config):
            await slack.connected()
            assert (await sender.post(url, content=alert)).status_code == 202
            summary = await slack.shown("Firing: HighErrorRate [critical]", channel)
            card = await slack.shown("oncall wants to run roll_back for hook:alerts")
            assert card.pings == {f"role:{sres}"}
            assert "It needs someone in the group sre" in card.text
            thread = card.chat
            assert thread.thread == summary.id
            await slack.shown("It began with revision 42.", thread)
            found = [each.text for each in model.requests[2].messages if each.role == "tool"]
            evidence = ["Confirm it", "0.14", "Running", "KeyError", "42 v1.9.0", "pattern"]
            assert all(words in text for words, text in zip(evidence, found, strict=True)), found

            for refused, outsider in enumerate((engineer, admin), 1):
                await slack.click(outsider, card, "Approve")
                await until(lambda count=refused: shown(slack, NO_SRE) == count)
            assert "undo" not in kubectl()
            await slack.click(sre, card, "Approve")
            await slack.shown("Checkout is back on revision 41.", thread)
            assert kubectl().count("rollout undo deployment/checkout --to-revision=41") == 1
            assert "--all-namespaces" not in kubectl()

            await sender.post(url, content=alert.replace("firing", "resolved"))
            await slack.shown("Resolved: HighErrorRate", thread)
            await slack.say(engineer, thread, "Which orders failed?", mention=True)
            await slack.shown("Orders with no currency.", thread)
            asked = model.requests[-1]
            assert asked.system.startswith("You help the engineer on call")
            assert "KeyError: 'currency'\n" in [each.text for each in asked.messages]

            await slack.say(owner, thread, "/cost", mention=True)
            await slack.shown("The hook alerts today: $0.0", thread)
            await slack.say(owner, slack.direct(owner), "/audit")
            trail = await slack.shown("for hook:alerts.")
            last = trail.text.splitlines()[-1]
            assert ("@sre in " in last, " approved " in last) == (True, True)

            ran = kubectl()
            for chat in (slack.direct(owner), await slack.thread(slack.channel())):
                await slack.say(owner, chat, "/agent oncall", mention=not chat.direct)
                await slack.shown("oncall", chat)
                model.script(Reply(calls=[Call("pods", {"namespace": "shop"})]), "I cannot look.")
                await slack.say(owner, chat, "List the pods.", mention=not chat.direct)
                await slack.shown('Rule "on-call channel" denies pods.', chat)
                assert "pods" not in model.requests[-1].tools
            assert kubectl() == ran
        assert (slack.refusals, model.refusals) == ([], [])
