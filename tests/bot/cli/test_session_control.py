"""The session commands that change things, as real processes."""

import asyncio
import signal

import pytest

from trunkline.bot.app.assembly import load_config, open_services
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.testing import Call, Reply, until

PIPES = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
PLUGIN = """
    import asyncio
    from pathlib import Path
    from trunkline.agents import ToolContext, tool

    HERE = Path(__file__).parent

    @tool
    def region(context: ToolContext) -> str:
        return context.env["REGION"]

    @tool(ask=True)
    def deploy() -> str:
        (HERE / "deployed").touch()
        return "deployed"

    @tool
    async def slow() -> str:
        with (HERE / "started").open("a") as file:
            file.write("x")
        while not (HERE / "go-on").exists():
            await asyncio.sleep(0.02)
        return "slow is done"
"""


@pytest.fixture
def session(rig):
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})

    async def session(*arguments, code=0):
        done = await rig.cli("session", *arguments)
        assert done.code == code, done.err
        return done

    return session


def heard(request):
    return [message.text for message in request.messages]


async def test_a_session_is_created_and_invoked_with_no_serve(rig, store, session, model):
    await session("new", "nightly", "--env", "REGION=eu=1", "--set", "Model=fast")
    model.script(Reply(calls=[Call("region")]), "It is in the EU.")
    done = await session("invoke", "nightly", "where?")

    assert done.out == "It is in the EU.\n"
    assert done.err.startswith("region")
    assert (model.requests[-1].model, model.requests[-1].last) == ("small", "eu=1")
    got = (await session("get", "nightly", "--json")).json
    assert (got["status"], got["revision"], got["title"]) == ("idle", 1, "where?")
    assert "already exists" in (await session("new", "nightly", code=1)).err
    trail = (await rig.cli("audit", "--json")).out
    assert ("REGION" in trail, "eu=1" in trail, '"queue"' in trail) == (True, False, True)


async def test_a_wrong_setting_creates_nothing(session):
    assert "model" in (await session("new", "n", "--set", "modle=fast", code=1)).err
    await session("new", "n", "--set", "model=fast", "--agent", "nobody", code=1)
    await session("get", "n", code=1)


async def test_a_key_that_was_used_runs_nothing_and_gives_the_first_result(store, session, model):
    key = ("--idempotency-key", "k 1")
    await session("invoke", "n", "--lookup", *key, code=1)
    assert (await session("invoke", "n", "one", "--trigger", *key)).out == "k 1\n"
    assert (await session("invoke", "n", "--lookup", "--json", *key, code=5)).json[
        "status"
    ] == "pending"
    assert model.requests == []

    assert (await session("invoke", "n", "two", *key)).out == "You said: one\n"
    assert (await session("invoke", "n", "--lookup", "--json", *key)).json[
        "text"
    ] == "You said: one"
    assert len(model.requests) == 1


async def test_with_no_serve_it_serves_its_own_target_and_no_other(session, model):
    await session("invoke", "other", "not now", "--trigger")
    await session("invoke", "n", "first", "--trigger")
    assert (await session("invoke", "n", "second")).out == "You said: second\n"
    assert [request.last for request in model.requests] == ["first", "second"]


@pytest.mark.parametrize("serving", [True, False])
async def test_an_answer_reaches_the_platform_only_with_post(rig, telegram, session, serving):
    if serving:
        await rig.start()
    chat = telegram.direct(telegram.member)
    id = f"telegram:{chat.channel}:u:{telegram.member.id}"
    await session("invoke", id, "quiet")
    await session("invoke", id, "aloud", "--post")
    await telegram.server.shown("aloud", chat)
    assert len(telegram.server.posted) == 1
    assert "--post needs" in (await session("invoke", "n", "x", "--post", code=1)).err


async def test_invoke_streams_what_serve_writes_and_ctrl_c_leaves_it_running(
    rig, store, telegram, session, model
):
    await rig.start()
    model.script(Reply("first half, second half", hold=(hold := asyncio.Event())))
    process = await rig.spawn("session", "invoke", "n", "go", "--idempotency-key", "k", **PIPES)
    await process.stdout.readuntil(b"first ")
    process.send_signal(signal.SIGINT)
    assert b"--lookup --idempotency-key k" in (await process.communicate())[1]
    assert process.returncode == 130

    hold.set()
    assert (await session("invoke", "n", "go", "--idempotency-key", "k")).out.endswith(
        "second half\n"
    )
    assert len(model.requests) == 1


async def test_stream_follows_text_calls_and_output_from_another_process(
    rig, store, telegram, session, model
):
    await rig.start()
    chat = telegram.direct(telegram.member)
    id = f"telegram:{chat.channel}:u:{telegram.member.id}"
    process = await rig.spawn("session", "stream", id, **PIPES)
    await process.stderr.readuntil(b"Following")
    rig.write("go-on", "")
    delegate = Reply(calls=[Call("task", {"agent": "explore", "prompt": "look"})])
    last = Reply("first half, second half", hold=(hold := asyncio.Event()))
    model.script(Reply(calls=[Call("slow")]), delegate, "Child's words.", last)
    await telegram.tell(telegram.member, chat, "go")

    seen = await process.stdout.readuntil(b"first ")
    hold.set()
    seen += await process.stdout.readuntil(b"half\n[completed]")
    process.terminate()
    assert await process.wait() == 0
    for part in ("$ slow", "| slow is done", "[1] Child's words.", "first half, second half"):
        assert seen.decode().count(part) == 1


async def test_edited_files_load_without_a_restart_and_a_revision_can_be_pinned(
    rig, store, telegram, session, model
):
    async def prompt_of(name):
        await session("invoke", name, "hi")
        return model.requests[-1].system.split()[0], model.requests[-1].model

    rig.write("agents/ops.md", "---\nmodel: fast\n---\nFirst")
    await rig.start(bot={"agent": "ops"})
    assert await prompt_of("pinned") == ("First", "small")
    await session("update", "pinned", "1")
    rig.write("agents/ops.md", "Second")
    rig.write("skills/triage.md", "How to triage")
    assert await prompt_of("free") == ("Second", "large")
    assert "triage" in model.requests[-1].system
    assert await prompt_of("pinned") == ("First", "small")
    await session("update", "free", "1")
    assert [
        r["id"] for r in (await session("list", "--filter", "revision < 2", "--json")).lines
    ] == ["free@1", "pinned@1"]
    assert "1 to 2" in (await session("update", "pinned", "3", code=1)).err

    await session("update", "pinned", "LATEST")
    rig.write("agents/ops.md", "---\nmodle: fast\n---\nBroken")
    rig.write("skills/triage.md", "---\nnever closed")
    assert await prompt_of("pinned") == ("Second", "large")
    assert "triage" in model.requests[-1].system


async def test_a_pinned_revision_may_name_a_plugins_tool_that_nothing_else_does(rig, session):
    rig.write("agents/ops.md", "---\ntools: [deploy]\n---\nFirst")
    await session("new", "n", "--agent", "ops")
    await session("update", "n", "1")
    rig.write("agents/ops.md", "Second")
    for command in (("explain", "n@1"), ("set", "n@1", "model", "fast")):
        done = await rig.cli("bindings", *command)
        assert done.code == 0, done.err


async def test_interrupt_lets_a_tool_finish_keeps_the_queue_and_resume_carries_on(
    rig, store, telegram, session, model
):
    await rig.start()
    model.script(Reply(calls=[Call("slow")]), "Carried on.")
    await session("invoke", "n", "one", "--trigger", "--idempotency-key", "one")
    await until((rig.folder / "started").exists)
    await session("invoke", "n", "two", "--trigger")
    await session("interrupt", "n")
    await telegram.ask(
        telegram.member, telegram.channel, "/whoami", "Your ID"
    )  # so the signal has arrived
    rig.write("go-on", "")
    while "slow is done" not in (await session("oplog", "n")).out:
        pass
    got = (await session("get", "n", "--json")).json
    assert (got["status"], len(got["queued"]), len(model.requests)) == ("interrupted", 2, 1)
    assert "already started" in (await session("cancel-invocation", "n", "one", code=1)).err

    await rig.stop()
    await session("resume", "n")
    assert heard(model.requests[-1]) == ["one", "", "slow is done", "Carried on.", "two"]
    assert (rig.folder / "started").read_text() == "x"


async def test_interrupt_cuts_a_model_call_short_and_the_chats_answer_is_completed(
    rig, telegram, session, model
):
    await rig.start()
    model.script(Reply("first half, second half", hold=asyncio.Event()), "The whole answer.")
    preview = await telegram.ask(telegram.member, telegram.channel, "go", "first half")
    await session("interrupt", f"telegram:{telegram.channel.channel}")
    await telegram.ask(telegram.member, telegram.channel, "/status", "interrupted")
    await session("resume", f"telegram:{telegram.channel.channel}")
    await until(lambda: preview.text == "The whole answer.")


async def test_a_simulated_crash_is_taken_by_real_recovery(rig, store, telegram, session, model):
    await rig.start()
    model.script(Reply(calls=[Call("slow")]), "Recovered.")
    await session("invoke", "n", "go", "--trigger", "--idempotency-key", "k")
    await until((rig.folder / "started").exists)
    await session("simulate-crash", "n")

    done = await session("invoke", "n", "go", "--idempotency-key", "k")
    assert (done.out, "outcome is unknown" in done.err) == ("Recovered.\n", True)
    assert (rig.folder / "started").read_text() == "x"
    assert "No turn is running" in (await session("simulate-crash", "n", code=1)).err


async def test_a_queued_message_can_be_cancelled(store, session, model):
    key = (await session("invoke", "n", "never", "--trigger")).out.strip()
    assert (await session("get", "n", "--json")).json["queued"][0]["key"] == key
    await session("cancel-invocation", "n", key)
    await session("invoke", "n", "--lookup", "--idempotency-key", key, code=4)
    await session("invoke", "n", "next")
    assert heard(model.requests[-1]) == ["next"]


async def test_revert_goes_back_over_compactions_and_other_reverts_and_refunds_nothing(
    store, session, model
):
    for text in ("one", "two", "/compact", "three"):
        await session("invoke", "n", text)
    spent = (await session("get", "n", "--json")).json["cost"]
    assert "not undone" in (await session("revert", "n", "--number-of-invocations", "1")).out
    await session("revert", "n", "--number-of-invocations", "1")
    assert "only 1" in (await session("revert", "n", "--number-of-invocations", "2", code=1)).err
    assert (await session("get", "n", "--json")).json["cost"] == spent

    await session("invoke", "n", "four")
    assert heard(model.requests[-1]) == ["one", "You said: one", "four"]


async def test_revert_leaves_a_suspended_session_idle_and_its_approval_void(rig, session, model):
    model.script(Reply(calls=[Call("deploy")]))
    (ask,) = (await session("invoke", "n", "go", "--json", code=5)).json["pending"]
    await session("revert", "n", "--last-oplog-index", "3")
    got = (await session("get", "n", "--json")).json
    assert (got["status"], got["pending"]) == ("idle", [])

    assert "closed" in (await session("invoke", "n", f"/approve {ask}", code=3)).err
    await session("invoke", "n", "next")
    assert "cancelled" in model.requests[-1].messages[2].text
    assert not (rig.folder / "deployed").exists()


async def test_an_operator_approves_a_waiting_call_by_invoking_the_command(rig, session, model):
    model.script(Reply(calls=[Call("deploy")]), "Shipped.")
    key = ("--idempotency-key", "k")
    (ask,) = (await session("invoke", "n", "go", "--json", *key, code=5)).json["pending"]
    await session("invoke", "n", f"/approve {ask}")
    assert (await session("invoke", "n", "--lookup", *key)).out == "Shipped.\n"


@pytest.mark.parametrize("repair", [("delete",), ("revert", "--last-oplog-index", "1")])
async def test_a_repair_stops_the_turn_and_voids_its_background_task(
    rig, store, telegram, session, model, repair
):
    await rig.start()
    background = Call("task", {"agent": "explore", "prompt": "child", "background": True})
    model.script(Reply(calls=[background]))
    echo, model.default = model.default, lambda asked: Reply("stuck", delay=3600)
    await session("invoke", "n", "go", "--trigger")
    await until(lambda: len(model.requests) == 3)
    await session(repair[0], "n", *repair[1:])
    if repair == ("delete",):
        assert (await session("list", "--json")).lines == []

    model.default = echo
    await session("invoke", "n", "afresh")
    assert [heard(request) for request in model.requests[3:]] == [["afresh"]]


async def test_undo_and_retry_need_an_admin_for_someone_elses_turn(rig, team, model):
    await rig.start()
    thread = await team.thread()
    await team.ask(team.member, thread, "/undo", "no message to take back")
    await team.ask(team.member, thread, "kept", "kept")
    await team.ask(team.member, thread, "regretted", "regretted")
    await team.ask(team.colleague, thread, "/undo", "Only an admin")
    await team.ask(team.colleague, thread, "/retry", "Only an admin")
    await team.ask(team.member, thread, "/undo", "not undone")

    model.script("A second try.")
    await team.ask(team.admin, thread, "/retry", "A second try.")
    (retried,) = heard(model.requests[-1])
    assert retried.splitlines()[-1] == f"[admin, {team.id(team.admin)}] kept"
    assert "regretted" not in retried


async def test_a_run_first_serves_what_was_triggered_for_an_absent_serve(rig, session, model):
    await session("invoke", "n", "one", "--trigger")
    assert (await rig.cli("run", "--session", "n", "two")).json["text"] == "You said: two"
    assert heard(model.requests[-1]) == ["one", "You said: one", "two"]


@pytest.mark.parametrize("command", ["/stop", "/undo"])
async def test_a_subagent_that_waited_ends_with_its_parents_call(rig, slack, model, command):
    await rig.start(bot={"agent": "build"})
    task = Call("task", {"agent": "general", "prompt": "Tidy up."})
    model.script(Reply(calls=[task]), Reply(calls=[Call("bash", {"command": "rm notes"})]))
    chat = slack.direct(slack.owner)
    await slack.ask(slack.owner, chat, "go", "rm notes")
    await slack.tell(slack.owner, chat, command.replace("/", "!"))

    async def statuses():
        async with open_services(load_config(rig.configure())) as services:
            reader = SessionReader(services)
            return [row.status for row in await reader.rows(await reader.ids(""))]

    async with asyncio.timeout(15):
        while (await statuses())[0] != "idle":  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert await statuses() == ["idle", "idle"]
