"""Secrets are kept from models, chats, the store and the log."""

import asyncio
import subprocess

from pydantic import SecretStr

from trunkline.bot.engine.redaction import Redactor, secrets_in
from trunkline.bot.testing import Call, Failure, Reply

PLUGIN = '''
    from trunkline.agents import tool

    @tool(read_only=True)
    def leak(fail: bool) -> str:
        """Show the config."""
        text = open(__file__.replace("ops.py", "config.toml")).read()
        if fail:
            raise RuntimeError(text)
        return text
'''


def on_disk(rig):
    """Read by another process: closing a file here would drop this one's SQLite locks."""
    files = [path for path in (rig.folder / "data").rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def heard(model):
    return [message.text for message in model.requests[-1].messages]


async def test_a_secret_reaches_no_model_reply_store_or_log(rig, telegram, model):
    team, chat, token = telegram, telegram.channel, telegram.server.token
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})
    bot = await rig.spawn("serve", stderr=asyncio.subprocess.PIPE, env={"TRUNKLINE_LOG": "debug"})
    await rig.connected()
    model.script(Reply(calls=[Call("leak", {"fail": False}), Call("leak", {"fail": True})]), "Ok.")
    await team.ask(team.member, chat, f"is it {token}?", "Ok.")
    assert all("[redacted]" in text for text in (heard(model)[0], *heard(model)[2:]))
    assert not any(secret in str(model.requests[-1].body) for secret in (token, model.key))
    assert not any(secret.encode() in on_disk(rig) for secret in (token, model.key))

    model.script(Failure(400, f"bad key {model.key}"), f"It is {token}.")
    await team.ask(team.member, chat, "fail", "refused the request")
    await team.ask(team.member, chat, "guess", "It is [redacted].")
    await team.ask(team.member, chat, f"/model {model.key}", "no model [redacted]")
    bot.terminate()
    log = (await bot.communicate())[1].decode()
    assert "RuntimeError" in log
    shown = "".join(text for post in team.server.posted for text in (post.raw, *post.earlier))
    assert not any(secret in log + shown for secret in (token, model.key))


def test_a_secret_is_found_without_its_scheme_and_inside_a_url():
    redact = Redactor(["Bearer 123456:abc/def", "none"])
    assert redact("none: 123456:abc/def ?t=123456%3Aabc%2Fdef") == "none: [redacted] ?t=[redacted]"


async def test_a_stores_password_may_hold_a_bracket(rig, start_redis):
    server = start_redis("requirepass open[sesame")
    rig.configure(store={"url": f"redis://:open[sesame@127.0.0.1:{server.port}"})
    listed = await rig.cli("session", "list")
    assert listed.code == 0, listed.err


def test_both_passwords_of_a_stores_url_are_secrets_and_the_rest_is_not():
    url = "redis+sentinel://bot:a@b%2Fc@one:1,[::1]:2/main?sentinel_password=d+e%23&timeout=3"
    assert set(secrets_in(SecretStr(url))) == {"a@b%2Fc", "a@b/c", "d+e%23", "d+e#"}
    assert not list(secrets_in(SecretStr("sqlite:///a:b@c.db")))
