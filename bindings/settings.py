"""Reads the tables that an operator writes, and words their mistakes."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    ValidationError,
    model_validator,
)

from trunkline.bindings.errors import ConfigError, nearest

T = TypeVar("T")

_FIXES = {
    "missing": "this key is required; add it",
    "model": "it should be a table of keys and values",
    "dict": "it should be a table of keys and values",
    "tuple": 'it should be a list, such as ["a", "b"]',
    "string": "it should be text in quotes",
    "bool": "it should be true or false",
    "int": "it should be a whole number, with no unit",
    "float": "it should be a number, with no unit",
    "decimal": "it should be a number, with no unit",
}
"""For a value that is absent or of the wrong type, which pydantic words for programmers."""
_WRONG_TYPE = re.compile(r"_(type|parsing|from_float)$")


def _fold(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _secret(value: object) -> object:
    if not isinstance(value, str):
        return value
    token = value.strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise ValueError("it is empty, or holds a character that no key or token has")
    return token


def _http_address(url: str) -> str:
    if not re.match(r"https?://[^/\s]", url, re.IGNORECASE):
        raise ValueError("it should start with http:// or https:// and name a host")
    return url


def _plain_names(table: Mapping[str, SecretStr]) -> Mapping[str, SecretStr]:
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in table):
        raise ValueError("a name may hold only letters, digits, _, - and .")
    return table


Word = Annotated[T, BeforeValidator(_fold)]
"""One of a few fixed words, in any letter case."""

Secret = Annotated[SecretStr, BeforeValidator(_secret)]
"""A key or token. Every value of this type is kept out of logs and replies."""

PLAIN_NAMES = AfterValidator(_plain_names)
"""For a table of headers, or of environment variables."""

HttpAddress = Annotated[str, AfterValidator(_http_address)]


class _UnknownKey(ValueError):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"there is no such key. {hint}")
        self.key = key


class Settings(BaseModel):
    """A table of settings. Keys ignore case, and an unknown one is an error with a suggestion."""

    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        folded: dict[str, Any] = {}
        for written, value in table.items():
            key = str(written).strip().lower().replace("-", "_")
            if key not in cls.model_fields:
                raise _UnknownKey(str(written), nearest(key, cls.model_fields))
            if key in folded:
                raise ValueError(f"{key} is given twice")
            folded[key] = value
        return folded


S = TypeVar("S", bound=Settings)


def read_settings(kind: type[S], table: object, source: str, *at: str) -> S:
    """Validate a table found in the file `source` under the keys `at`."""
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        lines = [f"{source}: {line}" for line in _mistakes(kind, error, at)]
        raise ConfigError("\n".join(lines)) from None  # the cause quotes values, secrets included


def _mistakes(kind: type[Settings], error: ValidationError, at: tuple[str, ...]) -> Iterator[str]:
    for mistake in error.errors():
        keys = [*at, *(key for key in mistake["loc"] if "[" not in str(key))]
        cause = mistake.get("ctx", {}).get("error")
        fix = str(cause) if cause else _FIXES.get(_WRONG_TYPE.sub("", mistake["type"]))
        fix = fix or mistake["msg"].replace("Input should", "it should")
        if isinstance(cause, _UnknownKey):
            if len(keys) < 2 and (home := _table_with(cause.key.lower(), kind)):
                fix = f"there is no such key here. Move it under [{home}]."
            keys.append(cause.key)
        path = ".".join(str(key + 1) if isinstance(key, int) else key for key in keys)
        yield f"{path}: {fix}" if path else fix


def _table_with(key: str, kind: type[Settings]) -> str | None:
    """Say where a key belongs that was written under the wrong heading, or above them all."""
    for name, field in kind.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return name
    return None
