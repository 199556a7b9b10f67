"""Keeps configured secrets out of logs, replies and what models read."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

from pydantic import BaseModel, JsonValue, SecretStr
from pydantic_core import from_json

from trunkline.adapters.terminal.text import COLOUR
from trunkline.bot.config.live_secrets import LiveSecrets

Redact = Callable[[str], str]
SHORTEST = 8
"""A shorter value, such as the key "none" of a local server, is an ordinary word too."""
SIGN_IN = "/sign-in?key="
"""What comes before the key of a sign-in link. A person may quote one, or a tool read it."""
CONNECT = "/connect/"
"""The same, for a link that connects an account."""
_LINK_KEY = re.compile(rf"({re.escape(SIGN_IN)}|{CONNECT})[0-9a-f]{{48}}")
_STORE_PASSWORD = re.compile(r"://[^:/?#]*:([^/?#]+)@|[?&]sentinel_password=([^&#]+)")
"""`urlsplit` would refuse some that the store takes, such as one with a bracket."""
_TELLING = 4
"""Fewer of a secret's first characters than this begin many an ordinary word."""


def conceal(text: str, redact: Redact) -> str:
    """Redact a text, even where `grep`'s colour codes split a secret in two."""
    if "\x1b" in text and redact(plain := COLOUR.sub("", text)) != plain:
        text = plain
    return redact(text)


def conceal_json(text: str, redact: Redact) -> str:
    """Redact a call's JSON arguments. They stay as written unless they hold a secret."""
    if "\\" in text:
        value = read_arguments(text)
        if (concealed := conceal_all(value, redact)) != value:
            text = json.dumps(concealed, ensure_ascii=False)
    return conceal(text, redact)


def conceal_all(value: JsonValue, redact: Redact, json_key: str | None = None) -> JsonValue:
    """Redact every string in a JSON value. Those under `json_key` are JSON text themselves."""
    match value:
        case str():
            return conceal(value, redact)
        case list():
            return [conceal_all(each, redact, json_key) for each in value]
        case dict():
            return {
                key: conceal_json(each, redact)
                if key == json_key and isinstance(each, str)
                else conceal_all(each, redact, json_key)
                for key, each in value.items()
            }
    return value


def read_arguments(text: str) -> JsonValue:
    """Parse a call's arguments. None if they are not JSON, or nest too deeply."""
    try:
        value: JsonValue = from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
    return value


class Redactor:
    """Replaces each secret in a text when it is called with one."""

    def __init__(
        self,
        secrets: Iterable[str],
        changing: Sequence[Collection[str]] = (),
        live: LiveSecrets | None = None,
    ) -> None:
        """`changing` holds a few keys that are fetched while the bot runs, and `live` any number.

        Both are read at each call.
        """
        self._live = live
        self._changing = changing
        # "Bearer abc" is leaked by "abc" alone.
        parts = {part for secret in secrets for part in (secret, secret.rpartition(" ")[2])}
        forms = {form for p in parts if len(p) >= SHORTEST for form in (p, quote(p, safe=""))}
        self._secrets = sorted(forms, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        has_link = SIGN_IN in text or CONNECT in text
        return self.but_links(_LINK_KEY.sub(r"\1[redacted]", text) if has_link else text)

    def but_links(self, text: str) -> str:
        """Redact all but sign-in links, for the post that brings one to its person."""
        # A copy, since a thread may log while a key is added.
        fetched = [key for keys in self._changing for key in tuple(keys) if len(key) >= SHORTEST]
        encoded = [quote(key, safe="") for key in fetched if "%" in text]
        live = self._live.found_in(text) if self._live else ()
        for secret in (*live, *fetched, *encoded, *self._secrets):
            text = text.replace(secret, "[redacted]")
        return text

    def unfinished(self, text: str) -> str:
        """Redact a text that is still growing, and leave off an end that begins a secret."""
        text = self(text)
        fetched = [key for keys in self._changing for key in tuple(keys) if len(key) >= SHORTEST]
        encoded = [quote(key, safe="") for key in fetched]
        end = len(text)
        for secret in (*(self._live or ()), *fetched, *encoded, *self._secrets):
            start = text.find(secret[:_TELLING], -len(secret))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[:_TELLING], start + 1)
            if start >= 0:
                end = min(end, start)
        return text[:end]


def secrets_in(value: object) -> Iterator[str]:
    """Find every secret anywhere in some settings."""
    match value:
        case SecretStr():
            text = value.get_secret_value()
            if not text.startswith(("sqlite:", "redis:", "rediss:", "redis+")):
                yield text
            else:  # the rest of a store's URL is worth reading
                for password in map("".join, _STORE_PASSWORD.findall(text)):
                    yield from (password, unquote(password))
        case BaseModel():
            yield from secrets_in(dict(value))
        case Mapping():
            yield from secrets_in(list(value.values()))
        case list() | tuple():
            for each in value:
                yield from secrets_in(each)
