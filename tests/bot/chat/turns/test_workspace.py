"""Files and the shell under `serve`, here and on a toolserver."""

import asyncio
import socket

import pytest

from trunkline.bot.testing import Call, Reply, until

ALLOWED = {"bash": "allow", "write": "allow"}
TOKEN = "made-up-toolserver-token"


def bash(command):
    return Call("bash", {"command": command})


@pytest.fixture
def use(rig, telegram, model):
    """Have the model make some calls, and return what it is told."""
    rig.configure(bot={"agent": "build"}, permissions=ALLOWED)

    async def use(*calls, chat=telegram.channel):
        model.script(Reply(calls=calls), "Finished.")
        await telegram.ask(telegram.admin, chat, "go", "Finished.")
        return [each.text for each in model.requests[-1].messages[-len(calls) :]]

    return use


@pytest.mark.usefixtures("bubblewrap")
async def test_a_channel_reaches_neither_another_nor_the_bots_own_files(rig, telegram, use):
    await rig.start()
    await use(bash("echo plum > secret.txt"), chat=telegram.other_channel)
    (theirs,) = rig.folder.glob("workspace/*/*/secret.txt")
    store = next((rig.folder / "data").glob("*"))
    paths = [theirs, rig.folder / "config.toml", store]

    told = await use(*(bash(f"cat {path}") for path in paths))
    assert all("No such file" in each for each in told)
    told = await use(
        bash(f"ln -s {theirs} link"),
        *(Call("read", {"path": str(path)}) for path in ("link", *paths)),
        Call("grep", {"pattern": "plum", "path": ".."}),
    )
    assert all("outside" in each for each in told[1:]), told


@pytest.mark.usefixtures("bubblewrap")
async def test_the_sandbox_has_a_network_only_if_configured(rig, use):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        dial = bash(f": > /dev/tcp/127.0.0.1/{ours.getsockname()[1]} && echo reached")
        await rig.start()
        assert "reached" not in (await use(dial))[0]
        await rig.start(shell={"network": True})
        assert "reached" in (await use(dial))[0]


async def test_without_bubblewrap_the_shell_is_refused_with_the_fix(rig, use, monkeypatch):
    monkeypatch.setenv("PATH", str(rig.folder))
    await rig.start()
    (told,) = await use(bash("echo hi"))
    assert "apt install bubblewrap" in told
    assert "sandbox = false" in told


async def test_secrets_reach_neither_a_command_nor_the_model(rig, use, model, monkeypatch):
    home = rig.write("home/.bash_profile", "export FROM_PROFILE=made-up-profile-key").parent
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CLOUD_KEY", "made-up-cloud-key")
    await rig.start(shell={"sandbox": False})
    variables, config = await use(bash("env"), bash(f"cat {rig.folder / 'config.toml'}"))
    assert "PATH=" in variables
    assert "made-up" not in variables
    assert 'api_key = "[redacted]"' in config
    assert rig.config["adapters"]["telegram"]["token"] not in config


@pytest.mark.parametrize("sandbox", [True, False])
async def test_stop_kills_a_commands_children(
    rig, telegram, use, model, lingerer, sandbox, request
):
    if sandbox:
        request.getfixturevalue("bubblewrap")
    await rig.start(shell={"sandbox": sandbox})
    model.script(Reply(calls=[lingerer.call]))
    await telegram.tell(telegram.admin, telegram.channel, "go")
    await lingerer.started(rig.folder / "workspace")
    await telegram.tell(telegram.member, telegram.channel, "/stop")
    await until(lingerer.is_gone)
    await telegram.server.shown("Stopped.")


async def test_reading_is_allowed_and_each_command_of_a_list_is_judged(rig, telegram, use, model):
    rules = {"write": None, "bash": {"echo *": "allow", "rm *": "deny"}}
    await rig.start(permissions=rules, shell={"sandbox": False})
    told = await use(Call("glob", {"pattern": "*"}), bash("echo hi"), bash("echo a; rm b"))
    assert told[1].strip() == "hi"
    assert "rules deny" in told[2]
    for command in ("echo a | wc", "echo $(id)", "echo a > b"):
        model.script(Reply(calls=[bash(command)]))
        card = await telegram.ask(telegram.admin, telegram.channel, "go", command)
        assert card.buttons


@pytest.mark.usefixtures("bubblewrap")
async def test_an_agent_works_on_a_toolserver(rig, telegram, use, model, lingerer):
    root = rig.write("remote/README", "").parent
    server = await rig.spawn(
        *("toolserver", "--root", root, "--listen", "127.0.0.1:0"),
        env={"TRUNKLINE_TOOLSERVER_TOKEN": TOKEN},
        stderr=asyncio.subprocess.PIPE,
    )
    url = (await server.stderr.readline()).decode().split()[-1]
    rig.write("agents/far.md", "---\ntools: '*'\ntoolserver: builder\n---\nYou build.")
    await rig.start(
        bot={"agent": "far"},
        toolservers={"builder": {"url": url, "token": TOKEN}},
        permissions={"write": {"*.env": "deny", "*": "ask"}},
    )
    admin, chat = telegram.admin, telegram.channel

    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": "plum"})]), "Written.")
    card = await telegram.ask(admin, chat, "write", "Approval")
    await telegram.after(telegram.server.click(admin, card, "Approve"), "Written.")
    assert (root / "telegram" / chat.channel / "a.txt").read_text() == "plum"
    assert not list(rig.folder.glob("workspace/*/*/a.txt"))

    denied, variables = await use(Call("write", {"path": "a.env", "content": ""}), bash("env"))
    assert "rules deny" in denied
    assert "TOOLSERVER" not in variables
    told = await use(bash(f"cat ../{chat.channel}/a.txt"), chat=telegram.other_channel)
    assert "No such file" in told[0]

    explore = Call("task", {"agent": "explore", "prompt": "look"})
    model.script(Reply(calls=[explore]), Reply(calls=[Call("read", {"path": "a.txt"})]), "a", "Ok.")
    await telegram.ask(admin, chat, "delegate", "Ok.")
    assert "plum" in model.requests[-2].last

    model.script(Reply(calls=[lingerer.call]), "Lost.")
    await telegram.tell(admin, chat, "linger")
    await lingerer.started(root)
    server.terminate()
    await telegram.server.shown("Lost.")
    assert "the outcome is unknown" in model.requests[-1].last
    assert await server.wait() == 0
    await until(lingerer.is_gone)


async def test_a_toolserver_without_a_token_does_not_start(rig):
    done = await rig.cli("toolserver", "--listen", "127.0.0.1:0")
    assert done.code
    assert "Set TRUNKLINE_TOOLSERVER_TOKEN" in done.err
