"""Reads agents (`agents/NAME.md`, and the five built in) and skills from their files."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from trunkline.agents.agent import Agent, Mode
from trunkline.agents.foreign import Installed, Translation
from trunkline.agents.frontmatter import read_front_matter, read_text
from trunkline.agents.models.protocol import Thinking
from trunkline.agents.permissions import Rules
from trunkline.bindings.errors import ConfigError
from trunkline.bindings.roles import Role
from trunkline.bindings.settings import Settings, Word, read_settings

BUILT_IN = Path(__file__).with_name("definitions")

DEFAULT_TOOLS = (
    "plugins",
    "mcp",
    "chat",
    "question",
    "skill",
    "task",
    "todo",
    "webfetch",
    "websearch",
)
"""Files and the shell have to be asked for by name."""

_SETTING = re.compile(
    r"^(model|tools|disallowedTools|permissions?|permissionMode|mode|role|read_only):", re.MULTILINE
)


class _FrontMatter(Settings):
    name: str = ""
    """Other tools' agent files have it. The file's name is what counts."""
    description: str = ""
    model: str | None = None
    tools: tuple[str, ...] = DEFAULT_TOOLS
    permissions: Rules = Field(default_factory=dict)
    mode: Word[Mode] = "all"
    role: Word[Role] = "member"
    max_steps: int = Field(default=100, ge=1)
    thinking: Word[Thinking] | None = None
    read_only: bool = False
    variants: dict[str, str] = Field(default_factory=dict)
    toolserver: str | None = None


def read_agent(path: Path, text: str, installed: Installed) -> tuple[Agent, str]:
    """Read an agent, with a warning if keys meant for another program are passed over."""
    name = path.stem.lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name) or name == "reset":
        raise ConfigError(
            f"{path}: rename it. An agent's name is up to 40 letters, digits, _ and -, "
            'and is not "reset".'
        )
    table, prompt = read_front_matter(path, text)
    try:
        ours = Translation(table, _FrontMatter.model_fields, DEFAULT_TOOLS, installed)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    front = read_settings(_FrontMatter, ours.table, str(path))
    if not table and (stray := _SETTING.search(prompt)):  # or its role and rules would not apply
        raise ConfigError(
            f"{path}: `{stray[0]}` is outside the front matter, which must open the file and "
            "stand between two lines of ---."
        )
    if not prompt:
        raise ConfigError(f"{path}: it has no prompt. Write one below the front matter.")
    warning = f"{path}: {' '.join(ours.notes)}" if ours.notes else ""
    return Agent(**{**dict(front), "name": name, "prompt": prompt}), warning


def markdown_files(folder: Path) -> list[Path]:
    """List a folder's Markdown files, without hidden ones or a README."""
    found = sorted(folder.glob("[!.]*.[mM][dD]"))
    return [path for path in found if path.stem.lower() != "readme"]


@dataclass(frozen=True, slots=True)
class Skill:
    """Instructions that a model loads on demand. Only name and description are in the prompt."""

    name: str
    description: str
    body: str


def skill_files(folder: Path) -> dict[str, Path]:
    """Find each skill's file, `NAME.md` or `NAME/SKILL.md`, by name."""
    named = [(path.stem, path) for path in markdown_files(folder)]
    named += [(path.parent.name, path) for path in folder.glob("*/[sS][kK][iI][lL][lL].[mM][dD]")]
    files: dict[str, Path] = {}
    for name, path in sorted((name.lower(), path) for name, path in named):
        if files.setdefault(name, path) != path:
            raise ConfigError(f"{path}: there are two skills named {name}. Remove one.")
    return files


def parse_skill(name: str, path: Path, text: str) -> Skill:
    """Read a skill from its text. Keys meant for other programs are passed over."""
    table, body = read_front_matter(path, text)
    if not body:
        raise ConfigError(f"{path}: it has no instructions. Write them below the front matter.")
    given = {key.lower(): value for key, value in table.items()}.get("description")
    description = str(given or body.splitlines()[0].lstrip("# "))
    return Skill(name, " ".join(description.split())[:1024], body)


def read_skills(folder: Path) -> dict[str, Skill]:
    return {
        name: parse_skill(name, path, read_text(path)) for name, path in skill_files(folder).items()
    }
