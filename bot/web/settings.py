"""The `[http]` table."""

import re

from pydantic import field_validator

from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Secret, Settings, Word

API_PERSON = "api"
"""Who sends whatever comes through the HTTP API."""


def split_address(listen: str) -> tuple[str, int]:
    found = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", listen.strip())
    if not found or int(found[2]) > 65535:
        raise ValueError("it should be HOST:PORT, such as 127.0.0.1:8080")
    return found[1], int(found[2])


class HttpSettings(Settings):
    listen: str = "127.0.0.1:8080"
    """`HOST:PORT`. It speaks plain HTTP."""
    token: Secret | None = None
    """Opens the dashboard, and the API for reading."""
    write_token: Secret | None = None
    """The same, and lets its holder send messages."""
    role: Word[Role] = "member"
    """That of the person `api`, who sends them. As an admin it can approve its own calls."""
    metrics_token: Secret | None = None
    """Closes `/metrics` to everyone else. It opens nothing more."""
    worker_listen: str | None = None
    """Where `serve --worker` answers for its health and metrics."""

    @field_validator("listen", "worker_listen")
    @classmethod
    def _an_address(cls, listen: str) -> str:
        split_address(listen)
        return listen
