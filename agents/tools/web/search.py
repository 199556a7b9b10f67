"""Asks Brave, Tavily or SearXNG, and lists what they found."""

import html
from contextlib import AbstractAsyncContextManager

import aiohttp
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from trunkline.agents.tools.tool import ToolError
from trunkline.agents.tools.web.fetch import read_body
from trunkline.agents.tools.web.settings import WebSettings

_BAD_KEY = "The bot's operator should check web.search_key."
_USED_UP = "The plan's limit is used up."
_ADVICE = {
    ("brave", 401): _BAD_KEY,
    ("brave", 422): "Keep the query to 50 words. If it is shorter, web.search_key may be wrong.",
    ("brave", 429): "Too many searches; try again later.",
    ("tavily", 401): _BAD_KEY,
    ("tavily", 429): "Too many searches; try again later.",
    ("tavily", 432): _USED_UP,
    ("tavily", 433): _USED_UP,
    ("searxng", 403): "The instance must have json in search.formats of its settings.yml.",
    ("searxng", 429): "The instance's limiter refused the bot.",
}


class _Hit(BaseModel):
    url: str | None = None
    title: str | None = None
    snippet: str | None = Field(None, validation_alias=AliasChoices("content", "description"))


class _Answer(BaseModel):
    """What the three answers have in common. Brave leaves out `web` when it found nothing."""

    hits: list[_Hit] = Field(
        default=[], validation_alias=AliasChoices("results", AliasPath("web", "results"))
    )
    unresponsive_engines: list[list[str]] = []


async def search(query: str, count: int, settings: WebSettings) -> str:
    """Search the web, and list at most `count` results."""
    answer = await _answer(query, count, settings)
    hits = [hit for hit in answer.hits if hit.url][:count]
    if not hits and answer.unresponsive_engines:
        failures = "; ".join(": ".join(failure) for failure in answer.unresponsive_engines)
        raise ToolError(f"Nothing was found, but some search engines failed ({failures}).")
    entries = [
        f"{number}. {_line(hit.title)}\n{hit.url}\n{_line(hit.snippet)}".strip()
        for number, hit in enumerate(hits, 1)
    ]
    return "\n\n".join(entries) or "Nothing was found. Try other words."


def _line(text: str | None) -> str:
    return " ".join(html.unescape(text or "").split())


async def _answer(query: str, count: int, settings: WebSettings) -> _Answer:
    # Errors quote neither the body, which may echo the key, nor the URL, which may hold a password.
    provider = str(settings.search)
    timeout = aiohttp.ClientTimeout(total=settings.timeout)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
            _ask(session, query, count, settings) as response,
        ):
            if response.status != 200:
                advice = _ADVICE.get((provider, response.status), "")
                raise ToolError(
                    f"{provider} answered with HTTP status {response.status}. {advice}".strip()
                )
            return _Answer.model_validate_json(await read_body(response))
    except TimeoutError:
        raise ToolError(f"{provider} did not answer within {settings.timeout:g} s.") from None
    except aiohttp.ClientError as error:
        raise ToolError(f"{provider} could not be reached ({type(error).__name__}).") from None
    except ValidationError:
        raise ToolError(f"{provider} sent no search results. Is web.search_url right?") from None


def _ask(
    session: aiohttp.ClientSession, query: str, count: int, settings: WebSettings
) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
    key = settings.search_key.get_secret_value() if settings.search_key else ""

    def endpoint(default: str, path: str) -> str:
        return (settings.search_url or default).rstrip("/").removesuffix(path) + path

    match settings.search:
        case "brave":
            return session.get(
                endpoint("https://api.search.brave.com", "/res/v1/web/search"),
                params={"q": query, "count": count, "text_decorations": "false"},
                headers={"Accept": "application/json", "X-Subscription-Token": key},
                allow_redirects=False,  # the key would go along
            )
        case "tavily":
            return session.post(
                endpoint("https://api.tavily.com", "/search"),
                json={"query": query, "max_results": count},
                headers={"Authorization": f"Bearer {key}"},
                allow_redirects=False,
            )
        case _:
            return session.get(endpoint("", "/search"), params={"q": query, "format": "json"})
