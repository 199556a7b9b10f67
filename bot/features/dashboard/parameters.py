"""Reads what a page's address asks for, and who asks."""

import re
from collections.abc import Mapping

from trunkline.bindings.values import value_class
from trunkline.bot.errors import BadCommand
from trunkline.bot.features.dashboard.viewer import Viewer


@value_class
class Parameters:
    values: Mapping[str, str]
    viewer: Viewer

    def text(self, name: str) -> str:
        return self.values.get(name, "").strip()

    def key(self, name: str) -> str:
        """Read a place in the store's order of keys, or the start of an ID."""
        if not self.text(name).isprintable():
            raise BadCommand("An ID has only printable characters.")
        return self.text(name)

    def number(self, name: str, default: int, most: int = 10**9) -> int:
        typed = self.text(name)
        if not typed:
            return default
        if not re.fullmatch("[0-9]{1,10}", typed) or not 1 <= int(typed) <= most:
            raise BadCommand(f"`{name}` should be a whole number from 1 to {most:,}.")
        return int(typed)
