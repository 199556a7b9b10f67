import re

from hypothesis import example, given
from hypothesis import strategies as st

from trunkline.agents.mcp.settings import wire_names

words = st.text("ab_.é", max_size=4) | st.text(max_size=80)


@given(st.dictionaries(words, st.sets(words, max_size=6), max_size=4))
@example({"a": {"b_c"}, "a_b": {"c"}, "a.b": {"c"}})
@example({"a": {"x" * 70 + "1", "x" * 70 + "2"}})
def test_names_are_valid_and_unique_across_servers(servers):
    names = [n for s, tools in servers.items() for n in wire_names(s, tools, servers).values()]
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    assert len(set(names)) == sum(map(len, servers.values()))


def test_a_name_stays_plain_wherever_it_can():
    assert wire_names("desk", ["files.read"], ["desk"]) == {"files.read": "desk_files_read"}
    assert wire_names("desk", ["a.b", "a_b"], ["desk"])["a_b"] == "desk_a_b"
    assert wire_names("desk_eu", ["close"], ["desk", "desk_eu"]) == {"close": "desk_eu_close"}
