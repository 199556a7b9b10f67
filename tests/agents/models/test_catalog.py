"""Naming models, and what a config may say of them."""

import subprocess
import sys

import pytest

from trunkline.agents.messages import UserMessage
from trunkline.agents.models.catalog import STARTER, Catalog
from trunkline.agents.models.errors import ModelError
from trunkline.agents.models.protocol import Request
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.settings import read_settings
from trunkline.bot.testing.model import ScriptedModel

ACME = {"acme": {"base_url": "http://127.0.0.1:8000/v1", "api_key": "acme-key"}}
HI = Request(system="", messages=[UserMessage("hi")], max_output=50)


def catalog(models=None, providers=ACME, **environ):
    return Catalog(
        {name: read_settings(ProviderSettings, t, "config") for name, t in providers.items()},
        {name: read_settings(ModelSettings, t, "config") for name, t in (models or {}).items()},
        environ,
    )


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" FAST ", "acme/Small"),
        ("ACME/small", "acme/Small"),
        ("OpenRouter/Vendor/Model:free", "openrouter/Vendor/Model:free"),
        ("local//my models/one", "local//my models/one"),
        ("slow", None),
        ("nobody/small", None),
        ("acme/", None),
        ("acme/two words", None),
        ("acme/line\nbreak", None),
        ("acme/" + "x" * 501, None),
    ],
)
def test_a_typed_name_means_one_model_or_none(typed, name):
    assert catalog({"Acme/Small": {"alias": "Fast"}}).canonical(typed) == name


def test_a_label_shows_the_alias_and_the_name():
    models = catalog({"acme/small": {"alias": "fast", "role": "Admin"}})
    assert models.label("fast") == models.label("acme/small") == "fast (acme/small)"
    assert models.label("acme/large") == "acme/large"
    assert models.entries["acme/small"].role == "admin"


def test_a_chain_follows_fallbacks_by_name_and_by_alias():
    models = catalog(
        {"acme/a": {"fallback": "B"}, "acme/b": {"alias": "b", "fallback": "ollama/c"}}
    )
    assert [model.info.name for model in models.chain("acme/a")] == ["acme/a", "acme/b", "ollama/c"]


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ({"acne/a": {}}, r'models."acne/a": there is no provider .acne.\. Did you mean acme'),
        ({"small": {}}, "PROVIDER/NAME"),
        ({"acme/a": {"alias": "fast", "fallback": "fats"}}, r'"acme/a".fallback: .*mean fast'),
        ({"acme/a": {"fallback": "acme/a"}}, "circle"),
        ({"acme/a": {"fallback": "acme/b"}, "acme/b": {"fallback": "acme/a"}}, "circle"),
        ({"acme/a": {"alias": "x"}, "acme/b": {"alias": "X"}}, '"acme/b".alias: X already means'),
        ({"acme/a": {}, "ACME/A": {}}, "two tables"),
        ({"acme/a": {"alias": "a/b"}}, "alias: .*one word"),
        ({"acme/a": {"alias": "Reset"}}, "another word"),
        ({"acme/a": {"context": 100, "max_output": 100}}, "less than context"),
    ],
)
def test_a_wrong_model_table_names_its_key_and_the_fix(models, words):
    with pytest.raises(ConfigError, match=words):
        catalog(models)


@pytest.mark.parametrize(
    ("providers", "words"),
    [
        ({"acme": {}}, "providers.acme.base_url: this key is required"),
        ({"acme": {"base_url": "localhost:8000"}}, "base_url: it should be an address"),
        ({"acme": {"base_url": "http://host:port/"}}, "base_url: it should be an address"),
        ({"acme": {"base_url": "http://me:pw@host/"}}, "put the key in api_key"),
        ({"local": {}}, "in process"),
        ({"a/b": {}}, "one word"),
        ({"openai": {}, "OpenAI": {}}, "two tables"),
    ],
)
def test_a_wrong_provider_table_names_its_key_and_the_fix(providers, words):
    with pytest.raises(ConfigError, match=words):
        catalog(providers=providers)


@pytest.mark.parametrize(
    ("environ", "provider"),
    [
        ({"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}, "anthropic"),
        ({"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": " "}, "openai"),
        ({"OPENROUTER_API_KEY": "k"}, "openrouter"),
        ({"LLM_GATEWAY_KEY": "k", "LLM_GATEWAY_BASE_URL": "http://127.0.0.1:4000"}, "llmgateway"),
    ],
)
def test_the_default_is_a_priced_model_of_the_first_provider_with_a_key(environ, provider):
    from genai_prices import Usage, calc_price

    chosen, _, name = catalog(**environ).default().partition("/")
    assert chosen == provider
    seller = None if provider == "llmgateway" else provider
    assert calc_price(Usage(input_tokens=1000), name, provider_id=seller).total_price > 0


def test_with_no_key_the_default_is_the_starter_loaded_once_and_free():
    models = catalog(LLM_GATEWAY_KEY="k")
    assert models.default() == STARTER
    assert models.get(STARTER) is models.get(STARTER)
    assert models.get(STARTER).info.price.output == models.get("ollama/any").info.price.output == 0


def test_the_config_wins_over_what_is_known_of_a_family():
    models = catalog({"openai/gpt-6-luna": {"context": 8000, "vision": False}})
    known, set_, unknown = (
        models.get(name).info
        for name in ("openrouter/anthropic/claude-haiku-5.5", "openai/gpt-6-luna", "acme/small")
    )
    assert (known.context, known.vision) == (1_000_000, True)
    assert (set_.context, set_.max_output, set_.vision) == (8000, 2000, False)
    assert (unknown.context, unknown.vision, unknown.price) == (128_000, False, None)


@pytest.mark.parametrize("name", ["openai.gpt-5.5", "us.openai.gpt-5.5", "google/gemini-2.5-pro"])
def test_a_clouds_name_for_a_model_has_its_family(name):
    info = catalog().get(f"acme/{name}").info
    assert (info.vision, info.max_output) == (True, 32_000)


@pytest.mark.parametrize("environ", [{}, {"OPENAI_API_KEY": "\u201cpasted\u201d"}])
async def test_a_missing_or_mangled_key_is_named_when_the_model_is_asked(environ):
    async with ScriptedModel() as server:
        models = catalog(providers={"openai": {"base_url": server.url}}, **environ)
        assert models.missing_key("openai/any") == "OPENAI_API_KEY"
        assert models.missing_key("ollama/any") is None
        with pytest.raises(ModelError, match="OPENAI_API_KEY"):
            await models.get("openai/any").respond(HI, print)


@pytest.mark.parametrize(
    ("provider", "variable", "api", "path"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", "messages", ""),
        ("openai", "OPENAI_API_KEY", "responses", "/v1/"),
        ("openrouter", "OPENROUTER_API_KEY", "chat", "/v1/chat/completions"),
    ],
)
async def test_a_table_for_a_built_in_provider_changes_only_what_it_gives(
    provider, variable, api, path
):
    async with ScriptedModel() as server:
        table = {provider: {"base_url": server.url + path, "headers": {"X-Team": "ops-team"}}}
        async with catalog(providers=table, **{variable: f"{server.key}\r\n"}) as models:
            await models.get(f"{provider}/any").respond(HI, lambda delta: None)
    assert (server.requests[0].api, server.requests[0].headers["x-team"]) == (api, "ops-team")
    assert models.secrets() == [server.key, "ops-team"]


async def test_a_gateway_comes_from_the_environment_and_is_asked_for_its_cost():
    async with (
        ScriptedModel() as server,
        catalog(LLM_GATEWAY_BASE_URL=server.url, LLM_GATEWAY_KEY=server.key) as models,
    ):
        await models.get("llmgateway/any").respond(HI, lambda delta: None)
    assert server.requests[0].headers["x-litellm-include-cost-in-streaming-usage"] == "true"


def test_naming_models_imports_no_http_library():
    code = (
        "import sys; from trunkline.agents.models.catalog import Catalog; Catalog().default(); "
        "print({'httpx', 'aiohttp', 'mistralrs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
