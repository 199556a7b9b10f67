"""The page of spend."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from dashboard import TOKEN, markup, spent, texts

from trunkline.bot.testing import Reply


async def test_spend_is_summed_once_and_set_against_the_budgets_in_force(slack, model, reader):
    many = [w for n in range(10) for w in spent("0.25", 2, person=f"slack:W{n}")]
    await reader.store([*spent(100, 40), *spent(7, 20), *many, *spent(None, 1, model="acme/free")])
    await reader.start(budgets={"bot_day": 10, "channel_day": 5})
    assert texts(await reader.page("/"), "#total p") == ["$2.50 + unknown"]

    await slack.ask(
        slack.owner, slack.channel, f"/budget {slack.id(slack.member)} 2.40", "is now $2.40"
    )
    model.script(Reply("Dear.", input_tokens=2_000_000, output_tokens=0))
    await slack.ask(slack.member, slack.channel, "Go", "Dear.")
    page = await reader.page("/")
    assert texts(page, "#today p, #total p") == ["$2.00 of $10.00", "$4.50 + unknown"]
    assert texts(page, "#models b") == ["$2.50", "$2.00", "unknown"]
    assert (
        texts(page, "#channels li div")[1]
        == f"#general slack:{slack.channel.channel} $2.00 of $5.00 today"
    )
    assert texts(page, "#people .near div") == [
        f"member {slack.id(slack.member)} $2.00 of $2.40 today"
    ]
    assert texts(page, "#people li > b")[-1] == "$0.75 + unknown"  # all the others
    heights = [float(rect["height"][:-1]) for rect in page.select(".chart rect")]
    limit = 100 - float(page.select_one(".chart .limit")["y1"][:-1])
    assert [height / limit for height in heights] == pytest.approx([0.25, 0.2], abs=0.001)
    assert texts(await reader.page("/?days=30"), "#total p") == ["$11.50 + unknown"]
    assert texts(await reader.page("/?days=1"), "#today b, #total") == ["$2.00"]


async def test_the_spend_page_lists_the_budgets_of_months_and_groups(slack, reader):
    await reader.store(spent(2, 0, person=slack.id(slack.member)))
    limits = {"bot_month": 10, "user_month": 4, "group_month": {"sre": 2}}
    await reader.start(budgets=limits, groups={"sre": [slack.id(slack.member)]})
    page = await reader.page("/")
    assert texts(page, "#budgets p") == ["$2.00 of $4.00", "$2.00 of $2.00", "$2.00 of $10.00"]
    assert texts(page, "#budgets .spent h2") == ["sre group_month"]


async def test_today_is_one_figure_with_hooks_set_apart(slack, reader):
    await reader.store([*spent(2), *spent(3, person="hook:alerts")])
    hook = {"to": f"slack:{slack.channel.channel}", "secret": "made-up-secret", "budget": 4}
    await reader.start(budgets={"bot_day": 10}, hooks={"alerts": hook})
    page = await reader.page("/?days=1")
    assert texts(page, "#today p, #today small, #total") == [
        "$5.00",
        "Hooks with their own budgets: $3.00",
        "All else: $2.00 of $10.00",
    ]
    assert texts(page, "#hooks tbody tr") == ["hook:alerts $3.00 $4.00"]


async def test_spend_goes_by_month_and_by_group(slack, reader):
    await reader.store([*spent(7, 70), *spent(2, person="slack:U1"), *spent(1, person="slack:U2")])
    await reader.start(groups={"sre": ["slack:U1"], "all": ["slack:U1", "slack:U2"]})
    page, now = await reader.page("/"), datetime.now(UTC)
    assert texts(page, "#groups tbody tr") == ["all 2 $3.00", "sre 1 $2.00"]
    then = f"{now - timedelta(days=70):%B %Y}"
    assert texts(page, "#months tbody tr") == [f"{now:%B %Y} 2 $3.00", f"{then} 1 $7.00"]
    page = await reader.page(page.select("#months a")[1]["href"][1:])
    assert texts(page, "#total h2, #total p, #groups tbody tr") == [
        then,
        "$7.00",
        "(no group) 1 $7.00",
    ]
    assert "$7.00" in texts(page, "#days-numbers td")
    assert not page.select("main title")
    assert "one of the last 12" in (await reader.client.get("/?month=never")).text


async def test_a_long_ledger_is_summed_once_across_restarts_and_time_zones(slack, reader):
    for total, zone in (("$12.00", "UTC"), ("$24.00", "UTC"), ("$36.00", "Asia/Tokyo")):
        await reader.rig.stop()
        await reader.store([write for n in range(1200) for write in spent("0.01", n % 5)])
        await reader.start(bot={"timezone": zone})
        pages = await asyncio.gather(reader.page("/"), reader.page("/"))
        assert [texts(page, "#total p") for page in pages] == [[total]] * 2
    await reader.store(spent(1))
    assert texts(await reader.page("/"), "#total p, #models b") == ["$37.00"] * 2


async def test_ratings_stand_beside_cost_and_words_stay_text(slack, reader, page, address):
    await reader.start()
    thread, direct = await slack.thread(), slack.direct(slack.member)
    for chat, words in ((thread, markup("wrong")), (direct, "between us")):
        await slack.ask(slack.member, chat, "hello", "hello")
        await slack.ask(slack.member, chat, f"!feedback bad {words}", "Thanks")
    shown = await reader.page("/")
    assert texts(shown, "#feedback li > p") == ["Hidden: direct chat", markup("wrong")]
    owners = await (await reader.sign_in(slack, slack.owner)).page("/")
    assert texts(owners, "#feedback li > p") == ["Hidden from you", markup("wrong")]
    for kind, name in (("agent", "assistant"), ("model", "acme/large")):
        cells = texts(shown, f"#rated-{kind} tbody tr > *")
        assert (cells[0], cells[-2:]) == (name, ["0", "2"])

    await page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    await page.goto(f"http://{address}/")
    await page.click("#days-numbers summary")
    assert await page.locator("u").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_a_member_sees_their_own_spend_and_the_ratings_of_their_channels(slack, reader):
    await reader.store(spent("7"))
    await reader.start()
    thread = await slack.thread()
    await slack.ask(slack.member, thread, "Hello.", "Hello.")
    await slack.ask(slack.colleague, thread, "!feedback bad too terse", "Thanks.")
    member = await reader.sign_in(slack, slack.member)
    page = await member.page("/")
    assert (texts(page, "h1"), texts(page, "#calls b")) == (["Your spend"], ["1"])
    assert "slack:U9" not in page.text
    path = (await member.page("/sessions")).select_one("td a")["href"][1:]
    (seen,), (whole,) = [texts(await each.page(path), ".rating") for each in (member, reader)]
    assert seen.startswith("rated bad by")
    assert whole == f"{seen} too terse"
