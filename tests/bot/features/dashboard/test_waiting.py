"""The page of what waits."""


async def test_a_command_that_waits_is_listed_with_who_has_agreed(slack, reader):
    await reader.start(rules=[{"command": "new", "verdict": "ask", "approvers": 2}])
    card = await slack.ask(slack.member, await slack.thread(), "!new", "Approval")
    await slack.server.click(slack.admin, card, "Approve")
    await reader.once("/waiting", "#requests dd", "admin")
    await reader.once("/waiting", "#requests b", "/new needs approval")
