"""Readers that hold a message to its platform's rules, and return the text that it shows."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from trunkline.adapters.markdown import to_discord, to_slack, to_telegram

UNSEEN = re.compile("[\u200b\xad]")
MASS_MENTION = re.compile(r"@(everyone|here|channel)|<@&\d")


def units(text):
    return len(text.encode("utf-16-le")) // 2


SLACK = re.compile(
    r"""
      ```\n(?P<block>(?s:.+?))\n```
    | (?<!\xad)`(?P<code>[^`\n]+)`
    | <https?://[^\s|<>]+\|(?P<label>[^<>\n]+)>
    | <(?P<autolink>https?://[^\s|<>]+)>
    | (?P<url>https?://[^\s<>*`]*[^\s<>*`_~])
    | (?<![^\W_])(?<!\xad)(?P<marker>[*_~])(?P<styled>(?=\S).*?[^\s\xad])(?P=marker)(?![^\W_])
    """,
    re.VERBOSE,
)


def read_slack(part):
    assert len(part.encode()) <= 4000
    assert not re.search("&(?!amp;|lt;|gt;)", part)
    part = re.sub("(?m)^> ", "", part)
    assert not re.search("[<>]", re.sub(r"<https?://[^\s|<>]+(\|[^<>\n]+)?>", "", part))

    def shown(match):
        if match["styled"]:
            return SLACK.sub(shown, match["styled"])
        return match[match.lastgroup]

    prose = SLACK.sub(lambda match: "" if match.lastgroup in ("block", "code") else match[0], part)
    assert "```" not in prose
    assert not MASS_MENTION.search(prose)
    return html.unescape(SLACK.sub(shown, part))


DISCORD = re.compile(
    r"""
      \\(?P<escaped>[^0-9A-Za-z\s])
    | ```[\w+.-]*\n(?P<block>.+?)\n```
    | ``[ ](?P<ticks>.+?)[ ]`` | `(?P<code>[^`]+)`
    | <(?P<autolink>https?://[^\s>]+)> | (?P<url>https?://[^\s<]+[^<.,:;"')\]\s])
    | \[(?P<label>(?:\\.|[^\[\]\\])+)\]\(https?://[^\s()]+\)
    | \*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)
    | \*(?=\S)(?P<italic>(?:\\.|[^\\*])+?)\*(?!\*)
    | __(?P<underline>(?:\\.|[^\\])+?)__ | _(?P<slanted>(?:\\.|[^\\_])+?)_(?![A-Za-z0-9_])
    | ~~(?P<strike>.+?)~~ | \|\|(?P<spoiler>.+?)\|\|
    | ^(?P<lead>>[ ]|\#{1,3}[ ])
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def read_discord(part):
    assert units(part) <= 2000

    def shown(match):
        kind = match.lastgroup
        if kind in ("label", "bold", "italic", "underline", "slanted", "strike", "spoiler"):
            return DISCORD.sub(shown, " " + match[kind])[1:]
        return "" if kind == "lead" else match[kind]

    code = ("block", "ticks", "code")
    prose = DISCORD.sub(lambda match: " " if match.lastgroup in code else match[0], part)
    assert "```" not in prose
    assert not MASS_MENTION.search(prose)
    return DISCORD.sub(shown, part)


STYLES = {"b", "i", "s"}
TELEGRAM_CHILDREN = {
    "message": STYLES | {"a", "code", "pre", "blockquote"},
    "blockquote": STYLES | {"a", "code"},
    "a": STYLES,
    "pre": {"code"},
    "code": set(),
} | {style: STYLES | {"a"} for style in STYLES}


def read_telegram(part):
    assert len(part.encode()) <= 32768
    assert not re.search("&(?!amp;|lt;|gt;)", part)
    # XML is as strict as Telegram about tags, but has no place for these characters.
    part = re.sub("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", part)
    message = ElementTree.fromstring(f"<message>{part}</message>")
    _, *entities = message.iter()
    assert len(entities) <= 100
    for element in message.iter():
        assert {child.tag for child in element} <= TELEGRAM_CHILDREN[element.tag]
        if element.tag == "a":
            assert re.match(r"(?i)https?://[\w-]+\.\S+$", element.attrib["href"])
    text = "".join(message.itertext())
    assert units(text) <= 4096
    return text


@dataclass(frozen=True)
class Platform:
    render: Callable[[str], list[str]]
    reader: Callable[[str], str]

    def messages(self, markdown):
        """What people see of each message."""
        texts = []
        for part in self.render(markdown):
            assert "\0" not in part
            texts.append(UNSEEN.sub("", self.reader(part)))
            assert texts[-1].strip()
        return texts


PLATFORMS = {
    "slack": Platform(to_slack, read_slack),
    "discord": Platform(to_discord, read_discord),
    "telegram": Platform(to_telegram, read_telegram),
}


@pytest.fixture(params=PLATFORMS, scope="session")
def platform(request):
    return PLATFORMS[request.param]
