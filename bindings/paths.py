"""Reads paths as people write them."""

import os
from pathlib import Path


def from_home(path: str | Path) -> Path:
    """Expand a leading `~`. One that names no user, as in `~$draft.docx`, stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on an unknown ~name)
