"""Who gets into the dashboard."""

import asyncio
import logging
import time

import pytest
from dashboard import PAGES, TOKEN, link_for, texts


async def test_a_token_buys_a_cookie_that_is_not_the_token_and_dies_with_it(rig, slack, reader):
    client = reader.client
    await rig.start()
    for path in [*PAGES, "/session?id=x", f"/?token={TOKEN}"]:
        response = await client.get(path)
        assert (response.status_code, "<nav" in response.text) == (401, False)
    for body in (b"token=wrong", b"token=", b"\xff\x00&=", b""):
        response = await client.post("/audit", content=body)
        assert (response.status_code, dict(client.cookies)) == (401, {})
        assert "That is not the token." in response.text

    response = await client.post("/audit?page=2", data={"token": f" {TOKEN}\n"})
    assert (response.status_code, response.headers["Location"]) == (303, "./audit?page=2")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert TOKEN not in str(response.headers.multi_items())
    response = await client.get("/audit")
    assert response.status_code == 200
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert response.headers["Cache-Control"] == "no-store"

    ((name, cookie),) = client.cookies.items()

    async def status(cookie):
        return (await client.get("/", headers={"Cookie": f"{name}={cookie}".encode()})).status_code

    assert [await status(each) for each in (f"9{cookie}", cookie[:-1], "é", ".")] == [401] * 4
    assert await status(cookie) == 200
    await client.post("/sign-out")
    assert ((await client.get("/")).status_code, await status(cookie)) == (401, 401)

    proxied = {"Origin": "https://bot.test", "Sec-Fetch-Site": "same-origin"}
    secure = await client.post("/", data={"token": TOKEN}, headers=proxied)
    assert "Secure" in secure.headers["Set-Cookie"]

    cookie = secure.cookies[name]
    await rig.start()
    assert await status(cookie) == 200
    await rig.start(http={"token": None, "public_url": None})
    assert await status(cookie) == 401
    assert "is closed" in (await client.post("/", data={"token": ""})).text


async def test_a_cookie_expires(rig, slack, reader, monkeypatch):
    await rig.start()
    response = await reader.client.post("/", data={"token": TOKEN})
    headers = {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}
    now = time.time
    for hours, status in ((11.9, 200), (12.1, 401)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now() + hours * 3600)
        assert (await reader.client.get("/audit", headers=headers)).status_code == status


async def test_a_link_is_private_outlasts_previews_and_a_restart_and_works_once(
    rig, team, reader, caplog
):
    caplog.set_level(logging.DEBUG, "trunkline")
    team.direct(team.member)
    await rig.start(http={"token": None})
    link = await link_for(team, team.member, team.channel)
    (sent,) = [each for each in team.server.posted if link in each.text]
    assert sent.chat.direct or sent.private_to

    await rig.start()
    first, second = reader.browser(), reader.browser()
    for _ in range(2):
        preview = await first.client.get(link)
        assert (team.id(team.member) in preview.text, dict(first.client.cookies)) == (True, {})
        assert link[-48:] not in preview.text
    both = await asyncio.gather(first.client.post(link), second.client.post(link))
    assert sorted(each.status_code for each in both) == [303, 410]
    assert "has been used" in (await first.client.get(link)).text
    page = await (first if first.client.cookies else second).page("/waiting")
    assert texts(page, "header bdi") == ["member"]
    assert texts(page, "header nav a") == ["Spend", "Sessions", "Bindings", "Waiting"]
    assert link[-48:] not in caplog.text


async def test_an_owner_sees_who_signed_in_from_a_direct_chat(slack, reader):
    await reader.start()
    await reader.sign_in(slack, slack.member)
    owner = await reader.sign_in(slack, slack.owner)
    assert texts(await owner.page("/audit"), ".subject") == ["signed in"] * 2


async def test_a_link_expires(rig, slack, reader, monkeypatch):
    now, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: now() + ahead[0])
    await rig.start()
    link = await link_for(slack, slack.member)
    ahead[0] = 301
    assert (await reader.client.post(link)).status_code == 410


async def test_a_link_that_is_refused_or_quoted_goes_nowhere_else(rig, telegram, model, reader):
    await reader.start(dashboard={"show_direct_chats": True})
    await telegram.ask(telegram.member, telegram.channel, "/dashboard", "could not send it priv")
    assert "key=" not in str([each.text for each in telegram.server.posted])

    chat = telegram.direct(telegram.member)
    link = await link_for(telegram, telegram.member)
    await telegram.ask(telegram.member, chat, f"What is {link}?", "You said")
    await telegram.ask(telegram.member, chat, f"And /connect/{link[-48:]}?", "And /connect/")
    assert link[-48:] not in str(model.requests[-1].messages) + await reader.everything()


@pytest.mark.parametrize("end", ["revoke", "block", "forget"])
async def test_a_person_is_out_as_soon_as_they_lose_access(rig, slack, reader, end):
    await rig.start()
    boss, who = slack.direct(slack.owner), slack.id(slack.visitor)
    await slack.ask(slack.owner, boss, f"!access grant {who} member", "is now")
    visitor = await reader.sign_in(slack, slack.visitor)
    spare = await link_for(slack, slack.visitor)
    await visitor.page("/waiting")
    if end == "forget":
        assert (await rig.cli("store", "forget", who)).code == 0
    else:
        await slack.ask(slack.owner, boss, f"!access {end} {who}", "visitor")
    assert (await visitor.client.get("/waiting")).status_code == 401
    assert (await visitor.client.post(spare)).status_code in (403, 410)


async def test_roles_and_rules_close_the_pages_whose_commands_they_close(rig, slack, reader):
    await rig.start()
    admin, owner = [await reader.sign_in(slack, each) for each in (slack.admin, slack.owner)]

    async def statuses(who):
        return [(await who.client.get(path)).status_code for path in ("/", "/bindings", "/audit")]

    assert (await statuses(admin), await statuses(owner)) == ([200, 200, 403], [200] * 3)
    await rig.start(rules=[{"command": each, "verdict": "deny"} for each in ("audit", "usage")])
    assert await statuses(owner) == [303, 200, 403]
    await rig.start(rules=[{"command": "dashboard", "verdict": "deny"}])
    assert await statuses(owner) == [401] * 3


@pytest.mark.parametrize(
    "foreign", [{"Origin": "http://evil.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
async def test_another_site_can_send_no_form(rig, slack, reader, foreign):
    await rig.start()
    member, link = await reader.sign_in(slack, slack.member), await link_for(slack, slack.admin)
    for path in ("/", link, "/sign-out", "/act"):
        response = await member.client.post(path, data={"token": TOKEN}, headers=foreign)
        assert (response.status_code, "Set-Cookie" in response.headers) == (403, False)
    assert texts(await member.page("/waiting"), "header bdi") == ["member"]


async def test_guessing_in_parallel_gains_nothing_and_locks_nobody_out(rig, slack, reader):
    await rig.start()
    inside, client = reader.browser(), reader.client
    await inside.client.post("/", data={"token": TOKEN})

    def guess(number):
        if number % 3 == 0:
            return client.post("/", data={"token": f"guess-{number}"})
        path = "/api/sessions" if number % 3 == 1 else "/audit"
        return client.get(path, headers={"Authorization": f"Bearer guess-{number}"})

    began = time.monotonic()
    *guesses, _ = await asyncio.gather(*map(guess, range(60)), inside.page("/audit"))
    statuses = [each.status_code for each in guesses]
    assert set(statuses) == {401, 429}
    assert statuses.count(401) <= 6 + time.monotonic() - began
    right = await client.get("/api/sessions", headers={"Authorization": f"Bearer {TOKEN}"})
    assert right.status_code == 200


async def test_a_guesser_with_many_addresses_keeps_no_known_caller_out(rig, slack, reader):
    await reader.start()
    await reader.page("/audit")
    client, began = reader.browser().client, time.monotonic()
    guesses = await asyncio.gather(
        *(
            client.get("/api/usage", headers={"Authorization": "Bearer no", "X-Forwarded-For": n})
            for n in map(str, range(95))
        ),
        reader.page("/audit"),
    )
    tried = [each.status_code for each in guesses[:-1]].count(401)
    assert tried <= 51 + 5 * (time.monotonic() - began)
