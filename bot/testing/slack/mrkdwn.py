"""What Slack shows for a message's text, and whom it notifies."""

import re

REFERENCE = re.compile(r"<([^<>|\s]+)(?:\|([^<>]*))?>")
LITERAL = re.compile(rf"```\n?(?s:(.+?))\n?```|(?<!\xad)`([^`\n]+)`|{REFERENCE.pattern}")
QUOTE = re.compile(r"^(?:>|&gt;) ?", re.MULTILINE)
# A marker opens nothing inside a word, and a soft hyphen counts as part of one.
STYLE = re.compile(r"(?<![^\W_])(?<!\xad)([*_~])(?!\1)(\S(?:[^\n]*?\S)??)\1(?![^\W_])")
INVISIBLE = re.compile("[\u00ad\u200b\u2060]")
EVERYONE = ("channel", "everyone", "here")


def escape_mrkdwn(typed: str) -> str:
    """What Slack delivers for typed text, in which `<@U01>` stands for a picked mention."""
    text = typed.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"https?://(?:(?!&[lg]t;)[^\s|])+", r"<\g<0>>", text)
    return re.sub(r"&lt;(@[UW][A-Z0-9]+|#C[A-Z0-9]+)&gt;", r"<\1>", text)


def visible_text(raw: str) -> str:
    """The text that a reader sees."""
    kept: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        kept.append(REFERENCE.sub(_label, match[1] or match[2] or match[0]))
        return "\0"

    text = QUOTE.sub("", LITERAL.sub(set_aside, raw.replace("\0", "")))
    for _ in "*_~":  # styles nest
        text = STYLE.sub(r"\2", text)
    literals = iter(kept)
    text = INVISIBLE.sub("", re.sub("\0", lambda _: next(literals), text))
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def pings_in(raw: str, *, link_names: bool) -> set[str]:
    """Whom the text notifies. A mention counts in code too."""
    found = set()
    for target, _ in REFERENCE.findall(raw):
        if target.startswith("@"):
            found.add(f"user:{target[1:]}")
        elif target.startswith("!subteam^"):
            found.add(f"role:{target.removeprefix('!subteam^')}")
        elif target.startswith("!") and target[1:] in EVERYONE:
            found.add("everyone")
    if link_names and any(name in EVERYONE for name in re.findall(r"(?<!\w)@(\w+)", raw)):
        found.add("everyone")
    return found


def _label(reference: re.Match[str]) -> str:
    return reference[2] or re.sub("^!", "@", reference[1])
