"""Serves the dashboard: pages that show spend, sessions, bindings, what waits, and the audit."""

from trunkline.bot.features.dashboard.passes import ACTS, LINKS, PASSES, LinkCommand
from trunkline.bot.operations.web_access import DIRECT_CHATS
from trunkline.bot.services.feature import Feature, WebApp
from trunkline.bot.services.services import Services

TABLES = (DIRECT_CHATS,)


def feature(services: Services) -> Feature:
    def add_routes(app: WebApp) -> None:
        from trunkline.bot.features.dashboard.routes import Dashboard
        from trunkline.bot.operations.tokens import Tokens

        app.add_routes(Dashboard(services, Tokens.of(app, services.config)).routes())

    return Feature(
        commands=[LinkCommand(services).command],
        records=[LINKS, PASSES, ACTS],
        routes=add_routes,
        chores=[services.budgets.rollup.advance] if services.config.tables.http else [],
    )
