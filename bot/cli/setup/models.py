"""What `doctor` checks of one model, as cheaply as its provider allows."""

import asyncio
from difflib import get_close_matches
from importlib.util import find_spec

from trunkline.adapters.messages import Finding
from trunkline.agents.messages import UserMessage
from trunkline.agents.models.catalog import STARTER, Catalog, ready
from trunkline.agents.models.download import on_disk
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.pricing import rates_for
from trunkline.agents.models.protocol import Model, ModelInfo, Request
from trunkline.agents.models.providers import BUILT_IN
from trunkline.agents.models.remote import RemoteModel
from trunkline.bot.config.tables import Tables
from trunkline.bot.services.budgets.meter import no_price, reports_cost
from trunkline.bot.services.budgets.money import show

_HELLO = Request(system="Answer in one word.", messages=[UserMessage("Hi")], max_output=16)
"""The Responses API takes no lower limit."""


async def can_be_budgeted(tables: Tables, model: ModelInfo) -> bool:
    return reports_cost(tables, model) or await rates_for(model) is not None


async def check_price(tables: Tables, model: ModelInfo) -> list[Finding]:
    if await can_be_budgeted(tables, model):
        return []
    return [Finding("price", "failed", no_price(model.name))]


async def check_model(
    tables: Tables, catalog: Catalog, name: str, spend: bool | None
) -> list[Finding]:
    """With `spend` None, it makes a paid call only if the free list settles nothing."""
    if variable := catalog.missing_key(name):
        return [Finding("key", "failed", f"Export a valid {variable}, or choose another model.")]
    model = catalog.get(name)
    provider, _, bare = name.partition("/")
    if provider == "local":
        return [await _local(catalog, name)]
    listed = await model.listed() if isinstance(model, RemoteModel) else []
    if isinstance(model, RemoteModel) and bare in listed and not spend:
        if not _has_key(tables, provider):
            return [Finding("", "ok", "Its provider lists it. Nothing was spent.")]
        # A list that is shown to anyone, as OpenRouter's is, proves nothing of the key.
        if not await model.listed(with_key=False):
            return [Finding("", "ok", "The key works, and it is listed. Nothing was spent.")]
    close = [] if bare in listed else get_close_matches(bare, listed)
    hint = f" Its provider lists {', '.join(close)}." if close else ""
    if spend is False:
        doubt = "Its key" if bare in listed else "Whether it answers"
        fix = f"{doubt} cannot be checked for free.{hint} Run this without --no-spend."
        return [Finding("", "warning", fix)]
    return [await _call(model, hint)]


def _has_key(tables: Tables, provider: str) -> bool:
    own = [table for name, table in tables.providers.items() if name.strip().lower() == provider]
    needs_one = provider in BUILT_IN and "api_key" in BUILT_IN[provider].variables
    return needs_one or any(each.api_key or each.api_key_command or each.headers for each in own)


async def _call(model: Model, hint: str) -> Finding:
    try:
        usage = (await model.respond(_HELLO, lambda delta: None)).usage
    except ModelError as error:
        provider = model.info.name.partition("/")[0]
        fix = (
            f"Try again, and check the network and providers.{provider}.base_url."
            if error.retryable
            else f"Check the model's name, and the key and account of {provider}."
        )
        billed = " The call may be billed." if error.maybe_billed else ""
        said = f" ({error.detail[:300]})" if error.detail else ""
        return Finding("", "failed", f"{error}{hint} {fix}{billed}{said}")
    if not usage:
        return Finding("", "ok", "It answers. Spent: one short call, of unreported size.")
    rates = await rates_for(model.info)
    cost = rates.cost(usage) if usage.cost is None and rates else usage.cost
    price = "at an unknown price" if cost is None else show(cost)
    tokens = usage.input_tokens + usage.output_tokens
    return Finding("", "ok", f"It answers. Spent: {tokens} tokens, {price}.")


async def _local(catalog: Catalog, name: str) -> Finding:
    """It is not loaded, which takes gigabytes and minutes."""
    better = " For a real model, export ANTHROPIC_API_KEY or OPENAI_API_KEY, or set bot.model."
    better = better if name == STARTER else ""
    try:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            await ready(catalog.get(name))  # it says how to install them
        folder = await asyncio.to_thread(on_disk, name.removeprefix("local/"))
    except ModelError as error:
        return Finding("", "failed", f"{error}{better}")
    if not folder:
        fix = f"It is not downloaded yet. `trunkline chat --model {name}` fetches and tries it."
        return Finding("", "warning", fix + better)
    if better:
        return Finding("", "warning", f"This is the tiny starter.{better}")
    return Finding("", "ok", f"Its files are in {folder}. It was not loaded.")
