import asyncio
import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from subprocess import PIPE

import pytest
from starter_hub import refusal

from trunkline.agents.messages import AssistantMessage, Media, ToolCall, ToolResult, UserMessage
from trunkline.agents.models.download import on_disk
from trunkline.agents.models.errors import ContextOverflow, ModelError
from trunkline.agents.models.local import LocalModel
from trunkline.agents.models.protocol import Request, ToolSpec

pytestmark = [pytest.mark.xdist_group("local"), pytest.mark.timeout(600)]  # one worker loads it

STARTER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = ToolSpec("weather", "The weather in a city.", CITY)

# The starter was never taught to call tools, but it copies these examples. Given a longer
# history, the template fails with what it was given, which is the only way to see that.
TOOL_TEMPLATE = """\
{% if messages|length > 2 %}{{ raise_exception(messages|tojson) }}{% endif %}\
{% if tools %}{% for city in ['Rome', 'Oslo', 'Lima'] %}<|im_start|>user
{{ city }}<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "{{ tools[0].function.name }}", "arguments": {"city": "{{ city }}"}}\
</tool_call><|im_end|>
{% endfor %}{% endif %}<|im_start|>user
{{ messages[-1].content }}<|im_end|>
<|im_start|>assistant
"""

PROGRAM = """
import asyncio, sys
from trunkline.agents.messages import UserMessage
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.local import LocalModel
from trunkline.agents.models.protocol import Request

async def main():
    model = LocalModel(sys.argv[1])
    await model.load()
    print("loaded", flush=True)
    request = Request(system="", messages=[UserMessage(sys.argv[2])], max_output=4000)
    await model.respond(request, lambda delta: print(delta.text, end="", flush=True))

try:
    asyncio.run(main())
except ModelError as error:
    print(error)
except KeyboardInterrupt:
    sys.exit(130)
"""

needs_extra = pytest.mark.skipif(
    not find_spec("mistralrs") and not os.environ.get("CI"),
    reason="needs the local extra: uv run --extra local pytest",
)


def request(text, **fields):
    defaults = {"system": "Answer briefly.", "messages": [UserMessage(text)], "max_output": 40}
    return Request(**defaults | fields)


def ignore(delta):
    pass


@pytest.fixture(scope="module")
def starter():
    model = LocalModel(f"local/{STARTER}")
    try:
        asyncio.run(model.load())
    except ModelError:
        if not on_disk(STARTER) and (reason := refusal()):
            pytest.skip(reason)
        raise
    return model


@pytest.fixture(scope="module")
def caller(starter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for file in on_disk(STARTER).iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    return LocalModel(f"local/{folder}", context=1000, max_output=50)


COMMIT = "a" * 40
INDEX = "model.safetensors.index.json"
SMALL = {"config.json": b"{}", "tokenizer.json": b"{ }", "tokenizer_config.json": b"{  }"}
SINGLE = SMALL | {"model.safetensors": b"x" * 2_000_000, "pytorch_model.bin": b"unwanted"}
SHARDED = SMALL | {
    INDEX: json.dumps({"weight_map": {"a": "one", "b": "two", "c": "one"}}).encode(),
    "one": b"1" * 1_000_000,
    "two": b"2" * 2_000_000,
}


class Hub(BaseHTTPRequestHandler):
    """A mirror of Hugging Face that lists nothing. A file is its bytes, a status or "stalls"."""

    def do_GET(self):
        self.server.asked.append(self.path)
        name = self.path.rpartition("/")[2]
        file = self.server.files.get(name, self.server.absent)
        if "acme/unknown" in self.path:
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/resolve/" not in self.path:
            self.reply(404, b"")
        elif isinstance(file, int):
            self.reply(file, b"")
        elif file == "stalls" and self.command == "GET":
            self.server.stalled.set()
            self.rfile.read()
            self.server.hung_up.set()
        else:
            body = b"stalls" if file == "stalls" else file
            etag = hashlib.sha256(body).hexdigest()
            self.reply(200, body, {"ETag": etag, "X-Repo-Commit": COMMIT})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.stalled, server.hung_up = [], threading.Event(), threading.Event()
        server.files, server.absent = SINGLE, 404
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def launch(hub, tmp_path):
    """Starts a program that asks one question, and whose Hugging Face is `hub`."""
    started = []

    def launch(name, question="Hello", *, before=""):
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        env |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        env.pop("RUST_LOG", None)
        if name != STARTER:
            env["HF_HUB_CACHE"] = str(tmp_path)
        command = [sys.executable, "-c", before + PROGRAM, f"local/{name}", question]
        started.append(subprocess.Popen(command, env=env, stdout=PIPE, stderr=PIPE, text=True))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def test_a_missing_extra_names_the_fix(launch):
    out, err = launch(STARTER, before="import sys; sys.modules['mistralrs'] = None").communicate()
    assert "uv run --extra local" in out
    assert err == ""


@needs_extra
class TestStarter:
    async def test_it_knows_its_limits_and_costs_nothing(self, starter):
        assert (starter.info.context, starter.info.max_output) == (8192, 512)
        assert not starter.info.tools
        assert starter.info.price.input == starter.info.price.output == 0

    async def test_it_streams_a_sensible_answer_and_counts_tokens(self, starter):
        deltas = []
        question = request("What is the capital of France?", max_output=100)
        response = await starter.respond(question, deltas.append)
        assert "Paris" in response.message.text
        assert response.stop == "done"
        assert len(deltas) > 1
        assert "".join(delta.text for delta in deltas) == response.message.text
        assert response.usage.input_tokens > 10
        assert 1 < response.usage.output_tokens < 100

    async def test_answers_at_the_same_time_stay_apart(self, starter):
        questions = [request(f"What is the capital of {each}?") for each in ("Italy", "Japan")]
        italy, japan = await asyncio.gather(*(starter.respond(q, ignore) for q in questions))
        assert "Rome" in italy.message.text
        assert "Tokyo" in japan.message.text

    async def test_an_answer_is_cut_off_at_its_limit(self, starter):
        response = await starter.respond(request("Tell a story. \ud800", max_output=3), ignore)
        assert (response.stop, response.usage.output_tokens) == ("cut_off", 3)

    async def test_a_schema_shapes_the_answer(self, starter):
        response = await starter.respond(request("France's capital?", schema=CITY), ignore)
        assert list(json.loads(response.message.text)) == ["city"]

    async def test_a_prompt_that_does_not_fit_is_an_overflow(self, starter):
        with pytest.raises(ContextOverflow):
            await starter.respond(request("word " * 9000), ignore)

    async def test_cancelling_stops_the_engine(self, starter):
        begun = asyncio.Event()
        endless = request("", schema={"type": "array", "minItems": 2000}, max_output=4000)
        task = asyncio.create_task(starter.respond(endless, lambda delta: begun.set()))
        await begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as kept_alive:
            await task
        for _ in range(25):
            before = time.process_time()
            await asyncio.sleep(0.2)
            if time.process_time() - before < 0.01:
                return
        pytest.fail(f"the engine is still busy after {kept_alive.typename}")

    def test_once_cached_it_needs_no_network_and_prints_nothing(self, starter, launch, hub):
        out, err = launch(STARTER, "What is the capital of France?").communicate()
        assert "Paris" in out
        assert err == ""
        assert hub.asked == []

    def test_ctrl_c_in_the_middle_of_an_answer_exits_cleanly(self, starter, launch):
        # A slow shutdown makes sure that the next token arrives during it.
        linger = (
            "import time\n"
            "class Linger:\n"
            "    def __del__(self, sleep=time.sleep): sleep(1)\n"
            "time.linger = Linger()\n"
        )
        process = launch(STARTER, "Write a very long story.", before=linger)
        process.stdout.read(20)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=15)[1] == ""
        assert process.returncode == 130

    def test_ctrl_c_ends_the_process_while_a_long_prompt_is_read(self, starter, launch):
        process = launch(STARTER, "word " * 7000)
        assert process.stdout.readline() == "loaded\n"
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=15) == ("", "")
        assert process.returncode == 130


@needs_extra
class TestFolderWithTools:
    async def test_the_template_and_the_settings_decide_its_info(self, caller):
        await asyncio.gather(caller.load(), caller.load())
        assert (caller.info.tools, caller.info.context, caller.info.max_output) == (True, 1000, 50)

    async def test_a_call_is_returned_and_its_markup_is_not_shown(self, caller):
        deltas = []
        response = await caller.respond(request("Paris", tools=[WEATHER]), deltas.append)
        [call] = response.message.calls
        assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
        assert (response.message.text, deltas) == ("", [])

    async def test_it_answers_in_words_when_it_may_not_call(self, caller):
        words = request("Paris", tools=[WEATHER], may_call=False, max_output=8)
        response = await caller.respond(words, ignore)
        assert not response.message.calls
        assert response.message.text
        assert "tool_call" not in response.message.text

    async def test_calls_results_and_media_reach_the_template(self, caller):
        history = [
            UserMessage("Look", (Media("map.png", "image/png", "blob"),)),
            AssistantMessage("", (ToolCall("a", "weather", "{}"), ToolCall("b", "tides", "{}"))),
            ToolResult("a", "sunny"),
            ToolResult("b", "no coast", is_error=True),
        ]
        with pytest.raises(ModelError, match="failed to answer") as raised:
            await caller.respond(request("", messages=history, tools=[WEATHER]), ignore)
        for part in ("map.png", "weather", "tides", "sunny", "Error:", "no coast"):
            assert part in raised.value.detail


@needs_extra
class TestDownload:
    @pytest.fixture
    def found(self, monkeypatch, tmp_path):
        """The names of the files of acme/junk, if the cache that `launch` uses holds it whole."""
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        return lambda: (folder := on_disk("acme/junk")) and {f.name for f in folder.iterdir()}

    @pytest.mark.parametrize("absent", [403, 404])
    def test_only_needed_files_are_fetched_with_progress(self, launch, hub, found, absent):
        hub.absent = absent
        out, err = launch("acme/junk").communicate()
        assert err.splitlines()[-1] == "Downloading acme/junk: 2 of 2 MB"
        assert found() == {*SMALL, "model.safetensors"}
        assert not [path for path in hub.asked if "/tree/" in path]
        assert "could not be loaded: choose a chat model" in out

    def test_split_weights_are_whole_only_with_every_part(self, launch, hub, found):
        hub.files = SHARDED | {"two": "stalls"}
        process = launch("acme/junk")
        assert hub.stalled.wait(60)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=15)
        assert process.returncode == 130
        assert "Traceback" not in err
        assert hub.hung_up.wait(5)
        assert found() is None

        hub.files = SHARDED
        _, err = launch("acme/junk").communicate()
        assert err.splitlines()[-1] == "Downloading acme/junk: 3 of 3 MB"
        assert found() == set(SHARDED)

    @pytest.mark.parametrize("files", [SINGLE, SHARDED], ids=["single", "sharded"])
    def test_what_was_downloaded_with_a_listing_is_found(self, tmp_path, found, files):
        cache = tmp_path / "models--acme--junk"
        folder = cache / "snapshots" / COMMIT
        for each in (folder, cache / "refs"):
            each.mkdir(parents=True)
        (cache / "refs/main").write_text(COMMIT)
        for name, body in files.items():
            (folder / name).write_bytes(body)
        assert found() == set(files)
        (folder / "tokenizer.json").unlink()
        assert found() is None

    @pytest.mark.parametrize(
        ("files", "cause"),
        [
            ({"config.json": 403}, "the hub answered 403 Forbidden for config.json"),
            ({"model.safetensors": 404}, "the hub answered 404 Not Found for model.safetensors."),
            ({"chat_template.jinja": 400}, "the hub answered 400 Bad Request for chat_template"),
            ({"model.safetensors": 404, INDEX: b"<html>"}, "JSONDecodeError"),
        ],
    )
    def test_a_failure_gives_its_cause(self, launch, hub, found, files, cause):
        hub.files = SINGLE | files
        out, err = launch("acme/junk").communicate()
        assert out.startswith(f"acme/junk could not be downloaded: {cause}")
        assert (out.count("\n"), err) == (1, "Downloading acme/junk\n")
        assert found() is None

    def test_a_hub_that_may_not_be_asked_is_the_cause(self, launch, monkeypatch):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        out, _ = launch("acme/junk").communicate()
        assert "HF_HUB_OFFLINE" in out
        assert "127.0.0.1" not in out

    @pytest.mark.parametrize(
        ("name", "fix"),
        [
            ("acme/unknown", "no model acme/unknown: check its name"),
            ("./no/such/folder", "put a folder that exists"),
            ("", "put a folder that exists"),
        ],
    )
    def test_a_wrong_name_gets_one_sentence_with_the_fix(self, launch, name, fix):
        out, err = launch(name).communicate()
        assert fix in out
        assert out.count("\n") == 1
        assert err in ("", f"Downloading {name}\n")


def test_only_a_hub_that_refuses_the_starter_excuses_its_tests(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
    assert refusal() is None
    hub.files = SINGLE | {"model.safetensors": 403}
    assert "403 for model.safetensors" in refusal()
