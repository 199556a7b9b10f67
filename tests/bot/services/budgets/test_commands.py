"""`/budget` and `/cost`."""

from trunkline.bot.testing import Reply


async def test_an_owner_blocks_one_person_and_lifts_it_again(rig, team, model):
    await rig.start(budgets={"user_day": 5})
    chat, person = team.direct(team.member), team.server.mention(team.member)
    line = f"The daily budget of {team.called(team.member)} is now $0.00. It was $5.00."
    await team.after(team.server.command(team.owner, team.channel, f"/budget {person} 0"), line)

    await team.ask(team.member, chat, "hi", "An owner can raise it with /budget.")
    assert not model.requests
    await team.ask(team.colleague, team.direct(team.colleague), "hi", "You said")
    await team.ask(team.owner, team.channel, f"!budget {person} off", "is now off")
    await team.ask(team.member, chat, "hi", "You said")
    await team.ask(team.owner, team.channel, f"!budget {person} reset", "now $5.00. It was off")


async def test_limits_for_the_bot_and_a_channel_survive_a_restart_and_are_audited(rig, slack, ask):
    await rig.start()
    await slack.ask(slack.owner, slack.channel, "!budget channel 0", "is now $0.00")
    await ask("/budget set Bot to $20.5 USD", "The bot's daily budget is now $20.50", slack.owner)
    await rig.start()

    await slack.ask(slack.member, slack.channel, "hi", "This channel's daily budget stopped me")
    await slack.ask(slack.member, slack.other_channel, "hi", "You said")
    trail = await ask("/audit", "budget bot_day from off to $20.50", slack.owner)
    assert "This channel's daily budget stopped me" in trail


async def test_only_an_owner_sets_a_budget_and_a_mistake_changes_nothing(rig, slack, ask):
    await rig.start(budgets={"bot_day": 7})
    await ask("/budget bot off", "owner", slack.admin)
    await ask("/budget 5", "Use /budget bot 100", slack.owner)
    await ask("/budget bto 5", "bto is neither a budget nor", slack.owner)
    await ask("/budget bot 1,500", "1,500 is not an amount", slack.owner)
    await ask("/budget", "$7.00 left of $7.00")


async def test_cost_and_budget_show_the_turn_the_session_and_the_day(rig, slack, ask, model):
    await rig.start(budgets={"turn": 1, "session": 2, "bot_day": 10})
    model.script(*(Reply("Paid.", output_tokens=count) for count in (160, 80, 40, 20)))
    await ask("elsewhere", "Paid.", slack.colleague)
    await ask("earlier", "Paid.")
    await ask("/new", "new conversation")
    await ask("one", "Paid.")
    await ask("two", "Paid.")

    assert (await ask("/cost", "The last answer")).splitlines() == [
        "The last answer: $0.02",
        "This conversation: $0.06",
        "You today: $0.14",
        "This channel today: $0.14",
        "The whole bot today: $0.30",
    ]
    assert (await ask("/budget", "Each answer")).splitlines() == [
        "Each answer: $1.00",
        "This conversation: $1.94 left of $2.00",
        "You today: no limit",
        "This channel today: no limit",
        "The whole bot today: $9.70 left of $10.00",
        "Days begin at midnight (UTC).",
    ]
    outside = await slack.after(
        slack.server.command(slack.member, slack.channel, "/cost"), "You today"
    )
    assert outside.text.startswith("You today: $0.14")
