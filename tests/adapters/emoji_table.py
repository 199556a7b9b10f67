"""Rewrites adapters/emoji.txt from emoji-data-python: uv run tests/adapters/emoji_table.py"""

from pathlib import Path

from emoji_data_python import emoji_data

from trunkline.adapters.emoji import bare

TABLE = Path(__file__).parents[2] / "adapters/emoji.txt"
HEADING = """\
// Each emoji, its name on Slack, and its other spellings, as tests/adapters/emoji_table.py writes.
// The data is from github.com/iamcal/emoji-data: copyright (c) 2013 Cal Henderson, MIT licence.
"""


def lines():
    own = {bare(emoji.char) for emoji in emoji_data}
    for emoji in sorted(emoji_data, key=lambda each: each.char):
        toned = sorted({bare(each.char) for each in emoji.skin_variations.values()} - own)
        yield " ".join(dict.fromkeys([emoji.char, emoji.short_name, *emoji.short_names, *toned]))


if __name__ == "__main__":
    TABLE.write_text(HEADING + "\n".join(lines()) + "\n", encoding="utf-8")
