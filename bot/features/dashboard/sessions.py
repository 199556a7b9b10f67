"""Reads the list of sessions, newest first."""

from trunkline.bot.features.dashboard.parameters import Parameters
from trunkline.bot.operations.naming import NAME_HINT
from trunkline.bot.operations.session_search import Search, SessionSearch
from trunkline.bot.services.services import Services

_ROWS = 50
_SECONDS = 5
"""How long a page goes on looking for sessions that its viewer may see."""


class SessionList:
    def __init__(self, services: Services) -> None:
        self._search = SessionSearch(services)

    async def page(self, asked: Parameters) -> dict[str, object]:
        typed = {name: asked.text(name) for name in ("q", "channel", "person", "all")}
        search = Search(
            words=typed["q"],
            channel=typed["channel"],
            person=typed["person"],
            newest_first=True,
            subagents=bool(typed["all"]),
        )
        after = asked.key("after")
        found, more = await self._search.page(search, asked.viewer.sight, after, _ROWS, _SECONDS)
        return {
            "found": found,
            "typed": typed,
            "searching": bool(search.words or search.channel or search.person),
            "after": after,
            "more": more,
            "cut_short": bool(more) and len(found) < _ROWS,
            "caveats": self._search.caveats(search),
            "hint": NAME_HINT if search.channel or search.person else "",
        }
