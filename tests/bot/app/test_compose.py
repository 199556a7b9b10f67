"""What compose.yaml asks of the bot, without Docker."""

import asyncio
import sys
import tomllib
from pathlib import Path

import yaml
from ports import free_port

ROOT = Path(__file__).parents[3]


async def test_the_health_check_follows_the_bot_and_its_store(rig, telegram, redis_server):
    bot = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["bot"]
    tables = tomllib.loads((ROOT / "deploy/config/config.toml").read_text())
    host, _, port = tables["http"]["listen"].partition(":")
    assert (host, port) == ("0.0.0.0", bot["ports"][0].rpartition(":")[2])
    free = str(free_port())
    _, _, *arguments = (each.replace(port, free) for each in bot["healthcheck"]["test"])

    async def is_healthy():
        check = await asyncio.create_subprocess_exec(sys.executable, *arguments)
        return await check.wait() == 0

    rig.configure(**tables)
    await rig.start(http={"listen": f"127.0.0.1:{free}"}, store={"url": redis_server.url})
    assert await is_healthy()
    redis_server.freeze()
    assert not await is_healthy()
    redis_server.thaw()
