"""`trunkline run`, as a script sees it."""

import asyncio
import json
import signal
import struct
import time
from subprocess import PIPE

import pytest

from trunkline.bot.testing import Call, Failure, Reply, until

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1, 1) + b"\x08\x02\0\0\0"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
WRITE = Reply(calls=[Call("write", {"path": "a.txt", "content": "hi"})])


def leave(status, message, text=""):
    return Reply(text, calls=[Call("exit", {"status": status, "message": message})])


@pytest.fixture
def schema(here):
    (here / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    return ("--schema", "schema.json")


def test_a_secret_in_the_prompt_is_redacted(trunkline, served):
    served.script(Reply("Noted."))
    session = trunkline("run", f"my key is {served.key}").json["session"]
    sent = str(served.requests)
    assert ("my key is" in sent, f"my key is {served.key}" in sent) == (True, False)
    assert served.key not in trunkline("session", "oplog", session).out


def test_it_prints_one_object_and_nothing_else(trunkline, served):
    served.script(Reply("Hello.", input_tokens=1000, output_tokens=500))
    done = trunkline("run", "say", "hello")

    assert (done.code, done.err, served.requests[0].last) == (0, "", "say hello")
    result = json.loads(done.out)
    assert (result["status"], result["text"], result["cost_usd"]) == ("completed", "Hello.", 0.002)
    assert (result["usage"]["input_tokens"], result["usage"]["output_tokens"]) == (1000, 500)
    assert (result["output"], result["exit"]) == (None, None)


def test_an_unknown_cost_is_null(trunkline):
    assert trunkline("run", "--model", "acme/unpriced", "hi").json["cost_usd"] is None


def test_stdin_is_the_prompt_or_is_added_to_it(trunkline):
    piped = b"\xef\xbb\xbfone\r\ncaf\xe9\r\n"
    assert trunkline("run", "--plain", stdin=piped).out == "You said: one\ncaf\ufffd\n"
    assert trunkline("run", "--plain", "sum up", stdin="a log").out == "You said: sum up\n\na log\n"


def test_the_build_agent_works_in_the_current_directory_unless_another_is_named(
    trunkline, served, here
):
    served.script(WRITE)
    assert trunkline("run", "--yes", "go").code == 0
    assert (here / "a.txt").read_text() == "hi"
    trunkline("run", "--agent", "Assistant", "--thinking", "HIGH", "go")
    assert "write" not in served.requests[-1].tools
    assert served.requests[-1].thinking == "high"


def test_yes_does_not_override_a_deny(trunkline, served, config, here):
    config["permissions"] = {"write": {"*.txt": "deny"}}
    served.script(WRITE)
    assert trunkline("run", "--yes", "go").code == 0
    assert not (here / "a.txt").exists()


def test_a_session_keeps_its_history_and_its_model_and_other_runs_get_neither(trunkline, served):
    session = trunkline("run", "--model", "FAST", "one").json["session"]
    trunkline("run", "--session", session, "two")
    trunkline("run", "--session", "nightly", "three")
    asked = [(request.model, len(request.messages)) for request in served.requests]
    assert asked == [("small", 1), ("small", 3), ("large", 1)]


@pytest.mark.parametrize(
    ("wrong", "hint"),
    [
        (("--model", "fsat", "--agent", "plan"), "Did you mean fast?"),
        (("--agent", "biuld", "--model", "fast"), "Did you mean build?"),
        (("--model", "anthropic/any", "--agent", "plan"), "Set ANTHROPIC_API_KEY"),
    ],
)
def test_an_unusable_model_or_agent_changes_nothing(trunkline, served, wrong, hint):
    done = trunkline("run", "--session", "job", *wrong, "hi")
    assert (done.code, done.json["status"]) == (3, "failed")
    assert hint in done.err
    assert trunkline("run", "--session", "job", "hi").code == 0
    assert [(each.model, "write" in each.tools) for each in served.requests] == [("large", True)]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run"], "Give a prompt"),
        (["run", "x" * 100_001], "too long"),
        (["run", "--modle", "fast", "hi"], "--model"),
        (["--model", "fast", "run", "hi"], "No such option"),
        (["run", "--plain", "--events", "hi"], "only one"),
        (["run", "--thinking", "hard", "hi"], "medium"),
        (["run", "--max-cost", "1,5", "hi"], "not an amount"),
        (["run", "--max-cost", "0.000001", "hi"], "--max-cost"),
        (["run", "--config", "missing.toml", "hi"], "missing.toml"),
        (["run", "--schema", "missing.json", "hi"], "missing.json"),
        (["run", "--schema", "../config.toml", "hi"], "it is not JSON"),
        (["run", "--session", "idle"], "Nothing is waiting"),
        (["run", "--session", "job@7", "hi"], "only the session @1"),
        *[
            (["run", "--session", name, "hi"], "plain name")
            for name in ("", "slack:C01", "Global", "job@1/1", "caf\udce9")
        ],
        *[
            (["run", f"![]({path})"], "no such file")
            for path in ("gone.png", "~no-such-user/a.png", "a" * 300, ".")
        ],
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_run_that_cannot_start_says_why_and_exits_3(trunkline, served, arguments, said):
    done = trunkline(*arguments)
    assert (done.code, served.requests) == (3, [])
    assert said in done.err


def test_a_providers_failure_exits_3(trunkline, served):
    served.script(Failure(400, "internal detail"))
    done = trunkline("run", "hi")
    assert (done.code, done.json["status"]) == (3, "failed")
    assert "acme/large" in done.json["error"]
    assert "internal detail" not in done.out


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_events_are_json_lines_that_end_with_the_result(trunkline, served, config, here, api):
    config["providers"]["acme"] = served.settings(api)
    (here / "a.png").write_bytes(PNG)
    served.script(Reply(calls=[Call("read", {"path": "a.png"})], thinking="Hm."), "A dot.")
    done = trunkline("run", "--events", "![](a.png)")

    events = [json.loads(line) for line in done.out.splitlines()]
    kinds = [event["kind"] for event in events]
    assert kinds.index("thinking") < kinds.index("tool-start") < kinds.index("tool-result")
    assert "".join(event["text"] for event in events if event["kind"] == "text") == "A dot."
    assert (kinds[-1], events[-1]["status"]) == ("result", "completed")


def test_an_answer_that_misses_the_schema_is_retried_with_the_errors(trunkline, served, schema):
    served.script('{"n": "one"}', '```json\n{"n": 1}\n```')
    done = trunkline("run", *schema, "count")
    assert (done.code, done.json["output"]) == (0, {"n": 1})
    assert "integer" in served.requests[1].last


def test_an_answer_that_never_fits_the_schema_fails(trunkline, schema):
    done = trunkline("run", *schema, "count")
    assert (done.code, done.json["output"]) == (3, None)


@pytest.mark.parametrize(("status", "code"), [("success", 0), ("error", 1)])
def test_the_exit_tool_sets_the_exit_code(trunkline, served, status, code):
    served.script(leave(status, "That is all."))
    done = trunkline("run", "--until-exit", "go")
    assert (done.code, done.json["status"]) == (code, "exited")
    assert done.json["exit"] == {"status": status, "message": "That is all."}


def test_an_agent_that_never_exits_is_nudged_twice(trunkline, served):
    done = trunkline("run", "--until-exit", "go")
    assert (done.code, len(served.requests)) == (2, 3)
    assert "never called `exit`" in done.err


def test_plain_prints_the_text_and_leaves_the_exit_message_to_stderr(trunkline, served):
    served.script(leave("success", "All done.", text="The report."))
    done = trunkline("run", "--plain", "--until-exit", "go")
    assert (done.out, done.err) == ("The report.\n", "All done.\n")


def test_a_suspended_run_lists_its_calls_and_goes_on_with_yes(trunkline, served, here, schema):
    served.script(WRITE, '{"n": 1}')
    first = trunkline("run", *schema, "go")
    session = first.json["session"]
    assert (first.code, first.json["status"]) == (5, "suspended")
    assert [(p["tool"], p["arguments"]["path"]) for p in first.json["pending"]] == [
        ("write", "a.txt")
    ]
    assert f"trunkline run --session {session} --yes" in first.err
    assert trunkline("run", "--session", session).code == 5
    assert "--until-exit" in trunkline("run", "--session", session, "--yes", "--until-exit").err
    assert not (here / "a.txt").exists()

    second = trunkline("run", "--session", session, "--yes")
    assert (second.code, second.json["output"], second.json["pending"]) == (0, {"n": 1}, [])
    assert (here / "a.txt").read_text() == "hi"
    assert len(served.requests) == 2


def test_yes_is_too_late_for_a_call_that_has_expired(trunkline, served, config, here):
    config["approvals"] = {"expire_seconds": 0.5}
    served.script(WRITE, "I gave up.")
    done = trunkline("run", "--session", "job", "go")
    if done.code == 5:  # on a slow machine, it expires within the first run
        time.sleep(0.5)
        done = trunkline("run", "--session", "job", "--yes")
    assert done.json["text"] == "I gave up."
    assert "expired" in done.json["warnings"][0]
    assert not (here / "a.txt").exists()


def test_a_question_suspends_even_with_yes_and_the_next_prompt_answers_it(trunkline, served):
    served.script(Reply(calls=[Call("question", {"question": "Which?"})]))
    assert trunkline("run", "--session", "job", "--yes", "--until-exit", "go").code == 5
    assert trunkline("run", "--session", "job", "blue").code == 2
    answer = served.requests[1].messages[-1]
    assert (answer.role, answer.text) == ("tool", "blue")


def test_it_waits_for_background_tasks_and_counts_their_usage(trunkline, served):
    def answer(asked):
        if asked.last == "go":
            task = {"agent": "explore", "prompt": "look", "background": True}
            return Reply(calls=[Call("task", task)], output_tokens=1)
        if asked.last == "look":
            return Reply("a plum", delay=0.2, output_tokens=1)
        return Reply("Found." if "a plum" in asked.last else "Waiting.", output_tokens=1)

    served.default = answer
    result = trunkline("run", "go").json
    assert (result["text"], result["usage"]["output_tokens"]) == ("Found.", len(served.requests))


def test_images_and_pdfs_in_the_prompt_reach_the_model(trunkline, served, here):
    (here / "my shot (1).png").write_bytes(PNG)
    (here / "a.pdf").write_bytes(b"%PDF-1.7")
    links = "![](https://example.com/a.png) ![](data:image/png;base64,AA==)"
    trunkline("run", f'![](my shot (1).png) ![alt](<a.pdf> "A title") {links}')
    assert served.requests[0].messages[0].media == ["image/png", "application/pdf"]


def test_text_piped_in_beside_a_prompt_attaches_nothing(trunkline, served, here):
    (here / "a.png").write_bytes(PNG)
    trunkline("run", "sum up", stdin="![](a.png)")
    assert served.requests[0].messages[0].media == []


@pytest.mark.parametrize(
    ("name", "size", "why"), [("fast", 0, "cannot see"), ("acme/large", 5 * 2**20, "5 MiB")]
)
def test_an_image_that_cannot_be_sent_is_warned_of(trunkline, served, here, name, size, why):
    (here / "a.png").write_bytes(PNG + bytes(size))
    done = trunkline("run", "--model", name, "Look: ![](a.png)")
    assert why in done.err
    assert why in done.json["warnings"][0]
    assert served.requests[0].messages[0].media == []


async def test_a_signal_cancels_it_and_meanwhile_its_session_is_refused_to_others(rig, model):
    model.script(Reply("kept words, lost words", hold=asyncio.Event()))
    run = await rig.spawn("run", "--session", "job", "--events", "go", stdout=PIPE)
    while json.loads(await run.stdout.readline())["kind"] != "text":
        pass
    other = await rig.cli("run", "--session", "job", "me too")
    assert (other.code, "Another run" in other.err) == (3, True)

    run.send_signal(signal.SIGTERM)
    result = json.loads((await run.stdout.read()).splitlines()[-1])
    assert (await run.wait(), result["status"]) == (4, "cancelled")
    assert result["text"].startswith("kept")


async def test_a_reader_that_goes_away_cancels_it_quietly(rig, model):
    model.script(Reply("word " * 2000, pieces=2000, pause=0.02))
    run = await rig.spawn("run", "--events", "go", stdout=PIPE, stderr=PIPE)
    await until(lambda: model.requests)
    run._transport.get_pipe_transport(1).close()
    assert (await run.stderr.read(), await run.wait()) == (b"Stopped.\n", 4)
