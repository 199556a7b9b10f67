"""Serves the HTTP API, under /api."""

from trunkline.bot.config.tables import API_PERSON
from trunkline.bot.operations.web_access import DIRECT_CHATS
from trunkline.bot.services.access import Program
from trunkline.bot.services.feature import Feature, WebApp
from trunkline.bot.services.services import Services

TABLES = (DIRECT_CHATS,)


def feature(services: Services) -> Feature:
    def add_routes(app: WebApp) -> None:
        from trunkline.bot.features.api.routes import Api
        from trunkline.bot.operations.tokens import Tokens

        app.add_subapp("/api", Api(services, Tokens.of(app, services.config)).application())

    http = services.config.tables.http
    person = Program(id=API_PERSON, role=http.role if http else "member", table="http")
    return Feature(programs=[person], routes=add_routes)
