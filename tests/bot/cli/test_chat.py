"""`trunkline chat` with the whole bot behind it. The drawing is tested with the adapter."""

import asyncio
import signal
from subprocess import PIPE

import pytest

from trunkline.bot.testing import Call, Failure, Reply, until

WRITE = Reply(calls=[Call("write", {"path": "a.txt", "content": "hi"})])


def written(folder):
    return [path.read_text() for path in folder.glob("data/workspace/terminal/*/a.txt")]


def test_answers_go_to_stdout_and_the_footer_to_stderr(trunkline, served):
    served.script(Reply("Hello.", input_tokens=1000, output_tokens=500))
    done = trunkline("chat", stdin="hi\n")
    assert (done.code, done.out) == (0, "Hello.\n")
    assert done.err == "acme/large · 1,000 in, 500 out · $0.002\n"


def test_the_next_chat_carries_on_until_new(trunkline, served):
    trunkline("chat", "--model", "fast", stdin="one\n")
    trunkline("chat", stdin="two\n/new\nthree\n")
    asked = [(request.model, len(request.messages)) for request in served.requests]
    assert asked == [("small", 1), ("small", 3), ("large", 1)]


def test_with_no_model_configured_it_picks_one_whose_key_is_set(
    trunkline, served, config, monkeypatch
):
    config.clear()
    config["providers"] = {"openai": {"base_url": served.settings()["base_url"]}}
    monkeypatch.setenv("OPENAI_API_KEY", served.key)
    done = trunkline("chat", stdin="hi\n")
    assert (done.out, served.requests[0].api) == ("You said: hi\n", "responses")
    assert "starter" not in done.err


def test_a_model_without_its_key_stops_the_start_unless_model_can_undo_it(trunkline):
    done = trunkline("chat", "--model", "anthropic/any", stdin="hi\n")
    assert (done.code, done.out, "ANTHROPIC_API_KEY" in done.err) == (1, "", True)
    trunkline("bindings", "set", "terminal:chat", "model", "local/./no-such-folder")
    done = trunkline("chat", stdin="/model reset --channel\nhi\n")
    assert done.out.endswith("You said: hi\n")


def test_mistakes_and_failures_get_a_sentence_and_the_next_line_works(trunkline, served):
    served.script(Failure(400, "internal detail"))
    done = trunkline("chat", stdin="/modle\n/model fsat\none\ntwo\n")
    command, model, failure, answer = done.out.splitlines()
    assert "Did you mean /model" in command
    assert "Did you mean fast?" in model
    assert "internal detail" not in failure
    assert answer == "You said: two"


@pytest.mark.parametrize(
    ("typed", "files", "outcome"), [("y", ["hi"], "Approved by"), ("n", [], "Denied by")]
)
def test_an_approval_is_a_prompt(trunkline, served, tmp_path, typed, files, outcome):
    served.script(WRITE, "Over.")
    done = trunkline("chat", "--agent", "build", stdin=f"go\n{typed}\n")
    assert "1. Approve (y)" in done.err
    assert ("write a.txt" in done.err) == bool(files)
    assert done.out.count('"path": "a.txt"') == 1
    assert outcome in done.out
    assert done.out.endswith("Over.\n")
    assert written(tmp_path) == files


def test_an_approval_that_was_left_open_is_asked_again(trunkline, served, tmp_path):
    served.script(WRITE, "Written.")
    trunkline("chat", "--agent", "build", stdin="go\n")
    assert written(tmp_path) == []
    done = trunkline("chat", stdin="y\n")
    assert '"path": "a.txt"' in done.out
    assert written(tmp_path) == ["hi"]


async def test_the_turn_of_a_killed_chat_is_finished_when_it_next_starts(rig, model):
    model.script(Reply("Never finished.", hold=asyncio.Event()), "Finished.")
    chat = await rig.spawn("chat", stdin=PIPE)
    chat.stdin.write(b"go\n")
    await until(lambda: model.requests)
    chat.kill()
    await chat.wait()
    assert (await rig.cli("chat")).out == "Finished.\n"


async def test_a_second_chat_has_its_own_conversation_and_ctrl_c_keeps_the_text(rig, model):
    model.script(Reply("kept words, lost words", hold=asyncio.Event()))
    first = await rig.spawn("chat", stdin=PIPE, stdout=PIPE)
    first.stdin.write(b"one\n")
    await until(lambda: model.requests)
    assert (await rig.cli("chat", stdin="two\n")).out == "You said: two\n"
    assert len(model.requests[-1].messages) == 1

    first.send_signal(signal.SIGINT)
    out = (await first.stdout.read()).decode()
    assert (await first.wait(), "kept words" in out, "lost" in out) == (0, True, False)


def test_a_pipe_gets_the_bots_words_unescaped_and_the_models_as_written(trunkline, served, config):
    written = '["C:\\\\temp"]\n\n\\[ x \\]'
    served.script(written)
    config["models"]["acme/free"], config["budgets"] = {}, {"turn": 1}
    done = trunkline("chat", stdin="hi\n/model <a>_*`\n/help\n/model acme/free\nhi\n")
    assert done.out.startswith(f"{written}\nThere is no model <a>_*.")
    assert '[models."acme/free"]' in done.out
    assert "\\" not in done.out.removeprefix(written)


def test_a_model_whose_key_is_missing_is_set_with_a_warning(trunkline):
    lines = "/model openai/gpt-5\n/submodel * openai/gpt-5\n/model fast\n"
    said = trunkline("chat", stdin=lines).out.splitlines()
    assert ["OPENAI_API_KEY" in line for line in said] == [True, True, False]
    assert "OPENAI_API_KEY" in trunkline("session", "new", "n", "--set", "model=openai/gpt-5").err
