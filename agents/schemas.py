"""Checks an answer against a JSON schema or a pydantic model."""

import json
import re
from collections.abc import Callable
from itertools import islice

from pydantic import BaseModel, ValidationError

from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import describe
from trunkline.bindings.errors import ConfigError

_FENCED = re.compile(r"```\w*(.*)```", re.DOTALL)


def unfenced(text: str) -> str:
    """Take off the code fence that models without structured output put around JSON."""
    found = _FENCED.fullmatch(text.strip())
    return found[1] if found else text


def model_check(model: type[BaseModel]) -> Callable[[str], str]:
    def check(text: str) -> str:
        try:
            model.model_validate_json(unfenced(text))
        except ValidationError as error:
            return describe(error)
        return ""

    return check


def schema_check(schema: JsonObject) -> Callable[[str], str]:
    """Make a check for a JSON schema. It raises `ConfigError` if the schema is wrong."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise ConfigError(f"it is not a JSON schema: {error.json_path}: {error.message}") from None
    validator = kind(schema, registry=Registry())  # an empty registry fetches no remote $ref

    def check(text: str) -> str:
        try:
            value = json.loads(unfenced(text), parse_constant=_not_json)
            mistakes = list(islice(validator.iter_errors(value), 10))
        except (ValueError, RecursionError) as error:
            return f"it is not JSON ({error})"
        except Unresolvable as error:
            return f"the schema refers to {error.ref}, which is not in it"
        return "; ".join(f"{each.json_path}: {each.message[:300]}" for each in mistakes)

    return check


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
