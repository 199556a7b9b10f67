"""Each page in Chromium, as someone meets it on a phone, by keyboard, or with poor sight."""

import pytest
from dashboard import TOKEN
from playwright.async_api import expect

from trunkline.bot.testing import Call, Failure, Fault, Reply

EVERY_PAGE = ["/", "/sessions", "/bindings", "/waiting", "/audit", "/session?id=none@9"]
WIDE = f"| {' | '.join(['column'] * 20)} |\n{'|-' * 20}|\n| {' | '.join(['value'] * 20)} |"

FAINT_TEXTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const [colour, opacity] of [["white", 1], ...layers]) {
      [canvas.fillStyle, canvas.globalAlpha] = [colour, opacity];
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((each) => each / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const faint = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const texts = [...document.querySelectorAll("input:not([type=hidden]), select")]
    .flatMap((field) => [[field, field.name], [field, field.placeholder ?? "", "::placeholder"]]);
  while (walker.nextNode()) texts.push([walker.currentNode.parentElement, walker.currentNode.data]);
  for (const [element, text, pseudo] of texts) {
    if (!text.trim() || !element.checkVisibility()) continue;
    const chain = [];
    for (let at = element; at; at = at.parentElement) chain.unshift(getComputedStyle(at));
    let opacity = 1;
    const behind = chain.map((style) => [style.backgroundColor, (opacity *= style.opacity)]);
    const style = getComputedStyle(element, pseudo);
    const ink = element instanceof SVGElement ? style.fill : style.color;
    const pair = [luminance(behind), luminance([...behind, [ink, opacity]])];
    const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    const isLarge = parseFloat(style.fontSize) >= (style.fontWeight >= 700 ? 18.67 : 24);
    if (ratio < (isLarge ? 3 : 4.5)) faint.push(`${text.trim()}: ${ratio.toFixed(2)}`);
  }
  return faint;
}"""
ONLY_IN_TOOLTIPS = """() => {
  const words = (text) => text.toLowerCase().match(/[\\p{L}\\p{N}]+/gu) ?? [];
  const visible = new Set(words(document.body.innerText));
  return [...document.body.querySelectorAll("[title], svg title")]
    .map((each) => each.getAttribute("title") ?? each.textContent)
    .filter((tip) => !words(tip).every((word) => visible.has(word)));
}"""
UNFOLD = "document.querySelectorAll('details').forEach((each) => { each.open = true })"


@pytest.fixture
async def session(slack, model, reader, page):
    """The address of a session that has a step of each colour."""
    await reader.start(adapters={"slack": {"stream": False}})
    thread, who = await slack.thread(), slack.member
    model.script(
        Reply(f"> `Looking`\n\n{WIDE}", [Call("look", {"at": "db"}), Call("no")], thinking="Hm."),
        Reply(calls=[Call("restart", {"host": "db1"})]),
        "Restarted.",
        Reply("`Wrong`", [Call("look", {"at": "db"}), Call("no")]),
        Failure(400),
        Reply(calls=[Call("restart", {"host": "db2"})]),
    )
    card = await slack.ask(who, thread, "Mend it", "wants to run")
    await slack.after(slack.server.click(slack.admin, card, "Approve"), "Restarted.")
    await slack.ask(who, thread, "Again", "refused")
    await slack.ask(who, thread, "/undo", "not undone")
    await slack.ask(slack.owner, thread, "/agent plan --channel", "plan")
    await slack.ask(slack.owner, thread, "/agent assistant --thread", "assistant")
    await slack.ask(who, thread, "And db2", "db2")
    slack.server.fail("send", Fault("forbidden"))
    await slack.tell(who, thread, "Lost")
    path = f"/session?id=slack:{thread.channel}:t:{thread.thread}"
    await reader.once(path, ".note", "not delivered")
    await page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    return path, thread


async def visit(page, reader, path):
    await page.goto(str(reader.client.base_url.join(path)))
    await page.evaluate(UNFOLD)


async def test_every_text_meets_wcag_aa_and_no_page_scrolls_sideways(reader, page, session):
    for path in [*EVERY_PAGE, session[0], "/?signed-out"]:
        if "signed-out" in path:
            await page.set_extra_http_headers({})
        await visit(page, reader, path)
        for width in (1240, 360):
            await page.set_viewport_size({"width": width, "height": 700})
            assert await page.evaluate("document.documentElement.scrollWidth") == width, path
            for scheme in ("light", "dark"):
                await page.emulate_media(color_scheme=scheme)
                assert await page.evaluate(FAINT_TEXTS) == [], (path, width, scheme)
    await page.evaluate("document.querySelector('h1').style.opacity = 0.2")
    assert len(await page.evaluate(FAINT_TEXTS)) == 1


async def test_nothing_is_only_a_tooltip(reader, page, session):
    for path in [*EVERY_PAGE, session[0]]:
        await visit(page, reader, path)
        assert await page.evaluate(ONLY_IN_TOOLTIPS) == [], path
    await page.evaluate("document.querySelector('h1').title = 'unseen'")
    assert await page.evaluate(ONLY_IN_TOOLTIPS) == ["unseen"]


async def test_a_refresh_leaves_the_reader_where_they_were(slack, reader, page, session):
    path, thread = session
    await visit(page, reader, path)
    table = page.locator(".prose table")
    await table.focus()
    await table.evaluate("(table) => { table.scrollLeft = 200 }")
    await page.evaluate("getSelection().selectAllChildren(document.querySelector('.plain'))")
    scrolled = await page.evaluate("scrollY")

    await slack.tell(slack.member, thread, "Something new")
    await expect(page.locator(".answer", has_text="Something new")).to_have_count(1)
    await expect(table).to_be_focused()
    assert await table.evaluate("(table) => table.scrollLeft") == 200
    assert await page.evaluate("getSelection().toString()") == "Mend it"
    assert await page.evaluate("scrollY") == scrolled
    assert await page.locator("details:not([open])").count() == 0


async def test_a_refresh_keeps_what_is_typed_and_swaps_no_button(slack, reader, page):
    """The real script, on a list of requests that the test changes."""
    await reader.start()
    requests, fetches, posted = ["a", "b", "c"], [], []

    async def serve(route):
        if route.request.method == "POST":
            posted.append(route.request.post_data)
            return await route.fulfill(status=204)
        fetches.append(1)
        forms = "".join(
            f"<li><form method=post><input type=hidden name=press value={len(fetches)}>"
            f"<input type=hidden name=id value={id}><input name=why><button>Deny</button></form>"
            for id in requests
        )
        head = '<!doctype html><script src="/static/live.js" defer></script>'
        body = f"{head}<main data-every=0.05><ul>{forms}"
        return await route.fulfill(content_type="text/html", body=body)

    async def refreshed():
        for _ in range(3):
            await page.wait_for_event("response")

    await page.route("**/list", serve)
    await visit(page, reader, "/list")
    form = page.locator("form:has([name=id][value=b])")
    await form.locator("[name=why]").press_sequentially("not now")
    for requests[:] in (["b", "c"], ["c", "d", "b"], ["b", "c"]):
        await refreshed()
        assert (
            await page.locator("[name=id]").evaluate_all("(all) => all.map((it) => it.value)")
            == requests
        )
        await expect(form.locator("[name=why]")).to_be_focused()
        await expect(form.locator("[name=why]")).to_have_value("not now")

    await form.locator("button").hover()
    await page.wait_for_timeout(1000)
    requests.remove("b")
    await refreshed()
    async with page.expect_request(lambda request: request.method == "POST"):
        await page.mouse.down()
        await page.mouse.up()
    await page.mouse.move(0, 500)
    await expect(form).to_have_count(0)
    assert [each.partition("&")[2] for each in posted] == ["id=b&why=not+now"]

    # A finger has no hover. This one lands just as the button moves.
    tap = """() => new Promise((done) => new MutationObserver(() => done(
      document.querySelector("button").dispatchEvent(
        new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1 }))
    )).observe(document.querySelector("ul"), { childList: true }))"""
    await page.evaluate(f"() => {{ window.tapped = ({tap})() }}")
    requests.insert(0, "e")
    assert await page.evaluate("tapped") is False
