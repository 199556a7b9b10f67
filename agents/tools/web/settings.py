"""Declares the config's `[web]` table."""

import re
from ipaddress import ip_network
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from trunkline.bindings.settings import HttpAddress, Secret, Settings, Word

Provider = Literal["brave", "tavily", "searxng"]


def _read_private(value: object) -> object:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple):
        raise ValueError('it should be true, or a list such as ["wiki.internal", "10.1.0.0/16"]')
    return tuple(_read_place(str(entry).strip().lower()) for entry in value)


def _read_place(entry: str) -> str:
    """Read a network, which always has a slash, or a host name, which never has."""
    if re.fullmatch(r"([\w-]+\.)*[\w-]*[^\W\d][\w-]*\.?", entry):
        return entry.removesuffix(".")
    try:
        return str(ip_network(entry, strict=False))
    except ValueError:
        raise ValueError(
            "each entry should be a host name, an address or a network such as 10.1.0.0/16, "
            "with no scheme, port or *"
        ) from None


class WebSettings(Settings):
    """What `webfetch` may reach, and who answers `websearch`."""

    allow_private: Annotated[bool | tuple[str, ...], BeforeValidator(_read_private)] = False
    """Host names, addresses and networks that may be fetched though they are not public. `true`
    opens them all, cloud metadata services included."""
    follow_redirects: bool = True
    """With `false` the model is told where one leads, so that `[permissions]` judges that too."""
    timeout: float = Field(default=30, gt=0, allow_inf_nan=False)
    """Seconds for one whole call."""
    search: Word[Provider] | None = None
    """Who answers `websearch`. Without it, the tool is not offered."""
    search_key: Secret | None = None
    """Required for Brave and Tavily."""
    search_url: HttpAddress | None = None
    """Required for SearXNG: the address of your instance. Default: the provider's."""

    @model_validator(mode="after")
    def _search_is_whole(self) -> Self:
        if self.search is None and (self.search_key or self.search_url):
            raise ValueError('add search = "brave", "tavily" or "searxng"')
        if self.search == "searxng" and not self.search_url:
            raise ValueError("searxng needs search_url, the address of your instance")
        if self.search == "searxng" and self.search_key:
            raise ValueError("searxng takes no search_key")
        if self.search in ("brave", "tavily") and not self.search_key:
            raise ValueError(f"{self.search} needs search_key")
        return self
