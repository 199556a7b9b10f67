"""The lists of sessions, bindings and audit rows."""

import re

from dashboard import texts

from trunkline.agents.log import entries as e
from trunkline.bindings.kinds import Binding
from trunkline.bot.engine.work import Origin
from trunkline.bot.services.audit import audited
from trunkline.bot.services.binding_reader import BINDINGS
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.writes import Append


def undated(page, selector):
    return [re.sub(r"\d+ \w+ \d{4}, \d\d:\d\d", "THEN", each) for each in texts(page, selector)]


async def test_the_tree_says_what_wins_where(slack, reader):
    gone = Binding("retired", by="slack:U9")
    await reader.store([BINDINGS.put("slack:C99 agent", gone)])
    await reader.start()
    thread, channel = await slack.thread(), f"slack:{slack.channel.channel}"
    await slack.ask(slack.member, thread, "/model fast --thread", "Set the model")
    await slack.ask(slack.member, thread, "/agent plan", "Set the agent")
    await slack.ask(slack.owner, thread, "/model acme/large --channel --lock", "Locked the model")
    await slack.ask(slack.owner, thread, "/submodel explore fast", "Set the model")

    page = await reader.page("/bindings")
    where = f"{channel}:t:{thread.thread}"
    assert texts(page, ".place b") == ["global", channel, where, f"{where}@1", "slack:C99"]
    assert undated(page, "td[data-name=model]")[:3] == [
        "acme/large default",
        "acme/large locked by owner, THEN",
        "acme/large locked at the channel level acme/small is overruled, set by member, THEN",
    ]
    assert undated(page, "td[data-name=agent]")[3:] == [
        "plan set by member, THEN",
        "assistant default retired is stale, set by slack:U9",
    ]
    assert "explore acme/small from /submodel explore" in texts(page, "#subagents div")
    asked = await reader.page("/bindings", at=f" {channel.lower()}:t:5 ")
    assert texts(asked, ".place b") == ["global", channel, f"{channel}:t:5", f"{channel}:t:5@1"]


async def test_long_lists_come_in_pages_that_miss_nothing(slack, reader):
    ids = [f"slack:C{n:03}@1" for n in range(120)]
    operator = Origin(conversation="shell", person="cli:root", key="")
    said = [e.Prompted(text=f"m{n}", person="slack:U9", agent="assistant") for n in range(250)]
    await reader.store(
        [
            *(SUMMARIES.put(id, Summary(updated=2e9 - n)) for n, id in enumerate(ids)),
            *(BINDINGS.put(f"{id} agent", Binding("plan")) for id in ids),
            *(audited(operator, "create", id) for id in ids),
            *(Append(ids[0], e.ENTRY.encode(entry)) for entry in [e.Created(), *said]),
        ]
    )
    await reader.start(bindings=[{"at": "slack:C050", "model": "fast"}])

    assert await reader.walk("/sessions?all=1", "td a .id") == [ids[:50], ids[50:100], ids[100:]]
    assert await reader.walk("/sessions?q=Slack:c0", "td a .id") == [ids[:50], ids[50:100]]
    assert await reader.walk("/audit", ".subject") == [ids[:69:-1], ids[69:19:-1], ids[19::-1]]
    assert await reader.walk("/bindings", ".depth-2 b") == [ids[:50], ids[50:99], ids[99:]]
    pages = await reader.walk(f"/session?id={ids[0]}", ".bubble", "prev")
    assert [len(page) for page in pages] == [120, 120, 10]
    assert [text for page in reversed(pages) for text in page] == [entry.text for entry in said]

    for path, status, words in [
        ("/?days=31", 400, "from 1 to 30"),
        ("/audit?after=-1", 400, "whole number"),
        (f"/waiting?page={'9' * 5000}", 400, "whole number"),
        ("/sessions?q=%00", 400, "printable"),
        ("/sessions?q=:C1", 200, "No session matches"),
        ("/sessions?q=%ff&after=%F4%8F%BF%BD", 400, "printable"),
        ("/session", 400, "An ID has 1 to 500"),
        ("/session?id=slack:C001@7", 404, "There is no session"),
        ("/bindings?at=slak:C1", 400, "There is no adapter"),
        ("/bindings?at=a:b:c", 400, "is not a delivery ID"),
        ("/audit?after=1", 200, "Nothing is recorded"),
        ("/audit?action=refused", 200, "Did you mean refuse"),
        ("/audit?until=soon", 400, "until cannot read"),
        ("/audit?until=9999-12-31", 200, "Open the session"),
        ("/sessions?after=slack:C001@1", 400, "in the same order"),
        ("/sessions?q=%22*()%20NEAR", 200, "No session matches"),
        ("/bindings?at=%23nowhere", 400, "No channel is known as #nowhere"),
    ]:
        response = await reader.client.get(path)
        assert (path[:40], response.status_code, words in response.text) == (
            path[:40],
            status,
            True,
        )


async def test_a_member_finds_only_their_own_places(rig, slack, reader):
    await reader.start()
    secret = slack.server.channel(private=True)
    slack.server.remove(slack.member, secret)
    for chat in (slack.channel, secret):
        await slack.ask(slack.admin, chat, "About the merger.", "merger")
        await slack.ask(slack.admin, chat, "!model fast --channel", "fast")
    member, mine = await reader.sign_in(slack, slack.member), slack.channel.channel
    for path in ("/sessions", "/sessions?q=merger", "/bindings"):
        assert secret.channel in (await reader.client.get(path)).text
        shown = (await member.client.get(path)).text
        assert (mine in shown, secret.channel in shown) == (True, False)
    for place in (f"slack:{secret.channel}", "slack:C999", "#unheard-of"):
        answer = await member.client.get("/bindings", params={"at": place})
        assert (answer.status_code, "that you may see" in answer.text) == (404, True)
