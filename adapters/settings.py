"""Describes a platform without loading its SDK: its config table, and its `PlatformInfo`."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Annotated, ClassVar

from pydantic import AfterValidator, AnyUrl, ValidationError

from trunkline.adapters.events import Wants
from trunkline.adapters.messages import MenuEntry
from trunkline.adapters.protocol import Adapter
from trunkline.bindings.delivery import DeliveryId, Scope
from trunkline.bindings.settings import Settings, Word
from trunkline.bindings.values import value_class


def _server(scheme: str, written: str) -> str:
    fix = f"write the server's address as {scheme}s://HOST/PATH, with no password or query"
    try:
        url = AnyUrl(written)
    except ValidationError:
        raise ValueError(fix) from None
    extras = url.username or url.password or url.query or url.fragment
    if url.scheme not in (scheme, f"{scheme}s") or url.port == 0 or extras:
        raise ValueError(fix)
    return str(url).rstrip("/")


ApiUrl = Annotated[str, AfterValidator(partial(_server, "http"))]
"""An HTTP server's address, with no slash at its end."""

SocketUrl = Annotated[str, AfterValidator(partial(_server, "ws"))]
"""The same for a WebSocket."""


class AdapterSettings(Settings):
    """Holds an `[adapters.NAME]` table. Each platform adds its own keys, and a `build`."""

    environment: ClassVar[Mapping[str, str]] = {}
    """Keys that fall back on an environment variable. With no config file, a platform is
    switched on when the first of these is set."""

    platform: str
    """`slack`, `discord`, `telegram` or an installed platform. Default: the table's name."""
    allow: tuple[str, ...] | None = None
    """User, channel or guild IDs, or `"*"`. Default: a workspace's full members, else nobody."""
    scope: Word[Scope] = "thread"
    """Who shares a conversation in a group."""
    follow_threads: bool | None = None
    """Whether to answer unmentioned in threads that the bot was called into. Default: only while
    one person is alone with it, and not in forum topics."""
    stream: bool = True
    """Whether to show an answer as it grows."""
    rate_limit: bool = True
    """Whether to pace sends to the platform's published limits."""

    @abstractmethod
    def build(self, name: str) -> Adapter:
        """Import the platform's SDK and make the adapter that the config calls `name`."""


@value_class
class Flag:
    """Describes an option of a `manifest` command."""

    spelling: str
    help: str
    metavar: str | None = None
    min: int | None = None


UNSET = "unset"
"""Takes the place of an unset variable, so that the rest of a config can be read."""


@value_class
class ManifestSource:
    """Reads the config for a `manifest` command, if asked. A missing token is `UNSET`."""

    adapters: Callable[[], Mapping[str, AdapterSettings]]
    menu: Callable[[], Sequence[MenuEntry]]
    wants: Callable[[str], Wants] = lambda platform: Wants()
    """Gives what the handlers need of a platform's adapters, such as those of "slack"."""


@value_class
class Manifest:
    """Holds what a `manifest` command prints."""

    text: str
    json: Sequence[object]
    """The documents that `--json` prints instead."""
    next_step: str


@value_class(kw_only=True)
class PlatformInfo:
    """Tells the rest of the bot what differs between platforms, so that it never asks for a name.

    `Traits` does that for a running adapter. This is known before there is one: while the config
    is read, and in `init`. The defaults are what a platform from another package gets.
    """

    settings: type[AdapterSettings]

    spell: Callable[[str], str] = str
    """Gives an ID that somebody typed the letter case that the platform uses."""
    person_id: re.Pattern[str] = re.compile(".+")
    """Matches a person's ID. A name in its place would quietly match nobody."""
    group_id: re.Pattern[str] = re.compile(".+")
    """Matches what may be the ID of one of the platform's own groups of people."""
    allowed_id: re.Pattern[str] = re.compile(".+")
    """Matches whatever `allow` takes."""
    id_hint: str = "Write to the bot, and it tells you your ID."
    """Says how to find an ID."""
    tells_ids: bool = True
    """Whether a stranger can write to the bot, and so learn their ID."""
    address_key: str = "api_url"
    """The key that has the server's address."""
    checks_allow: bool = False
    """Whether `Adapter.check_up` reports the bad IDs in `allow`, so that `doctor` need not."""
    may_be_direct: Callable[[DeliveryId], bool] = lambda id: bool(id.user or id.thread)
    """Tells from its ID alone whether a conversation is in a direct chat. In doubt, it is."""
    workspace: bool = False
    """Whether a token belongs to one workspace, which gives the bot its users and owners."""

    tokens: tuple[str, ...] = ()
    """The keys that `init` writes, which are enough for a bot with no open port."""
    where_to_find: Mapping[str, str] = field(default_factory=dict)
    """Says, for a key of `settings.environment`, where its value comes from."""
    create_step: str = ""
    """Tells the operator how to make a bot on the platform."""
    invite_step: str = ""
    """Tells them what to do once it has a token. `{config}` stands for any `--config` flag."""
    manifest: Callable[..., Manifest] | None = None
    """Runs `trunkline manifest PLATFORM`, whose help is its docstring. It takes a
    `ManifestSource`, and then the command's options, each annotated with a `Flag`."""

    @property
    def allowed_by_default(self) -> str:
        """Names who may use the bot when the table has no `allow`."""
        return "the workspace's full members" if self.workspace else "nobody"

    @property
    def token_variables(self) -> dict[str, str]:
        """Maps each of `tokens` to its environment variable."""
        return {key: self.settings.environment[key] for key in self.tokens}
