"""Measures how often `find_tools` loads the right tool, for three sets of queries.

With the folder that .ci/mcp-servers fills, four real servers' tools are among those searched.
"""

import argparse
import asyncio
import re
from pathlib import Path

from trunkline.agents import Agent, Session, tool
from trunkline.agents.mcp.servers import McpServers
from trunkline.agents.mcp.settings import McpSettings
from trunkline.bot.testing import Call, Reply, ScriptedModel, until


def read(file, columns):
    lines = Path(__file__).with_name(file).read_text().splitlines()
    return [[*map(str.strip, it.split("|")), ""][:columns] for it in lines if it[0] != "#"]


ROWS = read("tools.txt", 3)


def declare(name, docstring):
    async def function(target: str, limit: int = 20) -> str:
        return "Done."

    function.__doc__ = docstring
    return tool(name=name)(function)


async def real_tools(folder, url):
    """List the servers' tools. None is called, so any `url` does for Prometheus."""
    node, python = folder / "node/node_modules/.bin", folder / "python/bin"
    env = {"PROMETHEUS_URL": url, "FASTMCP_CHECK_FOR_UPDATES": "off"}
    tables = {
        "fs": {"command": str(node / "mcp-server-filesystem"), "args": ["."]},
        "all": {"command": str(node / "mcp-server-everything"), "args": ["stdio"]},
        "time": {"command": str(python / "mcp-server-time")},
        "prom": {"command": str(python / "prometheus-mcp-server"), "env": env},
    }
    settings = {name: McpSettings(**table) for name, table in tables.items()}
    async with McpServers(settings, folder) as servers:
        await until(lambda: not any(servers.status().values()), timeout=90)
        return await servers.tools()


async def main(folder):
    tools = [declare(name, docstring) for name, docstring, _ in ROWS if docstring]
    queries = [(name, query) for name, _, query in ROWS if query]
    sets = {
        "loose paraphrases, tuned on": queries[::2],
        "loose paraphrases, held out": queries[1::2],
        "an action and its object, held out": read("tools_plain.txt", 2),
    }
    async with ScriptedModel() as model:
        tools += await real_tools(folder.resolve(), model.url) if folder else []
        names = {each.name for each in tools}
        agent = Agent(model="acme/large", tools=tools)
        for part, asked in sets.items():
            asked, right, named = [each for each in asked if each[0] in names], 0, 0
            for name, query in asked:
                model.script(Reply(calls=[Call("find_tools", {"query": query})]), "Found.")
                async with Session(agent, providers={"acme": model.settings()}) as session:
                    await session.run(query)
                right += name in model.requests[-1].tools
                named += name in re.findall(r"[\w-]+", model.requests[-1].last)
            print(f"{part}: of {len(asked)}, {right} among the first five, and {named} named")
    print(f"There were {len(tools)} tools.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="?", type=Path)
    asyncio.run(main(parser.parse_args().servers))
