"""Reads the dashboard over HTTP, and makes what its tests share."""

import asyncio
import time
from decimal import Decimal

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
