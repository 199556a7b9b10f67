from datetime import UTC
from decimal import Decimal

import pytest

from trunkline.bindings.errors import TrunklineError
from trunkline.bot.chat.inbound.admission import queue_up
from trunkline.bot.engine.work import Message, Origin, Work
from trunkline.bot.errors import BadCommand
from trunkline.bot.operations.filters import read_filter
from trunkline.bot.operations.session_search import Search, SessionSearch
from trunkline.bot.operations.sessions import SessionReader
from trunkline.bot.services.sessions import PAUSED, RESTARTS
from trunkline.bot.store.writes import Add, Put

DECEMBER_1 = 1796126400  # at noon, UTC


async def rows(services, *filters):
    search = Search(filters=[read_filter(each, UTC) for each in filters])
    batches = SessionSearch(services).batches(search)
    return {each.row.id: each.row async for found, _ in batches for each in found}


async def test_an_id_means_a_session_or_its_conversations_current_one(services, lay):
    for id in ("slack:C01@1", "slack:C01@2", "slack:C01@2/1", "my%20job@1"):
        await lay(id)
    await services.store.commit([Add(RESTARTS.key("slack:C01"), 1)])
    meant = {
        " Slack:C01 ": "slack:C01@2",
        "slack:C01@1": "slack:C01@1",
        "SLACK:C01@2/1": "slack:C01@2/1",
        "my job": "my%20job@1",
    }
    for typed, id in meant.items():
        assert str(await SessionReader(services).find(typed, must_exist=True)) == id
    assert str(await SessionReader(services).find("fresh", must_exist=False)) == "fresh@1"


async def test_an_id_that_means_nothing_says_why(services, lay):
    await lay("nightly@1")
    for typed, must_exist, says in [
        ("fresh", True, "no session fresh@1"),
        ("nightly@7", False, "Did you mean nightly@1"),
        ("nightly@1/1", False, "no session nightly@1/1"),
        ("slak:C01", False, "Did you mean slack"),
        ("nightly@x", True, "not a session ID"),
        ("global", False, "binding level"),
        ("", False, "printable"),
        ("a\udcff", False, "printable"),
    ]:
        with pytest.raises(TrunklineError, match=says):
            await SessionReader(services).find(typed, must_exist=must_exist)


async def test_filters_choose_among_sessions(services, lay):
    await lay("a@1", agent="Build", revision=2, tokens=900, title="Fix [ci]?", updated=DECEMBER_1)
    await lay("b@1", status="failed", revision=10, tokens=1000, title="Größe", updated=9e8)
    await lay("c@1", status="running", model="acme/large", updated=DECEMBER_1 + 86400)
    await services.store.commit([Add("spent/session/a@1", 10**8), Add("unpriced/session/b@1", 1)])
    for filters, expected in {
        ("STATUS=Idle",): "a",
        ("status != idle", "tokens >= 1000"): "b",
        ("agent = 'build'",): "a",
        ('agent = ""',): "bc",
        ("revision < 10",): "a",
        ("revision != 2",): "bc",
        ("revision = unknown",): "c",
        ("cost = 0",): "c",
        ("cost <= $0.10",): "ac",
        ("cost = unknown",): "b",
        ("title like [CI]?",): "a",
        ("title LIKE “grösse”",): "b",
        ("model like acme/%",): "c",
        ("model like large%",): "",
        ("id like _@*",): "abc",
        ("title like " + "%i" * 400 + "!",): "",
        ("updated = 2026-12-01",): "a",
        ("updated > 2026-12-01",): "c",
        ("updated <= 2026-12-01T13:00+01:00",): "ab",
    }.items():
        assert "".join(id[0] for id in await rows(services, *filters)) == expected, filters


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("idle", "status = idle"),
        ("tokens => 5", "<= > >="),
        ("staus = idle", "Did you mean status"),
        ("status = idel", "Did you mean idle"),
        ("status =", "Put a value"),
        ("tokens > 1,000", "no comma"),
        ("cost < nan", "Write a number"),
        ("updated > soon", "2026-12-01"),
        ("agent = a AND status = idle", "filter of its own"),
        ("title = " + "x" * 1000, "1,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_names_the_fix(typed, fix):
    with pytest.raises(BadCommand, match=fix):
        read_filter(typed, UTC)


async def test_a_subagent_has_no_cost_of_its_own_so_that_sums_are_right(services, lay):
    await lay("a@1")
    await lay("a@1/1")
    await services.store.commit([Add("spent/session/a@1", 5 * 10**8)])
    assert [row.cost for row in (await rows(services)).values()] == [Decimal("0.5"), None]


async def test_an_interruption_shows_on_the_current_session_and_what_was_running(services, lay):
    for id in ("a@1", "a@2", "a@2/1", "b@1"):
        await lay(id)
    await lay("a@2/2", status="running")
    await services.store.commit([Add(RESTARTS.key("a"), 1), Put(PAUSED.key("a"), b"")])
    assert list(await rows(services, "status = interrupted")) == ["a@2", "a@2/2"]


async def test_a_message_that_nobody_has_served_yet_is_enough_to_get_a_session(services):
    origin = Origin(conversation="nightly", person="terminal:owner", key="first")
    await services.store.commit([queue_up(Work(origin, Message(text="word\n" * 100)))])
    details = await SessionReader(services).details(
        await SessionReader(services).find("nightly", must_exist=True)
    )
    (queued,) = details.queued
    assert (queued.key, queued.person, queued.started) == ("first", "terminal:owner", False)
    assert queued.text == "word " * 15 + "word…"
