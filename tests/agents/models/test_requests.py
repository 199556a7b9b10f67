"""Any history and any schema give a request that each wire accepts."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from trunkline.agents.messages import AssistantMessage, Media, ToolCall, ToolResult, UserMessage
from trunkline.agents.models.catalog import Catalog
from trunkline.agents.models.errors import StaleThinking
from trunkline.agents.models.protocol import Request, ToolSpec
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.bot.testing.model import Call, Reply, ScriptedModel

APIS = ("chat", "responses", "messages")
MODELS = [f"{api}/{name}" for api in APIS for name in ("eyes", "blind")]
HI = UserMessage("hi")
TOOLS = (ToolSpec("lookup", "", {}), ToolSpec("mcp.search", "", {}))


@pytest.fixture(scope="module")
def ask():
    """Asks a model, and returns what the server was asked and the answer."""
    server, stack = ScriptedModel(), AsyncExitStack()

    def ask(model, messages, reply="ok", **more):
        server.default = lambda asked: reply
        request = Request(system=" ", messages=messages, max_output=1, blobs={"a": b"1"}, **more)
        response = runner.run(catalog.get(model).respond(request, lambda delta: None))
        return server.requests.pop(), response.message

    with asyncio.Runner() as runner:
        runner.run(stack.enter_async_context(server))
        providers = {api: ProviderSettings(**server.settings(api)) for api in APIS}
        catalog = Catalog(providers, {f"{api}/eyes": ModelSettings(vision=True) for api in APIS})
        runner.run(stack.enter_async_context(catalog))
        yield ask
        runner.run(stack.aclose())


texts = st.sampled_from(["", " \n", "\ud83d", "\x00", "words"]) | st.text(max_size=4)
ids = st.sampled_from(["", "a", "call00001", "call00002", "functions.f:0", "x" * 99, "\udc00"])
names = st.sampled_from(["lookup", "mcp.search", "gone", "", "é" * 70, "\ud800"])
arguments = st.sampled_from(
    ["", "{}", '{"a": 1}', '{"a', "[]", '{"a": NaN}', '{"a": "\\ud800"}', '{"a": "\ud800"}']
) | st.sampled_from(['{"a": 1e999}', '{"a":' * 300 + "1" + "}" * 300])
kinds = st.sampled_from(["image/png", "application/pdf", "text/html"])
media = st.lists(st.builds(Media, texts, kinds, st.sampled_from("ab")), max_size=2).map(tuple)
users = st.builds(UserMessage, texts, media)
calls = st.lists(st.builds(ToolCall, ids, names, arguments), max_size=3).map(tuple)


@st.composite
def steps(draw):
    """A few messages after which a request may be made."""
    if draw(st.booleans()):
        return [draw(users)]
    answer = AssistantMessage(draw(texts), draw(calls))
    results = [
        ToolResult(call.id, draw(texts), draw(st.booleans()), draw(media)) for call in answer.calls
    ]
    return [answer, *(results or [draw(users)])]


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def assert_extends(earlier, later):
    before, after = unmarked(earlier.body), unmarked(later.body)
    key = "input" if "input" in before else "messages"
    assert {**after, key: after[key][: len(before[key])]} == before


@settings(max_examples=80)
@given(st.lists(steps(), min_size=1, max_size=4), st.sampled_from([(), TOOLS]), st.booleans())
def test_a_longer_history_is_accepted_and_extends_the_request_before(ask, history, tools, vision):
    for api in APIS:
        model = f"{api}/{'eyes' if vision else 'blind'}"
        shorter = [message for step in history[:-1] or history for message in step]
        earlier, _ = ask(model, shorter, tools=tools)
        later, _ = ask(model, shorter + history[-1], tools=tools)
        assert_extends(earlier, later)
        assert len(later.messages) > len(earlier.messages)


any_message = users | st.builds(AssistantMessage, texts, calls) | st.builds(ToolResult, ids, texts)


@settings(max_examples=30)
@given(st.lists(any_message, max_size=5))
def test_calls_and_results_are_paired_even_in_a_damaged_history(ask, history):
    made = sum(len(m.calls) for m in history if isinstance(m, AssistantMessage))
    for api in APIS:
        asked, _ = ask(f"{api}/eyes", [*history, HI], tools=TOOLS)
        assert sum(said.role == "tool" for said in asked.messages) == made


scripted_calls = st.builds(Call, names, arguments, id=st.sampled_from([None, "", "a", "call00001"]))
replies = st.builds(
    Reply,
    texts,
    st.lists(scripted_calls, max_size=2),
    thinking=st.sampled_from(["", "Hm."]),
    cut_off=st.sampled_from([False, False, False, True]),
)


def carry_on(answer):
    return [answer, *([ToolResult(call.id, "result") for call in answer.calls] or [HI])]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(MODELS), replies), min_size=2, max_size=6))
def test_a_conversation_can_change_model_at_every_step(ask, turns):
    history, last = [HI], {}
    for model, reply in turns:
        asked, answer = ask(model, history, reply, tools=TOOLS)
        assert_extends(last.get(model, asked), asked)
        last[model] = asked
        history += carry_on(answer)


@settings(max_examples=25)
@given(st.sampled_from(MODELS), st.lists(st.tuples(replies, st.integers(0, 2)), max_size=5))
def test_when_the_tools_change_dropping_raw_answers_is_enough(ask, model, turns):
    history = [HI]
    for reply, listed in turns:
        try:
            asked, answer = ask(model, history, reply, tools=TOOLS[:listed])
        except StaleThinking:
            history = [replace(m, raw=None) if hasattr(m, "raw") else m for m in history]
            asked, answer = ask(model, history, reply, tools=TOOLS[:listed])
        assert len(asked.tools) == listed
        history += carry_on(answer)


junk = st.sampled_from([None, True, False, -1, 2.5, float("inf"), "", "\ud800", [], {}, ["a", "a"]])
types = st.sampled_from(["object", "array", "string", "int", ["object", "null"], ["array"]])
references = st.sampled_from(["#", "#/$defs/a", "#/properties/a", "#/anyOf/0", "#/no", "a.json"])
leaves = st.dictionaries(
    st.sampled_from(["required", "enum", "minimum", "exclusiveMinimum", "maxLength", "pattern"])
    | st.sampled_from(["description", "default", "items", "properties", "anyOf", "type", "$ref"]),
    junk,
    max_size=3,
)


def schemas_around(inner):
    named = st.dictionaries(st.sampled_from(["a", "type", "$top", "a b", "\ud800"]), inner)
    parts = {"type": types, "properties": named, "$defs": named, "$ref": references}
    parts |= dict.fromkeys(("anyOf", "oneOf", "allOf"), st.lists(inner, max_size=2))
    parts |= dict.fromkeys(("items", "additionalProperties"), inner | junk)
    some = st.lists(st.sampled_from(sorted(parts)), min_size=1, max_size=4)
    drawn = some.flatmap(lambda keys: st.fixed_dictionaries({key: parts[key] for key in keys}))
    return st.builds(lambda leaf, part: leaf | part, leaves, drawn)


@settings(max_examples=100)
@given(st.recursive(leaves | types.map(lambda kind: {"type": kind}), schemas_around, max_leaves=6))
@example({"$schema": "http://json-schema.org/draft-04/schema#", "required": True})
@example({"properties": {"pair": {"type": "array", "items": [{"type": "string"}]}}})
def test_any_schema_is_accepted_for_a_tool_and_for_the_answer(ask, schema):
    for api in APIS:
        asked, _ = ask(f"{api}/eyes", [HI], tools=[ToolSpec("t", "", schema)], schema=schema)
        assert asked.tools == ["t"]


def test_references_that_multiply_are_cut_short(ask):
    def level(n):
        return {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"}}

    schema = {**level(0), "$defs": {str(n): level(n) for n in range(40)}}
    asked, _ = ask("chat/eyes", [HI], tools=[ToolSpec("t", "", schema)])
    assert len(str(asked.body)) < 100_000


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    street: str | None = Field(description="Where it is.")


class Tree(BaseModel):
    children: list["Tree"] = []


@pytest.mark.parametrize("api", APIS)
def test_a_pydantic_schema_keeps_its_meaning(ask, api):
    schema = Home.model_json_schema()
    asked, _ = ask(f"{api}/eyes", [HI], tools=[ToolSpec("t", "", schema)], schema=schema)
    tool = asked.body["tools"][0]
    for sent in (
        asked.schema,
        tool.get("input_schema") or tool.get("function", tool)["parameters"],
    ):
        fits = Draft202012Validator(sent).is_valid
        assert fits({"pets": [{"kind": "cat", "lives": 9}, {"kind": "dog"}], "street": None})
        assert not fits({"pets": [{"kind": "cat"}], "street": None})
        assert not fits({"pets": []})
        assert sent["properties"]["street"]["description"] == "Where it is."


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "schema",
    [
        Tree.model_json_schema(),
        {"type": "array", "items": {"type": "string"}},
        {"type": "object", "additionalProperties": {"type": "integer"}},
    ],
)
def test_a_shape_that_cannot_be_enforced_is_asked_for_in_words(ask, api, schema):
    asked, _ = ask(f"{api}/eyes", [HI], schema=schema)
    assert asked.schema is None
    assert '"type":' in asked.system


def test_a_tool_whose_schema_changes_is_sent_anew(ask):
    for word in ("before", "after"):
        asked, _ = ask("chat/eyes", [HI], tools=[ToolSpec("t", "", {"properties": {word: {}}})])
        assert word in str(asked.body["tools"])
