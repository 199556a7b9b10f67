"""What `serve` writes on stderr, and what it leaves unloaded."""

import asyncio
import json

from trunkline.bot.testing import Failure

WATCHER = """
import atexit, sys
from pathlib import Path

atexit.register(lambda: Path(__file__).with_name("modules").write_text(" ".join(sys.modules)))
"""


async def test_json_lines_carry_the_session_and_nothing_unasked_is_loaded(rig, telegram, model):
    rig.write("watcher.py", WATCHER)
    rig.configure(bot={"plugins": ["watcher.py"]}, limits={"shutdown_seconds": 10})
    environment = {"TRUNKLINE_LOG_FORMAT": " JSON"}
    process = await rig.spawn("serve", env=environment, stderr=asyncio.subprocess.PIPE)
    await rig.connected()
    model.script(Failure(429, f"slow\ndown, \x1b[31m{model.key}", retry_after=0))
    await telegram.ask(telegram.member, telegram.direct(telegram.member), "private", "private")
    process.terminate()
    written = (await process.communicate())[1].decode()

    *_, connected, retried, ended = map(json.loads, written.splitlines())
    conversation = f"telegram:{telegram.member.id}:u:{telegram.member.id}"
    assert connected.keys() == {"time", "level", "logger", "message"}
    for line in (retried, ended):
        assert (line["conversation"], line["session"]) == (conversation, f"{conversation}@1")
    assert (retried["level"], "slow" in retried["message"]) == ("warning", True)
    assert (ended["status"], ended["cost_usd"] > 0) == ("completed", True)
    assert [each for each in (model.key, "\x1b", "private") if each in written] == []

    modules = (rig.folder / "modules").read_text().split()
    unused = [f"trunkline.bot.features.{name}." for name in ("monitoring", "api", "dashboard")]
    modules = [name for name in modules if not name.endswith(".passes")]  # it serves /dashboard
    assert [name for name in modules if name.startswith(("prometheus_client", *unused))] == []
