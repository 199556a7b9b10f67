"""What the prompt asks for itself: completions, the tools, and where it stands."""

from dataclasses import replace
from shlex import quote

from trunkline.agents.executors.scripts import Executed
from trunkline.bot.engine.work import Origin
from trunkline.bot.features.shell.ending import Ending
from trunkline.bot.features.shell.place import perform, place_of, shell_tools
from trunkline.bot.features.shell.script import Script
from trunkline.bot.services.services import Services

_SECONDS = 5
_MOST = 500
_SCRIPTS = {
    "place": ":",
    "commands": f"compgen -c -- {{word}} | sort -u | head -{_MOST} | tr '\\n' '\\0'",
    "paths": (
        f'shopt -s nullglob; set -- {{word}}*; for name in "${{{{@:1:{_MOST}}}}}"; do '
        '[ -d "$name" ] && name+=/; printf "%s\\0" "$name"; done'
    ),
}


async def hint(parts: Services, origin: Origin, what: Script) -> Ending:
    """Its stdout holds the answers, each ended by a NUL. It changes nothing, and is not logged."""
    assert what.hint
    if what.hint == "tools":
        tools = sorted((await shell_tools(parts)).items())
        rows = "".join(f"{name} {tool.spec.description[:200]}\0" for name, tool in tools)
        return Ending(0, "", Executed(stdout=rows.encode(errors="replace")))
    command = _SCRIPTS[what.hint].format(word=quote(what.command))
    asked = replace(what, command=command, timeout=_SECONDS, is_followed=what.hint == "place")
    return await perform(parts, await place_of(parts, origin, what.session), asked, None)
