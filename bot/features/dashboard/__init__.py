"""Serves the dashboard: pages that show spend, sessions, bindings, what waits, and the audit."""

from typing import TYPE_CHECKING

from trunkline.bot.operations.web_access import DIRECT_CHATS
from trunkline.bot.services.feature import Feature
from trunkline.bot.services.services import Services

if TYPE_CHECKING:
    from aiohttp import web

TABLES = (DIRECT_CHATS,)


def feature(services: Services) -> Feature:
    def add_routes(app: "web.Application") -> None:
        from trunkline.bot.features.dashboard.routes import Dashboard

        app.add_routes(Dashboard(services).routes())

    return Feature(routes=add_routes)
