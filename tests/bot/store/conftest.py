"""The bot that the committed stores were made with, and are opened with."""

import pytest

PLUGIN = """
    from trunkline.agents import tool

    @tool
    def look_up(host: str) -> str:
        return f"{host} is in rack 4"

    @tool(ask=True)
    def deploy(version: str) -> str:
        return f"{version} is live"
"""

WORKFLOWS = """
    from datetime import date
    from pydantic import BaseModel
    from trunkline.bot import Workflow, command, escape

    class Plan(BaseModel):
        hosts: tuple[str, ...]
        due: date

    def make_plan():
        return Plan(hosts=("db1",), due=date(2031, 5, 6))

    @command
    async def release(flow: Workflow, version: str) -> str:
        began, plan = await flow.now(), await flow.step(make_plan)
        await flow.post(f"{flow.mention(flow.person)} plans {version}.")
        number = await flow.bot_state.update("releases", lambda n: n + 1, 0)
        risk = await flow.agent("How risky is it?")
        if await flow.approve(f"Release {version}?"):
            await flow.step(print, version)
        return escape(f"Release {number} of {began.year}, {plan!r}, {risk}")

    @command
    async def survey(flow: Workflow) -> str:
        return escape(f"Surveyed {await flow.ask('Your plan?', form=Plan)!r}")

    @command
    async def nap(flow: Workflow) -> str:
        await flow.sleep(5)
        return "Woke up."
"""

HANDLERS = """
    from trunkline.bot import Context, command, every, on_message

    @on_message("^thanks")
    async def thanks(ctx: Context) -> str:
        return f"Thanks number {await ctx.person_state.update('thanks', lambda n: n + 1, 0)}."

    @command
    def restart(host: str) -> str:
        return f"Restarted {host}."

    @every("0 9 1 1 *", to="%s")
    async def new_year() -> None: ...
"""


@pytest.fixture
def ops_bot(rig, slack):
    for person in (slack.owner, slack.admin, slack.member, slack.colleague):
        slack.direct(person)  # a stored chat must exist before the bot starts
    rig.write("ops.py", PLUGIN)
    rig.write("agents/scout.md", "---\nmode: subagent\ntools: look_up\n---\nYou are a scout.")
    rig.configure(bot={"plugins": ["ops.py"]}, models={"acme/small": {"vision": True}})


@pytest.fixture
def workflow_bot(rig, ops_bot):
    rig.write("flows.py", WORKFLOWS)
    rig.configure(bot={"plugins": ["ops.py", "flows.py"]})


@pytest.fixture
def team_bot(rig, slack, workflow_bot, address):
    """Also has handlers, a hook, a group, a rule, monthly budgets and a dashboard."""
    slack.direct(slack.visitor)
    elsewhere = f"slack:{slack.other_channel.channel}"
    rig.write("handlers.py", HANDLERS % elsewhere)
    rig.configure(
        bot={"plugins": ["ops.py", "flows.py", "handlers.py"]},
        http={"listen": address, "public_url": f"http://{address}", "token": "the-read-only-token"},
        adapters={"slack": {"scope": "channel"}},  # a new stand-in lacks the old one's threads
        hooks={"jobs": {"to": elsewhere, "secret": "the-secret-of-the-hook"}},
        groups={"sre": [slack.id(each) for each in (slack.admin, slack.colleague)]},
        rules=[{"command": "restart", "verdict": "ask", "by": "sre", "approvers": 2}],
        approvals={"remind_seconds": 300},
        budgets={"bot_month": 100, "group_month": {"sre": 50}},
    )
