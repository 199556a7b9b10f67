"""Declares `[knowledge.NAME]`, a folder of documents and those to whom it is served."""

import re
from pathlib import Path
from urllib.parse import quote

from pydantic import field_validator

from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.config.load import Config
from trunkline.bot.config.rules import WhoAndWhere
from trunkline.bot.config.tables import Folder, Table


class KnowledgeSettings(WhoAndWhere):
    path: Folder
    """A folder of Markdown, text, HTML, PDF and Word files, with its subfolders."""
    url: str | None = None
    """The address of a file, with `{path}` for its path in the folder. It makes citations links."""

    @field_validator("url")
    @classmethod
    def _has_a_place_for_the_path(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s{}<>/]+/[^\s{}<>]*\{path\}[^\s{}<>]*", url, re.I):
            raise ValueError("it should be an address such as https://example.com/docs/{path}")
        return re.sub(r"\{path\}", "{path}", url, flags=re.I)


KNOWLEDGE = Table("knowledge", dict[str, KnowledgeSettings], is_local=True)


@value_class
class Shelf:
    """Describes one knowledge folder."""

    name: str
    folder: Path
    settings: KnowledgeSettings

    def link(self, path: str, anchor: str = "") -> str:
        if not (url := self.settings.url):
            return ""
        url = url.replace("{path}", quote(path))
        return f"{url}#{quote(anchor, safe='=')}" if anchor and "#" not in url else url


def shelves_of(config: Config) -> dict[str, Shelf]:
    shelves = {}
    for written, settings in KNOWLEDGE.of(config).items():
        if not re.fullmatch(r"[\w-]{1,40}", name := written.lower()) or name in shelves:
            fix = "give it a name of its own, of up to 40 letters, digits, _ and -."
            raise config.error(f"knowledge.{written}", fix)
        folder = config.folder / from_home(settings.path)
        shelves[name] = Shelf(name, folder, settings.spelt(config.adapters))
    return shelves
