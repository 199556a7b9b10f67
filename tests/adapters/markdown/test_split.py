"""Long text becomes messages that each stand alone."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.adapters.markdown import code_block, to_discord, to_slack, to_telegram

MARKUP = st.sampled_from(
    [
        *"*_~`[]()<>&|\\#!@ \n\t\r\0\ud800😀世",
        *["**", "~~", "```", "\n```py\n", "\n\n", "\n> ", "\n- ", "\n  1. ", "\n# ", "\n    "],
        *["](https://example.com/a)", "\n|a|b|\n|-|-|\n", "&#10;", "&lt;", "@here", "<!here>"],
        " WORD ",
    ]
)
DOCUMENTS = st.lists(MARKUP, max_size=40).map("".join)


@given(DOCUMENTS)
def test_any_markup_gives_messages_that_the_platform_accepts(platform, markdown):
    assert bool(platform.messages(markdown)) == bool(markdown.strip())


@settings(max_examples=25)
@given(DOCUMENTS)
def test_splitting_any_markup_loses_no_words(platform, markdown):
    # What follows a fence on its line is not shown, nor is a link's title.
    markdown = re.sub(r"(```|~~~|\]\().*", r"\1", markdown.replace("\r", "\n")) + " WORD\n"
    markdown *= 5000 // len(markdown)
    assert "".join(platform.messages(markdown)).count("WORD") == markdown.count("WORD")


@pytest.mark.parametrize(
    ("render", "character", "most"),
    [
        (to_slack, "é", 2000),
        (to_slack, "&", 800),
        (to_discord, "😀", 1000),
        (to_telegram, "😀", 2048),
        (to_telegram, "&", 4096),
    ],
)
def test_each_platform_counts_in_its_own_unit(render, character, most):
    assert len(render(character * most)) == 1
    assert len(render(character * (most + 1))) == 2


def test_a_cut_prefers_the_end_of_a_paragraph(platform):
    paragraph = "\n".join(["some words on a line"] * 20)
    messages = platform.messages("\n\n".join([paragraph] * 30))
    assert [text for message in messages for text in message.split("\n\n")] == [paragraph] * 30


def test_code_is_cut_between_lines_and_fenced_again():
    lines = [f"    print({number})" for number in range(400)]
    _, *parts = to_discord("x" * 1990 + "\n\n" + code_block("\n".join(lines), "python"))
    bodies = [re.fullmatch("(?s)```python\n(.*)\n```", part)[1] for part in parts]
    assert len(bodies) > 1
    assert "\n".join(bodies).split("\n") == lines


@pytest.mark.parametrize(
    "shape", ["{}", "```\n{}\n```", "`{}`", "> **{}**", "[{}](https://example.com)"]
)
def test_one_endless_line_is_cut_inside_its_markup(platform, shape):
    assert "".join(platform.messages(shape.format("x" * 10_000))) == "x" * 10_000


@pytest.mark.parametrize(
    "character",
    ["👩\u200d👩\u200d👧", "🇩🇪", "e\u0301", "👍🏽", "1\ufe0f\u20e3", "\u1112\u1161\u11ab"],
)
def test_a_character_is_never_cut_in_two(platform, character):
    messages = platform.messages("x" + character * 2500)
    assert len(messages) > 1
    assert "".join(message.replace(character, "") for message in messages) == "x"


def test_many_styles_and_long_links_are_spread_over_messages(platform):
    links = [f"[b](https://example.com/{'x' * 1400})"] * 40
    messages = platform.messages(" ".join(["**a**"] * 250 + links))
    assert " ".join(messages).split() == ["a"] * 250 + ["b"] * 40


def test_a_character_larger_than_a_message_is_kept(platform):
    text = "e" + "\u0301" * 5000
    assert "".join(platform.messages(text)) == text


@pytest.mark.parametrize("path", ["x" * 5000, "()" * 600, "&" * 1200], ids=["x", "()", "&"])
def test_a_url_that_could_outgrow_a_message_is_kept_as_text(platform, path):
    url = "https://example.com/" + path
    assert "".join(platform.messages(f"[a]({url})")) == f"a ({url})"


def test_earlier_parts_stay_the_same_while_an_answer_streams(platform):
    section = (
        "## Step\n\nRestart **the pod** and read [its log](https://example.com). " * 3
        + "\n\n- one `thing`\n- another\n\n```sh\n"
        + "kubectl get pods\n" * 30
        + "```\n\n"
    )
    answer = section * 14
    final = platform.render(answer)
    assert len(final) > 2
    for length in range(50, len(answer), 97):
        *earlier, _ = platform.render(answer[:length])
        assert earlier == final[: len(earlier)]
