"""One session's page."""

from dashboard import TOKEN, texts

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage
from trunkline.bot.services.sessions import SUMMARIES, Summary
from trunkline.bot.store.writes import Append
from trunkline.bot.testing import Call, Failure, Reply


async def test_a_timeline_joins_calls_to_their_results_and_decisions(slack, model, reader):
    await reader.start()
    thread = await slack.thread()
    id = f"slack:{thread.channel}:t:{thread.thread}"
    model.script(
        Reply("Looking.", [Call("look", {"at": "db1"}), Call("nonesuch")]),
        Reply(calls=[Call("task", {"agent": "explore", "prompt": "Find the runbook"})]),
        "There is none.",
        Reply(calls=[Call("restart", {"host": "db1"})]),
        f"**Done** with {TOKEN}. {'long ' * 1300}",
        Failure(400),
    )
    card = await slack.ask(slack.member, thread, "Mend db1", "wants to run")
    (waiting,) = texts(await reader.page("/waiting"), "#requests li")
    assert waiting.startswith("assistant wants to run restart expires in 59 min")
    assert "host db1" in waiting
    assert texts(await reader.page("/sessions"), "td b, td .badge") == ["Mend db1", "suspended"]

    await slack.after(slack.server.click(slack.admin, card, "Approve"), "long")
    await slack.ask(slack.member, thread, "Again", "refused")
    page = await reader.page("/session", id=id)
    assert texts(page, ".tool > summary b") == ["look", "nonesuch", "explore", "restart"]
    approved = f"approved by {slack.admin.name} {slack.id(slack.admin)}"
    assert texts(page, "summary .badge") == ["done", "failed", "done", approved, "done"]
    assert texts(page, ".inside pre")[0] == "seen-db1"
    assert texts(page, ".inside .bubble, .inside .prose") == ["Find the runbook", "There is none."]
    assert texts(page, ".prose strong") == ["Done"]
    assert texts(page, ".prose")[-1].startswith("Done with [redacted].")
    assert texts(page, ".prose")[-1].endswith("more characters]")
    assert texts(page, ".note b") == ["Turn failed"]
    assert "waiting → approved" in texts(await reader.page("/audit"), "tbody tr")[0]
    assert texts(await reader.page("/session", id=f"{id}@1/1"), ".prose") == ["There is none."]


async def test_rarer_entries_are_shown_and_hidden_like_the_rest(slack, reader):
    table = "\n".join(["hush" + "|a" * 500, "|-" * 501, *["x|"] * 500])
    entries = [
        e.Created(),
        e.Compacted(summary="hush", kept=(), freed_tokens=9, children=0, background=()),
        e.TaskFinished(child=1, agent="explore", status="completed", text="hush"),
        e.ShellRan(person="cli:root", command="hush", cwd="/"),
        e.Warned(text="hush"),
        e.Decided(ask="earlier", approved=False, text="hush", person="slack:U9"),
        e.Responded(message=AssistantMessage(table), model="acme/large"),
        e.TurnEnded(status="failed", reason="hush"),
        e.Reverted(to=6, kept=(), children=0),
    ]
    ids = ["slack:C1@1", "slack:D1:u:U1@1"]
    summaries = [SUMMARIES.put(id, Summary()) for id in ids]
    await reader.store([*summaries, *(Append(i, e.ENTRY.encode(x)) for i in ids for x in entries)])
    await reader.start(budgets={"bot_day": 0})
    shown, hidden = [await reader.page("/session", id=id) for id in ids]
    assert [str(page).count("hush") for page in (shown, hidden)] == [7, 0]
    assert len(shown.select(".note")) == len(hidden.select(".note")) == 7
    assert texts(shown, ".undone b") == ["acme/large", "Turn failed"]
    assert not shown.select("td")  # that table would have had 250,000 cells
    assert texts(await reader.page("/"), "#today.spent p") == ["$0.00 of $0.00"]
