import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.bot.operations.log_query import BadQuery, Query

ARGUMENTS = json.dumps({"path": "/var/log/app.log", "lines": [10, 20], "note": 'Größe "x"'})
START = {"index": 77, "kind": "tool-start", "tool": "read", "arguments": ARGUMENTS}
RESPONSE = {
    "kind": "response",
    "message": {
        "text": "See https://example.com/a and ask slack:U01",
        "calls": [{"name": "ls", "arguments": "{oops"}, {"name": "read", "arguments": ARGUMENTS}],
    },
    "is_error": False,
    "usage": None,
}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("READ", "start response"),
        ("read oops", "response"),
        ("toolstart", "start"),
        ("kind:ToolStart", "start"),
        ("kind:tool-start", "start"),
        ("tool:read or name:ls", "start response"),
        ("NOT oops", "start"),
        ("oops OR toolstart AND nothing", "response"),
        ("NOT(oops OR toolstart)", ""),
        ("arguments.path:log/app.log", "start response"),
        ("path:/var/log/app.log", "start response"),
        ("path:/var/log/", "start response"),
        ("path:/var/log/other.log", ""),
        ("(path:/var/log/app.log)", "start response"),
        (r"path:/^\/var.*\.LOG$/", "start response"),
        ("/see .* and/", "response"),
        ("tool.path:var", ""),
        ("lines:20", "start response"),
        ("message.calls.name:read", "response"),
        ("calls.1.name:read", "response"),
        ("calls.0.name:read", ""),
        ("name:(nothing OR ls)", "response"),
        ("note:GRÖSSE", "start response"),
        (r'note:"e \"x\""', "start response"),
        ('"and ask"', "response"),
        ("“and ask”", "response"),
        ("\task\r\n\xa0see ", "response"),
        ("https://example.com/a", "response"),
        ("text:slack:U01", "response"),
        ("is_error:false", "response"),
        ("77", ""),
        ("index:77", "start"),
        ("tool_that_is_no_field:read", ""),
    ],
)
def test_a_query_finds_what_one_would_expect(query, found):
    entries = {"start": START, "response": RESPONSE}
    assert [name for name, entry in entries.items() if Query(query).matches(entry)] == found.split()


@pytest.mark.parametrize(
    ("marked", "says"),
    [
        ("→", "term is missing"),
        ("a AND →", "term is missing"),
        ("a (→)", "term is missing"),
        ("a →(b OR c", "never closed"),
        ("a b→) c", "closes nothing"),
        ('a text:→"b c', "quote is never closed"),
        ("→OR a", "needs a term before"),
        ("error:→ disk", "right after the colon"),
        ("a /b→[c/", "unterminated character set"),
        ("/(→?R)/", "unknown extension"),
        ("/→a{999999999}/", "repeats too much"),
        ("/→((a{99}){99}){99}/", "repeats too much"),
        ("/→" + "(" * 30 + "a" + ")+" * 30 + "/", "repeats too much"),
        ("/→(?x)(a{999}) {999}/", "flag x"),
        ("/→" + "(" * 900 + ")" * 900 + "/", "nests too deeply"),
        ("(" * 32 + "→" + "(" * 900, "nest 32 deep"),
        ("NOT " * 32 + "→" + "NOT " * 400, "nest 32 deep"),
        ("a" * 2000 + "→" + "a" * 100_000, "2,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_points_at_the_place(marked, says):
    query, at = marked.replace("→", ""), marked.index("→")
    with pytest.raises(BadQuery, match=says) as caught:
        Query(query)
    first, shown, caret = str(caught.value).split("\n")
    assert f"column {at + 1}." in first
    assert shown[caret.index("^") :] == query[at : at + 35]


def test_a_regex_that_would_never_end_is_stopped():
    with pytest.raises(BadQuery, match=r"column 3\. This regex takes too long"):
        Query("a /(a|aa)+$/").matches({"text": "a" * 200 + "!"})


def test_a_regex_that_is_a_little_slow_on_every_entry_is_stopped_too():
    query, entry = Query("/(a|aa)+$/"), {"text": "a" * 20 + "!"}
    assert not query.matches(entry)
    with pytest.raises(BadQuery, match="takes too long"):
        any(query.matches(entry) for _ in range(100_000))


WORDS = st.text("abAB-", min_size=1, max_size=3)
KEYS = st.sampled_from(["x", "y", "z"])
PATHS = st.lists(KEYS, max_size=2)
VALUES = st.recursive(
    st.text('abAB- "(', max_size=5) | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
TREES = st.recursive(
    st.tuples(st.just("word"), PATHS, WORDS)
    | st.tuples(st.just("phrase"), PATHS, st.text('abB "(', min_size=1, max_size=3))
    | st.tuples(st.just("regex"), PATHS, st.sampled_from(["^a", "b$", "a.b", "(a|b) ", "B+-"])),
    lambda inner: (
        st.tuples(st.just("NOT"), inner)
        | st.tuples(st.sampled_from(["AND", "", "OR"]), inner, inner)
    ),
    max_leaves=6,
)
TIGHTNESS = {"OR": 1, "AND": 2, "": 2, "NOT": 3}


def written(tree, within=0):
    """With only the parentheses that precedence calls for."""
    kind, *rest = tree
    if kind in TIGHTNESS:
        parts = [written(part, TIGHTNESS[kind]) for part in rest]
        text = f"NOT {parts[0]}" if kind == "NOT" else f" {kind} ".join(parts)
        return f"({text})" if TIGHTNESS[kind] < within else text
    path, text = rest
    value = {"word": text, "phrase": json.dumps(text), "regex": f"/{text}/"}[kind]
    return f"{'.'.join(path)}:{value}" if path else value


def texts(value, at="."):
    if isinstance(value, dict):
        return [found for key in value for found in texts(value[key], f"{at}{key}.")]
    if isinstance(value, list):
        return [found for each in value for found in texts(each, at)]
    return [] if value is None else [(at, value)]


def reference(tree, entry):
    kind, *rest = tree
    if kind in TIGHTNESS:
        results = [reference(part, entry) for part in rest]
        return not results[0] if kind == "NOT" else any(results) if kind == "OR" else all(results)
    path, text = rest
    pattern, place = text if kind == "regex" else re.escape(text), ".".join(["", *path, ""])
    return any(place in at and re.search(pattern, found, re.I) for at, found in texts(entry))


@settings(max_examples=300)
@given(TREES, st.dictionaries(KEYS, VALUES, min_size=1))
def test_queries_agree_with_a_plain_evaluator(tree, entry):
    assert Query(written(tree)).matches(entry) == reference(tree, entry)


PIECES = [*'()"“/\\:.[]{}?*+|^$-, \n\x00\x1b\ud800a9é', "AND", " or ", "NOT ", "x:", "(?", "{2}"]
NOISE = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@settings(max_examples=600)
@given(NOISE | NOISE.map("/{}/".format) | st.text())
def test_any_text_is_a_query_or_is_refused_with_a_place(text):
    refusal = None
    try:
        assert Query(text).matches(RESPONSE) in (True, False)
    except BadQuery as error:
        refusal = error
    if refusal:
        assert 0 <= refusal.at <= len(text)


@given(st.text())
def test_any_text_finds_itself_once_quoted(text):
    quoted = re.sub(r'([\\"“”])', r"\\\1", text)
    assert Query(f'"{quoted}"').matches({"text": f"<{text}>"})
