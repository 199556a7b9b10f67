"""What someone who is signed in reads of other people's turns, in a channel that they share."""

import pytest

from trunkline.agents.log import entries as e
from trunkline.agents.messages import AssistantMessage, ToolCall
from trunkline.bot.services.sessions import SUMMARIES, Summary, errand_number
from trunkline.bot.store.writes import Append

IN_CHAT = {"question", "answer"}
BEHIND_IT = {"quoted", "reasoning", "result", "errand", "report", "summary"}
PERSONAL = {"mail", "command", "output", "private"}


def turn(person, text, answer, *between, **more):
    return [
        e.Created(),
        e.Prompted(text=text, person=person, agent="assistant", **more),
        *between,
        e.Responded(message=AssistantMessage(answer), model="acme/large"),
        e.TurnEnded(status="completed"),
    ]


def logs(session, person, channel):
    calls = tuple(ToolCall(name, name, "{}") for name in ("look", "mail_read", "task"))
    work = [
        e.Responded(message=AssistantMessage("", calls, "said-reasoning"), model="acme/large"),
        e.ToolFinished(call="3.0", tool="look", text="said-result"),
        e.ToolStarted(call="3.1", tool="mail_read", arguments="{}"),
        e.ToolFinished(call="3.1", tool="mail_read", text="said-mail"),
        e.TaskStarted(call="3.2", child=1, agent="explore"),
        e.ToolFinished(call="3.2", tool="task", text="said-report"),
    ]
    more = {"context": "said-quoted", "where": e.Where(cwd="/", channel=channel)}
    return {
        session: [
            *turn(person, "said-question", "said-answer", *work, **more),
            e.Compacted(summary="said-summary", kept=(), freed_tokens=1, children=1, background=()),
            e.ShellRan(person="cli:root", command="said-command", cwd="/"),
            e.ShellRan(person="cli:root", command="", cwd="/", status=0, text="said-output"),
        ],
        f"{session}/1": turn(person, "said-errand", "said-report"),
        f"{session}/{errand_number(1)}": turn(person, "said-private", "said-private"),
    }


@pytest.mark.parametrize(
    ("asker", "viewer", "reads"),
    [
        ("admin", "member", IN_CHAT),
        ("admin", "owner", IN_CHAT | BEHIND_IT),
        ("member", "member", IN_CHAT | BEHIND_IT - {"summary"} | {"mail", "private"}),
    ],
)
async def test_each_reads_what_is_theirs_to_read(slack, reader, asker, viewer, reads):
    channel = slack.channel.channel
    stored = logs(f"slack:{channel}:t:1.0@1", slack.id(getattr(slack, asker)), channel)
    writes = [Append(id, e.ENTRY.encode(each)) for id in stored for each in stored[id]]
    await reader.store([*writes, *(SUMMARIES.put(id, Summary()) for id in stored)])
    mail = {"url": f"{reader.client.base_url}/mail", "oauth": "person"}
    await reader.start(mcp={"mail": mail}, store={"secret_key": "0123456789abcdef" * 4})
    browser = await reader.sign_in(slack, getattr(slack, viewer))
    shown = "".join([(await browser.page("/session", id=id)).text for id in stored])
    assert {each for each in IN_CHAT | BEHIND_IT | PERSONAL if f"said-{each}" in shown} == reads


@pytest.mark.parametrize(("type", "is_shown"), [("approval", True), ("action", False)])
async def test_a_waiting_calls_arguments_are_read_only_if_its_card_has_them(
    slack, reader, type, is_shown
):
    id, person = f"slack:{slack.channel.channel}:t:1.0@1", slack.id(slack.admin)
    made = {"tool": "mail_read", "arguments": '{"from": "my-doctor"}'}
    ask = e.Ask(id="a1", type=type, session=id, call="3.0", agent="", cwd="", person=person, **made)
    calls = (ToolCall("c1", *made.values()),)
    entries = [
        *turn(person, "Any mail?", "")[:2],
        e.Responded(message=AssistantMessage("", calls), model="acme/large"),
        e.Asked(call="3.0", asks=(ask,)),
        e.TurnEnded(status="suspended"),
    ]
    writes = [Append(id, e.ENTRY.encode(each)) for each in entries]
    await reader.store([*writes, SUMMARIES.put(id, Summary())])
    await reader.start()
    page = await (await reader.sign_in(slack, slack.member)).page("/session", id=id)
    assert ("my-doctor" in page.text) == is_shown


async def test_a_session_out_of_sight_reads_as_one_that_does_not_exist(slack, reader):
    await reader.start()
    chat = slack.direct(slack.admin)
    await slack.ask(slack.admin, chat, "Hello", "Hello")
    browser = await reader.sign_in(slack, slack.member)
    id, answers = f"slack:{chat.channel}:u:{slack.admin.id}@", set()
    for path in ("/session", "/open"):
        for number in "12":
            response = await browser.client.get(path, params={"id": id + number, "entry": 2})
            answers.add((response.status_code, response.text.replace(id + number, "")))
    assert [status for status, _ in answers] == [404]
