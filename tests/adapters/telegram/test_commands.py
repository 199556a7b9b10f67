from trunkline.adapters.messages import (
    MenuEntry,
)
from trunkline.bot.testing.platform import Fault


async def test_the_menu_lists_all_that_telegram_allows(telegram, running, inbox):
    inbox.menu += [MenuEntry("roll-back", "Undo"), MenuEntry("long", "x" * 300), MenuEntry("é", "")]
    inbox.menu += [MenuEntry(f"c{number}", "") for number in range(120)]
    async with running() as adapter:
        await telegram.connected()
        assert adapter.routes(inbox) == {}
    assert (telegram.menu[:4], len(telegram.menu)) == (["model", "roll_back", "long", "c0"], 100)


async def test_a_refused_menu_is_logged_and_not_fatal(telegram, running, caplog):
    async with running():
        telegram.fail("other", Fault("server_error"))
        await telegram.connected()
    assert telegram.menu == []
    assert "could not publish its menu" in caplog.text
