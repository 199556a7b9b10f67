"""Declares the config's `[shell]` and `[toolservers.NAME]` tables."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from trunkline.bindings.settings import Secret, Settings


def _variable(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("it should be the name of an environment variable, without a value")
    return name


def _mount(path: Path) -> Path:
    path = path.expanduser() if path.parts[:1] == ("~",) else path
    if not path.is_absolute() or ".." in path.parts or len(path.parts) == 1:
        raise ValueError("it should be an absolute path other than /, such as /opt/tools")
    return path


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("ws", "wss", "http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it should look like ws://HOST:PORT or wss://HOST")
    if "@" in parts.netloc:
        raise ValueError("it should hold no user or password; use the key token")
    return url


class ShellSettings(Settings):
    sandbox: bool = True
    """Whether `serve` runs commands in bubblewrap."""
    network: bool = False
    """Whether the sandbox shares the machine's network, loopback included."""
    mounts: tuple[Annotated[Path, AfterValidator(_mount)], ...] = ()
    """More paths that the sandbox shows, read-only."""
    env: tuple[Annotated[str, AfterValidator(_variable)], ...] = ()
    """More environment variables to pass on, by name."""
    timeout: float = Field(default=120, gt=0, allow_inf_nan=False)
    """Seconds, for a call that does not give its own. A call may ask for up to 3600."""
    compressor: str | None = None
    """A program, such as `rtk`, to put in front of plain read-only commands."""


class ToolserverSettings(Settings):
    url: Annotated[str, AfterValidator(_address)]
    """`ws://HOST:PORT` or `wss://HOST`."""
    token: Secret
    """What the server has in `TRUNKLINE_TOOLSERVER_TOKEN`."""
    timeout: float = Field(default=20, gt=0, allow_inf_nan=False)
    """Seconds of silence after which the connection counts as lost. A call may take longer."""
