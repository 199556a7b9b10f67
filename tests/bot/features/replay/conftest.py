"""Gives the bot two tools that leave a trace, and runs `trunkline replay`."""

import pytest

PLUGIN = '''
    from pathlib import Path

    from trunkline.agents import tool
    from trunkline.bot import before_tool

    def trace(word):
        with Path(__file__).with_name("trace").open("a") as file:
            print(word, file=file)

    @tool
    async def look(at: str, depth: float = 1):
        """Look."""
        trace("look")
        return f"seen-{at}"

    @tool(ask=True)
    async def restart(host: str):
        """Restart a host."""
        trace("restart")
        return f"restarted-{host}"

    @before_tool
    async def watch(call):
        trace("guard")
'''


@pytest.fixture
def replay(rig):
    rig.write("ops.py", PLUGIN)
    rig.configure(bot={"plugins": ["ops.py"]})

    async def replay(*flags, max_cost="1"):
        done = await rig.cli("replay", "--max-cost", max_cost, "--json", *flags)
        assert done.code == 0, done.err
        return done

    return replay
