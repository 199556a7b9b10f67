import pytest
from hypothesis import given
from hypothesis import strategies as st

from trunkline.bindings import BindingError, DeliveryId, SessionId
from trunkline.bindings.delivery import deliver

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
