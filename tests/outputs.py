"""Uses a real bot as scripts and monitors do, and lists the fields of all that they read."""

import asyncio
import csv
import json
import os
import re
import runpy
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path
from shlex import split

import httpx
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from ports import free_port
from prometheus_client.parser import text_string_to_metric_families
from specimens import entry_specimens, fields

from trunkline.adapters import Upload
from trunkline.agents.log.entries import ENTRY
from trunkline.bot.testing import Call, Failure, Fault, LoopbackSlack, Reply, ScriptedModel, until
from trunkline.bot.testing.server import LoopbackServer

Rig = runpy.run_path(str(Path(__file__).parent / "bot" / "conftest.py"))["Rig"]

TOKEN = "the-token-that-writes"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x08\0\0\0\x08"
UNEXPORTED = re.compile(r"\.(at$|raw\b|cause\b)")
PLUGIN = """
from trunkline.agents import tool

@tool(ask=True)
def deploy(version: str) -> str:
    return "Live."
"""
WORKFLOW = """
from trunkline.bot import Workflow, command

@command
async def count(flow: Workflow) -> str:
    return f"Counted {await flow.step(len, 'abc')}."
"""
MANY_TOOLS = "".join(f"@tool\ndef deploy_{n}() -> None: ...\n" for n in range(120))
"""So many that the bot leaves some out, and offers a tool to find them."""
AGENT = "---\ntools: ['*']\n---\nYou have every tool."
WHILE_SERVING = """
audit
bindings set {channel} model fast
bindings list
bindings explain {channel}
bindings clear {channel} model
replay --max-cost 1 --session {session}
rules check --person {member} --at {channel} --tool deploy
rules replay strict.toml
search deploy
search ship --sessions
session list
session get {session}
session oplog {session}
session export {session} --format otel
session export {session} --otlp
session new ops
session invoke ops Hello
session update ops 1
session revert ops --number-of-invocations 1
session interrupt ops
session invoke ops Later --trigger --idempotency-key later
session get ops
session cancel-invocation ops later
session resume ops
session simulate-crash slow
shell ops -c true
session delete ops
store undelivered
store backup backup.db
usage --by agent
usage --by day
usage --by group
usage --by user
"""
ONCE_STOPPED = """
doctor --no-spend
run Hello
store copy --to sqlite:///copy.db
store forget {member}
"""
READS = """
/healthz
/readyz
/api/audit
/api/bindings
/api/bindings/{channel}
/api/sessions
/api/sessions/{session}
/api/sessions/{session}/log
/api/sessions/nightly/messages/first
/api/usage
/api/missing
"""
ENTRIES = "log entries: session oplog --json, and GET /api/sessions/{session}/log"
EVENTS = "events: session stream --json, and the API's streams"


class Listing:
    """Gathers names, and their types, under headings."""

    def __init__(self):
        self.found = defaultdict(lambda: defaultdict(set))

    def add(self, heading, *named):
        names = self.found[heading]
        for name, kind in named:
            names[name].add(kind)

    def add_json(self, heading, rows, *, by_kind=False):
        assert rows, f"{heading} gave nothing."
        for row in rows:
            found = fields(row, row["kind"] if by_kind else "")
            self.add(heading, *(each for each in found if ".raw" not in each[0]))

    def lines(self):
        for heading, names in sorted(self.found.items()):
            yield heading
            for name, kinds in sorted(names.items()):
                if not any(other.startswith(f"{name}.") for other in names):
                    yield f"    {name} {' | '.join(sorted(kinds - {''}))}".rstrip()


class Collector(LoopbackServer):
    def __init__(self):
        self.spans = Listing()

    def route(self, app):
        app.router.add_post("/v1/traces", self._take)

    async def _take(self, request):
        (resource,) = ExportTraceServiceRequest.FromString(await request.read()).resource_spans
        for span in resource.scope_spans[0].spans:
            named = [(a.key, a.value.WhichOneof("value").split("_")[0]) for a in span.attributes]
            self.spans.add(span.name.split()[0], *named)
        return web.Response(content_type="application/x-protobuf")


def arguments(schema, definitions, path=""):
    """Yield the path and the type of each argument in a tool's schema."""
    schema = definitions.get(schema.get("$ref", "").split("/")[-1], schema)
    for name, each in schema.get("properties", {}).items():
        kinds = each.get("enum") or [side.get("type", "") for side in each.get("anyOf", [each])]
        yield path + name, "|".join(kinds) + " required" * (name in schema.get("required", ()))
        yield from arguments(each.get("items", {}), definitions, f"{path}{name}[].")


def set_up(rig, slack, collector):
    rig.write("ops.py", PLUGIN)
    rig.write("flows.py", WORKFLOW)
    rig.write("agents/all.md", AGENT)
    rig.write("skills/triage.md", "---\ndescription: Triage\n---\nLook first.")
    rig.write("runbooks/deploy.md", "# Deploy\n\nWe deploy on Tuesdays.")
    rig.configure(
        bot={"plugins": ["ops.py", "flows.py"], "title_model": "acme/small", "agent": "all"},
        http={"listen": f"127.0.0.1:{free_port()}", "write_token": TOKEN},
        tracing={"url": collector.url, "content": True},
        web={"search": "searxng", "search_url": collector.url},
        hooks={"jobs": {"to": f"slack:{slack.other_channel.channel}", "secret": TOKEN}},
        models={"acme/large": {"vision": True}},
        groups={"sre": [slack.id(slack.member)]},
        knowledge={"runbooks": {"path": "runbooks", "url": "https://example.com/{path}"}},
    )
    rig.write("strict.toml", rig.configure().read_text() + '[permissions]\ndeploy = "deny"')


def script(model, hold):
    """Answer by what was said, since titles and a hook's turn are asked for at any moment."""
    deploy = Reply(calls=[Call("deploy", {"version": "v7"})])
    replies = {
        "Ship it.": deploy,
        "Live.": "Shipped.",
        "Again.": deploy,
        "Fail.": Failure(400),
        "Stream.": Reply("One word after another. " * 9, hold=hold),
        "Hang.": Reply(delay=3600),
        "Exit.": Reply("Done.", calls=[Call("exit", {"status": "success"})]),
    }
    model.default = lambda asked: next(
        (reply for said, reply in replies.items() if asked.tools and said in asked.last), "Fine."
    )


async def converse(slack):
    """Leave an approved call, a rated answer, a call that waits, and a reply that was refused."""
    member, channel = slack.member, slack.channel
    card = await slack.ask(member, channel, "Ship it.", "Approval", files=[Upload("a.png", PNG)])
    answer = await slack.after(slack.server.click(slack.admin, card, "Approve"), "Shipped.")
    await slack.ask(member, answer.chat, "!feedback good", "")
    await slack.ask(member, answer.chat, "Fail.", "refused")
    await slack.ask(member, answer.chat, "Again.", "Approval")
    await slack.ask(slack.owner, slack.direct(slack.owner), "/count", "Counted 3.")
    await slack.ask(slack.owner, slack.direct(slack.owner), "/model fast", "small")
    slack.server.fail("send", refusal := Fault("forbidden"))
    await slack.tell(slack.owner, slack.direct(slack.owner), "/whoami")
    await refusal.reached.wait()


async def call_the_api(rig, client, names, listing, hold):
    def add(heading, response):
        listing.add_json(heading, [response.json()])

    path = "/api/sessions/nightly/messages"
    files = [os.devnull, rig.folder / "stream.out", rig.write("stream.err", "")]
    stream = await rig.spawn("session", "stream", "nightly", "--json", files=files)
    await until(files[2].read_text)
    key = {"Idempotency-Key": "first"}
    await client.post(path, json={"text": "Stream."}, headers=key)
    await until(lambda: '"kind": "text"' in files[1].read_text())
    hold.set()
    add(f"POST {path}", await client.post(f"{path}?wait=20", json={"text": "Stream."}, headers=key))
    await until(lambda: "turn-end" in files[1].read_text())
    stream.terminate()
    await stream.wait()
    events = re.findall("^data: (.*)", (await client.get(f"{path}/first/events")).text, re.M)
    events = [json.loads(each) for each in (*events, *files[1].read_text().splitlines())]
    listing.add_json(EVENTS, events, by_kind=True)
    for path in READS.split():
        response = await client.get(path.format(**names))
        if path.endswith("/log"):
            listing.add_json(ENTRIES, response.json()["entries"], by_kind=True)
            listing.add_json(f"GET {path}", [{**response.json(), "entries": []}])
        else:
            add(f"GET {path}", response)
    add("POST /hooks/jobs", await client.post("/hooks/jobs", json={"title": "Done"}))


async def run_commands(rig, lines, names, listing):
    for line in lines.strip().splitlines():
        done = await rig.cli(*split(line.format(**names)), "--json")
        assert done.out, f"{line}: {done.err}"
        if "oplog" in line:
            listing.add_json(ENTRIES, done.lines, by_kind=True)
        else:
            listing.add_json(f"trunkline {line} --json", done.lines)


def metrics(text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("trunkline_") and not family.name.endswith("_created"):
            labels = sorted({label for sample in family.samples for label in sample.labels})
            yield f"{family.name}{'_total' * (family.type == 'counter')} {family.type}"
            yield from (f"    {label}" for label in labels)


def tools(offered):
    listing = Listing()
    for tool in (each["function"] for each in offered.values()):
        if not tool["name"].startswith("deploy"):
            schema = tool["parameters"]
            listing.add(tool["name"], *arguments(schema, schema.get("$defs", {})))
    return listing.lines()


async def observe(folder):
    """Give the sections of the surface that only a running bot shows."""
    listing, log = Listing(), folder / "serve.log"
    async with AsyncExitStack() as stack:
        rig = Rig(folder, model := await stack.enter_async_context(ScriptedModel()), stack)
        collector = await stack.enter_async_context(Collector())
        slack = await rig.join(LoopbackSlack())
        set_up(rig, slack, collector)
        script(model, hold := asyncio.Event())
        rig.configure(mcp={"gone": {"command": ["false"]}})
        files = [os.devnull, os.devnull, log]
        bot = await rig.spawn("serve", files=files, env={"TRUNKLINE_LOG_FORMAT": "json"})
        await rig.connected()
        rig.configure(mcp=None)  # it is there for its metric, and would slow each command down
        names = {"channel": f"slack:{slack.channel.channel}", "member": slack.id(slack.member)}
        await converse(slack)
        listed = (await rig.cli("session", "list", "--json")).lines
        (names["session"],) = [each["id"] for each in listed if names["channel"] in each["id"]]
        url, token = f"http://{rig.config['http']['listen']}", {"Authorization": f"Bearer {TOKEN}"}
        async with httpx.AsyncClient(base_url=url, headers=token, timeout=30) as client:
            await call_the_api(rig, client, names, listing, hold)
            scraped = (await client.get("/metrics")).text
            await client.post("/api/sessions/slow/messages", json={"text": "Hang."})
            await until(lambda: any(a.tools and a.last == "Hang." for a in model.requests))
        await run_commands(rig, WHILE_SERVING, names, listing)
        bot.terminate()
        await bot.wait()

        await run_commands(rig, ONCE_STOPPED, names, listing)
        rig.write("ops.py", PLUGIN + MANY_TOOLS)
        run = await rig.cli("run", "--until-exit", "--events", "Exit.")
        listing.add_json("trunkline run --events", run.lines, by_kind=True)
        offered = {
            t["function"]["name"]: t for r in model.requests for t in r.body.get("tools", ())
        }
        columns = next(csv.reader((await rig.cli("usage", "--csv")).out.splitlines()))

    listing.add("trunkline usage --csv", *((f"{n:02} {c}", "") for n, c in enumerate(columns, 1)))
    listing.add_json(
        "TRUNKLINE_LOG_FORMAT=json", list(map(json.loads, log.read_text().splitlines()))
    )
    for entry in entry_specimens():  # an export shows what is stored, but for a few fields
        stored = json.loads(ENTRY.encode(entry))
        shown = [each for each in fields(stored, entry.kind) if not UNEXPORTED.search(each[0])]
        listing.add(ENTRIES, *shown)
    return {
        "JSON fields and CSV columns": listing.lines(),
        "Metrics, and their labels": metrics(scraped),
        "Spans, and their attributes": collector.spans.lines(),
        "Built-in tools, and their arguments": tools(offered),
    }
