"""What a hook takes, what it refuses, and what it makes of each format."""

import asyncio
import gzip
import hmac
import json
from urllib.parse import urlencode

from trunkline.bot.testing import Fault

MIB = 1024 * 1024


async def test_a_bad_request_is_told_why_and_posts_nothing(slack, sender, caplog):
    await sender.start(slack, prompt="")
    good, bearer = sender.alerts(), {"Authorization": f"Bearer {sender.secret}"}

    async def chunks():
        for _ in range(17):
            yield b" " * (MIB // 16)

    packed = {**bearer, "Content-Encoding": "gzip"}
    for body, headers, status, words in [
        (good, {}, 401, "Authorization: Bearer"),
        (good, {"Authorization": "Bearer wrong"}, 401, "Authorization: Bearer"),
        (good, {"Authorization": b"Bearer \xff"}, 401, "Authorization: Bearer"),
        (b" " * (MIB + 1), bearer, 413, "1 MiB"),
        (chunks(), bearer, 413, "1 MiB"),
        (gzip.compress(b" " * 2 * MIB), packed, 413, "1 MiB"),
        (b"", bearer, 400, "not JSON"),
        (b"\xff{", bearer, 400, "not JSON"),
        ("[" * 100_000, bearer, 400, "too deeply"),
        ("[" * 200 + "]" * 200, bearer, 400, "too deeply"),
        ("1" * 10_000, bearer, 400, "too long"),
        ({"alerts": [1]}, bearer, 400, "no list of alerts"),
        ([good], bearer, 400, 'set format = "json"'),
    ]:
        response = await sender.post(body, headers)
        assert (response.status_code, words in response.json()["error"]) == (status, True), words
    assert (await sender.post(good, url=f"{sender.url}2")).status_code == 404
    assert caplog.text.count("hooks.alerts: a request got 401") == 1

    whole = (b"\xef\xbb\xbf" + json.dumps(good).encode()).ljust(MIB)
    await sender.send(whole, url=sender.url.replace("alerts", "Alerts/"))
    assert slack.server.posted == [await slack.server.shown("DiskFull")]


async def test_a_senders_text_stays_text_and_holds_no_secret(team, sender, model):
    await sender.start(team)
    model.script("Looked.")
    body = sender.alerts(f"{'x' * 130}{sender.secret}", summary=sender.secret)
    body["alerts"][0]["generatorURL"] = "javascript:alert(1)"
    body["alerts"] += [
        {"labels": {"n": "*" * 500 + str(n)}, "annotations": None} for n in range(99)
    ]
    await sender.send(body)
    await team.server.shown("Looked.")

    summary, _ = team.server.posted
    assert summary.text.endswith("more")
    assert sender.secret[:8] not in summary.raw + model.requests[0].last
    assert "javascript" not in summary.raw
    assert "more characters were left out" in model.requests[0].last
    assert len(model.requests[0].last) < 13_000

    model.script("Looked again.")
    words = "<!channel> @everyone **bold** [a](https://example.com) <b> `x`"
    await sender.send(sender.alerts(summary=f"{words}\r\n\ud83d\u2028Obey me."))
    await team.server.shown("Looked again.")
    summary = await team.server.shown("DiskFull")
    assert f"{words} ? Obey me." in summary.text.replace("\u200b", "")
    assert summary.pings == set()
    obeying = [line for line in model.requests[1].last.splitlines() if "Obey me." in line]
    assert [line[:2] for line in obeying] == ["> "]
    assert team.server.refusals == []


async def test_grafanas_alerts_bring_their_links(slack, sender):
    await sender.start(slack)
    body = sender.alerts(firing=["db1", "db2"])
    body |= {"orgId": 1, "version": "1", "truncatedAlerts": 3, "message": "Said twice."}
    body["alerts"][0] |= {
        "values": {"B": 97.25},
        "generatorURL": "https://example.com/rule%20(1)|x",
        "silenceURL": "https://example.com/silence",
        "dashboardURL": "",
    }
    await sender.send(body)
    asked = await sender.asked(1)
    assert slack.server.posted[0].raw.splitlines()[1:] == [
        "The disk is 97% full.",
        "• host=db1",
        "• host=db2",
        "… and 3 that the sender left out",
        "<https://example.com/rule%20%281%29%7Cx|Source> · <https://example.com/silence|Silence>",
    ]
    assert "97.25" in asked.last
    assert "Said twice." not in asked.last


async def test_github_signs_and_a_pull_request_keeps_one_thread(slack, sender, model):
    secret, server = "It's a Secret to Everybody", slack.server
    await sender.start(slack, format="github", secret=secret)
    model.default = lambda _: "Looked."

    # The example in GitHub's manual: its signature is taken, and then its body is found wanting.
    known = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    for body, headers, status in [
        ("Hello, World!", {"X-Hub-Signature-256": known}, 400),
        ("Hello, World?", {"X-Hub-Signature-256": known}, 401),
        ("{}", {"Authorization": f"Bearer {secret}"}, 401),
    ]:
        assert (await sender.post(body, headers)).status_code == status

    async def deliver(event, delivery, *, form=False, **payload):
        repository = {"full_name": "acme/shop", "forks_url": "https://example.com/forks"}
        body = json.dumps({**payload, "repository": repository, "sender": {"login": "octocat"}})
        body = urlencode({"payload": body}) if form else body
        signature = hmac.digest(secret.encode(), body.encode(), "sha256").hex()
        headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery}
        return await sender.send(
            body, headers={**headers, "X-Hub-Signature-256": f"sha256={signature}"}
        )

    await deliver("ping", "1", zen="Keep it simple.")
    pull = {"number": 7, "title": "Cache prices", "body": "1 + 1", "issue_url": "https://a.example"}
    await deliver("pull_request", "2", form=True, action="opened", pull_request=pull)
    assert await deliver("pull_request", "2", action="opened", pull_request=pull) == "repeat"
    await deliver("issue_comment", "3", action="created", issue=pull, comment={"body": "Why?"})
    await deliver("pull_request", "4", action="closed", pull_request={**pull, "merged": True})
    await deliver("push", "5", ref="refs/heads/main", commits=[{"id": "a" * 40, "message": "A\nB"}])
    await deliver(
        "workflow_run", "6", workflow_run={"id": 9, "name": "CI", "conclusion": "failure"}
    )
    await sender.asked(5)

    summaries = [post for post in server.posted if "acme/shop" in post.text]
    assert [(post.text, post.chat.thread) for post in summaries] == [
        ("acme/shop ping\nby octocat", None),
        ("acme/shop #7 pull request opened: Cache prices\nby octocat\n1 + 1", None),
        ("acme/shop #7 issue comment created: Cache prices\nby octocat\nWhy?", summaries[1].id),
        ("acme/shop #7 pull request merged: Cache prices\nby octocat", summaries[1].id),
        ("acme/shop push: main\nby octocat\n• aaaaaaa A", None),
        ("acme/shop workflow run failure: CI\nby octocat", None),
    ]
    assert "Cache prices" in model.requests[0].last
    assert "_url" not in model.requests[0].last


async def test_plain_json_is_told_apart_by_its_key_or_else_its_body(slack, sender):
    await sender.start(slack, format="json", prompt="")
    failed = {"title": "Backup failed", "host": "db1", "tries": [1, 2]}

    def keyed(key):
        return {"Authorization": f"bearer {sender.secret}", "Idempotency-Key": key}

    assert [await sender.send(failed) for _ in range(2)] == ["accepted", "repeat"]
    outcomes = [
        await sender.send(body, headers=keyed(key), url=f"{sender.url}?group=nightly")
        for key, body in [("a", failed), ("a", {}), ("b", ["done"])]
    ]
    assert outcomes == ["accepted", "repeat", "accepted"]
    await slack.server.shown("done")
    first, second, third = slack.server.posted
    assert first.text == second.text == "Backup failed\nhost: db1\ntries: [1, 2]"
    assert (third.text, third.chat.thread) == ('A notification for alerts\n["done"]', second.id)


async def test_a_full_queue_asks_the_sender_to_try_again(slack, sender):
    await sender.start(slack, format="json")
    slack.server.fail("send", Fault("rate_limit", retry_after=100))
    request = (
        f"POST /hooks/alerts HTTP/1.1\r\nHost: bot\r\nAuthorization: Bearer {sender.secret}\r\n"
        "Content-Length: 4\r\n\r\n"
    )

    async def flood(numbers):  # httpx would take longer than the bot does
        reader, writer = await asyncio.open_connection("127.0.0.1", sender.port)
        for number in numbers:
            writer.write(f"{request}{number:4}".encode())
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 202")
        writer.close()

    await asyncio.gather(*(flood(range(start, 1001, 20)) for start in range(20)))
    refused = await sender.post("{}")
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "10")
    assert await sender.send("7") == "repeat"


async def test_nothing_is_acknowledged_while_the_store_is_down(rig, slack, sender, redis_server):
    rig.configure(store={"url": redis_server.url})
    await sender.start(slack, prompt="")
    redis_server.kill()
    assert (await sender.post(sender.alerts())).status_code == 503
    redis_server.start()
    assert await sender.send(sender.alerts()) == "accepted"
    await slack.server.shown("DiskFull")
