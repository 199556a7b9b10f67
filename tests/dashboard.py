"""Reads the dashboard over HTTP, and makes what its tests share."""

import asyncio
import re
import time
from decimal import Decimal

import httpx
from bs4 import BeautifulSoup

from trunkline.agents.messages import Usage
from trunkline.bot.services.budgets import ledger
from trunkline.bot.store.sqlite.store import SqliteStore

TOKEN = "the-read-only-token"
PAGES = ["/", "/sessions", "/sessions?all=1", "/bindings", "/waiting", "/audit"]
PLUGIN = '''
    from trunkline.agents import tool

    @tool
    async def look(at: str):
        """Look."""
        return f"seen-{at}"

    @tool(ask=True)
    async def restart(host: str):
        """Restart a host."""
        return "restarted"
'''


class Reader:
    def __init__(self, rig, client):
        self.rig = rig
        self.client = client
        self.others = []

    async def sign_in(self, team, person, chat=None):
        """Give a reader whose browser has used this person's `/dashboard` link."""
        browser = self.browser()
        response = await browser.client.post(await link_for(team, person, chat))
        assert response.status_code == 303, response.text
        return browser

    def browser(self):
        """Give a reader with no token and no cookie."""
        client = httpx.AsyncClient(base_url=self.client.base_url, verify=False, timeout=20)
        self.others.append(client)
        return Reader(self.rig, client)

    async def form(self, path, button, **query):
        """Wait for a button, and give what its form would send."""
        await self.once(path, "form.action button", button, **query)
        forms = (await self.page(path, **query)).select("form.action")
        form = next(each for each in forms if button in each.button.text)
        return {each["name"]: each.get("value", "") for each in form.select("input")}

    async def send(self, form, **typed):
        """Send a form, and give the text of the page that says how it came out."""
        response = await self.client.post("/act", data=form | typed, follow_redirects=True)
        async with asyncio.timeout(20):
            while "Not answered yet" in response.text:
                await asyncio.sleep(0.03)
                response = await self.client.get(response.url)
        return texts(BeautifulSoup(response.text, "html.parser"), "main")[0]

    async def press(self, path, button, **query):
        return await self.send(await self.form(path, button, **query))

    async def start(self, **tables):
        await self.rig.start(**tables)
        self.client.headers["Authorization"] = f"Bearer {TOKEN}"

    async def page(self, path, **query):
        response = await self.client.get(path, params=query or None)
        assert response.status_code == 200, response.text
        return BeautifulSoup(response.text, "html.parser")

    async def once(self, path, selector, text="", **query):
        """Wait until the page has this text in such an element."""
        async with asyncio.timeout(20):
            while True:
                if text in " ".join(texts(await self.page(path, **query), selector)):
                    return
                await asyncio.sleep(0.03)

    async def walk(self, path, selector, rel="next"):
        """What each page shows, from this one to the last."""
        pages = []
        while path:
            page = await self.page(path)
            pages.append(texts(page, selector))
            path = (link := page.select_one(f"a[rel={rel}]")) and link["href"][1:]
        return pages

    async def everything(self):
        links = (await self.page("/sessions?all=1")).select("td a")
        paths = [*PAGES, *(link["href"][1:] for link in links)]
        return "".join([(await self.client.get(path)).raise_for_status().text for path in paths])

    async def store(self, writes):
        self.rig.configure(store={"url": f"sqlite:///{self.rig.folder}/store.db"})
        async with SqliteStore(self.rig.folder / "store.db") as store:
            await store.commit(writes)


async def link_for(team, person, chat=None):
    sent = await team.ask(person, chat or team.direct(person), "!dashboard", "Open the dashboard")
    return re.search(r"http\S+?key=[0-9a-f]+", sent.text)[0]


def texts(page, selector):
    return [" ".join(each.get_text(" ").split()) for each in page.select(selector)]


def spent(dollars, days_ago=0, **names):
    names = {"person": "slack:U9", "channel": "slack:C9", "model": "acme/old", **names}
    usage = Usage(10, 5, cost=None if dollars is None else Decimal(dollars))
    at = time.time() - days_ago * 86400
    call = ledger.Call(at=at, session="gone@1", agent="a", purpose="step", usage=usage, **names)
    return ledger.StoredReservation(key="none", call=call, accounts=(), lease=(0, 0)).settle(
        usage, estimated=False
    )


def markup(field):
    """It leaves an attribute or a title, and makes an element that the pages have no use for."""
    return f"""{field}"'></title><u onclick=x>{{{{7*7}}}}"""
