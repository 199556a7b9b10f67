"""Who gets into the dashboard."""

import time

from dashboard import PAGES, TOKEN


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
    await client.post("/sign-out")
    assert (await client.get("/")).status_code == 401

    async def status(cookie):
        return (await client.get("/", headers={"Cookie": f"{name}={cookie}".encode()})).status_code

    assert [await status(each) for each in (f"9{cookie}", cookie[:-1], "é", ".")] == [401] * 4
    assert await status(cookie) == 200
    secure = await client.post("/", data={"token": TOKEN}, headers={"Origin": "https://bot.test"})
    assert "Secure" in secure.headers["Set-Cookie"]

    await rig.start(http={"token": None})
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
