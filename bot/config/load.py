"""Reads the config file and the environment into a checked `Config`."""

import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Self

from platformdirs import user_data_path
from pydantic import SecretStr

from trunkline.adapters.platforms import PLATFORMS, find_platform, parse_person, spell_id
from trunkline.adapters.settings import AdapterSettings
from trunkline.agents.frontmatter import read_text
from trunkline.agents.mcp.settings import McpSettings
from trunkline.bindings.errors import BindingError, ConfigError, nearest
from trunkline.bindings.levels import Position
from trunkline.bindings.paths import from_home
from trunkline.bindings.settings import Settings, read_settings
from trunkline.bindings.values import value_class
from trunkline.bot.config.groups import idle_entries, spell_entries
from trunkline.bot.config.live_secrets import LiveSecrets
from trunkline.bot.config.mcp_files import McpFile, map_texts
from trunkline.bot.config.tables import API_PERSON, APPROVERS, Table, Tables, tables_with
from trunkline.bot.errors import StoreError
from trunkline.bot.store.open import SQLITE

TIMER = "timer"
"""Starts the ID of a timer's program, `timer:NAME`."""
TERMINAL = "terminal"
"""The adapter's name in the IDs of `trunkline chat`, and of whoever runs the CLI."""

Unset = Callable[[str, str], str]
"""Takes a key and the unset variable that it names, and returns a stand-in for the value."""

_RESERVED = (TERMINAL, API_PERSON)
_OWNERS = "TRUNKLINE_OWNERS"
_NO_OWNER = (
    "access.platform_admins is false and access.owners is empty, so nobody in chat is an owner. "
    "Add your ID to access.owners."
)
_OUR_FILES = re.compile(r"trunkline\.db|workspace|search-index|[a-z]+-history|conversations\.lock")
"""How the names of all that we put in the data folder start."""
_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_SYNTAX_FIXES = (
    (r"twice|overwrite|Duplicate", "Give each table and key once."),
    ("[\u201c\u201d\u2018\u2019]", 'Replace the curly quotes with straight ones (").'),
    ("\xa0", "Replace the no-break space with a plain one."),
    (r"Unescaped|hex value", "Put text that holds a backslash in single quotes."),
    (r"= *(?i:true|false|yes|no|on|off) *(#.*)?$", "Write true or false, in lower case."),
    (r"^Unclosed|^Unterminated|^Illegal character '.n'", "Close what was opened there or above."),
    (r"table declaration.*/", 'Put the name in quotes, as in [models."acme/small"].'),
    (r"", 'Write each line as name = "text", name = 1.5 or [table].'),
)
"""Advice on a TOML error. The first whose pattern matches the error, or its line, is given."""


@value_class(kw_only=True)
class Config:
    """Holds the checked tables, with defaults filled in and paths made absolute."""

    file: Path | None
    source: str
    """What errors call the config: its path, or "the environment"."""
    folder: Path
    tables: Tables
    adapters: Mapping[str, AdapterSettings]
    owners: frozenset[str]
    data_dir: Path
    store_file: Path
    """Where the store is, if it is SQLite."""
    workspace: Path
    shared_dirs: tuple[Path, ...]
    files: tuple[Path, ...] = ()
    """The config and the files that it includes. They hold secrets, and name programs to run."""
    warnings: tuple[str, ...] = ()
    """One for each setting in those files that has no effect."""
    feature_tables: tuple[Table[Any], ...] = ()
    live_secrets: LiveSecrets = field(default_factory=LiveSecrets, compare=False, repr=False)
    """What a feature adds to it is redacted too, from the log as well."""

    @property
    def secrets(self) -> list[SecretStr]:
        """List the secrets inside other values, such as a key among a program's arguments."""
        return [SecretStr(each) for server in self.tables.mcp.values() for each in server.secrets()]

    @property
    def chat_history(self) -> Path:
        return self.data_dir / "chat-history"

    @property
    def store_url(self) -> str:
        """Give the store's address. It may include a password, so never show it."""
        url = self.tables.store.url
        if url and not url.get_secret_value().startswith(SQLITE):
            return url.get_secret_value()
        return f"{SQLITE}{self.store_file}"

    def make_data_dir(self) -> None:
        """Make the folders for the bot's data and its store, closed to other users."""
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that has other things in it, such as a home, is not ours to close.
            if all(_OUR_FILES.match(each.name) for each in self.data_dir.iterdir()):
                self.data_dir.chmod(0o700)
            self.store_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            key = "bot.data_dir or store.url" if self.tables.store.url else "bot.data_dir"
            raise StoreError(
                f"{error.filename} cannot hold the bot's data: {cause}. Set {key}."
            ) from None

    def without_plugins(self) -> Self:
        bot = self.tables.bot.model_copy(update={"plugins": ()})
        return replace(self, tables=self.tables.model_copy(update={"bot": bot}))

    def only_plugins(self) -> Self:
        """Return it as it would be if the file named its plugins and nothing else."""
        bot = {"plugins": self.tables.bot.plugins}
        return replace(self, tables=type(self.tables).model_validate({"bot": bot}))

    def error(self, key: str, fix: str) -> ConfigError:
        return ConfigError(f"{self.source}: {key}: {fix}")


def config_path(file: str | Path | None) -> Path:
    return from_home(file or os.environ.get("TRUNKLINE_CONFIG") or "config.toml")


def read_config(
    file: str | Path | None, unset: Unset | None, feature_tables: tuple[Table[Any], ...]
) -> Config:
    """Read `file`, else TRUNKLINE_CONFIG, else ./config.toml, else nothing but the environment."""
    path = config_path(file)
    found = bool(file or os.environ.get("TRUNKLINE_CONFIG")) or path.exists()
    source = str(path) if found else "the environment"
    folder = path.absolute().parent
    written = map_texts(partial(_expand, source, unset), _parse(path)) if found else {}
    tables = read_settings(tables_with(feature_tables), written, source)
    adapters = _adapters(tables.adapters, source, _reserved(feature_tables))
    tables = _with_ids_spelt(tables, feature_tables, adapters)

    def place(relative: str | Path) -> Path:
        return Path(os.path.realpath(folder / from_home(relative)))

    mcp_files = tuple(dict.fromkeys(map(place, tables.bot.mcp_files)))
    servers, warnings = _mcp_servers(tables.mcp, mcp_files, unset)
    programs = _programs(tables, feature_tables)
    groups = spell_entries(tables.groups, adapters, programs, source)
    warnings += idle_entries(groups, adapters, programs, [TERMINAL, TIMER])
    owners = frozenset((*tables.access.owners, *_owners_from_environment(adapters)))
    if not (owners or tables.access.platform_admins):
        warnings.append(_NO_OWNER)
    tables = tables.model_copy(update={"mcp": servers, "groups": groups})
    data_dir = place(tables.bot.data_dir or user_data_path("trunkline"))
    url = tables.store.url.get_secret_value() if tables.store.url else ""
    named_store = url.removeprefix(SQLITE) if url.startswith(SQLITE) else None
    config = Config(
        file=path.resolve() if found else None,
        source=source,
        folder=folder,
        tables=tables,
        adapters=adapters,
        owners=owners,
        data_dir=data_dir,
        store_file=place(named_store or data_dir / "trunkline.db"),
        workspace=place(tables.bot.workspace or data_dir / "workspace"),
        shared_dirs=tuple(map(place, tables.bot.shared_dirs)),
        files=(path.resolve(), *mcp_files) if found else (),
        warnings=tuple(warnings),
        feature_tables=feature_tables,
    )
    _check_directories(config)
    _check_adapter_names(config)
    _check_approvers(config)
    return config


def adapters_from_environment() -> dict[str, AdapterSettings]:
    """Configure each platform whose token is set. It is for a config that names no adapter."""
    tables: dict[str, dict[str, object]] = {
        name: {}
        for name, kind in PLATFORMS.items()
        if os.environ.get(next(iter(kind.environment.values())))
    }
    return _adapters(tables, "the environment", _RESERVED)


def _reserved(feature_tables: Iterable[Table[Any]]) -> list[str]:
    """List the names that start the IDs of people on no platform. No adapter may have one."""
    return [*_RESERVED, *(table.program for table in feature_tables if table.program)]


def _programs(tables: Tables, feature_tables: Iterable[Table[Any]]) -> list[str]:
    """List the IDs of the people who are no humans."""
    named = [(table.program, table.read(tables)) for table in feature_tables if table.program]
    return [API_PERSON, *(f"{kind}:{name}" for kind, names in named for name in names)]


def _parse(path: Path) -> object:
    text = read_text(path)
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        # The line itself is not shown, since it may hold a secret.
        number = re.search(r"line (\d+)", str(error))
        lines = text.split("\n") if number else text.rstrip().split("\n")
        at = int(number[1]) if number else len(lines)
        problem = str(error).partition(" (at ")[0]
        seen = f"{problem} {lines[at - 1]}"
        fix = next(fix for sign, fix in _SYNTAX_FIXES if re.search(sign, seen))
        raise ConfigError(f"{path}, line {at}: {problem}. {fix}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: a value is nested too deeply, or is far too long.") from None


def _expand(source: str, unset: Unset | None, text: str, key: str) -> str:
    """Replace each `${NAME}` in the text with that variable."""

    def variable(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        name = found[2].strip()
        if not name.isidentifier():
            fix = "${...} takes only a variable's name. Write $${ to mean those characters."
            raise ConfigError(f"{source}: {key}: {fix}")
        if name not in os.environ:
            if unset:
                return unset(key, name)
            raise ConfigError(f"{source}: {key}: the variable {name} is not set. Export it.")
        return os.environ[name]

    if "\0" in text:
        raise ConfigError(f"{source}: {key}: remove the NUL character.")
    return _VARIABLE.sub(variable, text)


def _adapters(
    tables: Mapping[str, dict[str, object]], source: str, reserved: Collection[str]
) -> dict[str, AdapterSettings]:
    adapters = {}
    for written, table in tables.items():
        name, at = written.lower(), f"{source}: adapters.{written}"
        if name in reserved or name in adapters or not re.fullmatch(r"[a-z0-9_-]+", name):
            raise ConfigError(f"{at}: this name is taken, or not one word. Choose another.")
        table = {key.lower().replace("-", "_"): value for key, value in table.items()}
        platform = str(table.get("platform", name)).strip().lower()
        try:
            kind = find_platform(platform)
        except ConfigError as error:
            raise ConfigError(f"{at}: {error}") from error.__cause__
        # A table that has a token of its own is not mixed with another app's from the environment.
        own = name != platform or not table.keys().isdisjoint(kind.environment)
        variables = {} if own else kind.environment
        inherited = {key: os.environ[var] for key, var in variables.items() if os.environ.get(var)}
        values = {**inherited, **table, "platform": platform}
        adapters[name] = read_settings(kind, values, source, "adapters", written)
    return adapters


def _mcp_servers(
    own: Mapping[str, McpSettings], files: Sequence[Path], unset: Unset | None
) -> tuple[dict[str, McpSettings], list[str]]:
    """Gather the enabled servers, and any warnings. The config's own table wins over a file's."""
    servers, warnings = dict(own), []
    for path in files:
        file = McpFile(path, unset)
        for name, settings in file.servers({name.lower() for name in own}).items():
            if servers.setdefault(name, settings) != settings:
                fix = f"Rename one, or describe the server in the config as [mcp.{name}]."
                raise ConfigError(f"{path}: mcp.{name}: an earlier file has this name too. {fix}")
        warnings += file.warnings
    return {name: each for name, each in servers.items() if not each.disabled}, warnings


def _with_ids_spelt(
    tables: Tables, feature_tables: Iterable[Table[Any]], adapters: Mapping[str, AdapterSettings]
) -> Tables:
    """Spell each ID as its adapter's platform does. A table cannot, as it knows no adapters."""

    def spelt(table: Settings, key: str) -> Settings:
        typed = getattr(table, key)
        return table.model_copy(update={key: typed and spell_id(typed, adapters)})

    for table in feature_tables:
        if table.program:
            programs = {name: spelt(each, "to") for name, each in table.read(tables).items()}
            tables = table.replaced(tables, programs)
    approvals = spelt(tables.approvals, "to")
    if escalate := tables.approvals.escalate:
        approvals = approvals.model_copy(update={"escalate": spelt(escalate, "to")})
    owners = tuple(spell_id(each, adapters) for each in tables.access.owners)
    return tables.model_copy(
        update={
            "access": tables.access.model_copy(update={"owners": owners}),
            "approvals": approvals,
            "bindings": tuple(spelt(each, "at") for each in tables.bindings),
            "rules": tuple(each.spelt(adapters) for each in tables.rules),
        }
    )


def _owners_from_environment(adapters: Mapping[str, AdapterSettings]) -> list[str]:
    try:
        typed = os.environ.get(_OWNERS, "").replace(",", " ").split()
        return [parse_person(each, adapters) for each in typed]
    except BindingError as error:
        raise ConfigError(f"{_OWNERS}: {error}") from None


def _check_directories(config: Config) -> None:
    """Refuse a folder for tools that contains the config or the bot's data."""
    open_to_tools = [("bot.workspace", config.workspace)]
    open_to_tools += [("bot.shared_dirs", folder) for folder in config.shared_dirs]
    for key, folder in open_to_tools:
        for private in (*config.files, config.store_file, config.data_dir):
            if private.is_relative_to(folder):
                fix = f"it holds {private}, which tools must not reach. Give it its own folder."
                raise config.error(key, fix)


def _check_adapter_names(config: Config) -> None:
    """Refuse an ID with a misspelt adapter, which would silently match nobody."""
    absent = PLATFORMS.keys() - {settings.platform for settings in config.adapters.values()}
    known = {*config.adapters, *absent, *_reserved(config.feature_tables)}
    listed = config.tables.access.owners
    named = [("access.owners" if o in listed else _OWNERS, o) for o in sorted(config.owners)]
    named += [("bindings.at", binding.at) for binding in config.tables.bindings]
    for key, text in named:
        delivery = Position.parse(text).delivery
        if delivery and delivery.adapter not in known:
            hint = nearest(delivery.adapter, {*config.adapters} or PLATFORMS)
            if not delivery.adapter:
                hint = 'Write "global", or an ID such as "slack:C01".'
            raise config.error(key, f"{text} should start with an adapter's name. {hint}")
    for key, to in config.tables.approvals.places.items():
        adapter = to.partition(":")[0]
        if config.adapters and adapter not in config.adapters:
            hint = nearest(adapter, config.adapters)
            raise config.error(key, f"there is no adapter {adapter}. {hint}")


def _check_approvers(config: Config) -> None:
    known = (*APPROVERS, *config.tables.groups)
    for tool, by in config.tables.approvals.by.items():
        if by not in known:
            key = "approvals.by" if tool == "*" else f"approvals.by.{tool}"
            words = ", ".join(APPROVERS)
            raise config.error(key, f"{by} is not one of {words} or a group. {nearest(by, known)}")
