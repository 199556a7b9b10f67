"""The rules of docs/architecture.md that the import contract cannot state."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from itertools import accumulate
from pathlib import Path

import pytest

import trunkline.bot

ROOT = Path(__file__).parents[1]
PLATFORMS = ("slack", "discord", "telegram", "matrix")


def trees(*folders):
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield path.relative_to(ROOT), ast.parse(path.read_text())


def contract_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (contract,) = (each for each in settings["contracts"] if each.get("exhaustive"))
    return [layer.rpartition(" | ")[2] for layer in contract["layers"]]


def is_services(annotation):
    return bool(annotation and ast.unparse(annotation).strip("'") == "Services")


def test_the_diagram_shows_the_contracts_layers_in_its_order():
    page = (ROOT / "docs/architecture.md").read_text()
    diagram = page.partition("## Layers")[2].split("```")[1]
    assert re.findall(r"^. (\w+)(?:/|\.py) ", diagram, re.MULTILINE) == contract_layers()


def test_the_tests_folders_are_the_layers():
    folders = {path.parent.name for path in (ROOT / "tests/bot").glob("*/test_*.py")}
    assert folders <= set(contract_layers())
    assert list((ROOT / "tests/bot").glob("test_*.py")) == []


def test_only_constructors_and_factories_are_given_all_the_services():
    given = [
        f"{path}: {node.name}"
        for path, tree in trees("bot")
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if any(is_services(each.annotation) for each in (*node.args.args, *node.args.kwonlyargs))
        if node.name not in ("__init__", "feature")
    ]
    assert given == []


def test_nothing_keeps_all_the_services():
    kept = [
        f"{path}:{node.lineno}"
        for path, tree in trees("bot")
        for node in ast.walk(tree)
        if (isinstance(node, ast.AnnAssign) and is_services(node.annotation))
        or (isinstance(node, ast.Assign) and ast.unparse(node.value) == "services")
    ]
    assert kept == []


def test_no_code_outside_a_platforms_folder_goes_by_its_name():
    named = [
        f"{path}:{node.lineno}"
        for path, tree in trees("adapters", "agents", "bindings", "bot")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in PLATFORMS
        if node.value not in path.parts and "testing" not in path.parts
        if path != Path("adapters/platforms.py")
    ]
    assert named == []


def test_no_import_goes_in_a_circle():
    """In a circle, whether an import works depends on what a program has imported before."""
    named = {
        ".".join(("trunkline", *path.with_suffix("").parts)).removesuffix(".__init__"): tree
        for path, tree in trees("adapters", "agents", "bindings", "bot")
    }

    def with_packages(name):
        return set(accumulate(name.split("."), "{}.{}".format)) & named.keys()

    def loaded_by(name):
        imports = (node for node in named[name].body if isinstance(node, ast.ImportFrom))
        wanted = [(node.module, each.name) for node in imports for each in node.names]
        packages = {it for module, each in wanted for it in with_packages(f"{module}.{each}")}
        read = {module for module, each in wanted if f"{module}.{each}" not in named}
        return (packages - with_packages(name)) | (read & named.keys())

    graph = {name: loaded_by(name) for name in named}
    assert len(list(TopologicalSorter(graph).static_order())) == len(named)


@pytest.mark.parametrize("name", ["Approval", "Context", "SentPost", "State", "Workflow"])
def test_a_public_name_can_be_a_programs_first_import(name):
    assert subprocess.call([sys.executable, "-c", f"from trunkline.bot import {name}"]) == 0


def test_help_and_completion_see_the_names_that_are_imported_on_first_use():
    assert set(trunkline.bot.__all__) <= set(dir(trunkline.bot))
