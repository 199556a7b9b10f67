"""Receives webhooks. Each notification is posted in a chat, and an agent answers in its thread."""

from functools import cache, partial
from typing import TYPE_CHECKING

from trunkline.bot.engine.work import WorkKind
from trunkline.bot.features.hooks.notification import SEEN, Notification
from trunkline.bot.features.hooks.openings import OPENINGS
from trunkline.bot.features.hooks.records import HOURLY, PENDING, READ_UNTIL, THREADS
from trunkline.bot.features.hooks.settings import HOOK, HOOKS, check_hooks
from trunkline.bot.services.access import Program
from trunkline.bot.services.feature import Feature, WebApp
from trunkline.bot.services.services import Services

if TYPE_CHECKING:
    from trunkline.bot.features.hooks.posting import Poster

TABLES = (HOOKS,)


def feature(services: Services) -> Feature:
    hooks = HOOKS.of(services.config)
    handlers, store, redact = services.handlers, services.store, services.redact

    @cache
    def poster() -> "Poster":  # without hooks, only for what an earlier config left in the inbox
        from trunkline.bot.features.hooks.posting import Poster

        return Poster(services)

    def routes(app: WebApp) -> None:
        from trunkline.bot.features.hooks.receiving import Receiver  # it imports aiohttp

        receive = Receiver(hooks, handlers, store, redact).receive
        app.router.add_post("/hooks/{name}", receive)
        app.router.add_post("/hooks/{name}/", receive)

    return Feature(
        work=[WorkKind(Notification, lambda *work: poster().serve(*work))],
        records=[SEEN, THREADS, OPENINGS, PENDING, READ_UNTIL, HOURLY],
        trigger="hook",
        programs=[
            Program(
                id=HOOK + name,
                role=hook.role,
                table=f"hooks.{name}",
                to=hook.to,
                budget=hook.budget,
                quotes_outsiders=True,
                tools=hook.tools,
                agent=hook.agent,
            )
            for name, hook in hooks.items()
        ],
        context=poster().unread if hooks else None,
        check=partial(check_hooks, services.config, services.bindings, services.toolkit, handlers),
        routes=routes,
    )
