"""The dashboard in a real Chromium."""

import asyncio
import socket
from urllib.parse import urlencode

import httpx
from dashboard import TOKEN, markup
from playwright.async_api import expect

from trunkline.adapters.messages import Upload
from trunkline.bot.testing import Call, Failure, Fault, Reply

PLUGIN = '''
    from trunkline.agents import tool

    @tool
    async def look(at: str):
        """Look."""
        return at.replace("argument", "result")

    @tool(ask=True)
    async def restart(host: str):
        """Restart a host."""
'''
MARKDOWN = (
    "![picture](/static/picture) [link](javascript:alert(1)) <javascript:alert(1)>\n\n"
    f'| a | b |\n|--:|:-:|\n| 1 | 2 |\n\n```card"><u>\n{"W" * 300}\n```\n\n{"W" * 300}'
)


async def fill_every_field(rig, team, model, thread, url):
    person = team.server.person(markup("name"))
    model.script(
        Reply(
            f"{markup('answer')}\n\n{MARKDOWN}",
            [
                Call("look", {"at": markup("argument")}),
                Call("look", {markup("key"): 1}),
                Call("look", markup("broken")),
                Call(markup("tool")),
            ],
            thinking=markup("reasoning"),
        ),
        Reply(calls=[Call("task", {"agent": "explore", "prompt": markup("task")})]),
        markup("report"),
        Reply(calls=[Call("question", {"question": "Which?"})]),
        Failure(400),
        Reply(calls=[Call("restart", {"host": markup("approval")})]),
        Reply(calls=[Call("question", {"question": markup("ask"), "options": [markup("option")]})]),
        markup("undelivered"),
    )
    picture = Upload(markup("file").replace("/", ""), b"text")
    await team.ask(person, thread, markup("title"), "Which?", files=[picture])
    await team.ask(person, thread, markup("decision"), "refused")
    await team.ask(person, team.channel, "Restart it", "wants to run")
    await team.ask(person, team.channel, "Ask me", "Question")
    team.server.fail("send", forbidden := Fault("forbidden"))
    await team.tell(person, team.channel, "Say it")
    await forbidden.reached.wait()

    folder = rig.folder / "workspace" / markup("cwd").replace("/", "").replace(" ", "")
    folder.mkdir(parents=True)
    await team.ask(team.owner, thread, f"/cwd {folder} --channel", "Set the")
    unlisted = "acme/<u>model"
    await team.ask(team.owner, await team.thread(), f"/model {unlisted} --thread", "model")
    async with httpx.AsyncClient(
        verify=False, headers={"Authorization": f"Bearer {TOKEN}"}
    ) as http:
        await team.after(http.post(f"{url}/hooks/ci", json={"text": markup("payload")}), "Seen.")


async def test_an_owner_signs_in_reads_markup_as_text_and_watches_a_turn(rig, slack, model, page):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    rig.write("ops.py", PLUGIN)
    await rig.start(
        bot={"plugins": ["ops.py"]},
        http={"listen": url.removeprefix("http://"), "token": TOKEN},
        hooks={"ci": {"to": f"slack:{slack.other_channel.channel}", "secret": TOKEN}},
    )
    model.default = lambda _: "Seen."
    thread = await slack.thread()
    session = f"slack:{thread.channel}:t:{thread.thread}"
    await fill_every_field(rig, slack, model, thread, url)

    fetched, complaints = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda line: "status of 40" in line.text or complaints.append(line.text))
    await page.goto(f"{url}/sessions")
    await page.fill("#token", TOKEN)
    await page.press("#token", "Enter")
    hooked = await page.get_attribute(f"td a[href*='{slack.other_channel.channel}']", "href")
    assert await page.evaluate("document.cookie") == ""

    told = "title name answer reasoning argument result key broken tool task report decision"
    for path, shown in {
        "": [],
        "sessions?all=1": [markup("title")],
        f"sessions?{urlencode({'q': markup('search')})}": [],
        f"session?{urlencode({'id': markup('id') + '@'})}": ["<u onclick"],
        hooked[2:]: ["payload", "<u onclick"],
        "bindings": ["<uonclick=x>"],
        "waiting": list(map(markup, ["name", "approval", "ask", "option", "undelivered"])),
        "audit": ["<uonclick=x>"],
        f"session?id={session}": [*map(markup, told.split()), "[link](javascript:alert(1))"],
    }.items():
        await page.goto(f"{url}/{path}")
        text = await page.text_content("main")
        assert [each for each in shown if each not in text] == [], path
        assert await page.locator("u, img, [onclick], [style], .prose a").count() == 0, path
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, path

    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(background) != light

    tool = page.locator(".tool").first
    await tool.locator("summary").click()
    release = asyncio.Event()
    model.script(Reply(f"{markup('draft')} and so on {'.' * 60} The end.", hold=release, pieces=2))
    await slack.tell(slack.member, thread, "Go on")
    await expect(page.locator(".draft")).to_contain_text(markup("draft"))
    await slack.tell(slack.member, thread, markup("queued"))
    await expect(page.locator(".queued-work")).to_contain_text(markup("queued"))
    assert await page.locator("u").count() == 0
    release.set()
    await expect(page.locator(".answer:not(.draft)", has_text="The end.")).to_have_count(1)
    await expect(page.locator(".draft")).to_have_count(0)
    await expect(tool.locator("pre")).to_be_visible()  # what was unfolded has stayed so
    assert complaints == []
    assert [each for each in fetched if not each.startswith(url) or TOKEN in each] == []

    await page.click("text=Sign out")
    await expect(page.locator("#token")).to_be_visible()
