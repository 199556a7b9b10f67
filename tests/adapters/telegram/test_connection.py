import asyncio
import logging
import socket
import traceback

import pytest
from aiohttp import web

from trunkline.adapters.errors import Misconfigured, PlatformError, TryLater
from trunkline.adapters.messages import (
    Button,
    Outgoing,
    Place,
    Upload,
)
from trunkline.bot.testing.platform import Fault
from trunkline.bot.testing.server import LoopbackServer, until

SECRET = "loopback-token"
CARD = Outgoing(key="k", text="Run it?", buttons=(Button("Yes", "/approve 7"),))


class Answering(LoopbackServer):
    def __init__(self, answer):
        self.answer = answer

    def route(self, app):
        app.router.add_route("*", "/{path:.*}", self.answer)


async def failure_to_connect(adapter, kind):
    with pytest.raises(kind) as failure:
        async with adapter.connect():
            pass
    return "".join(traceback.format_exception(failure.value))


@pytest.fixture(autouse=True)
def the_token_is_never_logged(caplog):
    caplog.set_level(logging.DEBUG)
    yield
    formatter = logging.Formatter()
    assert not [r for r in caplog.get_records("call") if SECRET in formatter.format(r)]


async def test_a_move_is_stored_before_it_is_confirmed_and_before_what_follows(
    telegram, running, inbox, member
):
    old = telegram.basic_group()
    new = await telegram.move(old)
    await telegram.say(member, new, "still there?", mention=True)
    inbox.unstorable = {"a move"}
    async with running() as adapter:
        assert adapter.traits.groups_move
        await until(lambda: inbox.attempts > 1)
        assert (len(telegram.updates.unconfirmed), inbox.messages) == (3, [])
        inbox.unstorable.clear()
        assert (await inbox.next()).place.channel == new.channel
    assert inbox.moves == [(old.channel, new.channel)] * 2  # one notice in each chat


async def test_padded_settings_work_for_messages_and_files(telegram, running, inbox, member, group):
    async with running(token=f" {telegram.token}\r\n", api_url=f" {telegram.url}/ ") as adapter:
        await telegram.say(member, group, "", files=[Upload("a.txt", b"plum")])
        (file,) = (await inbox.next()).attachments
        assert await adapter.download(file, limit=10) == b"plum"


async def test_a_wrong_token_names_the_platform_and_the_key(build):
    report = await failure_to_connect(build(token=f"1:{SECRET}"), Misconfigured)
    assert "Telegram refused the token in adapters.chat.token" in report
    assert SECRET not in report


async def test_an_unreachable_server_can_be_tried_later(build):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        adapter = build(api_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        report = await failure_to_connect(adapter, TryLater)
    assert "cannot be reached" in report
    assert SECRET not in report


async def test_an_answer_that_the_sdk_cannot_read_is_a_platform_error(build):
    async def answer(request):
        me = {"id": 1, "is_bot": True, "first_name": "Bot"}
        result = me if request.path.endswith("getMe") else {"user": {"id": 7}}
        return web.json_response({"ok": True, "result": result})

    async with Answering(answer) as server:
        adapter = build(api_url=server.url)
        async with adapter.connect():
            with pytest.raises(PlatformError, match="cannot be read"):
                await adapter.is_present(Place(channel="-100", group="-100"), "7")


async def test_a_restricted_member_is_read_from_an_older_server(build):
    user = {"id": 7, "is_bot": False, "first_name": "Ann"}
    sends = "messages polls other_messages audios documents photos videos video_notes voice_notes"
    others = "change_info invite_users pin_messages add_web_page_previews manage_topics"
    rights = [*(f"can_send_{x}" for x in sends.split()), *(f"can_{x}" for x in others.split())]
    member = {"status": "restricted", "user": user, "is_member": True, "until_date": 0}

    async def answer(request):
        result = user if request.path.endswith("getMe") else member | dict.fromkeys(rights, False)
        return web.json_response({"ok": True, "result": result})

    async with Answering(answer) as server:
        adapter = build(api_url=server.url)
        async with adapter.connect():
            assert await adapter.is_present(Place(channel="-100", group="-100"), "7")


async def test_a_silent_server_can_be_tried_later(build):
    async def never(request):
        await asyncio.Event().wait()

    async with Answering(never) as server:
        report = await failure_to_connect(build(api_url=server.url, timeout_seconds=0.2), TryLater)
    assert "Timeout" in report


@pytest.mark.parametrize(
    ("status", "kind"),
    [(200, Misconfigured), (302, Misconfigured), (404, Misconfigured), (503, TryLater)],
)
async def test_a_page_that_is_not_the_api_points_at_api_url(build, status, kind):
    async def page(request):
        return web.Response(status=status, text=f"<p>Cannot POST {request.path}")

    async with Answering(page) as server:
        report = await failure_to_connect(build(api_url=server.url), kind)
    assert "api_url" in report
    assert SECRET not in report


async def test_the_proxy_in_the_environment_is_used(telegram, build, monkeypatch):
    hosts = []

    async def relay(request):
        hosts.append(request.headers["Host"])
        return web.json_response({"ok": True, "result": telegram.me})

    async with Answering(relay) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        async with build().connect():
            assert hosts == [telegram.url.removeprefix("http://")]


async def test_a_message_is_confirmed_only_once_it_is_stored(
    telegram, running, inbox, member, group
):
    inbox.open.clear()
    async with running():
        await telegram.say(member, group, "keep me")
        await until(lambda: inbox.attempts)
        await asyncio.sleep(0.05)
    assert (len(telegram.updates.unconfirmed), inbox.messages) == (1, [])

    inbox.open.set()
    async with running():
        assert (await inbox.next()).text == "keep me"
        await until(lambda: not telegram.updates.unconfirmed)


async def test_what_was_said_while_the_bot_was_down_arrives_once_and_in_order(
    telegram, running, inbox, member, group
):
    texts = [f"message {number}" for number in range(250)]
    for text in texts:
        await telegram.say(member, group, text)
    async with running():
        await telegram.connected()
    assert [message.text for message in inbox.messages] == texts


async def test_a_message_that_cannot_be_stored_is_asked_for_again(
    telegram, running, inbox, member, group, caplog
):
    inbox.unstorable = {"second"}
    for text in ("first", "second", "third"):
        await telegram.say(member, group, text)
    async with running():
        await until(lambda: inbox.attempts > 3)
        held = [update["message"]["text"] for update in telegram.updates.unconfirmed]
        assert held == ["second", "third"]
        inbox.unstorable.clear()
        await telegram.connected()
    assert [message.text for message in inbox.messages] == ["first", "second", "third"]
    assert [str(r.exc_info[1]) for r in caplog.records if r.exc_info] == ["the disk is full"]


async def test_a_message_that_cannot_be_stored_holds_up_no_other_chat(
    telegram, running, inbox, member, group
):
    inbox.unstorable = {"stuck"}
    await telegram.say(member, group, "stuck")
    await telegram.say(member, telegram.direct(member), "elsewhere")
    async with running():
        assert (await inbox.next()).text == "elsewhere"


async def test_there_is_no_history(telegram, adapter, member, group):
    first = await telegram.say(member, group, "first")
    await telegram.say(member, group, "second")
    assert [m async for m in adapter.history(Place(channel=group.channel), first.id)] == []


async def test_an_unreadable_update_does_not_hold_up_the_rest(
    telegram, adapter, inbox, member, group, caplog
):
    await telegram.send_fields(member, group, {"photo": "private words"})
    await telegram.say(member, group, "next")
    assert (await inbox.next()).text == "next"
    await until(lambda: not telegram.updates.unconfirmed)
    assert "unreadable" in caplog.text
    assert "private words" not in caplog.text


async def test_a_click_after_a_restart_is_acknowledged_only_once_it_is_stored(
    telegram, running, inbox, member, group
):
    async with running() as adapter:
        await adapter.send(Place(channel=group.channel), CARD)
    await telegram.click(member, telegram.posted[0], "Yes")
    inbox.unstorable = {"/approve 7"}
    async with running():
        await until(lambda: inbox.attempts > 1)
        assert telegram.open_clicks
        inbox.unstorable.clear()
        await until(lambda: not telegram.open_clicks)
    assert [message.text for message in inbox.messages] == ["/approve 7"]


async def test_a_click_too_old_to_acknowledge_still_counts(telegram, adapter, inbox, member, group):
    await adapter.send(Place(channel=group.channel), CARD)
    await telegram.click(member, telegram.posted[0], "Yes")
    telegram.open_clicks.clear()
    await until(lambda: not telegram.updates.unconfirmed)
    assert [message.text for message in inbox.messages] == ["/approve 7"]


@pytest.mark.parametrize("fault", [Fault("server_error"), Fault("cut_after"), Fault("silent")])
async def test_polling_goes_on_after_an_error_a_cut_or_silence(
    telegram, running, inbox, member, group, caplog, fault
):
    telegram.poll_faults.append(fault)
    await telegram.say(member, group, "hi")
    async with running(timeout_seconds=1):
        assert (await inbox.next()).text == "hi"
    assert "chat is not receiving" in caplog.text


async def test_a_rate_limited_poll_waits_as_told(telegram, running):
    telegram.poll_faults.append(Fault("rate_limit", retry_after=1))
    clock = asyncio.get_running_loop().time
    start = clock()
    async with running():
        await telegram.connected()
    assert clock() - start >= 1


async def test_a_second_poller_is_reported_and_outlasted(
    telegram, adapter, running, inbox, member, group, caplog
):
    async with running():
        await until(lambda: "Another program is polling" in caplog.text)
    await telegram.say(member, group, "hi")
    assert (await inbox.next()).text == "hi"


async def test_a_revoked_token_ends_listening_with_the_fix(telegram, build, inbox):
    adapter = build()
    async with adapter.connect():
        telegram.token = "900:replaced"
        with pytest.raises(Misconfigured, match=r"adapters\.chat\.token"):
            await adapter.listen(inbox)


@pytest.mark.parametrize(("privacy_mode", "heard"), [(True, "/help"), (False, "chatter")])
async def test_privacy_mode_is_warned_of_once(
    telegram, running, inbox, member, group, caplog, privacy_mode, heard
):
    telegram.privacy_mode = privacy_mode
    await telegram.say(member, group, "chatter")
    await telegram.command(member, group, "/help")
    async with running():
        await telegram.connected()
    warnings = [r.message for r in caplog.records if r.levelno == logging.WARNING]
    assert ["/setprivacy" in warning for warning in warnings] == [True] * privacy_mode
    assert inbox.messages[0].text == heard


async def test_silence_shows_as_not_hearing_until_a_poll_is_answered(telegram, running, inbox):
    async with running(timeout_seconds=0.3) as adapter:
        await until(lambda: adapter.hearing)
        retry = Fault("held")
        telegram.poll_faults += [Fault("silent"), retry]
        await until(lambda: not adapter.hearing)
        await retry.reached.wait()
        assert not adapter.hearing
        retry.release.set()
        await until(lambda: adapter.hearing)
    assert not adapter.hearing
