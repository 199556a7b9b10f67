"""Tells the operator, before the first turn, if a model is unusable or a poor choice."""

import logging

from trunkline.agents.models.catalog import STARTER, ready
from trunkline.agents.models.pricing import rates_for
from trunkline.bindings.errors import ConfigError
from trunkline.bot.services.budgets.accounts import has_limit_from_chat
from trunkline.bot.services.budgets.meter import no_price, reports_cost
from trunkline.bot.services.services import Services

logger = logging.getLogger(__name__)

_STARTER_NOTE = (
    f"No model is configured, so this is {STARTER.rpartition('/')[2]}, a tiny starter: for a real "
    "one, set ANTHROPIC_API_KEY or OPENAI_API_KEY, or bot.model in config.toml."
)


class ModelCheck:
    def __init__(self, services: Services) -> None:
        self._tables = services.config.tables
        self._catalog = services.catalog
        self._store = services.store

    async def announce(self, name: str) -> None:
        """Fail if its key is missing. Warn if it is the starter, or if a budget needs its price."""
        if name == STARTER and not self._tables.bot.model:
            logger.warning(_STARTER_NOTE)
        if variable := self._catalog.missing_key(name):
            raise ConfigError(f"The model {name} needs a key. Set {variable}, or choose another.")
        model = (await ready(self._catalog.get(name))).info
        limited = any(limit is not None for _, limit in self._tables.budgets)
        limited = limited or await has_limit_from_chat(self._store)
        if limited and not reports_cost(self._tables, model) and not await rates_for(model):
            logger.warning("%s Until then its turns are refused.", no_price(name))
