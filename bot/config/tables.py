"""Declares the core's tables of the config, and `Table`, with which a feature adds its own.

A platform's, a provider's or a tool's table is kept with its code.
"""

import re
from datetime import tzinfo
from decimal import Decimal
from functools import cache, reduce
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Protocol, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from trunkline.adapters.platforms import parse_person, spell_id
from trunkline.agents.executors.settings import ShellSettings, ToolserverSettings
from trunkline.agents.mcp.settings import McpSettings
from trunkline.agents.models.settings import ModelSettings, ProviderSettings
from trunkline.agents.permissions import Rules
from trunkline.agents.tools.web.settings import WebSettings
from trunkline.bindings.delivery import DeliveryId
from trunkline.bindings.errors import nearest
from trunkline.bindings.levels import Position
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import S, Secret, Settings, Word
from trunkline.bindings.values import value_class
from trunkline.bot.config.groups import Entry, Listed, fold_names
from trunkline.bot.config.rules import RuleTable
from trunkline.bot.config.timing import read_zone
from trunkline.bot.config.zones import zone_named

T = TypeVar("T")

API_PERSON = "api"
"""The program that holds `http.write_token`, and whose role is `http.role`."""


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
    public_url: str | None = None
    """The address at which people's browsers reach it, such as `https://bot.example.com`."""
    worker_listen: str | None = None
    """Where `serve --worker` answers for its health and metrics."""

    @field_validator("listen", "worker_listen")
    @classmethod
    def _an_address(cls, listen: str) -> str:
        split_address(listen)
        return listen

    @field_validator("public_url")
    @classmethod
    def _the_start_of_a_link(cls, url: str) -> str:
        host = r"(?:[\w.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"
        found = re.fullmatch(rf"(https?://{host})((?:/[\w~-][\w.~-]*)*)/*", url, re.I | re.ASCII)
        if not found:
            raise ValueError("it should be an address such as https://bot.example.com, with no ?")
        return found[1].lower() + found[2]


MAX_DOLLARS = 1_000_000


def _a_path(written: object) -> str:
    """Refuse an empty path, as from an empty variable. It would mean the config's own folder."""
    if not isinstance(written, str) or not written.strip():
        raise ValueError('it should be a path in quotes, such as "data"')
    return written.strip()


Dollars = Annotated[Decimal, Field(ge=0, le=MAX_DOLLARS)]
Folder = Annotated[Path, BeforeValidator(_a_path)]
APPROVERS = ("admin", "owner", "requester", "second_admin")
"""What `by` takes, besides a group's name."""
Destination = Annotated[str, AfterValidator(lambda to: str(DeliveryId.parse(to)))]


class BotTable(Settings):
    agent: Word[str] = "assistant"
    """The agent where no binding names one. `trunkline run` has `build` instead."""
    model: str | None = None
    """The model where no binding or agent file names one. Default: by the keys that are set."""
    data_dir: Folder | None = None
    """Holds the SQLite store and the terminal's history. Give it a folder of its own. Default:
    `~/.local/share/trunkline` on Linux."""
    workspace: Folder | None = None
    """Holds each channel's directory. Default: `workspace` in `data_dir`."""
    shared_dirs: tuple[Folder, ...] = ()
    """More folders that an admin may bind with `/cwd`."""
    plugins: tuple[str, ...] = ()
    """Files or modules with tools, commands and guards."""
    mcp_files: tuple[Folder, ...] = ()
    """Other programs' JSON files of MCP servers, such as `.mcp.json`."""
    timezone: str = "UTC"
    """For budgets, schedules and the times that the agent reads, such as `"Europe/Berlin"`."""
    reach: Word[Literal["channel", "workspace"]] = "channel"
    """Whether a conversation may draw on other channels than its own, by the audience rule."""

    @field_validator("timezone")
    @classmethod
    def _a_known_zone(cls, name: str) -> str:
        return read_zone(name)

    @property
    def zone(self) -> tzinfo:
        return zone_named(self.timezone)


class StoreTable(Settings):
    url: SecretStr | None = None
    """`sqlite:///PATH`, `redis://`, `rediss://` or `redis+sentinel://`. It may hold a password, and
    a path that is not ASCII. Default: SQLite in `bot.data_dir`."""
    prefix: str = "trunkline:"
    """What every Redis key starts with."""
    lease_seconds: float = Field(default=15, ge=1, le=3600)
    """How long a silent process keeps its work."""
    retention_days: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """Delete sessions that have been idle for this long. Default: keep them."""
    secret_key: Secret | None = None
    """Encrypts the tokens of `mcp.NAME.oauth`. Make one with `openssl rand -hex 32`."""

    @field_validator("url")
    @classmethod
    def _a_back_end_that_exists(cls, url: SecretStr) -> SecretStr:
        scheme, _, rest = url.get_secret_value().strip().partition("://")
        whole = f"{scheme.lower()}://{rest}"
        if not re.fullmatch(r"sqlite:///.+|(redis|rediss|redis\+sentinel)://\S+", whole):
            raise ValueError(
                "it should be sqlite:///PATH, or start with redis://, rediss:// or "
                "redis+sentinel://"
            )
        return SecretStr(whole)


class AccessTable(Settings):
    owners: tuple[Annotated[str, AfterValidator(parse_person)], ...] = ()
    """People, such as `["slack:U01", "telegram:42"]`. `TRUNKLINE_OWNERS` adds to them."""
    platform_admins: bool = True
    """Whether a platform's admins and owners are the bot's. If not, they are like anyone else."""


class BindingTable(Settings):
    at: str
    """A delivery ID, or `"global"`."""
    agent: Word[str] | None = None
    """The agent there."""
    model: str | None = None
    """The model there, by name or alias."""
    cwd: str | None = None
    """The working directory there."""
    for_agent: Word[str] | None = None
    """Whose global model it is. Default: `bot.agent`."""
    lock: bool = False
    """Whether it beats finer levels. Nobody can then change it from chat."""

    @field_validator("at")
    @classmethod
    def _a_position(cls, at: str) -> str:
        Position.parse(spell_id(at))
        return at

    @model_validator(mode="after")
    def _binds_something(self) -> Self:
        if not (self.agent or self.model or self.cwd):
            raise ValueError("it binds nothing; add agent, model or cwd")
        is_global = Position.parse(spell_id(self.at)).finest == "global"
        if self.for_agent and not (self.model and is_global):
            raise ValueError('for_agent goes with a model and at = "global"')
        return self


class Escalation(Settings):
    after_seconds: float = Field(gt=0, allow_inf_nan=False)
    """How long a request waits before its card is posted in a second place."""
    to: Destination
    """The delivery ID of that place, where it can be decided too."""


class ApprovalsTable(Settings):
    by: dict[str, Word[str]] = Field(default_factory=dict)
    """Who decides: `"admin"` (the default), `"owner"`, `"requester"`, `"second_admin"` or a group.
    One word for all tools, or a table of them by tool."""
    to: Destination | None = None
    """The delivery ID that gets the card when a chat has no approver."""
    expire_seconds: float = Field(default=3600, gt=0, le=86400)
    """How long a request waits before it is denied."""
    remind_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """How often to remind those who may decide, five times at most. Default: never."""
    escalate: Escalation | None = None
    """`{ after_seconds, to }`: when to post a waiting card in a second place too, and where."""

    @property
    def places(self) -> dict[str, str]:
        """Give the delivery IDs that it sends cards to, by the key that names each."""
        escalated = self.escalate and self.escalate.to
        named = {"approvals.to": self.to, "approvals.escalate.to": escalated}
        return {key: to for key, to in named.items() if to}

    @model_validator(mode="after")
    def _comes_before_expiry(self) -> Self:
        after = self.escalate and self.escalate.after_seconds
        for key, wait in {
            "remind_seconds": self.remind_seconds,
            "escalate.after_seconds": after,
        }.items():
            if wait and wait >= self.expire_seconds:
                raise ValueError(
                    f"{key} should be less than expire_seconds, which is {self.expire_seconds:g}"
                )
        return self

    @field_validator("by", mode="before")
    @classmethod
    def _one_word_covers_every_tool(cls, by: object) -> object:
        return {"*": by} if isinstance(by, str) else by


class BudgetsTable(Settings):
    turn: Dollars | None = None
    """For all that follows from one message."""
    session: Dollars | None = None
    """For one session, with its subagents."""
    user_day: Dollars | None = None
    """For one person in a day."""
    channel_day: Dollars | None = None
    """For one channel or direct chat in a day."""
    bot_day: Dollars | None = None
    """For the whole bot in a day, apart from hooks that have a budget."""
    user_month: Dollars | None = None
    """For one person in a calendar month."""
    channel_month: Dollars | None = None
    """For one channel or direct chat in a calendar month."""
    bot_month: Dollars | None = None
    """For the whole bot in a calendar month, apart from hooks that have a budget."""
    group_day: dict[str, Dollars] = Field(default_factory=dict)
    """For the members of a group together in a day, such as `{ sre = 50 }`."""
    group_month: dict[str, Dollars] = Field(default_factory=dict)
    """The same in a calendar month."""
    when_spent: Word[Literal["stop", "ask"]] = "stop"
    """With `ask`, a turn that meets a limit waits, and an owner may allow it a stated amount."""

    @field_validator("group_day", "group_month")
    @classmethod
    def _in_lower_case(cls, limits: dict[str, Decimal]) -> dict[str, Decimal]:
        folded = {name.strip().lower(): limit for name, limit in limits.items()}
        if len(folded) < len(limits):
            raise ValueError("a group is given twice")
        return folded

    @property
    def has_limit(self) -> bool:
        of_groups = self.group_day or self.group_month
        return bool(of_groups) or any(isinstance(limit, Decimal) for _, limit in self)


class LimitsTable(Settings):
    concurrent_turns: int = Field(default=1000, ge=1)
    """Turns that one process runs at once."""
    messages_per_minute: int = Field(default=60, ge=0)
    """For one person. 0 means no limit."""
    turn_seconds: float = Field(default=3600, gt=0, allow_inf_nan=False)
    """The longest that a turn may run."""
    shutdown_seconds: float = Field(default=10, ge=0, allow_inf_nan=False)
    """How long a stopping `serve` lets its turns finish."""


class Tables(Settings):
    """Lists the core's tables. `tables_with` adds the features'."""

    bot: BotTable = Field(default_factory=BotTable)
    store: StoreTable = Field(default_factory=StoreTable)
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    adapters: dict[str, dict[str, object]] = Field(default_factory=dict, repr=False)
    """Each is checked by its own platform."""
    access: AccessTable = Field(default_factory=AccessTable)
    groups: dict[str, tuple[Entry, ...]] = Field(default_factory=dict)
    bindings: tuple[BindingTable, ...] = ()
    permissions: Rules = Field(default_factory=dict)
    rules: tuple[RuleTable, ...] = ()
    approvals: ApprovalsTable = Field(default_factory=ApprovalsTable)
    budgets: BudgetsTable = Field(default_factory=BudgetsTable)
    limits: LimitsTable = Field(default_factory=LimitsTable)
    shell: ShellSettings = Field(default_factory=ShellSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    mcp: dict[str, McpSettings] = Field(default_factory=dict)
    toolservers: dict[str, ToolserverSettings] = Field(default_factory=dict)
    http: HttpSettings | None = None

    @field_validator("groups")
    @classmethod
    def _have_names_of_their_own(cls, groups: Listed) -> Listed:
        return fold_names(groups, taken=("requester", "second_admin", API_PERSON))

    @field_validator("bindings", "rules", mode="before")
    @classmethod
    def _has_double_brackets(cls, tables: object, info: ValidationInfo) -> object:
        if isinstance(tables, dict):
            key = str(info.field_name)
            raise ValueError(f"head each {key[:-1]} with [[{key}]], in double brackets")
        return tables

    @field_validator("budgets")
    @classmethod
    def _names_real_groups(cls, budgets: BudgetsTable, info: ValidationInfo) -> BudgetsTable:
        if (groups := info.data.get("groups")) is None:  # that table has a mistake of its own
            return budgets
        for key in ("group_day", "group_month"):
            for name in getattr(budgets, key):
                if name not in groups:
                    hint = nearest(name, groups) if groups else "Add it under [groups]."
                    raise ValueError(f"{key}.{name}: there is no such group. {hint}")
        return budgets


class _HasTables(Protocol):
    @property
    def tables(self) -> Tables: ...


@value_class
class Table(Generic[T]):
    """Declares a feature's part of the config: a table, or one key of a core table."""

    key: str
    """Such as `hooks`, or `bot.title_model`."""
    kind: type[T]
    """A `Settings`, or a `dict` of them by name. If the config leaves it out, it is `kind()`."""
    program: str = ""
    """Set it if each entry is a program, such as `hook` for `hook:NAME`, with a key `to` that says
    where it posts. No adapter may then have this name."""
    meaning: str = ""
    """What the manual says of a single key. A table's keys have docstrings instead."""
    is_optional: bool = False
    is_local: bool = False
    """Whether it concerns this machine alone, so that a rehearsal may keep it."""

    @staticmethod
    def optional(key: str, kind: type[T], meaning: str = "") -> "Table[T | None]":
        """Declare one that is None if the config leaves it out."""
        return Table(key, kind, meaning=meaning, is_optional=True)

    def of(self, config: _HasTables) -> T:
        """Return its checked value in a `Config`."""
        return self.read(config.tables)

    def read(self, tables: Tables) -> T:
        return cast(T, reduce(getattr, self.key.split("."), tables))

    def default(self) -> T | None:
        return None if self.is_optional else self.kind()

    def replaced(self, tables: Tables, value: T | None) -> Tables:
        """Return a copy of `tables` in which it has this value."""
        name, _, key = self.key.partition(".")
        new = getattr(tables, name).model_copy(update={key: value}) if key else value
        return tables.model_copy(update={name: new})


@cache
def tables_with(added: tuple[Table[Any], ...]) -> type[Tables]:
    """Build the class that checks a whole file: the core's tables and the features'."""
    whole = Tables
    for table in added:
        name, _, key = table.key.partition(".")
        kind = table.kind | None if table.is_optional else table.kind
        field = Field(default_factory=table.default, description=table.meaning)
        if key:
            core: Any = whole.model_fields[name].annotation
            kind = _extended(core, key, kind, field)
            field = Field(default_factory=kind)
        whole = _extended(whole, name, kind, field)
    return whole


def _extended(base: type[S], name: str, kind: object, field: object) -> type[S]:
    fields: dict[str, Any] = {name: (kind, field)}
    return create_model(base.__name__, __base__=base, **fields)
