"""The stand-in must notice what the adapter is careful not to do."""

import aiohttp
import pytest

from trunkline.bot.testing.discord.world import visible

BUTTON = {"type": 2, "style": 1, "label": "a", "custom_id": "a"}


@pytest.fixture
async def call(discord):
    headers = {"Authorization": f"Bot {discord.world.token}"}
    async with aiohttp.ClientSession(headers=headers) as session:

        async def call(method, path, body):
            async with session.request(method, f"{discord.url}/api/v10{path}", json=body) as answer:
                return (await answer.json()).get("code") if answer.status >= 400 else None

        yield call


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("# **a** *b* __c__ ~~d~~ ||e|| ***f***", "a b c d e f"),
        (r"a\_b\_c 2 * 3 \*x\* snake_case_name", "a_b_c 2 * 3 *x* snake_case_name"),
        ("`*a*` and ```py\n_b_\n```", "*a* and _b_"),
        (
            "> [docs](<https://example.com/a_b_>) https://example.com/_a_",
            "docs https://example.com/_a_",
        ),
        ("**a *b*** ***c* d**", "a b c d"),
        ("**unclosed", "**unclosed"),
    ],
)
def test_markup_is_applied_as_a_reader_sees_it(raw, text):
    assert visible(raw) == text


async def test_a_careless_reply_pings(discord, call, member, channel):
    said = await discord.say(member, channel, "question")
    body = {"content": "@here <@&1> <@2>", "message_reference": {"message_id": said.id}}
    await call("POST", f"/channels/{channel.channel}/messages", body)
    assert discord.posted[0].pings == {"everyone", "role:1", "user:2", f"user:{member.id}"}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "😀" * 1001},
        {"nonce": "n" * 26},
        {"components": [{"type": 1, "components": [BUTTON, BUTTON]}]},
        {"components": [{"type": 1, "components": [BUTTON | {"label": "x" * 81}]}]},
        {"message_reference": {"message_id": "1"}},
    ],
)
async def test_a_bad_message_is_refused(discord, call, channel, fields):
    path = f"/channels/{channel.channel}/messages"
    assert await call("POST", path, {"content": "text"} | fields) == 50035
    assert (discord.posted, len(discord.refusals)) == ([], 1)


@pytest.mark.parametrize(("name", "description"), [("Model", "text"), ("a b", "text"), ("a", "")])
async def test_a_bad_menu_is_refused(discord, call, name, description):
    path = f"/applications/{discord.bot.id}/commands"
    assert await call("PUT", path, [{"name": name, "description": description}]) == 50035


async def test_an_interaction_takes_one_answer_which_fixes_its_audience(
    discord, call, member, channel
):
    said = await discord.command(member, channel, "/status")
    (token,) = discord.world.interactions
    callback, hook = (
        f"/interactions/{said.id}/{token}/callback",
        f"/webhooks/{discord.bot.id}/{token}",
    )
    secret = {"content": "secret", "flags": 64}
    assert await call("POST", hook, secret) == 10015
    assert await call("POST", callback, {"type": 5}) is None
    assert await call("POST", callback, {"type": 5}) == 40060
    await call("POST", hook, secret)
    await call("POST", hook, secret)
    assert [posted.private_to for posted in discord.posted] == [None, member.id]
