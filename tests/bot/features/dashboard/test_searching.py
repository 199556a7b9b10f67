"""The dashboard, the API and the CLI find the same sessions, audit rows and bindings."""

import shutil
from pathlib import Path

import pytest
from dashboard import TOKEN, markup, texts
from playwright.async_api import expect

from trunkline.bot.app import features
from trunkline.bot.services.sessions import SUMMARIES, Summary


@pytest.fixture
async def story(slack, reader):
    """Ann asks in #ops and in private, Bob in #dev, and each is refused a command."""
    ann, bob = slack.server.person("Ann Lee"), slack.server.person("Bob")
    ops, dev = slack.server.channel(name="ops"), slack.server.channel(name="dev")
    await reader.start()
    ids = {}
    for name, person, chat, words in [
        ("pool", ann, await slack.thread(ops), ["Café is slow", "the pools are exhausted"]),
        ("disk", bob, await slack.thread(dev), ["Disk is slow"]),
        ("own", ann, slack.direct(ann), ["My salary is slow", "an exhausted raise"]),
    ]:
        for each in words:
            await slack.ask(person, chat, each, each)
        await slack.ask(person, chat, "!model fast --global", "owner")
        rest = f"t:{chat.thread}" if chat.thread else f"u:{person.id}"
        ids[name] = f"slack:{chat.channel}:{rest}@1"
    await slack.ask(slack.owner, ops, "!model fast --channel", "Set the model")
    await slack.ask(slack.owner, dev, "!agent plan --channel", "Set the agent")
    for name in ("#ops", "#dev", "direct chat with Ann Lee"):
        await reader.once("/sessions", "td small", name)
    await reader.once("/bindings", ".bound", "by owner")
    return ids


async def api(reader, path, **query):
    return (await reader.client.get(f"/api/{path}", params=query)).raise_for_status().json()


def flags(query):
    return [part for name, value in query.items() for part in (f"--{name}", value)]


async def test_sessions_are_found_by_words_channel_and_person(rig, reader, story):
    for query, over_http, in_a_shell in [
        ({}, "own disk pool", "own disk pool"),
        ({"search": "SLOW"}, "disk pool", "own disk pool"),
        ({"search": " “exhausted pool” "}, "pool", "pool"),
        ({"search": "caf"}, "pool", "pool"),
        ({"search": "salary"}, "", "own"),
        ({"search": "raise"}, "", "own"),
        ({"search": story["own"].lower()}, "own", "own"),
        ({"channel": "#OPS"}, "pool", "pool"),
        ({"channel": story["disk"].partition(":t:")[0]}, "disk", "disk"),
        ({"person": "@ann"}, "own pool", "own pool"),
        ({"person": "Bob", "search": "slow"}, "disk", "disk"),
        ({"person": "Bob", "channel": "ops"}, "", ""),
        ({"person": "Nobody"}, "", ""),
    ]:
        wanted = [story[name] for name in over_http.split()]
        page = await reader.page("/sessions", **query, q=query.get("search", ""))
        assert texts(page, "td a .id") == wanted, query
        rows = (await api(reader, "sessions", **query, order="newest"))["sessions"]
        assert [row["id"] for row in rows] == wanted, query
        rows = (
            await rig.cli("session", "list", "--json", "--order", "newest", *flags(query))
        ).lines
        assert [row["id"] for row in rows] == [story[name] for name in in_a_shell.split()], query
    assert "#ops" in (await rig.cli("session", "list")).out


async def test_what_was_erased_is_not_found(rig, reader, story):
    assert texts(await reader.page("/sessions", q="exhausted"), "td a .id") == [story["pool"]]
    await rig.cli("store", "forget", f"slack:{story['own'].partition(':u:')[2][:-2]}")
    assert texts(await reader.page("/sessions", q="exhausted"), "td a .id") == []


async def test_the_audit_trail_is_filtered_and_leads_to_sessions(rig, slack, reader, story):
    for query, wanted in [
        ({"action": " Refuse"}, ["own", "disk", "pool"]),
        ({"person": "ann lee"}, ["own", "pool"]),
        ({"action": "refuse", "channel": "#dev", "since": "1h", "until": "2999-01-01"}, ["disk"]),
        ({"until": "yesterday"}, []),
    ]:
        ids = [story[name] for name in wanted]
        links = (await reader.page("/audit", **query)).select("td a")
        assert [link["href"].partition("=")[2] for link in links] == ids, query
        assert [row["session"] for row in (await api(reader, "audit", **query))["audit"]] == ids
        rows = (await rig.cli("audit", "--json", *flags(query))).lines
        assert [row["session"] for row in rows] == ids, query

    own, pool = texts(await reader.page("/audit", person="Ann"), "tbody tr")
    assert "/model Hidden: direct chat" in own
    assert all(words in pool for words in ("Ann Lee", "#ops", "/model: Only an owner"))
    first = await api(reader, "audit", person="Ann", limit=1)
    assert [(row["hidden"], row["subject"]) for row in first["audit"]] == [(True, "")]
    rest = await api(reader, "audit", person="Ann", limit=1, after=first["next"])
    assert ([row["where_name"] for row in rest["audit"]], rest["next"]) == (["#ops"], None)


async def test_a_row_leads_to_the_session_of_its_time(rig, slack):
    await rig.start()
    me = slack.member, slack.direct(slack.member)
    for _ in range(2):
        await slack.ask(*me, "hello", "hello")
        await slack.ask(*me, "!audit", "Only an owner")
        await slack.ask(*me, "!new", "")
    rows = (await rig.cli("audit", "--json", "--action", "refuse")).lines
    assert [row["session"][-2:] for row in rows] == ["@2", "@1"]


async def test_bindings_are_found_by_name_and_say_who_and_when(rig, reader, story):
    page = await reader.page("/bindings", at="#Ops")
    assert texts(page, ".place bdi") == ["#ops"]
    (row,) = (await api(reader, "bindings", channel="ops"))["bindings"]
    assert (row["name"], row["by_name"], row["kind"]) == ("#ops", "owner", "model")
    assert page.select_one(".bound time")["datetime"][:19] == row["set_at"][:19]
    assert (await rig.cli("bindings", "list", "--channel", "#ops", "--json")).lines == [row]
    assert (await rig.cli("bindings", "explain", "#ops", "--json")).json["model"]["hits"] == [row]
    assert (await api(reader, "bindings/%23ops"))["model"]["hits"] == [row]


async def test_pages_reach_every_session_though_many_share_a_time(slack, reader):
    ids = [f"job-{n}@1" for n in range(2100)]
    await reader.store([SUMMARIES.put(id, Summary(updated=n // 700)) for n, id in enumerate(ids)])
    await reader.start()
    seen, after = [], ""
    while after is not None:
        page = await api(reader, "sessions", order="newest", limit=500, after=after)
        seen, after = [*seen, *(row["id"] for row in page["sessions"])], page["next"]
    assert sorted(seen) == sorted(ids)
    assert set(seen[:700]) == set(ids[1400:])


async def test_the_first_releases_sessions_are_listed_and_searched(rig, slack):
    old = shutil.copy(Path(__file__).parents[2] / "store/formats/1.sqlite", rig.folder)
    rig.configure(store={"url": f"sqlite:///{old}"})
    by_id = (await rig.cli("session", "list", "--json")).lines
    newest = (await rig.cli("session", "list", "--json", "--order", "newest")).lines
    assert sorted(newest, key=lambda row: row["id"]) == by_id
    assert (await rig.cli("session", "list", "--json", "--search", "db1")).lines


async def test_without_the_search_feature_it_says_what_it_cannot_do(slack, reader, monkeypatch):
    monkeypatch.setattr(features, "FEATURES", [f for f in features.FEATURES if f != "search"])
    await reader.start()
    await slack.ask(slack.member, slack.channel, "Disk is slow", "Disk is slow")
    page = await reader.page("/sessions", q="disk")
    assert texts(page, "td b") == ["Disk is slow"]
    assert "only titles and IDs" in texts(page, ".caveat")[0]
    refusal = await reader.client.get("/api/sessions?person=member")
    assert (refusal.status_code, "by person" in refusal.text) == (400, True)


async def test_markup_in_names_titles_and_searches_stays_text(slack, reader, page, address):
    place, person = f"#{markup('place')}", slack.server.person(markup("name"))
    thread = await slack.thread(slack.server.channel(name=markup("place")))
    await reader.start()
    await slack.ask(person, thread, markup("title"), "title")
    await slack.ask(person, thread, "!model fast --thread", "Set the model")
    await reader.once("/audit", "td", markup("name"))
    await reader.once("/sessions", "td", "#")
    await page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})

    for path, typed, shown in [
        ("sessions", {"q": markup("title"), "channel": place}, [markup("title"), place]),
        ("sessions", {"person": markup("name")}, [markup("title")]),
        ("audit", {"person": markup("name"), "channel": place}, [markup("name"), place]),
        ("audit", {"action": markup("action")}, [markup("action")]),
        ("bindings", {"at": place}, [markup("name"), place]),
    ]:
        await page.goto(f"http://{address}/{path}")
        for name, text in typed.items():
            await page.fill(f"input[name={name}]", text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        for each in shown:
            await expect(page.locator("main")).to_contain_text(each)
        for name, text in typed.items():
            await expect(page.locator(f"input[name={name}]")).to_have_value(text)
        assert await page.locator("u, [onclick]").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path
