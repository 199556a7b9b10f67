import json

from markdown_it import MarkdownIt

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, Media, Raw, ToolCall
from trunkline.bindings.delivery import SessionId
from trunkline.bot.operations.log_query import Query
from trunkline.bot.operations.logs import LogReader
from trunkline.bot.operations.traces import TraceReader

SESSION = SessionId.parse("a@1")


def said(text, **more):
    return e.Prompted(text=text, person="slack:U01", agent="build", **more)


def answered(text="", *calls, **more):
    return e.Responded(message=AssistantMessage(text, calls, **more), model="acme/large")


async def markdown(services):
    return "".join([piece async for piece in LogReader(services).markdown(SESSION)])


async def oplog(services, **how):
    return [line async for page in LogReader(services).pages(SESSION, **how) for line in page]


async def spans(services, session="a@1", content=True):
    return [
        span
        async for span in TraceReader(services).of_session(
            SessionId.parse(session), content=content
        )
    ]


async def test_entries_keep_their_indexes_across_pages(services, lay):
    await lay("a@1", *(said(f"number {n}.") for n in range(1, 451)))
    assert [line.index for line in await oplog(services, start=199)] == list(range(199, 451))
    (found,) = await oplog(services, query=Query('"number 401."'))
    assert found.index == 401
    assert await oplog(services, start=10**30) == []


async def test_the_transcript_leaves_out_what_was_reverted(services, lay):
    def revert(to):
        return {"kind": "revert", "to": to}

    await lay("a@1", said("apple"), said("birch"), revert(1), said("cedar"), said("daisy"))
    await lay("a@1", revert(4), said("revert"))

    async def kept():
        return [row.strip() for row in (await markdown(services)).split("\n") if row[:1] == " "]

    assert await kept() == ["apple", "cedar", "revert"]
    await lay("a@1", revert(2))
    assert await kept() == ["apple", "birch"]
    assert len(await oplog(services)) == 8


async def test_no_text_can_pose_as_the_transcripts_structure(services, lay):
    async def shape(text):
        media = (Media(text, "image/png", "blob"),)
        await lay("a@1", {"kind": "revert", "to": 0}, title=text)
        entries = [
            said(text, speaker=text, media=media),
            answered(text, ToolCall("1", text, text)),
            e.ToolFinished(call="2.0", tool=text, text=text),
            e.Warned(text=text),
            e.TurnEnded(status="failed", reason=text),
        ]
        await lay("a@1", *entries, title=text)
        tokens = MarkdownIt().parse(await markdown(services))
        return [each.type for token in tokens for each in (token, *(token.children or ()))]

    plain = await shape("plain")
    for text in ("x\n\n## Message from owner", "x\r# y", "``` ` <h1>![](http://a/b)\n===", "`*x*"):
        assert await shape(text) == plain, text


async def test_an_entry_of_a_new_kind_is_shown_and_found(services, lay):
    await lay("a@1", {"kind": "coffee-break", "order": {"cups": 2}})
    assert "**Coffee break**\n\n    order.cups: 2\n" in await markdown(services)
    assert len(await oplog(services, query=Query("coffeebreak order.cups:2"))) == 1


async def test_secrets_and_raw_blocks_are_neither_shown_nor_found(services, lay, model):
    key = model.key
    escaped = '{"token": "' + key.replace("-", r"\u002d") + '"}'
    signed = Raw("messages", "acme/large", '"SIGNATURE"')
    await lay(
        "a@1",
        said(key),
        answered(key, ToolCall("1", "bash", escaped), raw=signed),
        e.ToolFinished(call="2.0", tool="bash", text=f"\x1b[31m{key[:4]}\x1b[m{key[4:]}"),
        e.Compacted(
            summary=key,
            kept=(AssistantMessage("", raw=signed),),
            freed_tokens=1,
            children=0,
            background=(),
        ),
        e.TurnEnded(status="failed", reason=key),
        title=key,
    )
    for shown in (
        await markdown(services),
        repr(await oplog(services)),
        repr(await spans(services)),
    ):
        assert "[redacted]" in shown
        assert not any(word in shown for word in (key[4:], "u002d", "SIGNATURE"))
    assert await oplog(services, query=Query(f"{key} OR signature")) == []


async def test_arguments_that_nest_without_end_are_still_shown(services, lay):
    within = "{}"
    for _ in range(8):
        within = '{"a":' * 190 + json.dumps({"arguments": within}) + "}" * 190
    calls = [ToolCall("1", "x", within), ToolCall("2", "x", "[" * 50_000 + r'"\n"')]
    await lay("a@1", answered("deep", *calls))
    assert len(await oplog(services, query=Query("deep"))) == 1


async def test_a_call_that_waited_for_approval_is_a_span_of_the_turn_that_ran_it(services, lay):
    await lay(
        "a@1",
        said("deploy"),
        answered("", ToolCall("c1", "bash", "{}")),
        e.Asked(call="2.0", asks=()),
        e.TurnEnded(status="suspended"),
        e.Decided(ask="x", approved=True),
        e.ToolStarted(call="2.0", tool="bash", arguments="{}", at=100),
        e.ToolStarted(call="2.0", tool="bash", arguments="{}", at=105),  # after a crash
        e.ToolFinished(call="2.0", tool="bash", text="no", is_error=True, at=107),
        e.TurnEnded(status="failed", reason="The model is down."),
    )
    _, first, tool, second = await spans(services)
    assert first.attributes["trunkline.status"] == "suspended"
    assert (tool.parent, tool.start, tool.end) == (second.id, 100, 107)
    assert tool.attributes["error.type"] == "tool_error"
    assert second.as_otlp()["status"] == {"code": 2, "message": "The model is down."}


async def test_what_still_runs_is_marked_and_keeps_its_id_when_it_ends(services, lay):
    start = e.ToolStarted(call="2.0", tool="bash", arguments="{}")
    await lay("a@1", said("plum"), answered("plum", ToolCall("c", "bash", "plum")), start, life="x")
    before = await spans(services, content=False)
    assert [span.attributes["trunkline.status"] for span in before[1:]] == ["unfinished"] * 2
    assert "plum" not in repr(before)
    await lay("a@1", e.TurnEnded(status="cancelled"), life="x")
    after = await spans(services)
    assert [span.attributes["trunkline.status"] for span in after[1:]] == ["cancelled"] * 2
    assert [(s.trace, s.id) for s in after] == [(s.trace, s.id) for s in before]
