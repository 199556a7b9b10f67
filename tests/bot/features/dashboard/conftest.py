import os
import shutil

import httpx
import pytest
from dashboard import PLUGIN, TOKEN, Reader
from playwright.async_api import async_playwright, expect


@pytest.fixture
async def reader(rig, address):
    rig.write("ops.py", PLUGIN)
    http = {"listen": address, "token": TOKEN, "public_url": f"http://{address}"}
    rig.configure(http=http, bot={"plugins": ["ops.py"]})
    async with httpx.AsyncClient(base_url=f"http://{address}", verify=False, timeout=20) as client:
        yield (reader := Reader(rig, client))
        for other in reader.others:
            await other.aclose()


@pytest.fixture
async def page():
    if not (chromium := shutil.which("chromium")):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("This needs Chromium: apt-get install chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        expect.set_options(timeout=30_000)
        yield await browser.new_page(viewport={"width": 360, "height": 700})
        await browser.close()
