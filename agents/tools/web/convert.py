"""Turns HTML on stdin into Markdown, as a program. Its arguments are the URL and the charset."""

import signal
import sys
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

MAX_SECONDS = 120


def to_markdown(html: bytes, url: str, charset: str | None) -> str:
    page = BeautifulSoup(html, "html.parser", from_encoding=charset)
    for unseen in page.find_all(["script", "style", "template", "svg"]):
        unseen.extract()
    title = page.title.extract().get_text(strip=True) if page.title else ""
    if base := page.find("base", href=True):
        url = _absolute(url, str(base["href"])) or url
    for attribute in ("href", "src"):
        for tag in page.select(f"[{attribute}]"):
            tag[attribute] = _absolute(url, str(tag[attribute]))
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    text = converter.convert_soup(page).strip()
    return f"Title: {title}\n\n{text}" if title else text


def _absolute(url: str, link: str) -> str:
    """Make a link absolute. Inline data is dropped, since it would only cost tokens."""
    try:
        target = urljoin(url, link.strip())
    except ValueError:
        return ""
    return target if target.startswith(("http:", "https:", "mailto:")) else ""


if __name__ == "__main__":
    signal.alarm(MAX_SECONDS)  # ends this process even if the bot was killed
    sys.setrecursionlimit(10_000)  # each <p> or <li> that is left open nests one deeper
    markdown = to_markdown(sys.stdin.buffer.read(), sys.argv[1], sys.argv[2] or None)
    sys.stdout.buffer.write(markdown.encode(errors="replace"))
