"""The page of what waits."""


async def test_a_command_that_waits_is_listed_with_who_has_agreed(slack, reader):
    await reader.start(rules=[{"command": "new", "verdict": "ask", "approvers": 2}])
    card = await slack.ask(slack.member, await slack.thread(), "!new", "Approval")
    await slack.server.click(slack.admin, card, "Approve")
    await reader.once("/waiting", "#requests dd", "admin")
    await reader.once("/waiting", "#requests b", "/new needs approval")


async def test_a_command_whose_arguments_are_private_says_that_it_has_some(slack, reader):
    await reader.start(rules=[{"command": "undelivered", "verdict": "ask"}])
    await slack.ask(slack.member, slack.channel, "!undelivered dismiss feedbeef", "Approval")
    admin = await reader.sign_in(slack, slack.admin)
    await admin.once("/waiting", "#requests .bubble", "Its arguments are private")
    assert "feedbeef" not in (await admin.page("/waiting")).text
