"""A `[mcp.NAME]` table of the config."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from trunkline.bindings.settings import PLAIN_NAMES, HttpAddress, Secret, Settings

_SHORTEST_SECRET = 8


class McpSettings(Settings):
    """One server: a `url` to reach over HTTP, or a `command` to run."""

    url: HttpAddress | None = None
    """A Streamable HTTP endpoint."""
    headers: Annotated[Mapping[str, Secret], PLAIN_NAMES] = {}
    """Sent with every request to `url`. Put tokens here, and not in the URL."""
    command: tuple[str, ...] = ()
    """In place of `url`: a program and its arguments, spoken to over stdio with no shell."""
    env: Annotated[Mapping[str, Secret], PLAIN_NAMES] = {}
    """Variables for `command`."""
    timeout: float = Field(default=60, gt=0, allow_inf_nan=False)
    """Seconds for one call, for connecting, and for listing tools."""

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        if self.url and self.env:
            raise ValueError("env goes with command; a url takes headers")
        if self.command and self.headers:
            raise ValueError("headers go with url; a command takes env")
        return self

    def redact(self, text: str) -> str:
        """The server's words without what we gave it, with or without a prefix like `Bearer`."""
        for secret in (*self.headers.values(), *self.env.values()):
            value = secret.get_secret_value()
            for form in (value, value.split()[-1]):
                if len(form) >= _SHORTEST_SECRET:
                    text = text.replace(form, "[redacted]")
        return text

    def fix(self, name: str) -> str:
        """What an operator can do when the server of that name cannot be reached."""
        keys = "url and headers, and that it is running" if self.url else "command and env"
        return f"Check mcp.{name}: its {keys}."
