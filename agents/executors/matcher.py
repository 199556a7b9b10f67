"""Runs a model's regular expression for `grep`, as a program of its own.

Python's `re` can take for ever, holds the GIL, and cannot be interrupted from another thread; a
process can be killed. It imports only the standard library, so that it starts at once. It reads
batches of files from stdin, and answers each with a line of JSON: rows, or an error's text.
"""

import json
import marshal
import re
import signal
import sys
from collections.abc import Iterator
from itertools import islice

MAX_ROWS = 10_000
WIDTH = 500
"""How much of a long line is shown."""


def rows(regex: re.Pattern[str], context: int, name: str, data: bytes) -> Iterator[str]:
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n") if text else []
    hits = {index: hit.start() for index, line in enumerate(lines) if (hit := regex.search(line))}
    shown = 0
    for hit_index in hits:
        end = min(len(lines), hit_index + context + 1)
        for index in range(max(shown, hit_index - context), end):
            mark = ":" if index in hits else "-"
            yield f"{name}{mark}{index + 1}{mark}{excerpt(lines[index], hits.get(index, 0))}"
        shown = end


def excerpt(line: str, at: int) -> str:
    if len(line) <= WIDTH:
        return line
    start = max(0, at - WIDTH // 2)
    return f"[from column {start + 1} of {len(line)}] {line[start : start + WIDTH]}"


def main() -> None:
    signal.alarm(int(sys.argv[1]))  # in case the bot is killed while this is stuck
    while True:  # until it is killed, or its input ends
        pattern, ignore_case, context, files = marshal.load(sys.stdin.buffer)
        try:
            regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            print(json.dumps(str(error)), flush=True)
            return
        found = (row for name, data in files for row in rows(regex, context, name, data))
        print(json.dumps(list(islice(found, MAX_ROWS))), flush=True)


if __name__ == "__main__":
    main()
