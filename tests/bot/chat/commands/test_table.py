"""Every command and every tool, by every role, on every platform."""

from contextlib import asynccontextmanager

from aiohttp import web

from trunkline.agents.toolbox import KERNEL_TOOLS
from trunkline.agents.tools.workspace import WORKSPACE_TOOLS
from trunkline.bot.testing import Call, Reply
from trunkline.bot.testing.server import LoopbackServer

ROLES = ["member", "admin", "owner"]
REFUSALS = {"admin": "Only an admin may", "owner": "Only an owner may"}

# What is typed, the least role, and what the reply then holds. It is played from top to bottom.
COMMANDS = [
    ("/help", "member", "/model"),
    ("/start", "member", "/model"),
    ("/whoami", "member", " {role} here."),
    ("/status", "member", "Model: acme/large"),
    ("/schedule", "member", "/schedule list"),
    ('/schedule add "* * * * *" go', "member", "5 minutes apart"),
    ("/memory", "member", "No notes"),
    ("/connect", "member", "There is nothing to connect"),
    ("/disconnect github", "member", "There is nothing to connect"),
    ("/cost", "member", "This conversation"),
    ("/usage", "member", "spent $0.00"),
    ("/undelivered", "member", "no undelivered reply"),
    ("/dashboard", "member", "http.public_url"),
    ("/bindings", "member", "The agent here is"),
    ("/budget", "member", "no limit"),
    ("/budget bot 100", "owner", "is now $100"),
    ("/model", "member", "fast (acme/small): $1.00 in"),
    ("/model fast", "member", "Set the model for this conversation"),
    ("/model fast -t", "member", "Set the model for this thread"),
    ("/model fast -c", "admin", "Set the model for this channel"),
    ("/model reset -c", "admin", "Cleared the model for this channel"),
    ("/model fast -g", "owner", "Set the model of assistant for the whole bot"),
    ("/model acme/unlisted", "owner", "which the config does not list"),
    ("/model fast -t --lock", "owner", "Locked"),
    ("/model -t --unlock", "owner", "Unlocked"),
    ("/agent", "member", "• assistant"),
    ("/agent build", "admin", "Set the agent for this conversation"),
    ("/agent plan", "member", "Set the agent for this conversation"),
    ("/agent plan -c", "admin", "Set the agent for this channel"),
    ("/agent plan -g", "owner", "Set the agent for the whole bot"),
    ("/cwd", "member", "the default"),
    ("/cwd shared", "admin", "Set the working folder for this conversation"),
    ("/cwd shared -c", "admin", "Set the working folder for this channel"),
    ("/submodel", "member", "explore: acme/large"),
    ("/submodel * fast", "owner", "Set the model of every subagent"),
    ("/compact", "member", "nothing to compact"),
    ("/undo", "member", "no message to take back"),
    ("/retry", "member", "no message to take back"),
    ("/why", "member", "no answer in this conversation"),
    ("/feedback good", "member", "no answer in this conversation"),
    ("/stop", "member", "Nothing is running"),
    ("/new", "member", "new conversation"),
    ("/reset", "member", "new conversation"),
    ("/approve", "member", "is waiting"),
    ("/deny", "member", "is waiting"),
    ("/answer yes", "member", "is waiting"),
    ("/access", "owner", "owner, by the config"),
    ("/access block {colleague}", "owner", "is now blocked"),
    ("/audit", "owner", "to blocked"),
]

PATCH = "*** Begin Patch\n*** Add File: patched.txt\n+hi\n*** End Patch"
EDIT = {"old_string": "one", "new_string": "one more"}
EVERY, WITH_FILES, BUILD = ("assistant", "plan", "build"), ("plan", "build"), ("build",)
CHANGING = ("assistant", "build")

# A tool, the agents that have it, its arguments, and what its result then holds.
FREE_TOOLS = [
    ("read", WITH_FILES, {"path": "notes.txt"}, "one line"),
    ("glob", WITH_FILES, {"pattern": "*.txt"}, "notes.txt"),
    ("grep", WITH_FILES, {"pattern": "line"}, "one line"),
    ("webfetch", EVERY, {"url": "{site}/page"}, "a page"),
    ("websearch", EVERY, {"query": "anything"}, "A hit"),
    ("skill", EVERY, {"name": "triage"}, "Look first."),
    ("todo", EVERY, {"todos": [{"content": "rest"}]}, "[ ] rest"),
    ("read_output", EVERY, {"id": "1.0"}, "No output is kept"),
    ("task", EVERY, {"agent": "explore", "prompt": "look"}, "You said: look"),
    ("remember", CHANGING, {"note": "Tea at four."}, "Kept as note"),
    ("schedule", CHANGING, {"action": "list"}, "It is now"),
    ("send_file", BUILD, {"path": "notes.txt"}, "is being sent"),
    ("read_channel", EVERY, {"channel": "#elsewhere"}, "only on its own channel"),
    ("search_chats", EVERY, {"query": "zebra"}, "Nothing was found"),
    ("post", CHANGING, {"to": "#elsewhere", "text": "Hi"}, "I post only where"),
    ("uptime", EVERY, {}, "three days"),
]
ASKING_TOOLS = [
    ("write", BUILD, {"path": "written.txt", "content": "hi"}, "written.txt"),
    ("edit", BUILD, {"path": "edited.txt", **EDIT}, "edited.txt"),
    ("multiedit", BUILD, {"path": "edited.txt", "edits": [EDIT]}, "edited.txt"),
    ("apply_patch", BUILD, {"patch": PATCH}, "patched.txt"),
    ("bash", BUILD, {"command": "echo $((6 * 7))"}, "42"),
    ("restart", CHANGING, {}, "restarted"),
]
PLUGIN = '''
    from trunkline.agents import tool

    @tool(read_only=True)
    def uptime() -> str:
        """How long it has run."""
        return "three days"

    @tool(ask=True)
    def restart() -> str:
        """Restart it."""
        return "restarted"
'''


class Site(LoopbackServer):
    def route(self, app):
        async def page(request):
            return web.Response(text="a page")

        async def search(request):
            hit = {"title": "A hit", "url": f"{self.url}/page", "content": "found"}
            return web.json_response({"results": [hit]})

        app.add_routes([web.get("/page", page), web.get("/search", search)])


def stranger_on(team):
    """A new one each time, since a stranger is answered only once an hour."""
    return team.server.person("visitor", **({"guest": True} if team.name == "slack" else {}))


def test_the_tables_leave_nothing_out(built_in):
    typed = {line.split()[0] for line, _, _ in COMMANDS}
    assert typed == {f"/{name}" for each in built_in for name in (each.name, *each.aliases)}
    played = {name for name, *_ in FREE_TOOLS + ASKING_TOOLS} | {"question"}
    rarely_offered = {"exit", "find_tools"}
    assert played >= {*KERNEL_TOOLS, *(tool.name for tool in WORKSPACE_TOOLS)} - rarely_offered


async def test_every_command_by_every_role(rig, team, model):
    (rig.folder / "shared").mkdir()
    await rig.start(bot={"shared_dirs": ["shared"]})

    for role in ROLES:
        person, thread = getattr(team, role), await team.thread(team.server.channel())
        team.direct(person)  # where /audit goes, if others would read it
        if team.name == "telegram":  # each of its channels is a group that must be allowed
            thread = await team.thread(team.other_channel if role == "owner" else team.channel)
        for line, least, reply in COMMANDS:
            line = line.format(colleague=team.server.mention(team.colleague))
            allowed = ROLES.index(role) >= ROLES.index(least)
            expected = reply.format(role=role) if allowed else REFUSALS[least]
            await team.ask(person, thread, line, expected)

    for line in sorted({line.split()[0] for line, _, _ in COMMANDS} | {"hello"}):
        stranger = stranger_on(team)
        await team.ask(stranger, team.direct(stranger), line, "You do not have access")
    assert model.requests == []


@asynccontextmanager
async def every_tool(rig):
    rig.write("ops.py", PLUGIN)
    rig.write("skills/triage/SKILL.md", "---\nname: triage\ndescription: How.\n---\nLook first.")
    rig.write("shared/notes.txt", "one line")
    async with Site() as site:
        rig.configure(
            bot={"plugins": ["ops.py"]},
            shell={"sandbox": False},
            web={"allow_private": ["127.0.0.1"], "search": "searxng", "search_url": site.url},
        )
        yield site


def results(model):
    return [message.text for message in model.requests[-1].messages if message.role == "tool"]


async def test_every_tool_by_every_role(rig, team, model):
    async with every_tool(rig) as site:
        await rig.start(bindings=[{"at": f"{team.name}:{team.channel.channel}", "cwd": "shared"}])
        for agent in EVERY:
            for role in ROLES:
                thread = await team.thread()
                await team.ask(team.owner, thread, f"/agent {agent}", "Set the agent")
                if (agent, role) == ("build", "member"):
                    asked = len(model.requests)
                    await team.ask(team.member, thread, "go", "Only an admin may use the agent")
                    assert len(model.requests) == asked
                    continue
                await play_free_tools(team, model, thread, agent, role, site)
                await play_asking_tools(rig, team, thread, agent, role)


async def play_free_tools(team, model, thread, agent, role, site):
    """What the agent lacks is called too, as a model might, and must not run."""
    rows = FREE_TOOLS + [row for row in ASKING_TOOLS if agent not in row[1]]
    fetch = {"url": f"{site.url}/page"}
    calls = [Call(name, fetch if name == "webfetch" else given) for name, _, given, _ in rows]
    calls.append(Call("task", {"agent": "general", "prompt": "work"}))
    expected = [held if agent in has else "There is no tool named" for _, has, _, held in rows]
    expected.append("Only an admin may" if role == "member" else "You said: work")
    first = len(model.requests)
    model.script(Reply(calls=calls))
    await team.ask(getattr(team, role), thread, "use them all", "use them all")

    offered = {name for name, has, *_ in FREE_TOOLS + ASKING_TOOLS if agent in has}
    assert set(model.requests[first].tools) == offered | {"question"}
    for result, held in zip(results(model), expected, strict=True):
        assert held in result, (agent, role)


async def play_asking_tools(rig, team, thread, agent, role):
    person, model = getattr(team, role), rig.model
    model.script(
        Reply(calls=[Call("question", {"question": "Which?", "options": ["This"]})]), "Ok."
    )
    card = await team.ask(person, thread, "ask me", "Which?")
    await team.after(team.server.click(team.colleague, card, "This"), "Only an admin may")
    await team.after(team.server.click(person, card, "This"), "Ok.")
    assert results(model)[-1] == "This"

    rig.write("shared/edited.txt", "one")
    (rig.folder / "shared/patched.txt").unlink(missing_ok=True)
    for name, has, arguments, held in ASKING_TOOLS:
        if agent not in has:
            continue
        model.script(Reply(calls=[Call(name, arguments)]), "Done.")
        card = await team.ask(person, thread, "use it", "Approval")
        await team.after(team.server.click(team.member, card, "Approve"), "Only an admin may")
        approver = team.owner if role == "owner" else team.admin
        await team.after(team.server.click(approver, card, "Approve"), "Done.")
        assert held in results(model)[-1], (agent, role, name)
