"""Keeps every test away from the developer's own keys, config, data and Redis."""

import gc
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings
from ports import free_port

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # with every SDK loaded, a full collection costs more than most tests
os.environ.setdefault("RAYON_NUM_THREADS", "1")  # the local engine's threads spin on busy cores

OURS = ("TRUNKLINE_", "SLACK_", "DISCORD_", "TELEGRAM_", "MATRIX_", "LLM_GATEWAY_")
PROVIDERS = ("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "OLLAMA_")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith(OURS + PROVIDERS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))


class RedisServer:
    """A real redis-server. It keeps its port and its data when it is started again."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.folder = folder
        self.process = None

    def configure(self, *lines):
        """Add lines to redis.conf, for the next start."""
        with (self.folder / "redis.conf").open("a") as config:
            config.writelines(f"{line}\n" for line in lines)

    def start(self, *, wait_for_data=True):
        config = self.folder / "redis.conf"
        mode = ["--sentinel"] if "sentinel monitor" in config.read_text() else []
        with (self.folder / "redis.log").open("a") as log:
            self.process = subprocess.Popen(["redis-server", config, *mode], stdout=log, stderr=log)
        while not self._answers(wait_for_data):
            assert self.process.poll() is None, (self.folder / "redis.log").read_text()
            time.sleep(0.005)

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _end(self, how):
        self.process.send_signal(how)
        self.process.wait()

    def _answers(self, with_data):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1) as client:
            client.sendall(b"PING\r\n")
            return not (client.recv(100).startswith(b"-LOADING") and with_data)
        return False


@pytest.fixture
def redis_servers():
    servers = []
    yield servers
    for server in servers:
        server.kill()


@pytest.fixture
def start_redis(tmp_path_factory, redis_servers):
    """Starts a server with these lines of redis.conf, such as "appendfsync always"."""
    if not shutil.which("redis-server"):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("This needs redis-server: apt-get install redis-server")

    def start(*lines):
        server = RedisServer(tmp_path_factory.mktemp("redis"))
        server.configure(f"port {server.port}", "bind 127.0.0.1", f'dir "{server.folder}"')
        server.configure('save ""', "appendonly yes", "appendfsync no", *lines)
        redis_servers.append(server)
        server.start()
        return server

    return start


@pytest.fixture
def redis_server(start_redis):
    """Its data survives `kill()`: each write reaches the kernel before it is answered."""
    return start_redis()


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"
