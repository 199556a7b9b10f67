"""The stand-in's own rules, seen by the SDK with its stock back end, which sends forms."""

import pytest
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup
from telegram.error import BadRequest
from telegram.request import HTTPXRequest

from trunkline.bot.testing import LoopbackTelegram


@pytest.fixture
async def telegram():
    async with LoopbackTelegram() as server:
        yield server


@pytest.fixture
def member(telegram):
    return telegram.person("member")


@pytest.fixture
def group(telegram):
    return telegram.channel()


@pytest.fixture
async def sdk(telegram):
    request = HTTPXRequest(httpx_kwargs={"verify": False})  # plain HTTP: skip loading certificates
    url = f"{telegram.url}/bot"
    async with Bot(telegram.token, url, request=request, get_updates_request=request) as bot:
        yield bot


@pytest.mark.parametrize(
    "text",
    ["<pod-name>", "<b>open", "<b><i>x</b></i>", "x</b>", "1 < 2", "<span>x</span>", "😀" * 2049],
    ids=lambda text: text[:16],
)
async def test_bad_html_and_long_text_are_refused(telegram, sdk, group, text):
    with pytest.raises(BadRequest):
        await sdk.send_message(group.channel, text, parse_mode="HTML")
    assert (len(telegram.refusals), telegram.posted) == (1, [])


async def test_length_is_counted_after_markup(telegram, sdk, group):
    await sdk.send_message(group.channel, "<b>" + "&lt;" * 4096 + "</b>", parse_mode="HTML")
    assert telegram.posted[0].text == "<" * 4096


async def test_usernames_and_user_links_ping_except_in_code(telegram, sdk, group):
    named, linked, quoted = (telegram.person(name).id for name in ("owner", "member", "visitor"))
    text = f'@User{named} <a href="tg://user?id={linked}">hi</a> <code>@user{quoted}</code> @all'
    await sdk.send_message(group.channel, text, parse_mode="HTML")
    assert telegram.posted[0].pings == {f"user:{named}", f"user:{linked}"}


async def test_a_click_is_answered_only_once(telegram, sdk, member, group):
    keyboard = InlineKeyboardMarkup([[InlineKeyboardButton("Yes", callback_data="/approve")]])
    await sdk.send_message(group.channel, "Run it?", reply_markup=keyboard)
    await telegram.click(member, telegram.posted[0], "Yes")
    (update,) = await sdk.get_updates()
    assert await update.callback_query.answer()
    with pytest.raises(BadRequest, match="too old"):
        await update.callback_query.answer()
    assert await sdk.get_updates(offset=update.update_id + 1) == ()


async def test_wrong_ids_and_menu_entries_are_refused(telegram, sdk, member, group):
    said = await telegram.say(member, group, "mine")
    calls = [
        sdk.send_message(group.channel, "hi", message_thread_id=1),
        sdk.send_message(group.channel, "hi", reply_to_message_id=99),
        sdk.send_message(member.id, "we have never spoken"),
        sdk.edit_message_text("yours", group.channel, int(said.id)),
        sdk.send_document(group.channel, b"", filename="empty.txt"),
        sdk.set_my_commands([("Roll-back", "Undo")]),
        sdk.set_my_commands([("undo", "")]),
        sdk.get_chat_member(group.channel, 5),
        sdk.get_file("unknown"),
    ]
    for call in calls:
        with pytest.raises(BadRequest):
            await call
    assert len(telegram.refusals) == len(calls)
