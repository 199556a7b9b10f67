import pytest
from emoji_data_python import emoji_data

from trunkline.adapters import plain_emoji
from trunkline.adapters.emoji import is_emoji, short_name


@pytest.mark.parametrize(
    ("emoji", "name", "spellings"),
    [
        ("🎫", "ticket", ["ticket", ":ticket:", " :Ticket: ", "🎫\ufe0f", "<:ticket:123>"]),
        ("👍", "+1", ["thumbsup", "👍🏽", "+1::skin-tone-4", ":+1::skin-tone-2:"]),
        ("❤\ufe0f", "heart", ["❤", "❤\ufe0e"]),
        ("🟢", "large_green_circle", ["large-green-circle"]),
        ("1\ufe0f\u20e3", "one", ["1\u20e3"]),
        ("ℹ\ufe0f", "information_source", ["ℹ"]),
        ("🤷\u200d♀\ufe0f", "woman-shrugging", ["woman_shrugging", "🤷🏿\u200d♀"]),
        ("🤝", "handshake", ["🫱🏻\u200d🫲🏿", "handshake::skin-tone-2-6"]),
        (":ship-it:", "ship-it", [":Ship-It:"]),
        (":lgtm:", "lgtm", ["<a:LGTM:123>"]),
    ],
)
def test_every_spelling_of_an_emoji_gives_the_same_one(emoji, name, spellings):
    assert {plain_emoji(each) for each in (emoji, name, *spellings)} == {emoji}
    assert short_name(emoji) == name
    assert all(map(is_emoji, spellings))


@pytest.mark.parametrize("text", ["", " ", "two words", "🎫🎫", ":a::b:", "::", "?"])
def test_other_text_is_no_emoji(text):
    assert not is_emoji(text)


def test_an_emoji_that_is_newer_than_the_data_is_still_compared_by_its_characters():
    assert is_emoji("\U0001fae9")
    assert plain_emoji("\U0001fae9\ufe0f") == "\U0001fae9"


def test_the_table_agrees_with_its_source():
    for emoji in emoji_data:
        assert short_name(emoji.char) == emoji.short_name
        assert {plain_emoji(name) for name in emoji.short_names} == {emoji.char}
