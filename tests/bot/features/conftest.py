import os
import shutil

import pytest


@pytest.fixture
async def page():
    from playwright.async_api import async_playwright, expect

    if not (chromium := shutil.which("chromium")):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("This needs Chromium: apt-get install chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        expect.set_options(timeout=30_000)
        yield await browser.new_page(viewport={"width": 360, "height": 700})
        await browser.close()
