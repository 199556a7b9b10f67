"""What users rely on is listed in surface.txt, so that no change to it is made by accident.

A line that goes or changes is a broken promise, unless the old form still works.
To accept a change: UPDATE_SURFACE=1 uv run pytest -n0 tests/test_surface.py
Each release's copy is in released/, and is never changed.
"""

import inspect
import os
import re
import sys
from collections import defaultdict
from difflib import unified_diff
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest
import typer
from outputs import observe
from pydantic import BaseModel

from trunkline.adapters import platforms
from trunkline.agents import Event, files
from trunkline.agents.models import catalog, providers
from trunkline.bot.app.assembly import (
    build_bot,
    feature_tables,
    load_config,
    platforms_of,
)
from trunkline.bot.app.http import application
from trunkline.bot.app.runtime import Runtime
from trunkline.bot.cli.app import app
from trunkline.bot.config.tables import tables_with
from trunkline.bot.testing import LoopbackPlatform

SNAPSHOT = Path(__file__).with_name("surface.txt")
RELEASED = Path(__file__).with_name("released")
PACKAGES = ("bot", "bot.testing", "agents", "adapters", "bindings")
SPECIAL = ("__aenter__", "__call__")
INTERNAL = {
    "Agent": ["revision"],
    "Ask": ["session", "call", "target", "form", "needs"],
    "AssistantMessage": ["raw"],
    "Call": ["json"],
    "ChatFile": ["scene", "adapter", "attachment"],
    "Context": ["scene"],
    "ContextOverflow": ["no_output"],
    "Inbox": ["count_replicas"],
    "LoopbackPlatform": ["route"],
    "MenuEntry": ["is_alias", "is_declared"],
    "Modal": ["fields", "enter"],
    "ModelError": ["no_output"],
    "ModelInfo": ["sees"],
    "ScriptedModel": ["route"],
    "SessionId": ["conversation", "root"],
    "SentPost": ["scene", "route", "key", "post"],
    "State": ["scene", "record", "owner"],
    "Tool": [
        *("spec", "run", "read_only", "idempotent", "default", "permission", "subjects"),
        *("supplied", "approver", "needs_chat", "convert", "has_subjects"),
    ],
    "ToolFinished": ["unseen"],
    "ToolSpec": ["weight"],
    "Traits": ["paces_threads"],
    "Workflow": ["scene", "calls"],
}
"""Members that our own modules use across files. They are not promised."""
INTERNAL_PATHS = ("/static/", "/act", "/open", "/outcome")
"""Only the dashboard's own pages lead to these."""
WIDENED = {
    "0.1.0": {
        "class agents.Ask": ["argument *type:"],
        "class bot.testing.LoopbackPlatform": ["calls:", "fail("],
        "class bot.testing.Rehearsal": ["async say("],
        "trunkline usage": ["--by "],
        "# Chat commands": ["/stop ", "/schedule ", "/budget ", "/help ", "/start "],
        "# Keys of an agent file": ["tools ="],
    },
}
"""How the released lines start that have since changed, but only so as to take or give more."""
POSTED_TO = """
[http]
listen = "127.0.0.1:8080"
public_url = "https://bot.example.com"
[store]
secret_key = "0123456789abcdef0123456789abcdef0123456789abcdef"
[mcp.tickets]
url = "https://mcp.example.com"
oauth = "person"
[adapters.slack]
bot_token = "xoxb-1"
signing_secret = "secret"
[adapters.telegram]
token = "1:token"
webhook_secret = "0123456789abcdef0123456789abcdef"
webhook_url = "https://bot.example.com/telegram/updates"
"""


def exported():
    for package in PACKAGES:
        module = import_module(f"trunkline.{package}")
        for name in sorted(module.__all__):
            yield package, name, getattr(module, name)


def short(text):
    """Leave out the modules that types live in, and what differs between Pythons."""
    text = re.sub(r"<class '([\w.]+)'>", r"\1", str(text))
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    text = re.sub(r"\b(trunkline|typing|collections|pathlib|decimal)(\.[a-z_]+)*\.", "", text)
    text = re.sub(r"Annotated\[(.*), BeforeValidator\(.*?\)\]", r"\1", text)
    return text.replace("JsonValue", "JSON")


def arguments(kind):
    """Those of a dataclass or an exception can also be read as attributes."""
    if issubclass(kind, BaseModel):
        yield from ((line.split()[0], f"argument *{line}") for line in keys(kind))
    elif inspect.isfunction(kind.__init__) and kind.__init__.__name__ == "__init__":
        for name, each in inspect.signature(kind.__init__).parameters.items():
            if name != "self":
                yield name, f"argument {'*' * (each.kind is each.KEYWORD_ONLY)}{each}"


def members(kind):
    """List its own members, and those that it inherits from our classes."""
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("trunkline.")]
    found = {name: value for base in ours for name, value in vars(base).items()}
    hints = {name: hint for base in ours for name, hint in inspect.get_annotations(base).items()}
    for name in sorted({*found, *hints} - dict(arguments(kind)).keys()):
        value = found.get(name)
        if name.startswith(("_", "test_", "model_")) and name not in SPECIAL:
            continue
        if name in hints:
            yield name, f"{name}: {hints[name]}"
        elif isinstance(value, property):
            yield name, f"{name}: {inspect.signature(value.fget).return_annotation}"
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            yield name, function(name, getattr(kind, name))


def function(name, value):
    marks = "abstract " * getattr(value, "__isabstractmethod__", False)
    marks += "async " * (inspect.iscoroutinefunction(inspect.unwrap(value)))
    return f"{marks}{name}{inspect.signature(value)}"


def python():
    public = [value for _, _, value in exported()]
    for package, name, value in exported():
        if inspect.isroutine(value):
            yield function(f"{package}.{name}", value)
        elif not inspect.isclass(value):
            kinds = [each.__name__ if each in public else "..." for each in get_args(value)]
            yield f"{package}.{name} = {' | '.join(sorted(set(kinds), reverse=True))}"
        else:
            bases = [base.__name__ for base in value.__bases__ if issubclass(value, Exception)]
            if shared := LoopbackPlatform in value.__mro__[1:]:  # only what they share is promised
                bases = ["LoopbackPlatform"]
            yield f"class {package}.{name}" + (f"({', '.join(bases)})" if bases else "")
            for member, line in (*arguments(value), *(() if shared else members(value))):
                if member not in INTERNAL.get(name, ()):
                    yield f"    {line}".replace(str(Event), "Event")


def command_line(command, path="trunkline"):
    yield path
    for each in command.params:
        names = "/".join([*each.opts, *each.secondary_opts])
        literals = re.findall(r"Literal\[(.*?)\]", str(each.type_descriptor.annotation))
        choices = "".join(literals).replace("'", "").replace(", ", "|")
        default = "" if each.default in (None, False, "") else f"= {each.default}"
        yield "    " + " ".join(filter(None, [names, choices, default, "required" * each.required]))
    for name, below in sorted(getattr(command, "commands", {}).items()):
        yield from command_line(below, f"{path} {name}")


def tables_in(hint):
    if inspect.isclass(hint) and issubclass(hint, BaseModel):
        yield hint
    for inner in get_args(hint):
        yield from tables_in(inner)


def keys(table, prefix=""):
    for name, field in sorted(table.model_fields.items()):
        if inner := next(tables_in(field.annotation), None):
            many = {"dict": ".NAME", "tuple": "[]"}.get(str(field.annotation).split("[")[0], "")
            yield from keys(inner, f"{prefix}{name}{many}.")
        else:
            default = field.get_default(call_default_factory=True)
            yield f"{prefix}{name} " + ("required" if field.is_required() else f"= {default!r}")


def routes(services, extensions):
    inboxes = Runtime(services, extensions).inboxes.values()
    webhooks = {p: r for i in inboxes for p, r in i.platform.adapter.routes(i).items()}
    found = application(extensions.features.values(), webhooks).router.routes()
    pairs = sorted((route.resource.canonical, route.method) for route in found)
    return [
        f"{m} {path}" for path, m in pairs if m != "HEAD" and not path.startswith(INTERNAL_PATHS)
    ]


def variables():
    """List those that the source spells out, and those of the platforms and the providers."""
    folders = [Path(import_module(f"trunkline.{each}").__file__).parent for each in PACKAGES]
    source = "".join(file.read_text() for each in folders for file in each.rglob("*.py"))
    return sorted(
        {
            *re.findall(r'"(TRUNKLINE_\w+)"', source),
            *re.findall(r'environ\.get\("((?!PATH")[A-Z]\w+)"', source),
            *(name for each in platforms.PLATFORMS.values() for name in each.environment.values()),
            *(name for each in providers.BUILT_IN.values() for name in each.variables.values()),
        }
    )


@pytest.mark.timeout(300)
async def test_the_surface_is_as_it_was_promised(tmp_path):
    (tmp_path / "config.toml").write_text(POSTED_TO)
    config = load_config(tmp_path / "config.toml")
    services, extensions = build_bot(config, platforms_of(config))
    adapters = [keys(kind, f"adapters.{name}.") for name, kind in platforms.PLATFORMS.items()]
    sections = {
        "Python, under trunkline (* marks a keyword-only argument)": map(short, python()),
        "Entry points": [platforms.ENTRY_POINTS, catalog.ENTRY_POINTS],
        "Command line": command_line(typer.main.get_command(app)),
        "Chat commands": [
            f"/{name} {each.usage}".strip() + f" ({each.role})"
            for each in services.commands.commands
            for name in (each.name, *each.aliases)
        ],
        "Config keys": [
            *keys(tables_with(feature_tables())),
            *(line for each in adapters for line in each),
        ],
        "Keys of an agent file": keys(files._FrontMatter),
        "HTTP routes": routes(services, extensions),
        "Environment variables": variables(),
        **await observe(tmp_path),
    }
    text = "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())
    if os.environ.get("UPDATE_SURFACE"):
        SNAPSHOT.write_text(text)
    changes = "".join(unified_diff(SNAPSHOT.read_text().splitlines(True), text.splitlines(True)))
    assert not changes, f"{__doc__}\n{changes}"


def promises(file):
    """Group a snapshot's lines: each under the line that it is indented from, or its section."""
    groups = defaultdict(list)
    for line in filter(None, file.read_text().splitlines()):
        if line.startswith("# "):
            section = line
        elif line.startswith(" "):
            groups[groups[section][-1]].append(line.strip())
        else:
            groups[section].append(line)
    return groups


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.txt")), ids=lambda file: file.stem)
def test_all_that_a_release_promised_still_holds(file):
    now, broken = promises(SNAPSHOT), []
    for owner, lines in promises(file).items():
        widened = WIDENED.get(file.stem, {}).get(owner, ())
        for line in lines:
            start = next(filter(line.startswith, widened), None)
            if not any(each.startswith(start) if start else each == line for each in now[owner]):
                broken.append(f"{owner}: {line} is gone")
        added = [each for each in now[owner] if not each.startswith((*lines, *widened))]
        demands = r"argument [^=]*$|abstract |(?!.*\.).* required$"
        if not owner.startswith("# "):
            broken += [f"{owner}: {each} is new" for each in added if re.match(demands, each)]
        was, are = (
            [e for e in some if re.match(r"argument \w", e)] for some in (lines, now[owner])
        )
        if are[: len(was)] != was:
            broken.append(f"{owner}: its positional arguments have moved")
    assert broken == []


def test_each_command_with_json_has_its_fields_listed():
    now = promises(SNAPSHOT)
    listed = "\n".join(now["# JSON fields and CSV columns"])
    commands = [each.removeprefix("trunkline") for each, flags in now.items() if "--json" in flags]
    unlisted = [each.strip() for each in commands if f"{each} " not in listed]
    assert unlisted == ["manifest discord", "manifest slack"]  # the platforms define those


def test_a_public_signature_names_no_type_of_ours_that_is_not_public():
    modules = [module for name, module in sys.modules.items() if name.startswith("trunkline.")]
    kinds = [each for module in modules for each in vars(module).values() if inspect.isclass(each)]
    ours = {each.__name__ for each in kinds if each.__module__.startswith("trunkline.")}
    text = re.sub(r"= '.*'", "", short("\n".join(python())))  # defaults may be sentences
    named = ours & set(re.findall(r"\w+", text))
    assert named == ours & {name for _, name, _ in exported()}


def test_each_public_name_has_a_docstring_and_is_in_the_manual():
    topics = ("extending", "handlers", "context", "workflows", "testing", "library")
    pages = [SNAPSHOT.parents[1] / "docs" / f"{topic}.md" for topic in topics]
    code = re.findall(r"`([^`\n]+)`", "".join(page.read_text() for page in pages))
    mentioned = set(re.findall(r"\w+", " ".join(code)))
    assert [name for _, name, _ in exported() if name not in mentioned] == []

    def lacks_one(name, value):
        return not value.__doc__ or value.__doc__.startswith(f"{name}(")  # a dataclass's own

    named = [(n, v) for _, n, v in exported() if inspect.isclass(v) or inspect.isroutine(v)]
    assert [name for name, value in named if lacks_one(name, value)] == []
