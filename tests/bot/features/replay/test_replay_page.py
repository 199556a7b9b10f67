"""The page of a replay, in a real Chromium."""

import pytest
from dashboard import markup

from trunkline.bot.testing import Call, Failure, Reply

WORST_CONTRAST = """() => {
  const light = colour => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map(n => n / 255)
      .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return Math.min(...[...document.querySelectorAll("main *")].map(each => {
    const behind = getComputedStyle(each.closest(".sides > div, body")).backgroundColor;
    const ratio = light(getComputedStyle(each).color) / light(behind);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
async def test_texts_stay_text_and_fit_a_phone(rig, model, replay, page, scheme):
    model.script(markup("before"), "Two.", "Three.")
    for prompt in (markup("prompt"), "two", "three"):
        await rig.cli("run", prompt)
    after = f"{markup('after')} <script>alert(1)</script> \x1b[31m {model.key} {'W' * 300}"
    call = Call(markup("tool"), {"at": markup("argument"), "key": model.key})
    model.script(after, Reply(calls=[call]), Failure(400))
    done = await rig.cli("replay", "--max-cost", "1", "--html", "page.html")
    file, fetched = rig.folder / "page.html", []
    page.on("request", lambda request: fetched.append(request.url))

    await page.emulate_media(color_scheme=scheme)
    await page.goto(file.as_uri())

    text = await page.inner_text("body")
    for field in ("prompt", "before", "after", "tool"):
        assert markup(field) in text
    assert "1 made the same calls, 1 diverged and 1 failed" in text
    for shown in (text, done.out + done.err):
        assert model.key not in shown
        assert "\x1b" not in shown
    assert await page.locator("u, script, [onclick]").count() == 0
    assert (fetched, file.stat().st_mode & 0o077) == ([file.as_uri()], 0)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    assert await page.evaluate(WORST_CONTRAST) >= 4.5
    await page.set_viewport_size({"width": 1200, "height": 800})
    left, right = [await page.locator(it).first.bounding_box() for it in (".before", ".after")]
    assert left["y"] == right["y"]
