"""Defines who takes part in the chaos run: the people, the plugin and the provider."""

import asyncio
import json
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

from trunkline.bindings.delivery import person_id
from trunkline.bot.testing import (
    Call,
    Failure,
    Reply,
    until,
)

NAME = re.compile(r"\bm-([a-z]+)-\d+")
LIMIT = Decimal("0.50")
"""The budget of each of the two people who spend until it stops them."""
PRICES = {"large": (3, 15), "dear": (0, 100)}
"""Dollars for a million tokens, in and out."""

PLUGIN = """
import asyncio, time
from pathlib import Path
from trunkline.agents import tool
from trunkline.bot import StepUnknown, Workflow, command

async def leave_trace(message, step):
    with Path(__file__).with_name("effects").open("a") as file:
        print(message, step, time.time(), file=file)
    await asyncio.sleep(0.2)
    return message

@tool
async def act(message: str, step: int = 0) -> str:
    return await leave_trace(message, step)

@tool(ask=True)
async def risk(message: str) -> str:
    return await leave_trace(message, "approved")

@command
async def roll(flow: Workflow, message: str) -> str:
    async def step(name):
        try:
            await flow.step(leave_trace, message, name)
        except StepUnknown:
            await flow.post("A step's outcome is unknown.")

    await step("planned")
    if await flow.approve(f"Roll {message}?", by="requester"):
        await step("approved")
    await flow.post(f"Rolled {message}.")
    await flow.sleep(2)
    return await flow.agent(message)
"""
HELPER = "---\ndescription: Helps.\nmode: subagent\n---\nYou help."


async def patiently(wait, *arguments):
    """Keep trying, since the stand-ins give up sooner than a busy machine starts or recovers."""
    async with asyncio.timeout(300):
        while True:
            with suppress(TimeoutError):
                return await wait(*arguments)


@dataclass
class Conversation:
    server: object
    person: object
    chat: object
    kind: str = ""
    """What all its messages are, if they are of one kind."""
    expected: list = field(default_factory=list)
    """The messages that are owed a whole answer, in order."""
    stopped: tuple | None = None
    """The work that it stopped, and when the bot was seen to say so."""
    approved: set = field(default_factory=set)

    @property
    def id(self):
        return person_id(self.server.name, self.person.id)

    @property
    def posts(self):
        return [post for post in self.server.posted if post.chat == self.chat]

    def shows(self, *words):
        return [post for post in self.posts if any(each in post.text for each in words)]

    @property
    def answered(self):
        """List the messages that have a whole answer, in the answers' order."""
        return [post.text.split()[0] for post in self.shows(" end")]

    @property
    def given_up(self):
        """Count the notices of a turn that met five crashes. They do not name its message."""
        return len(self.shows("I crashed several times"))

    @property
    def lost(self):
        if self.kind == "spend":  # nor does a budget's refusal
            unanswered = len(self.expected) - len(self.shows(" end", "budget"))
        else:
            unanswered = len(set(self.expected) - set(self.answered))
        return max(unanswered - self.given_up, 0)

    @property
    def in_order(self):
        """A call that waits for approval lets later messages pass, as a workflow does."""
        expected = [each for each in self.expected if not re.search("approval|workflow", each)]
        answered = [each for each in dict.fromkeys(self.answered) if each in expected]
        return answered == [each for each in expected if each in answered]

    @property
    def copies(self):
        """An answer, a card and a schedule's heading each name their message, and open alike."""
        names = ((post.text.split()[0], NAME.search(post.text)) for post in self.shows("m-"))
        posts = Counter((opening, name[0]) for opening, name in names if name)
        return posts.total() - len(posts)

    async def say(self, text):
        said = await self.server.say(self.person, self.chat, text, mention=not self.chat.direct)
        # Slack may reorder the events that it has to retry, which no bot can undo.
        await patiently(self.server.acknowledged, said)

    async def ask(self, name):
        self.expected.append(name)
        await self.say(f"!roll {name}" if "workflow" in name else name)

    async def approve(self, card):
        """A click has no history, so a person whose click was missed clicks again."""
        self.approved.add(NAME.search(card.text)[0])
        while card.buttons and card in self.server.posted:
            with suppress(TimeoutError):
                async with asyncio.timeout(4):
                    await self.server.click(self.person, card, "Approve")
                    await until(lambda: not card.buttons)


class Provider:
    """Scripts the model, and keeps its own account of what each message was billed."""

    def __init__(self):
        self.billed = Counter()
        self.calls = []
        self.overloaded_until = 0
        self.turned_away = 0
        self._ids = count()

    def __call__(self, asked):
        if time.monotonic() < self.overloaded_until:
            self.turned_away += 1
            in_stream = bool(self.turned_away % 2)
            return Failure(529, "Overloaded", code="overloaded_error", in_stream=in_stream)
        said = [m.text for m in asked.messages if m.role == "user" and NAME.search(m.text)][-1]
        *_, name = NAME.finditer(said)
        reply = self._reply(asked, said, name[0], name[1])
        tokens = len(json.dumps(asked.body)) // 4, 400 if name[1] == "spend" else 80
        tokens = tokens[0], min(tokens[1], asked.max_output)
        cost = sum(each * price for each, price in zip(tokens, PRICES[asked.model], strict=True))
        self.billed[name[0]] += Decimal(cost) / 10**6
        self.calls.append((name[0], time.time()))
        return Reply(**reply, input_tokens=tokens[0], output_tokens=tokens[1])

    def _reply(self, asked, said, name, kind):
        def call(tool, **arguments):
            # A late result names only its call, so that is named after the message.
            return {"calls": [Call(tool, arguments, id=f"{name}-{next(self._ids)}")]}

        in_child = "You help." in asked.system
        is_result = "[The result of" in said or "[Background task" in said
        is_new = asked.messages[-1].role == "user" and asked.may_call and not is_result
        if asked.may_call and (kind == "ticks" or (kind.endswith("ticks") and in_child)):
            return call("act", message=name, step=len(asked.messages))
        if "hold" in said.split():
            return {"text": "held", "delay": 3600}
        if is_new and (kind == "tool" or in_child):
            return call("act", message=name)
        if is_new and kind in ("approval", "approvedticks"):
            return call("risk", message=name)
        if is_new and kind in ("subagent", "childticks", "backgroundticks"):
            return call("task", agent="helper", prompt=name, background=kind.startswith("back"))
        pause = 0.1 if kind in ("slow", "spend") else 0  # slow enough for previews
        return {"text": f"{name} {'word ' * 60}end", "pieces": 12, "pause": pause}
