"""Where one command ends. Bash itself is asked, and runs nothing of it."""

import asyncio
import os
import re
from subprocess import DEVNULL, PIPE

from trunkline.bot.errors import BadCommand

_UNFINISHED = re.compile(rb"unexpected (EOF|end of file)|delimited by end-of-file")


async def is_whole(text: str) -> bool:
    """Whether no further line belongs to it. A mistake is whole: running it will say what it is."""
    text = text.removesuffix("\n")
    if (len(text) - len(text.rstrip("\\"))) % 2 and not await _complaint(f"{text}\n | :"):
        return False  # the backslash joins two lines, so it is in no comment
    first, _, _ = (await _complaint(text)).partition(b"\n")
    return not _UNFINISHED.search(first)


async def _complaint(text: str) -> bytes:
    try:
        bash = await asyncio.create_subprocess_exec(
            *("bash", "--noprofile", "--norc", "-O", "extglob", "-n"),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=PIPE,
            env={"PATH": os.environ.get("PATH", os.defpath)},  # so its messages are in English
            start_new_session=True,
        )
    except OSError as error:
        fix = "Install it, or give the script with -c."
        raise BadCommand(f"Reading commands needs bash here too: {error.strerror}. {fix}") from None
    _, complaint = await bash.communicate(f"{text}\n".encode(errors="replace"))
    return complaint
