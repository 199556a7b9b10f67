"""`trunkline usage` and `run --max-cost`."""

import asyncio
import csv
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from dashboard import spent

from trunkline.bot.cli.reports import show_usage
from trunkline.bot.config.timing import read_since
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.printing import print_csv
from trunkline.bot.store.sqlite.store import SqliteStore
from trunkline.bot.testing import Call, Reply, until


async def test_max_cost_stops_a_run_that_keeps_its_work(rig, model):
    step = Reply("So far.", [Call("glob", {"pattern": "*"})], output_tokens=250)
    model.default = lambda _: step
    run = await rig.cli("run", "--max-cost", "$0.52", "go")

    assert (run.code, run.json["status"], run.json["cost_usd"]) == (3, "failed", 0.5)
    assert "This run's --max-cost budget stopped me" in run.json["error"]
    assert "So far." in run.json["text"]
    assert [request.max_output for request in model.requests] == [300, 270]


async def test_max_cost_covers_the_turn_that_an_earlier_run_left(rig, model):
    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": "hi"})]))
    work = rig.write("work/empty.txt", "").parent
    assert (await rig.cli("run", "--session", "job", "go", cwd=work)).code == 5
    run = await rig.cli("run", "--session", "job", "--yes", "--max-cost", "0.01", cwd=work)
    assert (run.code, len(model.requests)) == (3, 1)


async def test_usage_counts_a_killed_run_with_no_serve_to_clear_up(rig, model):
    model.script(Reply("Never finished.", hold=asyncio.Event()))
    rig.configure(store={"lease_seconds": 3})
    run = await rig.spawn("run", "go")
    await until(lambda: model.requests)
    run.kill()
    async with asyncio.timeout(30):
        while not (rows := (await rig.cli("usage", "--by", "Agent", "--json")).lines):
            pass  # until its lease has run out
    (row,) = rows
    assert (row["agent"], row["cost_usd"], row["estimated_calls"]) == ("build", 0.3, 1)


async def test_usage_sums_by_each_key_in_each_form(rig, slack, ask, model, capsys):
    zone = "Pacific/Kiritimati" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"  # not UTC's date
    await rig.start(bot={"timezone": zone}, models={"acme/small": {"price": None}})
    model.script(*(Reply("Paid.", input_tokens=7, output_tokens=n) for n in (100, 200, 5)))
    await ask("one", "Paid.")
    await ask("two", "Paid.", slack.colleague)
    await ask("/model fast", "fast")
    await ask("three", "Paid.")
    await rig.stop()

    async def usage(by, form, since="today"):
        await asyncio.to_thread(show_usage, rig.configure(), by, since, form)
        return capsys.readouterr().out.splitlines()

    assert [line.replace(" (", "(").split() for line in await usage("user", "table")] == [
        ["user", "calls", "input", "output", "cost"],
        [f"colleague({slack.id(slack.colleague)})", "1", "7", "200", "$0.20", "█" * 24],
        [f"member({slack.id(slack.member)})", "2", "14", "105", "$0.10", "+", "unknown", "█" * 12],
        ["total", "3", "21", "305", "$0.30", "+", "unknown"],
    ]
    rows = csv.DictReader(await usage("model", "csv"))
    assert {r["model"]: r["cost_usd"] for r in rows} == {
        "acme/large": "0.3",
        "acme/small": "unknown",
    }
    (day,) = await usage("day", "json")
    assert day.startswith(f'{{"day": "{datetime.now(ZoneInfo(zone)).date()}", "calls": 3')
    assert '"cost_usd": null, "known_cost_usd": 0.3' in day
    assert len(await usage("channel", "json")) == 2
    assert await usage("agent", "json", since="2999-01-01") == []


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \r=1", 'a"\n,=1'])
def test_a_name_is_no_formula_in_a_spreadsheet(name, capsys):
    print_csv([[name, 1]])
    ((cell, number),) = csv.reader(capsys.readouterr().out.splitlines())
    assert cell[0] not in "=+-@\t\r "
    assert number == "1"


def test_since_takes_dates_in_the_bots_zone_and_ages():
    tokyo = ZoneInfo("Asia/Tokyo")
    assert read_since("2026-12-01", tokyo) == datetime(2026, 11, 30, 15, tzinfo=UTC).timestamp()
    assert read_since(" 2 Days ", tokyo) == pytest.approx(time.time() - 2 * 86400, abs=60)
    assert read_since("today", tokyo) - read_since("Yesterday", tokyo) == 86400
    with pytest.raises(BadCommand, match="--since cannot read 'last tuesday'"):
        read_since("last tuesday", tokyo)


async def test_usage_goes_by_month_and_ends_where_it_is_told(rig):
    rig.configure(store={"url": f"sqlite:///{rig.folder}/store.db"})
    async with SqliteStore(rig.folder / "store.db") as store:
        await store.commit([*spent(4, 140), *spent(2, 70), *spent(1)])

    async def costs(*flags):
        return [row["cost_usd"] for row in (await rig.cli("usage", "--json", *flags)).lines]

    assert await costs("--by", "month") == [4, 2, 1]
    assert await costs("--until", "60d") == [4, 2]
    assert await costs("--since", "100d", "--until", "today") == [2]
    assert "ends before" in (await rig.cli("usage", "--since", "1d", "--until", "2d")).err
    assert "--until cannot read" in (await rig.cli("usage", "--until", "soon")).err


async def test_a_call_counts_for_the_groups_that_were_charged_and_else_for_todays(
    rig, slack, ask, model
):
    member, oncall = slack.id(slack.member), slack.server.user_group("oncall", slack.member)
    groups = {"sre": [member], "dev": [slack.id(slack.admin)], "pager": [f"slack:{oncall}"]}
    await rig.start(groups=groups, budgets={"group_day": {"sre": 50, "dev": 50}})
    model.script(*(Reply("Paid.", output_tokens=n) for n in (200, 100)))
    await ask("one", "Paid.")
    await ask("two", "Paid.", slack.colleague)
    rig.configure(groups={"sre": [slack.id(slack.admin)], "dev": [member]})

    rows = (await rig.cli("usage", "--by", "group", "--json")).lines
    assert {r["group"]: r["cost_usd"] for r in rows} == {
        "pager": 0.2,
        "sre": 0.2,
        "(no group)": 0.1,
    }
    table = await rig.cli("usage", "--by", "group")
    assert table.out.split()[-1] == "$0.30"
    assert "several groups" in table.err
