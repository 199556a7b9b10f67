"""The audit trail of commands that need more than a member."""


async def test_a_privileged_command_is_audited_with_its_outcome(rig, telegram):
    commands = '''
        from trunkline.bot import command

        @command(role="admin")
        def deploy(service: str) -> str:
            """Deploy."""
            return {"web": "Deployed."}[service]

        @command
        def ping() -> str:
            """Answer."""
            return "Pong."
    '''
    rig.write("commands.py", commands)
    await rig.start(bot={"plugins": ["commands.py"]})
    for line, expect in [("web", "Deployed."), ("db", "log has more"), ("", "Usage")]:
        await telegram.ask(telegram.admin, telegram.channel, f"/deploy {line}", expect)
    await telegram.ask(telegram.member, telegram.channel, "/deploy web", "Only an admin")
    await telegram.ask(telegram.member, telegram.channel, "/ping", "Pong.")

    rows = reversed((await rig.cli("audit", "--json")).lines)
    admin, member = telegram.id(telegram.admin), telegram.id(telegram.member)
    assert [(row["who"], row["action"], row["subject"].partition(":")[0]) for row in rows] == [
        (admin, "command", "/deploy web (done)"),
        (admin, "command", "/deploy db (failed"),
        (admin, "command", "/deploy (failed"),
        (member, "refuse", "Only an admin may use /deploy."),
    ]
