"""The HTTP API, as a script would use it."""

import asyncio
import io
import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from ports import free_port

from trunkline.bot.testing import Call, Failure, Reply, until

READ = {"Authorization": "Bearer token-that-reads"}
WRITE = {"Authorization": "Bearer token-that-writes"}
TOKENS = {"token": "token-that-reads", "write_token": "token-that-writes"}


class Api:
    def __init__(self, rig, client, address):
        self.rig, self.client, self.address = rig, client, address

    async def start(self, http=TOKENS, **tables):
        await self.rig.start(http={"listen": self.address, **http}, **tables)

    async def get(self, path, status=200, headers=READ, **params):
        async with self.client.get(path, headers=headers, params=params) as response:
            assert response.status == status, await response.text()
            return await response.json()

    async def send(self, id, text, status=200, *, key=None, wait=20, headers=WRITE, **body):
        headers = {**headers, **({} if key is None else {"Idempotency-Key": key})}
        async with self.client.post(
            f"sessions/{id}/messages?wait={wait}", json={"text": text, **body}, headers=headers
        ) as response:
            assert response.status == status, await response.text()
            return await response.json()

    async def events(self, path, **headers):
        """Opens the stream at once, and gives its events, each with its `id` if it has one."""
        response = await self.client.get(path, headers={**READ, **headers})
        assert response.content_type == "text/event-stream", await response.text()

        async def read():
            while frame := (await response.content.readuntil(b"\n\n")).decode().strip():
                fields = dict(line.split(": ", 1) for line in frame.split("\n"))
                if "data" in fields:
                    event = json.loads(fields["data"])
                    assert event["kind"] == fields["event"]
                    yield {**event, "id": fields.get("id")}

        return read()


@pytest.fixture
async def api(rig):
    address = f"127.0.0.1:{free_port()}"
    async with aiohttp.ClientSession(f"http://{address}/api/") as client:
        yield Api(rig, client, address)


async def up_to(events, kind):
    seen = []
    while not seen or seen[-1]["kind"] != kind:
        seen.append(await anext(events))
    return seen


def words(events):
    return "".join(event["text"] for event in events if event["kind"] == "text")


async def test_each_token_opens_only_what_it_should(api, slack, model):
    await api.start()
    for wrong in ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer token-that-réads"}):
        await api.get("sessions", 401, headers=wrong)
        await api.get("no/such/thing", 401, headers=wrong)
        await api.send("nightly", "hi", 401, headers=wrong)
    assert "write_token" in (await api.send("nightly", "hi", 403, headers=READ))["error"]
    await api.get("sessions", headers={"Authorization": "bearer  token-that-writes"})

    await api.start(http={"token": None, "write_token": None})
    for headers in (READ, {"Authorization": "Bearer "}, {}):
        await api.get("sessions", 401, headers=headers)
    assert model.requests == []


async def test_a_message_is_answered_once_however_often_it_is_sent(api, model, store):
    await api.start()
    first, *repeats = await asyncio.gather(*(api.send("nightly", "hi", key="a/1") for _ in "abc"))
    assert (first["status"], first["text"]) == ("completed", "You said: hi")
    assert (first["session"], first["key"]) == ("nightly@1", "a/1")
    assert first["cost_usd"] > 0
    assert repeats == [first, first]

    await api.send("nightly", "/new")
    await api.start()
    assert await api.send("nightly", "hi", key="a/1") == first
    assert await api.get("sessions/nightly/messages/a%2F1") == first
    assert len(model.requests) == 1

    model.script(Failure(400, "no"))
    failed = await api.send("nightly", "again")
    assert (failed["session"], failed["status"]) == ("nightly@2", "failed")
    assert failed["error"]


async def test_a_messages_events_come_live_and_can_be_replayed_and_resumed(api, model):
    await api.start()
    await api.send("nightly", "earlier")
    hold = asyncio.Event()
    task = Call("task", {"agent": "explore", "prompt": "look"})
    model.script(Reply(calls=[task]), "found it", Reply("one two\nthree four", hold=hold))
    assert (await api.send("nightly", "go", 202, key="k", wait=0))["status"] == "pending"
    await api.send("nightly", "later", 202, key="later", wait=0)
    queued = await api.events("sessions/nightly/messages/later/events")

    events = await api.events("sessions/nightly/messages/k/events")
    live = await up_to(events, "tool-result") + await up_to(events, "text")
    assert live[-1]["text"].startswith("one")
    await api.get("sessions/nightly/messages/k", 202)
    hold.set()
    live += [event async for event in events]
    assert words(e for e in live if e["session"] == "nightly@1") == "one two\nthree four"
    assert [e["text"] for e in live if e["kind"] == "message"] == ["go", "look"]
    assert (live[-1]["kind"], live[-1]["text"]) == ("result", "one two\nthree four")
    assert words([event async for event in queued]) == "You said: later"

    entries = [event for event in live if event["id"]]
    log = (await api.get("sessions/nightly/log"))["entries"]
    assert [log[int(e["id"]) - 1]["kind"] for e in entries] == [e["kind"] for e in entries]
    replay = await api.events("sessions/nightly/messages/k/events")
    assert [event async for event in replay if event["id"]] == entries
    last = {"Last-Event-ID": entries[-3]["id"]}
    rest = [event async for event in await api.events("sessions/nightly/messages/k/events", **last)]
    assert [event["kind"] for event in rest] == ["text", "response", "turn-end", "result"]
    assert (await api.get("sessions/nightly@1/1"))["agent"] == "explore"


async def test_a_sessions_stream_shows_chat_and_ends_when_the_bot_stops(api, rig, slack, model):
    await api.start()
    thread = await slack.thread()
    await slack.ask(slack.member, thread, "first", "first")
    (row,) = (await api.get("sessions"))["sessions"]
    events = await api.events(f"sessions/{row['id']}/events")
    model.script(f"The key is {model.key}, sadly.")
    await slack.ask(slack.member, thread, "second", "sadly")
    seen = await up_to(events, "turn-end")
    assert (seen[0]["text"], words(seen)) == ("second", "The key is [redacted], sadly.")
    assert model.key not in json.dumps(seen)
    whole = await api.events(f"sessions/{row['id']}/events?after=0")
    assert (await anext(whole))["kind"] == "create"

    await rig.stop()
    assert [event async for event in events] == []


async def test_streams_have_a_limit_and_free_their_place(api, model):
    await api.start()
    await api.send("nightly", "hi")
    async with AsyncExitStack() as stack:
        many = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=READ)
        await stack.enter_async_context(many)
        url = f"http://{api.address}/api/sessions/nightly/events"
        streams = await asyncio.gather(*(many.get(url) for _ in range(101)))
        assert sorted(each.status for each in streams) == [200] * 100 + [503]
        await api.send("nightly", "turned away", 503, key="k")
        await api.get("sessions/nightly/messages/k", 404)
    async with asyncio.timeout(20):
        while (response := await api.client.get(url, headers=READ)).status != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    response.close()


async def test_the_api_is_a_member_unless_the_config_says_more(api, slack, model):
    await api.start(limits={"messages_per_minute": 2})
    channel = f"slack:{slack.channel.channel}"
    assert "Only an admin" in (await api.send(channel, "/model fast -c"))["error"]
    await api.send(channel, "quietly")
    await api.send(channel, "aloud", post=True)
    await slack.server.shown("aloud")
    assert not any("quietly" in post.text for post in slack.server.posted)
    assert "messages_per_minute" in (await api.send(channel, "too many", 429))["error"]

    await api.start(http={"role": "Admin"}, limits={"messages_per_minute": 0})
    assert (await api.send(channel, "/model fast -c"))["status"] == "completed"
    assert "Only an owner" in (await api.send(channel, "/model fast -g"))["error"]
    (binding,) = (await api.get("bindings"))["bindings"]
    assert (binding["at"], binding["value"], binding["by"]) == (channel, "acme/small", "api")
    winner = (await api.get(f"bindings/{channel}:t:1.2"))["model"]
    assert (winner["value"], winner["level"], winner["hits"]) == (
        "acme/small",
        "channel",
        [binding],
    )


async def test_the_api_as_a_member_cannot_approve_its_own_calls(api, rig, slack, model):
    rig.write(
        "ops.py",
        '''
        from trunkline.agents import tool

        @tool(ask=True)
        def deploy() -> str:
            """Deploy."""
            return "deployed"
        ''',
    )
    to = {"to": f"slack:{slack.channel.channel}"}
    await api.start(bot={"plugins": ["ops.py"]}, approvals=to)
    model.script(Reply(calls=[Call("deploy")]))
    (ask,) = (await api.send("nightly", "ship", key="k"))["pending"]
    for place in ("nightly", to["to"]):
        assert (await api.send(place, f"/approve {ask}"))["status"] == "failed"

    model.script("shipped")
    await slack.server.click(slack.admin, await slack.server.shown("deploy"), "Approve")
    await until(lambda: model.requests[-1].last == "deployed")
    assert (await api.get("sessions/nightly/messages/k", wait=20))["text"] == "shipped"


async def test_direct_chats_are_hidden_as_on_the_dashboard(api, discord):
    await api.start()
    chat = discord.direct(discord.member)
    await discord.ask(discord.member, chat, "my salary", "my salary")
    (row,) = (await api.get("sessions"))["sessions"]
    assert row["title"] == ""
    assert (await api.get("sessions", filter="title like salary"))["sessions"] == []
    for path in ("", "/log", "/events", "/messages/k", "/messages/k/events"):
        await api.get(f"sessions/{row['id']}{path}", 403)
    await api.send(row["id"], "what did they say?", 403)
    await api.send(f"discord:{chat.channel}", "/memory", 403)
    await api.send(f"discord:{discord.channel.channel}", "/memory")

    await api.start(dashboard={"show_direct_chats": True})
    assert (await api.get(f"sessions/{row['id']}"))["title"] == "my salary"


async def test_a_direct_chat_stays_hidden_once_its_adapter_is_gone(api, rig, slack, telegram):
    await api.start(dashboard={"show_direct_chats": True})
    await api.send("telegram:42", "my salary")
    await api.send("telegram:-100", "the plan")

    rig.teams.remove(telegram)
    await api.start(dashboard=None, adapters={"telegram": None})
    await api.get("sessions/telegram:42/log", 403)
    await api.get("sessions/telegram:-100/log")


async def test_it_reads_sessions_logs_and_usage_a_page_at_a_time(api):
    await api.start()
    for name in "abc":
        await api.send(name, f"hello {name}")
    first = await api.get("sessions", limit=2)
    rest = await api.get("sessions", limit=2, after=first["next"])
    assert [row["id"] for row in first["sessions"] + rest["sessions"]] == ["a@1", "b@1", "c@1"]
    assert rest["next"] is None
    both = await api.get("sessions", filter=["id > a@1", "title like c"])
    assert both["sessions"] == rest["sessions"]

    page = await api.get("sessions/a/log", limit=2, after=1)
    assert ([each["kind"] for each in page["entries"]], page["next"]) == (
        ["message", "response"],
        3,
    )
    assert [e["index"] for e in (await api.get("sessions/a/log", query="turn-end"))["entries"]] == [
        4
    ]

    usage = await api.get("usage", by="User", since="today")
    spent = sum(row["cost"] for row in first["sessions"] + rest["sessions"])
    assert usage["total"]["cost_usd"] == pytest.approx(spent)
    assert (usage["usage"][0]["user"], usage["total"]["calls"]) == ("api", 3)


async def test_bad_requests_are_told_why_and_send_nothing(api, model, caplog):
    await api.start()
    for path, status, hint in [
        ("sessions/nobody", 404, "no session"),
        ("sessions/slak:C1", 400, "Did you mean slack"),
        ("sessions/a%00b/log", 400, "printable"),
        ("sessions/nightly/messages/k/events", 404, "Nothing has been sent"),
        ("sessions?limit=0", 400, "from 1 to 1,000"),
        ("sessions?filters=x", 400, "Did you mean filter"),
        ("sessions?filter=colour=red", 400, "no field colour"),
        ("sessions/a/log?query=(", 400, "query"),
        (f"sessions/a/events?after={'9' * 5000}", 400, "whole number"),
        ("bindings/a:b:c", 400, "delivery ID"),
        ("usage?by=modle", 400, "Did you mean model"),
        ("usage?since=soon", 400, "since cannot read"),
        ("nothing", 404, "Not Found"),
        ("sessions/a/messages", 405, "Not Allowed"),
    ]:
        async with api.client.get(path, headers=WRITE) as response:
            assert (response.status, hint in (await response.json())["error"]) == (status, True), (
                path
            )
    for body, status, hint in [
        (b"hi", 400, "should be JSON"),
        (b'{"text": "\xff"}', 400, "should be JSON"),
        (b'{"text": "\\ud800"}', 400, "should be JSON"),
        (b"[" * 100_000, 400, "should be JSON"),
        (b"[]", 400, "keys and values"),
        (b'{"txt": "hi"}', 400, "Did you mean text"),
        (b'\xef\xbb\xbf{"text": " "}', 400, "empty"),
        (b'{"text": "hi", "post": true}', 400, "configured platform"),
        (b'{"text": "%b"}' % (b"x" * 100_001), 400, "too long"),
        (b" " * (2**20 + 1), 413, "Too Large"),
    ]:
        data = io.BytesIO(body)
        async with api.client.post("sessions/a/messages", data=data, headers=WRITE) as response:
            assert (response.status, hint in (await response.json())["error"]) == (status, True), (
                hint
            )
    await api.send("a", "hi", 400, key="k" * 201)
    await api.send("a@7", "hi", 404)
    assert (await api.get("sessions"))["sessions"] == model.requests == []
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize(("by", "status"), [("admin", "completed"), ("second_admin", "failed")])
async def test_as_an_admin_it_approves_its_own_calls_unless_a_second_is_needed(
    api, slack, model, by, status
):
    to = f"slack:{slack.channel.channel}"
    await api.start(
        {**TOKENS, "role": "admin"}, bot={"agent": "build"}, approvals={"to": to, "by": by}
    )
    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": "hi"})]))
    (ask,) = (await api.send("nightly", "write"))["pending"]
    assert (await api.send(to, f"/approve {ask}"))["status"] == status
