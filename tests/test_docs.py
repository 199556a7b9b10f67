"""The manual is true of the code: its references are current, and its snippets and links work."""

import ast
import inspect
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from trunkline.agents.files import read_agent
from trunkline.agents.foreign import Installed
from trunkline.bot.app.assembly import load_config
from trunkline.bot.cli.app import app

ROOT = Path(__file__).parents[1]
TRUNKLINE = get_command(app)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
PARSED = {
    page: MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text()) for page in PAGES
}


def blocks(*languages, pages=PAGES):
    return [
        pytest.param(token.content, id=f"{page.relative_to(ROOT)}:{token.map[0] + 1}")
        for page in pages
        for token in PARSED[page]
        if token.type == "fence" and token.info in languages
    ]


def inline(page):
    return [child for token in PARSED[page] for child in token.children or ()]


def test_the_generated_references_are_current():
    pages = runpy.run_path(ROOT / "docs" / "generate.py")["pages"]()
    for page, text in pages.items():
        assert page.read_text() == text, "Run: uv run docs/generate.py"


@pytest.mark.parametrize(
    "code", blocks("python", pages=[page for page in PAGES if page.name != "library.md"])
)
async def test_python_runs_here_or_is_part_of_an_example(code, capsys):
    """tests/examples runs the examples, and tests/agents/test_library.py the library's page."""
    if any(code in file.read_text() for file in ROOT.glob("examples/*/*.py")):
        return
    program = compile(code, "snippet", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(program, {"__name__": "snippet"})):
        await running
    printed = capsys.readouterr().out
    for promised in re.findall(r"print\(.*\)  # (.*)", code):
        assert promised in printed


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_is_a_config_or_part_of_an_examples_project(text, tmp_path, monkeypatch):
    if "project" in tomllib.loads(text):
        assert any(text in file.read_text() for file in ROOT.glob("examples/*/pyproject.toml"))
        return
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "made-up-value")
    (tmp_path / "config.toml").write_text(text)
    load_config(tmp_path / "config.toml")


@pytest.mark.parametrize("text", blocks("markdown"))
def test_markdown_is_an_agents_file(text):
    """A skill's has the same form."""
    assert read_agent(Path("sample.md"), text, Installed())[0].prompt


def parse(words, *, whole):
    """Reads the words as `trunkline` would, and runs nothing. Prose may leave arguments out."""
    command, words = TRUNKLINE, list(words)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    if whole:
        command.make_context("trunkline", words)
    else:
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= {*known, "--help"}


def invocations(script):
    """Find the words after each `trunkline` that starts a command."""
    for line in script.replace("\\\n", " ").splitlines():
        start = r"(?:^|[|&$] )\s*(?:\w+=\S+ )*(?:uv run (?:--extra \w+ )?)?trunkline "
        if found := re.search(f"{start}(.*?)(?: [|<>&#].*)?$", line):
            yield shlex.split(found[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_command_line_takes_what_a_page_types(page):
    for token in PARSED[page]:
        if token.type == "fence" and token.info in ("sh", "console"):
            for words in invocations(token.content):
                parse(words, whole=True)
    for token in inline(page):
        if token.type == "code_inline" and "COMMAND" not in token.content:
            for words in invocations(re.sub(r"[][]", "", token.content)):
                parse(words, whole=False)


def anchors(page):
    """Make the anchors from the headings, as GitHub does."""
    tokens = PARSED[page]
    titles = [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in inline(page))
    return [link for link in found if link and "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if is_broken(link)] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_a_page_opens_with_a_paragraph_and_has_an_example_before_any_table(page):
    parts = [token.type for token in PARSED[page] if token.level == 0 and token.nesting >= 0]
    assert parts[:2] == ["heading_open", "paragraph_open"]
    assert [t.type for t in PARSED[page] if t.type in ("fence", "table_open")][:1] == ["fence"]


def test_the_readme_links_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {*ROOT.glob("docs/*.md")} - linked == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_source_files_that_a_page_names_exist(page):
    code = [token.content for token in inline(page) if token.type == "code_inline"]
    code += [token.content for token in PARSED[page] if token.type == "fence"]
    ours = "bot|agents|adapters|bindings|tests|benchmarks|docs|examples"
    named = re.findall(rf"(?<![\w/.])(?:{ours})/[a-z_/]+(?:\.py\b|/(?!\S))", " ".join(code))
    assert [name for name in named if not (ROOT / name).exists()] == []
