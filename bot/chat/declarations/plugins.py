"""Loads `bot.plugins`: files or modules that declare tools, handlers and guards."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from trunkline.agents.tools.tool import Tool
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.paths import from_home
from trunkline.bindings.values import value_class
from trunkline.bot.chat.declarations.decorators import Declarations, Declared
from trunkline.bot.chat.declarations.guards import Guard, PendingCall, PendingMessage
from trunkline.bot.chat.declarations.handlers import DeclaredHandler
from trunkline.bot.chat.declarations.names import TAKEN_TOOLS
from trunkline.bot.config.load import Config

logger = logging.getLogger(__name__)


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
    for name in config.tables.bot.plugins:
        declared = list(_declared_in(_load(config, name)))
        if not declared:
            fix = "Put a decorator such as @tool, @command or @on_message above a function."
            logger.warning("The plugin %s declares no tools, commands or guards. %s", name, fix)
        found |= {id(each): (name, each) for each in declared}  # it may import from another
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
    if str(config.folder) not in sys.path:
        sys.path.append(str(config.folder))  # last, so that a bot.py there shadows nothing
    try:
        if not name.endswith(".py"):
            return importlib.import_module(name)
        return _already_imported(path) or _run(path)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        at = f" at line {lines[-1]}" if lines else ""
        problem = f"{name} failed to load{at}: {type(error).__name__}: {error}"
        raise config.error("bot.plugins", problem) from error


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
