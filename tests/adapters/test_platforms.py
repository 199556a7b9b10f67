from types import SimpleNamespace

import pytest

from trunkline.adapters.platforms import parse_person, platform_info, spell_id
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import BindingError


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


def test_a_platform_from_another_package_gets_the_cautious_defaults():
    info = platform_info("spool")
    assert (info.spell("ann"), info.allowed_by_default, info.manifest) == ("ann", "nobody", None)
    assert info.person_id.fullmatch("ann")
    assert info.may_be_direct(DeliveryId.parse("spool:room:t:1"))
    assert not info.may_be_direct(DeliveryId.parse("spool:room"))
