from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.bindings import BindingError, DeliveryId, SessionId
from trunkline.bindings.delivery import deliver, parse_person, spell_id

parts = st.text(min_size=1) | st.text(":@/%tu 3A", min_size=1)
deliveries = st.one_of(
    st.builds(DeliveryId, parts, parts),
    st.builds(DeliveryId, parts, parts, thread=parts),
    st.builds(DeliveryId, parts, parts, user=parts),
    st.builds(DeliveryId, st.just(""), parts.filter(lambda name: name != "global")),
)
numbers = st.integers(1, 10**6)


@given(deliveries)
def test_a_delivery_id_round_trips(delivery):
    assert DeliveryId.parse(str(delivery)) == delivery


@given(st.builds(SessionId, deliveries, numbers, st.lists(numbers, max_size=3).map(tuple)))
def test_a_session_id_round_trips(session):
    assert SessionId.parse(str(session)) == session


@pytest.mark.parametrize(
    ("scope", "thread", "direct", "expected"),
    [
        ("thread", None, False, "slack:C01"),
        ("thread", "1712.0042", False, "slack:C01:t:1712.0042"),
        ("user", "1712.0042", False, "slack:C01:u:U1"),
        ("channel", "1712.0042", False, "slack:C01"),
        ("channel", None, True, "slack:C01:u:U1"),
        ("user", "1712.0042", True, "slack:C01:t:1712.0042"),
    ],
)
def test_the_scope_chooses_the_form_in_groups_only(scope, thread, direct, expected):
    assert str(deliver(scope, "slack", "C01", thread=thread, user="U1", direct=direct)) == expected


@pytest.mark.parametrize(
    "text", ["", "slack:", ":C01", "slack:C01:t", "slack:C01:t:", "a:b:x:1", "a:b:t:1:u:2", "a:b@1"]
)
def test_a_malformed_id_is_refused_with_an_example(text):
    with pytest.raises(BindingError, match="slack:C01"):
        DeliveryId.parse(text)


def test_an_id_never_carries_both_a_thread_and_a_user():
    with pytest.raises(BindingError, match="never both"):
        DeliveryId("slack", "C01", thread="1", user="U1")


@pytest.mark.parametrize("typed", ["slack:U01", " Slack: u01 ", "SLACK:U01"])
def test_a_person_has_one_spelling(typed):
    assert parse_person(typed) == "slack:U01"


@pytest.mark.parametrize("typed", ["U01", "slack:", "telegram:@name"])
def test_what_could_match_nobody_is_not_a_person(typed):
    with pytest.raises(BindingError, match="telegram:42"):
        parse_person(typed)


@pytest.mark.parametrize(
    ("typed", "spelt"),
    [
        ("Work:u01", "work:U01"),
        ("work:c01:t:17.42@2/1", "work:C01:t:17.42@2/1"),
        ("work:d01:u:u01", "work:D01:u:U01"),
        ("slackers:ann", "slackers:ann"),
        ("slack:c01", "slack:C01"),
        ("hook:alerts", "hook:alerts"),
        ("Nightly", "Nightly"),
    ],
)
def test_an_id_is_spelt_by_its_adapters_platform_and_not_its_name(typed, spelt):
    platforms = {"work": "slack", "slackers": "spool"}
    adapters = {name: SimpleNamespace(platform=each) for name, each in platforms.items()}
    assert spell_id(typed, adapters) == spelt
