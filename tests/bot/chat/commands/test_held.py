"""Commands and messages that a rule holds back until people approve them."""

import asyncio

import httpx
import pytest
from ports import free_port

from trunkline.bot.testing import until

PLUGIN = '''
from pathlib import Path

from trunkline.bot import CommandContext, command


@command
def ship(what: str, context: CommandContext) -> str:
    """Ship something."""
    with (Path(__file__).parent / "shipped").open("a") as file:
        file.write(what)
    return f"shipped {what} with {' '.join(context.approved_by)}"


@command(private=True, role="admin")
def rotate(key: str) -> str:
    """Rotate a key."""
    return f"rotated {key}"
'''


@pytest.fixture(autouse=True)
def held(rig):
    rig.write("held.py", PLUGIN)
    rules = [{"command": name, "verdict": "ask"} for name in ("ship", "rotate")]
    rig.configure(bot={"plugins": ["held.py"]}, rules=rules)


def has_shipped(rig):
    return (rig.folder / "shipped").exists()


async def test_a_command_waits_across_a_restart_and_runs_once_with_no_model(rig, team, model):
    await rig.start()
    card = await team.after(team.server.command(team.member, team.channel, "/ship web"), "Approval")
    assert "/ship web" in card.text
    await rig.start()
    assert not has_shipped(rig)
    done = f"shipped web with {team.id(team.admin)}"
    await team.after(team.server.click(team.admin, card, "Approve"), done)
    await until(lambda: "Approved by" in card.text)
    await team.ask(team.member, team.channel, "!ship web", "Approval")
    assert (rig.folder / "shipped").read_text() == "web"
    assert not model.requests


async def test_the_sender_hears_of_a_denial_a_stop_and_an_expiry(rig, telegram):
    team, chat = telegram, telegram.channel
    await rig.start()
    await team.ask(team.member, chat, "/ship web", "Approval")
    await team.ask(team.member, chat, "/status", "Waiting for a decision: /ship")
    told = await team.ask(team.admin, chat, "/deny not today", "/ship did not go ahead")
    assert "not today" in told.text
    card = await team.ask(team.member, chat, "/ship web", "Approval")
    await team.ask(team.member, chat, "/new", "did not go ahead. Stopped by")
    await until(lambda: not card.buttons)
    await rig.start(approvals={"expire_seconds": 0.2})
    await team.ask(team.member, chat, "/ship web", "did not go ahead. It expired")
    assert not has_shipped(rig)


@pytest.mark.parametrize("platform", ["slack", "discord"])
async def test_a_private_commands_arguments_reach_only_those_concerned(
    rig, slack, discord, platform
):
    team = {"slack": slack, "discord": discord}[platform]
    await rig.start()
    typed = team.server.command(team.owner, team.channel, "/rotate hunter2")
    card = await team.after(typed, "Approval")
    await team.after(team.server.click(team.colleague, card, "Show arguments"), "Only an admin")
    shown = await team.after(team.server.click(team.admin, card, "Show arguments"), "hunter2")
    done = await team.after(team.server.click(team.admin, card, "Approve"), "rotated hunter2")
    assert (shown.private_to, done.private_to) == (team.admin.id, team.owner.id)
    public = [post for post in team.server.posted if not post.private_to]
    assert "hunter2" not in repr(public)
    trail = (await rig.cli("audit")).out
    assert "/rotate (done)" in trail
    assert "hunter2" not in trail


async def test_a_command_does_not_run_once_its_rule_is_stricter(rig, slack):
    await rig.start()
    card = await slack.ask(slack.member, slack.channel, "!ship web", "Approval")
    await rig.start(rules=[{"command": "ship", "verdict": "ask", "by": "owner"}])
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "became stricter")
    assert not has_shipped(rig)


async def test_an_approval_of_a_message_does_not_cover_its_retry(rig, telegram, model):
    team, chat = telegram, telegram.channel
    await rig.start(rules=[{"agent": "assistant", "verdict": "ask"}])
    model.script("Here you are.")
    card = await team.ask(team.member, chat, "what is new?", "Approval")
    assert "what is new?" in card.text
    await team.after(team.server.click(team.admin, card, "Approve"), "Here you are.")
    await team.ask(team.member, chat, "/retry", "Approval")
    assert len(model.requests) == 1


async def test_erasing_the_sender_takes_the_command_off_its_card(rig, telegram):
    await rig.start()
    card = await telegram.ask(telegram.member, telegram.channel, "/ship my-own-words", "Approval")
    done = await rig.cli("store", "forget", telegram.id(telegram.member))
    assert done.code == 0, done.err
    await until(lambda: not card.buttons)
    assert "my-own-words" not in card.text
    assert not has_shipped(rig)


async def test_a_caller_outside_any_chat_gets_a_suspended_result(rig, telegram):
    await rig.start()
    waiting = await rig.cli("session", "invoke", "nightly", "/ship web", "--json")
    assert waiting.json["status"] == "suspended"
    await rig.cli("session", "invoke", "nightly", f"/approve {waiting.json['pending'][0]}")
    await until(lambda: has_shipped(rig))


async def test_the_operator_approves_their_own_command_in_the_terminal(rig):
    assert "shipped web with" in (await rig.cli("chat", stdin="/ship web\ny\n")).out


async def test_a_caller_of_the_api_finds_the_outcome_under_its_key(rig, slack):
    address = f"127.0.0.1:{free_port()}"
    await rig.start(
        http={"listen": address, "write_token": "token-that-writes"},
        approvals={"to": f"slack:{slack.channel.channel}"},
    )
    url = f"http://{address}/api/sessions/nightly/messages"
    async with httpx.AsyncClient(headers={"Authorization": "Bearer token-that-writes"}) as api:
        for button, status in (("Deny", "failed"), ("Approve", "completed")):
            body = {"text": f"/ship {button}"}
            sent = (await api.post(f"{url}?wait=5", json=body)).json()
            assert sent["status"] == "suspended", sent
            own = {"text": f"/approve {sent['pending'][0]}"}
            assert (await api.post(f"{url}?wait=5", json=own)).json()["status"] == "failed"
            card = await slack.server.shown(body["text"], slack.channel)
            await slack.server.click(slack.admin, card, button)
            await until(lambda card=card: not card.buttons)
            assert (await api.get(f"{url}/{sent['key']}?wait=5")).json()["status"] == status
    assert (rig.folder / "shipped").read_text() == "Approve"


async def test_two_replicas_escalate_once_count_both_votes_and_run_it_once(
    rig, slack, redis_server
):
    away = slack.other_channel
    rig.configure(
        store={"url": redis_server.url},
        rules=[{"command": "ship", "verdict": "ask", "approvers": 2}],
        approvals={"escalate": {"after_seconds": 0.2, "to": f"slack:{away.channel}"}},
    )
    for _ in range(2):
        await rig.spawn("serve")
    await until(lambda: len(slack.server.events.sockets) == 2, timeout=30)
    card = await slack.ask(slack.member, slack.channel, "!ship web", "Approval")
    copy = await slack.server.shown("Approval", away)
    clicks = asyncio.gather(
        slack.server.click(slack.admin, card, "Approve"),
        slack.server.click(slack.owner, copy, "Approve"),
    )
    await slack.after(clicks, "shipped web")
    await until(lambda: not card.buttons and not copy.buttons)
    assert (rig.folder / "shipped").read_text() == "web"
    assert sum("Approval" in post.text for post in slack.server.posted) == 2
