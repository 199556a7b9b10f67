"""Finding a person's messages and names in a text."""

import json
from urllib.parse import quote

import pytest

from trunkline.adapters.markdown import escape
from trunkline.bot.services.erasure.sweep import Phrases

WORDS = 'my "plum" tree *née* C:\\new\nis ill 🌳'
ANN = "slack:U1"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        str.upper,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: "".join(f"\\u{ord(c):04x}" if c.isalpha() else c for c in text),
        lambda text: json.dumps(escape(text)),
        lambda text: "> " + text.replace("\n", "\n> "),
        lambda text: text * 2,
        quote,
    ],
    ids=range(10),
)
@pytest.mark.parametrize("words", [WORDS, "我的李子树生病了，请帮帮我"], ids=["latin", "chinese"])
def test_a_message_is_found_however_it_was_escaped(words, spell):
    phrases = Phrases()
    phrases.add_message(words)
    left = phrases.remove(f"before {spell(words)} after").replace("[erased]", "")
    assert "".join(filter(str.isalnum, left)) == "beforeafter"


@pytest.mark.parametrize(
    ("name", "text", "left"),
    [
        ("Will", "Will will ask Willa.", "[erased] will ask Willa."),
        ("Zoë Lee", "@zo\\u00eb lee, Lee", "@[erased], Lee"),
        ("李明", "请问李明在吗", "请问[erased]在吗"),
        ("Al", f"Al ({ANN}) runs Al", "[erased]) runs Al"),
    ],
)
def test_a_name_is_found_as_a_whole_word(name, text, left):
    phrases = Phrases()
    phrases.add_name(name, ANN)
    assert phrases.remove(text) == left
