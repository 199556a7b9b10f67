"""Servers that other people wrote, as `.ci/mcp-servers` installs them."""

import asyncio
import json
import os
import socket
import struct
from pathlib import Path

import pytest
from aiohttp import web
from ports import free_port

from trunkline.bot.testing.server import LoopbackServer, until

FOLDER = Path(
    os.environ.get("TEST_MCP_SERVERS") or Path.home() / ".cache/trunkline-tests/mcp-servers"
)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1, 1) + bytes(30_000)


def program(name):
    for folder in ("python/bin", "node/node_modules/.bin"):
        if (path := FOLDER / folder / name).exists():
            return str(path)
    missing = pytest.fail if os.environ.get("CI") else pytest.skip
    missing(f"This needs {name}: run .ci/mcp-servers, which uses uv and npm")


async def up(connecting):
    servers = await connecting
    async with asyncio.timeout(90):
        while any(servers.status().values()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return servers


async def test_the_filesystem_servers_results_arrive_once(connect, call, tmp_path):
    (tmp_path / "note.txt").write_text("The disk is full.")
    (tmp_path / "graph.png").write_bytes(PNG)
    (tmp_path / "report.pdf").write_bytes(b"%PDF-1.7" + bytes(3000))
    servers = await up(connect(fs={"command": program("mcp-server-filesystem"), "args": ["."]}))

    def read(tool, name):
        return call(servers, f"fs_{tool}", path=str(tmp_path / name))

    assert (await read("read_text_file", "note.txt")).text == "The disk is full."
    assert (await read("list_directory", "")).text.count("note.txt") == 1
    image = await read("read_media_file", "graph.png")
    assert (image.text, image.files[0].data) == ("[The image is attached]", PNG)
    assert (await read("read_media_file", "report.pdf")).text.endswith("report.pdf is attached]")
    assert (await read("read_text_file", "absent.txt")).is_error


async def test_the_everything_server_reports_progress_and_keeps_its_tasks(connect, call, caplog):
    table = {"command": program("mcp-server-everything"), "args": ["stdio"], "timeout": 5}
    servers = await up(connect(all=table))
    offered = [tool.name for tool in await servers.tools()]
    assert "all_echo" in offered
    assert "all_simulate-research-query" not in offered
    assert "'simulate-research-query' is left out" in caplog.text
    weather = await call(servers, "all_get-structured-content", location="Chicago")
    assert weather.text.count("humidity") == 1
    slow = await call(servers, "all_trigger-long-running-operation", duration=6, steps=12)
    assert "completed" in slow.text


async def test_the_time_server_answers_and_refuses(connect, call):
    servers = await up(connect(time={"command": program("mcp-server-time")}))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    output = await call(servers, "time_convert_time", time="01:00", **zones)
    assert "T10:00:00+09:00" in json.loads(output.text)["target"]["datetime"]
    assert (await call(servers, "time_convert_time", time="noon", **zones)).is_error


class Prometheus(LoopbackServer):
    def __init__(self):
        self.queries = []

    def route(self, app):
        app.router.add_get("/api/v1/query", self._query)

    async def _query(self, request):
        self.queries.append(request.query["query"])
        data = {"resultType": "vector", "result": [{"metric": {"job": "db7"}, "value": [1, "0"]}]}
        return web.json_response({"status": "success", "data": data})


async def test_the_prometheus_server_answers_over_http_across_a_restart(stack, connect, call):
    command = program("prometheus-mcp-server")
    prometheus = await stack.enter_async_context(Prometheus())
    port = free_port()
    env = os.environ | {
        "PROMETHEUS_URL": prometheus.url,
        "PROMETHEUS_MCP_SERVER_TRANSPORT": "http",
        "PROMETHEUS_MCP_BIND_HOST": "127.0.0.1",
        "PROMETHEUS_MCP_BIND_PORT": str(port),
        "FASTMCP_CHECK_FOR_UPDATES": "off",
    }

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def start():
        process = await asyncio.create_subprocess_exec(command, env=env, cwd=FOLDER)
        stack.push_async_callback(end, process)
        await until(is_listening, timeout=50)
        return process

    first = await start()
    servers = await up(connect(prom={"url": f"http://127.0.0.1:{port}/mcp"}))
    assert (await call(servers, "prom_execute_query", query="up")).text.count("db7") == 1
    await end(first)
    await start()
    await until(lambda: servers.status()["prom"] is None, timeout=50)
    assert "db7" in (await call(servers, "prom_execute_query", query="up == 0")).text
    assert prometheus.queries == ["up", "up == 0"]
