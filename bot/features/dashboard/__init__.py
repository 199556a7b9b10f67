"""Serves the dashboard: pages that show spend, sessions, bindings, what waits, and the audit."""

from trunkline.bot.operations.web_access import DIRECT_CHATS
from trunkline.bot.services.feature import Feature, WebApp
from trunkline.bot.services.services import Services

TABLES = (DIRECT_CHATS,)


def feature(services: Services) -> Feature:
    def add_routes(app: WebApp) -> None:
        from trunkline.bot.features.dashboard.routes import Dashboard

        app.add_routes(Dashboard(services).routes())

    return Feature(routes=add_routes)
