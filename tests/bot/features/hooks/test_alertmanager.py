"""A real Alertmanager, routed as the on-call example has it."""

import asyncio
import os
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
import yaml

EXAMPLE = Path(__file__).parents[4] / "examples" / "oncall" / "alertmanager.yml"


@pytest.fixture
async def alertmanager(rig, sender, port):
    program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
    if not program:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("This needs Alertmanager: apt-get install prometheus-alertmanager")
    config = yaml.safe_load(EXAMPLE.read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "100ms", "repeat_interval": "100ms"}
    config["receivers"][0]["webhook_configs"][0]["url"] = sender.url
    rig.write("alerts-secret", f"{sender.secret}\n")
    flags = [
        f"--config.file={rig.write('alertmanager.yml', yaml.safe_dump(config))}",
        f"--storage.path={rig.folder / 'alertmanager'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]
    process = await asyncio.create_subprocess_exec(program, *flags, stdin=subprocess.DEVNULL)
    try:
        while True:
            assert process.returncode is None
            with suppress(httpx.ConnectError):
                if (await sender.client.get(f"http://127.0.0.1:{port}/-/ready")).is_success:
                    break
            await asyncio.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def test_a_group_fires_repeats_grows_and_resolves(slack, sender, model, alertmanager):
    server = slack.server
    await sender.start(slack)
    model.script("One pod.", "Two pods.")

    async def report(*pods, **times):
        labels = {"alertname": "CrashLoop", "namespace": "shop", "severity": "critical"}
        notes = {"annotations": {"summary": "It keeps restarting."}}
        alerts = [{"labels": {**labels, "pod": pod}, **notes, **times} for pod in pods]
        (await sender.client.post(f"{alertmanager}/api/v2/alerts", json=alerts)).raise_for_status()

    async def counted(name):
        lines = (await sender.client.get(f"{alertmanager}/metrics")).text.splitlines()
        prefix = f'alertmanager_{name}_total{{integration="webhook"'
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    await report("a")
    thread = (await server.shown("One pod.")).chat
    while await counted("notification_requests") < 3:  # noqa: ASYNC110 (it is another program)
        await asyncio.sleep(0.1)
    await report("b")
    await server.shown("Two pods.", thread)
    await report("a", "b", endsAt=datetime.now(UTC).isoformat())
    await server.shown("Resolved", thread)

    both = "It keeps restarting.\nnamespace=shop\n• pod=a\n• pod=b"
    assert [post.text for post in server.posted] == [
        "🔥 Firing: CrashLoop [critical]\nIt keeps restarting.\nnamespace=shop, pod=a",
        "One pod.",
        f"🔥 Firing (2): CrashLoop [critical]\n{both}",
        "Two pods.",
        f"✅ Resolved: CrashLoop\n{both}",
    ]
    assert server.posted[0].id == thread.thread
    assert await counted("notification_requests_failed") == 0
