"""The page of spend."""

import pytest
from dashboard import spent, texts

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
    assert texts(page, "#channels li div")[1] == "#general $2.00 of $5.00 today"
    assert texts(page, "#people .near div") == ["member $2.00 of $2.40 today"]
    assert texts(page, "#people li > b")[-1] == "$0.75 + unknown"  # all the others
    heights = [float(rect["height"][:-1]) for rect in page.select(".chart rect")]
    limit = 100 - float(page.select_one(".chart .limit")["y1"][:-1])
    assert [height / limit for height in heights] == pytest.approx([0.25, 0.2], abs=0.001)
    assert texts(await reader.page("/?days=30"), "#total p") == ["$11.50 + unknown"]
    assert texts(await reader.page("/?days=1"), "#total p") == ["$2.00"]


async def test_the_spend_page_lists_the_budgets_of_months_and_groups(slack, reader):
    await reader.store(spent(2, 0, person=slack.id(slack.member)))
    limits = {"bot_month": 10, "user_month": 4, "group_month": {"sre": 2}}
    await reader.start(budgets=limits, groups={"sre": [slack.id(slack.member)]})
    page = await reader.page("/")
    assert texts(page, "#budgets p") == ["$2.00 of $4.00", "$2.00 of $2.00", "$2.00 of $10.00"]
    assert texts(page, "#budgets .spent h2") == ["sre group_month"]
