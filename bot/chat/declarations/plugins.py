"""Loads `bot.plugins`: files or modules that declare tools, handlers and guards."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from types import ModuleType
from typing import Any

from trunkline.agents.tools.tool import Tool
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.decorators import MADE, Declarations, Declared
from trunkline.bot.chat.declarations.guards import Guard, PendingCall, PendingMessage
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.names import TAKEN_TOOLS
from trunkline.bot.config.load import Config

logger = logging.getLogger(__name__)

_NOT_HELD = (
    "since none of its top-level variables holds that. Give each a name of its own there, or "
    "import it by name, and put any other decorator below Trunkline's."
)


@value_class
class Plugins:
    """Holds all that Python adds to a bot, each kind in the order in which it was declared."""

    tools: Sequence[Tool]
    handlers: Sequence[DeclaredHandler]
    """Commands included."""
    before_message: Sequence[Guard[PendingMessage]]
    before_tool: Sequence[Guard[PendingCall]]
    replaced_tools: Sequence[str]
    """The built-in tools whose names they have taken over."""


def load_plugins(config: Config, built_in: Collection[str], own: Iterable[Declared]) -> Plugins:
    """Import the plugins, and add a `Bot`'s `own` declarations. `built_in` names our tools."""
    taken = TAKEN_TOOLS.intersection(built_in)
    found = {id(each): ("", each) for top in own for each in _stack(top)}
    made: dict[str, list[DeclaredHandler | Guard[Any]]] = {}
    for name in config.tables.bot.plugins:
        loading = copy_context()
        loading.run(MADE.set, made.setdefault(name, []))
        declared = list(_declared_in(loading.run(_load, config, name)))
        if not (declared or made[name]):
            fix = "Put a decorator such as @tool, @command or @on_message above a function."
            logger.warning("The plugin %s declares no tools, commands or guards. %s", name, fix)
        found |= {id(each): (name, each) for each in declared}  # it may import from another
    for name, all_made in made.items():
        if lost := [each.title for each in all_made if id(each) not in found]:
            logger.warning("The plugin %s does not add %s, %s", name, ", ".join(lost), _NOT_HELD)
    tools: dict[str, Tool] = {}
    for name, each in found.values():
        if isinstance(each, Tool) and (
            each.name in taken or tools.setdefault(each.name, each) is not each
        ):
            fix = f"declares a tool {each.name}, and that name is taken. Rename it."
            if name:
                raise config.error("bot.plugins", f"{name} {fix}")
            raise ConfigError(f"The bot {fix}")
    guards = [each for _, each in found.values() if isinstance(each, Guard)]
    return Plugins(
        tools=list(tools.values()),
        handlers=[each for _, each in found.values() if isinstance(each, DeclaredHandler)],
        before_message=[each for each in guards if each.sees is PendingMessage],
        before_tool=[each for each in guards if each.sees is PendingCall],
        replaced_tools=[name for name in tools if name in built_in],
    )


def _declared_in(module: ModuleType) -> Iterator[Declared]:
    for value in vars(module).values():
        yield from value._declared if isinstance(value, Declarations) else _stack(value)


def _stack(value: object) -> Iterator[Declared]:
    """List what each decorator above one function has made of it, from the lowest."""
    if isinstance(value, DeclaredHandler):
        yield from _stack(value.below)
    elif isinstance(value, Guard):
        yield from _stack(value.function)
    if isinstance(value, Tool | DeclaredHandler | Guard):
        yield value


def _load(config: Config, name: str) -> ModuleType:
    path = config.folder / from_home(name)
    if name.endswith(".py") and not path.is_file():
        raise config.error("bot.plugins", f"there is no file {path}. Paths start at the config.")
    if not name.endswith(".py") and "/" in name:
        fix = 'Name it as a file, such as "team/ops.py", or as a module, such as "team.ops".'
        raise config.error("bot.plugins", f"{name} is not a plugin's name. {fix}")
    if str(config.folder) not in sys.path:
        sys.path.append(str(config.folder))  # last, so that a bot.py there shadows nothing
    try:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        return _already_imported(path) or _from_package(config.folder, path) or _run(path)
    except (Exception, SystemExit) as error:
        at = _where(error, config.folder, name)
        problem = f"{name} failed to load{at}: {type(error).__name__}: {error}"
        raise config.error("bot.plugins", problem) from error


def _where(error: BaseException, folder: Path, name: str) -> str:
    """Give the last line of a plugin's file, or of its package, that the error passed through."""
    at = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = Path(frame.f_code.co_filename), str(frame.f_globals.get("__name__"))
        if file == folder / from_home(name):
            at = f" at line {line}"
        elif not name.endswith(".py") and module.partition(".")[0] == name.partition(".")[0]:
            shown = file.relative_to(folder) if file.is_relative_to(folder) else file
            at = f" at line {line} of {shown}"
    return at


def _from_package(folder: Path, path: Path) -> ModuleType | None:
    """Import `team/ops.py` as `team.ops`, if that is where such an `import` would lead."""
    parts = path.relative_to(folder).with_suffix("").parts if path.is_relative_to(folder) else ()
    if len(parts) < 2 or path.stem == "__init__" or any("." in each for each in parts):
        return None
    spec = None
    with suppress(ValueError):  # the name is that of a module with no spec
        spec = importlib.util.find_spec(parts[0])
    places = (spec and spec.submodule_search_locations) or ()
    if not any(_is_at(each, folder / parts[0]) for each in places):
        return None
    module = importlib.import_module(".".join(parts))
    return module if _is_at(module.__file__, path) else None


def _already_imported(path: Path) -> ModuleType | None:
    """Find the file's module if it is the program, or a test or another plugin has imported it."""
    for name, module in sys.modules.copy().items():
        if name == "__main__" or name.rpartition(".")[2] == path.stem:
            is_imported = getattr(module, "__name__", None) == name  # and not left there by `_run`
            if is_imported and _is_at(getattr(module, "__file__", None), path):
                return module
    return None


def _run(path: Path) -> ModuleType:
    """Run a file as a new module. An `import` that would lead to the file then gets that module."""
    spec = importlib.util.spec_from_file_location(f"trunkline_plugin_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with suppress(ValueError):  # the name is that of a module with no spec
        found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
        if found and _is_at(found.origin, path):
            sys.modules[path.stem] = module
    spec.loader.exec_module(module)
    return module


def _is_at(file: str | None, path: Path) -> bool:
    return file is not None and Path(file).resolve() == path.resolve()
