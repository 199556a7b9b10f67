"""Thinking and tool calls that a server leaves in the text."""

from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from trunkline.agents import Agent, Session, TextDelta, tool
from trunkline.agents.models.opening import Opening
from trunkline.bot.testing import Call, Reply, ScriptedModel

CALL = '<tool_call>\n{"name": "uptime", "arguments": {}}\n</tool_call>'


@tool(read_only=True)
def uptime() -> str:
    """How long the host has been up."""
    return "12 days"


@pytest.fixture(params=["chat", "responses", "messages"])
def api(request):
    return request.param


@pytest.fixture
def run(api):
    async def run(*replies):
        """The result of a turn, and all the text that was shown on the way."""
        async with ScriptedModel() as model:
            model.script(*replies)
            agent = Agent(model="acme/small", tools=[uptime])
            async with Session(agent, providers={"acme": model.settings(api)}) as session:
                *events, result = [event async for event in session.stream("Is it up?")]
        return result, "".join(event.text for event in events if isinstance(event, TextDelta))

    return run


@pytest.mark.parametrize(
    ("text", "thinking", "words", "wrote_call"),
    [
        ("<think>1 < 2 </b></think>\n\nYes.", "1 < 2 </b>", "Yes.", False),
        ("\n[THINK]Hm.[/THINK]Yes.", "Hm.", "Yes.", False),
        ("<think></think><think>a</think>", "", "<think>a</think>", False),
        ("<think>Cut off at </thi", "Cut off at </thi", "", False),
        (f"<think>Hm.</think>\n{CALL}", "Hm.", "", True),
        *(
            (call, "", "", True)
            for call in (
                f" {CALL}\n{CALL}",
                "<tool_call>uptime\n<arg_key>host</arg_key>",
                "<tool_call>\n<function=uptime>\n</function>\n</tool_call>",
                "<function=uptime>{}</function>",
                '[TOOL_CALLS]uptime[ARGS]{"host": "db"}',
                '<|python_tag|>{"name": "uptime"}',
                '<function_calls>\n<invoke name="uptime">',
                '{"name": "uptime", "parameters": {}}',
                "<tool_call>",
            )
        ),
        *(
            (words, "", words, False)
            for words in (
                "Qwen writes <think>this</think>.",
                "<tool_call> is the tag that Qwen uses.",
                f"```\n{CALL}\n```",
                '{"name": "Ann", "arguments": 3}',
                " <b>Yes</b>",
                "<thi",
                "\n",
            )
        ),
    ],
)
@settings(max_examples=10)
@example(cuts=set(range(1, 200)))
@given(cuts=st.sets(st.integers(1, 40)))
def test_an_opening_is_read_alike_wherever_it_is_cut(text, thinking, words, wrote_call, cuts):
    opening, places = Opening(["uptime"]), [0, *sorted(cuts), None]
    pieces = filter(None, (text[a:b] for a, b in pairwise(places)))
    deltas = [delta for piece in pieces for delta in opening.feed(piece)] + opening.end()
    assert "".join(delta.text for delta in deltas if delta.thinking) == thinking
    assert "".join(delta.text for delta in deltas if not delta.thinking) == words
    assert opening.wrote_call is wrote_call


async def test_a_leading_block_is_thinking(run):
    result, shown = await run(Reply("<think>It is.</think>\nYes.", pieces=30))
    assert (result.text, shown, result.messages[-1].thinking) == ("Yes.", "Yes.", "It is.")


async def test_what_only_looked_like_a_call_is_shown_in_the_end(run):
    result, shown = await run("<tool_call> is a tag.")
    assert result.text == shown == "<tool_call> is a tag."


async def test_the_text_of_a_call_that_was_also_parsed_is_dropped(run):
    result, shown = await run(Reply(CALL, [Call("uptime")]), "12 days.")
    assert (result.text, shown) == ("12 days.", "12 days.")
    assert "12 days" in [message.text for message in result.messages]


async def test_a_call_in_text_is_asked_for_again(run):
    result, shown = await run(Reply(CALL, pieces=30), "Yes.")
    assert (result.text, shown) == ("Yes.", "Yes.")


@pytest.mark.parametrize("api", ["chat"])
async def test_a_server_that_never_parses_calls_is_named_as_the_cause(run):
    result, shown = await run(*[CALL] * 10)
    assert (result.status, shown) == ("failed", "")
    assert "parse tool calls" in result.reason
