"""Plays a team's day through a real bot, and reports what it sent that a provider could cache.

Five people write in two Slack channels and in direct chats. Most threads are short. One, an
incident, outgrows the model's window of 32,000 tokens and is compacted. The day has no clock, so
no cache expires in it. It exits with 1 if under 90% could be cached on any wire.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter, deque
from pathlib import Path

import tomli_w
from find_tools import ROWS

from trunkline.bot import Bot
from trunkline.bot.testing import Call, LoopbackSlack, Reply, ScriptedModel

DAY = """
ann | ops/standup | Morning. What went out yesterday? | list_deploys
bob | ops/standup | Is payments healthy since then? | service_status
cho | dev/freeze | Remember that we never deploy on Fridays. | remember
dee | direct | How do I get a certificate renewed? | search_docs
dee | direct | When does the one for the shop run out? | certificate_expiry
eve | dev/review | Which pull requests are waiting? | github_listPullRequests
cho | dev/review | What does the oldest one change? | github_getPullRequestDiff
eve | dev/review | Is that safe to merge today? |
bob | ops/pager | Who is on call this week? | pagerduty_get_oncall
ann | ops/incident | Checkout is throwing errors. What do you see? | datadog_search_logs
ann | ops/incident | Did anything ship in the last hour? | list_deploys
bob | ops/incident | What does the runbook say? | search_docs read_doc
dee | ops/incident | Have we had this before? | search_chats
bob | ops/incident | Look at the database. | slow_queries replication_lag
eve | direct | Write two lines for customers about slow checkouts. |
eve | direct | Shorter, please. |
ann | ops/incident | And the pods? | k8s_list_pods k8s_pod_logs
cho | ops/incident | I just got here. Where do we stand? |
cho | ops/incident | Show me what the last deploy changed. | github_getPullRequestDiff
bob | ops/incident | That query has no index. Roll it back. | rollback_deploy
dee | dev/noise | What is everyone talking about here? | read_channel
ann | ops/incident | Are the errors going down? | datadog_search_logs
ann | ops/incident | Remember that checkout's pool holds 40 connections. | remember
dee | ops/incident | One pod still looks bad. | k8s_pod_logs
bob | ops/incident | Restart it. | restart_service service_status
cho | ops/incident | Is the replica catching up? | replication_lag slow_queries
eve | ops/incident | Can I tell customers that it is over? | datadog_search_logs
ann | ops/incident | Check the other pods to be sure. | k8s_list_pods k8s_pod_logs
bob | ops/incident | File a ticket for the index. | jira_create_issue
cho | ops/incident | Draft a timeline for the review. |
ann | ops/incident | One last look at the logs, please. | datadog_search_logs
ann | ops/incident | Thanks, all. |
cho | dev/index | How do we add an index without locking? | search_docs
eve | dev/index | Can it go out tomorrow? |
bob | direct | What did we decide about the checkout pool? | search_chats
dee | ops/handover | Sum up today for the night shift. | read_channel
ann | ops/handover | Add who is on call. | pagerduty_get_oncall
"""
"""Who speaks, in which channel and thread, what they say, and the tools that the model calls."""
MESSAGES = [[part.strip() for part in line.split("|")] for line in DAY.strip().splitlines()]
BUILT_IN = {
    "remember": lambda text: {"note": text},
    "search_docs": lambda text: {"query": text},
    "search_chats": lambda text: {"query": text},
    "read_doc": lambda text: {"path": "checkout.md"},
    "read_channel": lambda text: {},
}
LONG = ("datadog_search_logs", "k8s_pod_logs", "github_getPullRequestDiff")
"""These return 8 kB, and the others 800 bytes."""
WORDS = " ".join(text for _, _, text, _ in MESSAGES).lower().replace("?", "").split()
LOOK_BACK = 20
"""How many blocks before a mark Anthropic looks for a prefix that it has."""


def prose(size, seed):
    return " ".join(random.Random(seed).choices(WORDS, k=size))[:size]


def encode(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def blocks(body):
    """Give a request's blocks in the order in which providers cache: tools, system, messages.

    Each comes with the name of its part, and the bytes of any message that it opens.
    """
    for each in body.get("tools", ()):
        yield "tools", each, 0
    for each in body.get("system", ()):
        yield "system", each, 0
    for message in body.get("messages") or body["input"]:
        role, is_nested = message.get("role") or message["type"], "system" in body
        around = len(encode({**message, "content": []})) if is_nested else 0
        for each in message["content"] if is_nested else [message]:
            is_result = role in ("tool", "function_call_output") or "tool_use_id" in each
            part = {"system": "system", "developer": "system", "user": "people"}.get(role, "model")
            yield "results" if is_result else part, each, around
            around = 0


class Cache:
    """Keeps prefixes as a provider does: by 128 tokens or, on the `messages` wire, at marks."""

    def __init__(self):
        self.sent, self.missed = Counter(), Counter()
        self._kept = set()

    def read(self, asked):
        """Count a request, and return how many of its bytes are in a prefix that is kept."""
        pieces, marks, prefix = [], [], hash(asked.model)
        for part, block, around in blocks(asked.body):
            data = encode({key: value for key, value in block.items() if key != "cache_control"})
            data += b"," * (around + 1)
            size = len(data) if asked.api == "messages" else 512
            for at in range(0, len(data), size):
                prefix = hash((prefix, data[at : at + size]))
                pieces.append((part, len(data[at : at + size]), prefix))
                if asked.api != "messages" or "cache_control" in block:
                    marks.append(len(pieces))
        sought = {end for mark in marks for end in range(max(mark - LOOK_BACK, 1), mark + 1)}
        hit = max((end for end in sought if pieces[end - 1][2] in self._kept), default=0)
        self._kept |= {pieces[mark - 1][2] for mark in marks}
        rest = int(asked.headers["Content-Length"]) - sum(size for _, size, _ in pieces)
        for at, (part, size, _) in enumerate([*pieces, ("framing", rest, None)]):
            part = "compaction" if is_compaction(asked) else part
            self.sent[part] += size
            self.missed[part] += size if at >= hit else 0
        return sum(size for _, size, _ in pieces[:hit])


def is_compaction(asked):
    return "Write only the summary" in asked.system + asked.last


class Mind:
    """Makes each message's calls in turn, looks for a tool that is not listed, and answers."""

    def __init__(self):
        self.cache, self.calls, self.answer = Cache(), deque(), ""

    def __call__(self, asked):
        tokens = self.cache.read(asked) // 5  # JSON's quotes and keys are no tokens
        if is_compaction(asked):
            return Reply(prose(2000, "summary"), cached_tokens=tokens)
        if not self.calls:
            return Reply(self.answer, cached_tokens=tokens)
        if self.calls[0].name in asked.tools:
            return Reply(calls=[self.calls.popleft()], cached_tokens=tokens)
        find = Call("find_tools", {"query": self.calls[0].name.replace("_", " ")})
        return Reply(calls=[find], cached_tokens=tokens)


def write_files(folder, count):
    """Write the runbooks, and a plugin of the day's tools and as many more as make `count`."""
    (folder / "runbooks").mkdir()
    for name in ("checkout", "certificates", "indexes", "deploys"):
        sections = (f"## Step {n}\n\n{prose(600, f'{name}{n}')}\n\n" for n in range(5))
        (folder / f"runbooks/{name}.md").write_text(f"# {name}\n\n{''.join(sections)}")
    used = {name for *_, calls in MESSAGES for name in calls.split()}
    rows = sorted((row for row in ROWS if row[1]), key=lambda row: row[0] not in used)
    plugin = "from trunkline.agents import tool\n"
    for name, docstring, _ in rows[: max(count, len(used - BUILT_IN.keys()))]:
        plugin += f"@tool\nasync def {name}(target: str, limit: int = 20):\n    {docstring!r}\n"
        plugin += f"    return target + {prose(8000 if name in LONG else 800, name)!r}\n"
    (folder / "team.py").write_text(plugin)


async def play(api, folder):
    async with LoopbackSlack() as slack, ScriptedModel() as model:
        mind = model.default = Mind()
        config = {
            "bot": {"model": "acme/large", "data_dir": api, "plugins": ["team.py"]},
            "providers": {"acme": model.settings(api)},
            "models": {"acme/large": {"context": 32_000, "max_output": 4096}},
            "adapters": {"slack": {**slack.settings(), "rate_limit": False}},
            "knowledge": {"runbooks": {"path": "runbooks"}},
            "limits": {"messages_per_minute": 0, "shutdown_seconds": 0},
        }
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        people = {name: slack.person(name) for name in sorted({row[0] for row in MESSAGES})}
        channels, threads = {"ops": slack.channel(), "dev": slack.channel()}, {}
        async with Bot(folder / "config.toml"):
            await slack.connected()
            for number, (name, place, text, calls) in enumerate(MESSAGES):
                person, end = people[name], f"(answer {number})"
                for call in calls.split():
                    arguments = BUILT_IN[call](text) if call in BUILT_IN else {"target": end}
                    mind.calls.append(Call(call, arguments))
                mind.answer = f"{prose(400, number)} {end}"
                if place == "direct":
                    await slack.say(person, slack.direct(person), text)
                else:
                    chat = threads.get(place) or channels[place.partition("/")[0]]
                    threads[place] = (await slack.say(person, chat, text, mention=True)).answer_in
                await slack.shown(end, timeout=60)
        assert not model.refusals
        assert any(map(is_compaction, model.requests))
        return mind.cache, len(model.requests)


async def main(tools):
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), tools)
        for api in ("chat", "responses", "messages"):
            cache, requests = await play(api, Path(folder))
            sent, missed = cache.sent.total(), cache.missed.total()
            shares.append(1 - missed / sent)
            print(f"{api}: {len(MESSAGES)} messages, {requests} requests, {sent:,} bytes sent")
            print(f"  {shares[-1]:.1%} could be cached, and {missed:,} bytes could not")
            for part, size in cache.sent.most_common():
                print(f"  {part:<12}{size:>10,} sent{cache.missed[part]:>10,} not cached")
    return min(shares) < 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=20, help="how many the plugin has, up to 262")
    sys.exit(asyncio.run(main(parser.parse_args().tools)))
