"""Runs three replicas on a real Redis and four platforms, under kills, freezes and outages.

    uv run python benchmarks/chaos.py [--seed 1] [--messages 2000] [--faults 60]

It needs redis-server and what .ci/synapse installs, talks only to 127.0.0.1, and exits 1 if any
guarantee is broken. The seed fixes the messages and the faults, though not how the processes
interleave.
"""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import count, cycle
from pathlib import Path

import tomli_w
from chaos_cast import HELPER, LIMIT, NAME, PLUGIN, PRICES, Conversation, Provider, patiently
from chaos_judge import judge
from cluster import FAULT_SECONDS, LEASE_SECONDS, REPLICAS, Cluster

from trunkline.bot.testing import (
    LoopbackDiscord,
    LoopbackSlack,
    LoopbackTelegram,
    ScriptedModel,
    until,
)

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import homeserver

FAULTS = {"kill": 8, "freeze": 3, "redis restart": 2, "redis outage": 2, "overload": 2}
"""The relative frequency of each fault."""
SECONDS_BETWEEN_FAULTS = 3
OVERLOAD_SECONDS = 6
CHATS_ON_EACH_PLATFORM = 20
ENCRYPTED_CHATS = 3
"""Further ones on Matrix. Each takes a process for its person's client."""
KINDS = {"quick": 20, "slow": 25, "tool": 25, "approval": 10, "subagent": 10, "workflow": 10}
"""What a message makes the model do, and how often. The kind is part of the message's name."""
STOPPED_KINDS = ("ticks", "childticks", "backgroundticks", "approvedticks")
"""Work that goes on until `/stop`: a turn, a subagent, a background task, an approved call."""


class Run:
    """Decides who says what, and when."""

    def __init__(self, options, servers, cluster, provider):
        self.dice = random.Random(options.seed)
        self.options, self.servers, self.cluster, self.provider = (
            options,
            servers,
            cluster,
            provider,
        )
        self.owner = servers[0].person("owner")
        self.talkers, self.stoppers, self.schedulers = [], [], []
        self.faults = [
            (fault, self.dice.randrange(REPLICAS))
            for fault in self.dice.choices(list(FAULTS), list(FAULTS.values()), k=options.faults)
        ]
        self.seconds = sum(SECONDS_BETWEEN_FAULTS + FAULT_SECONDS.get(f, 0) for f, _ in self.faults)
        self._numbers = count()
        self.senders = {}

    @property
    def everybody(self):
        return [*self.talkers, *self.stoppers, *self.schedulers]

    async def make_people(self):
        def alone(server, kind):
            person = server.person(f"person {next(self._numbers)}")
            return Conversation(server, person, server.direct(person), kind)

        for server in self.servers:
            if server.name == "matrix":
                server.person("host")
            channel = server.channel()
            for number in range(CHATS_ON_EACH_PLATFORM):
                spends = not number and server.name in ("slack", "discord")
                talker = alone(server, "spend" if spends else "")
                if number % 2:
                    talker.chat = await server.thread(channel)
                self.talkers.append(talker)
            for _ in range(ENCRYPTED_CHATS if server.name == "matrix" else 0):
                await server.element(person := server.person(f"person {next(self._numbers)}"))
                self.talkers.append(Conversation(server, person, server.direct(person)))
        servers, few = cycle(self.servers), self.options.messages // 50
        kinds = cycle([*STOPPED_KINDS, "ticks"])  # one more than the platforms, so each meets each
        self.stoppers = [alone(next(servers), next(kinds)) for _ in range(few)]
        self.schedulers = [alone(next(servers), "tool") for _ in range(few)]

    def write_config(self, model):
        def price(name):
            return dict(zip(("input", "output"), PRICES[name], strict=True))

        spenders = [each for each in self.talkers if each.kind == "spend"]
        url = f"redis://127.0.0.1:{self.cluster.port}/0"
        config = {
            "bot": {"model": "acme/large", "data_dir": "data", "plugins": ["act.py"]},
            "store": {"url": url, "lease_seconds": LEASE_SECONDS},
            "providers": {"acme": model.settings("messages")},
            "models": {
                "acme/large": {"max_output": 32_000, "price": price("large")},
                "acme/dear": {"max_output": 500, "price": price("dear")},
            },
            "adapters": {
                s.name: {**s.settings(), "allow": ["*"], "rate_limit": False} for s in self.servers
            },
            "access": {"owners": [f"slack:{self.owner.id}"]},
            "approvals": {"by": "requester"},
            "bindings": [
                {"at": f"{each.server.name}:{each.chat.channel}", "model": "acme/dear"}
                for each in spenders
            ],
            "budgets": {"user_day": 100},
            "limits": {"messages_per_minute": 0},
        }
        folder = self.cluster.folder
        (folder / "agents").mkdir()
        files = {"config.toml": tomli_w.dumps(config), "act.py": PLUGIN, "agents/helper.md": HELPER}
        for name, text in {**files, "effects": ""}.items():
            (folder / name).write_text(text)

    def name(self, conversation, kind=""):
        kind = kind or conversation.kind or self.dice.choices(list(KINDS), list(KINDS.values()))[0]
        name = f"m-{kind}-{next(self._numbers)}"
        self.senders[name] = conversation
        return name

    async def warm_up(self):
        """Only where the bot has been addressed before does it look for what it missed."""
        slack, home = self.servers[0], self.servers[0].direct(self.owner)
        spenders = [each for each in self.talkers if each.kind == "spend"]
        for each in spenders:
            await slack.say(self.owner, home, f"!budget {each.id} {LIMIT}")
        await until(lambda: sum("is now" in it.text for it in slack.posted) >= len(spenders), 120)
        await asyncio.gather(*(each.ask(self.name(each, "quick")) for each in self.everybody))
        await until(lambda: not any(each.lost for each in self.everybody), 120)

    async def play(self):
        scripts = [[] for _ in self.talkers]
        for _ in range(self.options.messages):
            index = self.dice.randrange(len(scripts))
            scripts[index].append((self._some_time(), self.name(self.talkers[index])))
        self.started = time.time()
        async with asyncio.TaskGroup() as background:
            approving = background.create_task(self._approve_all())
            async with asyncio.timeout(self.seconds * 2 + 300), asyncio.TaskGroup() as tasks:
                for talker, script in zip(self.talkers, scripts, strict=True):
                    tasks.create_task(self._talk(talker, sorted(script)))
                for each in self.stoppers:
                    times = self._some_time(), self.dice.uniform(0, 2)
                    tasks.create_task(self._start_and_stop(each, self.name(each), *times))
                for each in self.schedulers:
                    tasks.create_task(self._schedule(each, self.name(each), self._some_time()))
                await self._inflict_faults()
            for _ in range(120):
                if any(each.lost for each in self.everybody):
                    await asyncio.sleep(1)
            await asyncio.sleep(20)  # for late copies to be deleted, and reservations settled
            approving.cancel()

    def _some_time(self):
        return self.dice.uniform(0, self.seconds)

    async def _inflict_faults(self):
        for fault, number in self.faults:
            await asyncio.sleep(SECONDS_BETWEEN_FAULTS)
            self.cluster.note("FAULT", fault, number)
            if fault == "overload":
                self.provider.overloaded_until = time.monotonic() + OVERLOAD_SECONDS
            else:
                await self.cluster.inflict(fault, number)

    async def _talk(self, talker, script):
        for at, name in script:
            await asyncio.sleep(self.started + at - time.time())
            await talker.ask(name)

    async def _approve_all(self):
        talkers, seen = {(each.server.name, each.chat): each for each in self.talkers}, set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(0.5)
                for server in self.servers:
                    for card in server.posted:
                        talker = card.buttons and talkers.get((server.name, card.chat))
                        if talker and (name := NAME.search(card.text)[0]) not in seen:
                            seen.add(name)
                            tasks.create_task(talker.approve(card))

    async def _start_and_stop(self, stopper, name, at, after):
        async def wait_for(condition):
            while not (found := condition()):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            return found

        def asked():
            return sum(each == name for each, _ in self.provider.calls)

        await asyncio.sleep(at)
        await stopper.say(name)
        await wait_for(asked)
        if stopper.kind == "approvedticks":  # the approval waits in line behind a slow turn
            card, before = (await wait_for(lambda: stopper.shows("Approval")))[-1], asked()
            await stopper.say(f"hold {name}")
            await wait_for(lambda: asked() > before)
            await stopper.approve(card)
        await asyncio.sleep(after)
        await stopper.say("!stop")
        await wait_for(lambda: stopper.shows("Stopping.", "Nothing is running."))
        stopper.stopped = name, time.time()

    async def _schedule(self, scheduler, name, at):
        when = datetime.fromtimestamp(self.started + 30 + at * 0.9, UTC)
        scheduler.expected.append(name)
        await scheduler.say(f'!schedule add "{when:%F %T}" {name}')


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--keep", type=Path, help="An empty folder to leave the logs in.")
    options = parser.parse_args()
    if not homeserver.is_installed():
        sys.exit(homeserver.MISSING)
    async with AsyncExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        kinds = (LoopbackSlack, LoopbackDiscord, LoopbackTelegram)
        servers = [await stack.enter_async_context(kind()) for kind in kinds]
        url = stack.enter_context(homeserver.synapse(folder))
        servers.append(await stack.enter_async_context(homeserver.Matrix(url)))
        servers[0].events.retry_seconds = (0, 5, 25)  # Slack's own are 0, 60 and 300 seconds
        model = await stack.enter_async_context(ScriptedModel())
        model.default, cluster = Provider(), Cluster(folder)
        stack.push_async_callback(cluster.close)
        run = Run(options, servers, cluster, model.default)
        await run.make_people()
        run.write_config(model)
        await cluster.start()
        for server in servers:
            await patiently(server.connected)
        await run.warm_up()
        await run.play()
        figures = {"messages": options.messages, **Counter(fault for fault, _ in run.faults)}
        figures["seconds"] = round(time.time() - run.started)
        must_be_zero, others = await judge(run)
    for label, value in (figures | must_be_zero | others).items():
        print(f"{value!s:>8}  {label}")
    return 1 if any(must_be_zero.values()) else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
