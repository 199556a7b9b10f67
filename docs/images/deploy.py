"""Makes deploy.png: examples/handlers/deploy.py serves the loopback Slack, and is killed midway.

uv run docs/images/deploy.py    # it takes the workflow's ten minutes

The picture has what was typed and pressed, and each line that the bot posted or edited in. Only the
model's answer is scripted. A mention is drawn as a name, as a chat's client would.
"""

import asyncio
import re
import shutil
import sys
import tempfile
import time
from html import escape
from pathlib import Path

import tomli_w
from playwright.async_api import async_playwright

from trunkline.bot.testing import LoopbackSlack, ScriptedModel

EXAMPLE = Path(__file__).parents[2] / "examples" / "handlers" / "deploy.py"
STYLE = """
body { margin: 0; background: #fff; color: #1f2328; font: 14px/1.45 system-ui, sans-serif }
table { width: 820px; padding: 10px 16px; border: 1px solid #d1d9e0; border-radius: 8px }
td { padding: 4px 6px; vertical-align: baseline; white-space: pre-line }
td:nth-child(1) { width: 40px; color: #59636e; font-size: 13px }
td:nth-child(2) { width: 80px; font-weight: 600 }
.bot td:nth-child(2) { color: #0b6b62 }
.bot td:nth-child(3) { background: #eef6f5; border-radius: 6px; padding: 5px 10px }
.crash td:nth-child(3) { color: #b42318; font-weight: 600 }
small { color: #59636e }
kbd { display: inline-block; padding: 0 10px; background: #fff; font: inherit;
      border: 1px solid #8c959f; border-radius: 5px }
"""


class Story:
    """Collects the picture's rows, as HTML."""

    def __init__(self, slack, people):
        self.slack, self.rows, self.drawn = slack, [], {}
        self.names = {person.id: person.name for person in people}

    def add(self, who, html, kind=""):
        cells = "".join(f"<td>{each}</td>" for each in (time.strftime("%H:%M"), who, html))
        self.rows.append(f'<tr class="{kind}">{cells}</tr>')

    async def wait_for(self, text, timeout=60):
        """Wait until the bot shows this, and add every line that is new since the last time."""
        found = await self.slack.shown(text, timeout=timeout)
        for post in self.slack.posted:
            named = re.sub(r"(?<=@)U\d+", lambda id: self.names[id[0]], post.text)
            lines, before = [*filter(None, named.splitlines())], self.drawn.get(post.id, [])
            self.drawn[post.id] = lines
            if html := escape("\n".join(line for line in lines if line not in before)):
                buttons = " ".join(f"<kbd>{escape(label)}</kbd>" for label in post.buttons)
                more = " <small>(card edited)</small>" if before else buttons and f"\n{buttons}"
                if post.private_to:
                    more += f" <small>(only for {self.names[post.private_to]})</small>"
                self.add("bot", html + more, "bot")
        return found

    async def approve(self, person, card):
        await self.slack.click(person, card, "Approve")
        self.add(person.name, "presses <kbd>Approve</kbd>")


async def record(folder):
    async with LoopbackSlack() as slack, ScriptedModel() as model:
        developer, first, second = people = [*map(slack.person, ("developer", "sre-1", "sre-2"))]
        channel, story = slack.channel(name="ops"), Story(slack, people)
        config = {
            "bot": {"model": "scripted/model", "data_dir": "data"},
            "providers": {"scripted": model.settings()},
            "adapters": {"slack": slack.settings()},
            "groups": {"sre": [f"slack:{first.id}", f"slack:{second.id}"]},
        }
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        program = shutil.copy(EXAMPLE, folder)
        model.script("Yes, api has been healthy since the roll-out.")

        bot = await asyncio.create_subprocess_exec(sys.executable, program)
        try:
            await slack.connected()
            await slack.command(developer, channel, "/deploy api")
            story.add(developer.name, "/deploy api")
            card = await story.wait_for("Deploy api?")
            await story.approve(first, card)
            await story.wait_for(first.name)

            bot.kill()
            await bot.wait()
            story.add("", "The bot is killed with SIGKILL, and started again.", "crash")
            bot = await asyncio.create_subprocess_exec(sys.executable, program)
            await slack.connected()

            await story.approve(second, card)
            await slack.shown("Approved by")
            await story.wait_for("api is out.")
            await story.wait_for("has been healthy", timeout=660)
        finally:
            bot.terminate()
            await bot.wait()
    return story.rows


async def draw(rows):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(device_scale_factor=2)
        await page.set_content(f"<style>{STYLE}</style><table>{''.join(rows)}</table>")
        await page.locator("table").screenshot(path=Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(draw(asyncio.run(record(Path(scratch)))))
