import json
import os
import termios

import pytest
from screen import PROMPT, SEQUENCE, Terminal


@pytest.fixture
def history(tmp_path):
    return tmp_path / "state" / "history"


@pytest.fixture
def start(command, history):
    started = []

    def start(**env):
        ours = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES")
        base = {name: value for name, value in os.environ.items() if name not in ours}
        base |= {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1", "PYTHONUTF8": "1"}
        started.append(Terminal([*command, str(history)], base | env))
        started[-1].expect(PROMPT)
        return started[-1]

    yield start
    for terminal in started:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.pty)
        os.close(terminal.device)


def test_markdown_is_drawn_with_its_line_breaks_and_angle_brackets(start):
    terminal = start()
    text = f"**bold** <pod-name>\nnext [docs](http://docs.test)\n\n|a|\n|-|\n|{'x' * 70}z|"
    terminal.say("say " + json.dumps(text))
    assert "bold <pod-name>" in terminal.lines()
    assert "next docs (http://docs.test)" in terminal.lines()
    assert any(line.endswith("xz") for line in terminal.lines())
    assert b"\x1b[1mbold" in terminal.output


def test_an_answer_taller_than_the_screen_is_left_once_and_whole(start):
    terminal = start()
    terminal.say("stream 60")
    rows = [f"row {number:03}" for number in range(60)]
    shown = [line for line in terminal.lines() if line != ">"]
    assert shown == ["> stream 60", "read notes.txt", "bash ls [bold]", *rows, "9 in"]
    assert b"\x1b[2mread notes.txt" in terminal.output
    assert b"\x1b[2m9 in" in terminal.output


def test_escape_sequences_never_reach_the_terminal(start):
    terminal = start()
    terminal.say(r'everywhere "a\u001b]0;title\u0007 \u001b[2J <http://x.test/%1Bc> &#x202e;"')
    for sequence in ("\x1b]", "\x07", "\x1b[2J", "\x1bc", "\u202e"):
        assert sequence.encode() not in terminal.output
    assert terminal.output.count("a�]0;title".encode()) == 4


def test_ctrl_c_stops_the_bot_and_the_chat_goes_on(start, received):
    terminal = start()
    terminal.type("slow\r")
    terminal.expect("so far")
    terminal.expect("Ctrl+C stops it")
    terminal.type("\x03")
    terminal.expect(PROMPT)
    terminal.say("again")
    assert received() == ["slow", "/stop", "again"]
    assert terminal.lines()[:4] == ["> slow", "working", "so far, stopped", "> again"]


def test_a_second_ctrl_c_leaves_and_restores_the_terminal(start, received):
    terminal = start()
    terminal.type("slow stubborn\r")
    terminal.expect("so far")
    terminal.type("\x03")
    while "/stop" not in received():
        terminal.expect("so far")
    terminal.type("\x03")
    assert terminal.exit_status() == 0
    assert "so far" in terminal.lines()
    assert termios.tcgetattr(terminal.pty)[3] & termios.ECHO


def test_ctrl_c_clears_the_line_and_ctrl_d_leaves(start, received):
    terminal = start()
    terminal.say("oops\x03fine")
    terminal.type("\x04")
    assert terminal.exit_status() == 0
    assert received() == ["fine"]


def test_a_paste_is_one_message_and_bad_bytes_do_no_harm(start, received):
    terminal = start()
    terminal.say("\x1b[200~one\rtwo \udcff.\x1b[201~")
    assert received() == ["one\ntwo ?."]


def test_what_is_typed_while_the_bot_works_waits_for_the_next_prompt(start, received):
    terminal = start()
    terminal.type("stream 60\r")
    terminal.expect("read notes.txt")
    terminal.type("early\r")
    terminal.expect("heard early")
    assert terminal.lines().count("read notes.txt") == 1
    assert received() == ["stream 60", "early"]


def test_commands_are_completed_from_the_menu(start, received):
    terminal = start()
    terminal.type("/MO")
    terminal.expect("Show or set the model")
    terminal.say("\t")
    assert received() == ["/model"]


def test_choices_are_numbered_and_the_next_prompt_takes_one(start, received):
    terminal = start()
    terminal.say("ask a b")
    assert terminal.lines()[1:4] == ["Run a?", "1. Approve (y)", "2. Deny (n)"]
    assert "Run b?" not in terminal.lines()
    terminal.say("Y")
    terminal.say("2")
    assert received()[1:] == ["/approve a", "/deny b"]


def test_a_message_that_arrives_at_the_prompt_spares_what_is_being_typed(start, received):
    terminal = start()
    terminal.say("later news")
    terminal.type("half")
    terminal.expect("NEWS")
    terminal.expect(PROMPT)
    terminal.say(" done")
    assert received()[-1] == "half done"
    assert "NEWS" in terminal.lines()


def test_history_is_private_bounded_and_recalled_in_the_next_chat(start, history, received):
    history.parent.mkdir()
    history.write_text(f"\n# earlier\n+{'old ' * 250}\n" * 400)
    history.chmod(0o644)
    start().say("remember me")
    assert history.stat().st_mode & 0o777 == 0o600
    assert history.stat().st_size < 256 * 1024

    terminal = start()
    terminal.expect(">")
    terminal.say("\x1b[A")
    assert received() == ["remember me", "remember me"]


def test_a_history_that_cannot_be_used_does_not_end_the_chat(start, history):
    history.mkdir(parents=True)
    terminal = start()
    terminal.type("hello\r")  # not `say`, since each warning draws the prompt again
    terminal.expect("heard hello")
    assert terminal.process.poll() is None


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_is_honoured(start, env, coloured):
    terminal = start(**env)
    terminal.say(r'say "`code`\n```python\nimport os\n```"')
    styles = [codes for codes, end in SEQUENCE.findall(terminal.output.decode()) if end == "m"]
    assert any(int(code or 0) >= 30 for codes in styles for code in codes.split(";")) == coloured
