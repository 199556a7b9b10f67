"""Declares each workspace tool's arguments. Models read these docstrings and descriptions."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from trunkline.agents.models.protocol import JsonObject
from trunkline.agents.tools.tool import ToolError, describe
from trunkline.bindings.errors import nearest

MAX_TIMEOUT = 3600


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it cannot hold a NUL character")
    return text


_Name = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_no_nul)]
_File = Annotated[_Name, Field(description="Relative to the working directory.")]


class _Arguments(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, str_max_length=5_000_000
    )


class Read(_Arguments):
    """Read a text file with line numbers, look at an image or a PDF, or list a directory.
    A long file comes in pages, each ending with the arguments that fetch the next."""

    path: _File
    offset: int = Field(1, ge=1, le=10**9, description="The first line to show, from 1.")
    limit: int = Field(2000, ge=1, le=10**9, description="How many lines to show.")
    column: int = Field(1, ge=1, le=10**9, description="Where to start in a very long line.")


class Write(_Arguments):
    """Create a file and its directories, or replace all of a file. To change a part, use edit."""

    path: _File
    content: str


class Replacement(_Arguments):
    old_string: str = Field(
        min_length=1, description="The exact text, with its indentation and no line numbers."
    )
    new_string: str
    replace_all: bool = Field(False, description="Replace every occurrence.")


class Edit(Replacement):
    """Replace text in a file. Read the file first. Unless replace_all is set, old_string must
    occur exactly once, so include enough of the lines around it."""

    path: _File


class MultiEdit(_Arguments):
    """Make several edits to one file, each on the result of the one before.
    If any of them fails, the file is left as it was."""

    path: _File
    edits: list[Replacement] = Field(min_length=1, max_length=200)


class ApplyPatch(_Arguments):
    """Add, change, move and delete files with one patch. If any part fails, nothing changes.

    *** Begin Patch
    *** Add File: notes/new.txt
    +each line of the new file
    *** Update File: src/app.py
    *** Move to: src/main.py
    @@ def greet():
     an unchanged line
    -a line to remove
    +a line to add
    *** Delete File: old.txt
    *** End Patch

    "Move to" is optional. Start each change with @@, followed if need be by an earlier line that
    tells similar places apart. Give about three unchanged lines around it, and no line numbers."""

    patch: Annotated[str, Field(max_length=1_000_000), AfterValidator(_no_nul)]


class Glob(_Arguments):
    """Find files by name. Wildcards skip symlinks, .git, node_modules, .venv and caches."""

    pattern: _Name = Field(description="Such as *.md, **/*.py or src/**/*.{ts,tsx}.")
    path: _Name = Field(".", description="The directory to start from.")


class Grep(_Arguments):
    """Search text files for lines that match a regular expression, giving path:line:text.
    Skips symlinks, .git, node_modules, .venv and caches, unless path names one."""

    pattern: str = Field(min_length=1, max_length=4096, description="In Python's syntax.")
    path: _Name = Field(".", description="The file or directory to search.")
    glob: str = Field("", max_length=4096, description="Only these files, such as *.py.")
    ignore_case: bool = False
    context: int = Field(0, ge=0, le=50, description="Lines to show around each match.")

    @property
    def files(self) -> str:
        """The glob from `path` down. One with no slash holds at any depth."""
        return self.glob if "/" in self.glob else f"**/{self.glob or '*'}"


class Bash(_Arguments):
    """Run a command in a fresh bash in the working directory, and get its output and errors.
    There is no terminal and no input. Neither cd nor variables carry over, and background
    processes end with the call. Prefer the file tools for reading, searching and editing."""

    command: Annotated[str, Field(min_length=1, max_length=100_000), AfterValidator(_no_nul)]
    timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT)] | SkipJsonSchema[None] = Field(
        None, description="In seconds. Set it for a command that may take minutes."
    )


Call = Read | Write | Edit | MultiEdit | ApplyPatch | Glob | Grep | Bash

CALLS: Mapping[str, type[Call]] = {
    "read": Read,
    "write": Write,
    "edit": Edit,
    "multiedit": MultiEdit,
    "apply_patch": ApplyPatch,
    "glob": Glob,
    "grep": Grep,
    "bash": Bash,
}


def parse_call(tool: str, arguments: JsonObject) -> Call:
    """Check a model's arguments. A null counts as left out, since some models send every key."""
    if tool not in CALLS:
        raise ToolError(f"There is no workspace tool named {tool}. {nearest(tool, CALLS)}")
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        return CALLS[tool].model_validate(given)
    except ValidationError as error:
        raise ToolError(f"Wrong arguments for {tool}: {describe(error)}") from None
