"""The manual's links and flags exist, and its reference is that of the code."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import harness
from harness.cli import app

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def links(page):
    """The relative ones, each as a file and an anchor."""
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline(page)]
    relative = [target.partition("#") for target in targets if target and "://" not in target]
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in relative]


def anchors(page):
    """As GitHub names them."""
    parsed = tokens(page)
    headings = [parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def flags(command):
    return {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}


@each_page
def test_every_link_resolves(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    known = {file: anchors(file) for file in {file for file, anchor in links(page) if anchor}}
    assert [(file.name, anchor) for file, anchor in links(page) if anchor and known[file].count(anchor) != 1] == []


def test_the_readme_leads_to_every_page_and_every_figure_is_shown():
    assert {*DOCS.glob("*.md"), *DOCS.glob("reference/*")} <= {file for file, _ in links(ROOT / "README.md")}
    assert set(DOCS.rglob("*.svg")) <= {file for page in PAGES for file, _ in links(page)}


@each_page
def test_every_command_is_one_that_bench_takes(page):
    scripts = "".join(token.content for token in tokens(page) if token.info == "sh")
    for line in re.findall(r"\bbench [a-z].*", scripts):
        _, name, *words = shlex.split(line, comments=True)
        COMMANDS[name].make_context(name, words)


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_every_flag_in_the_text_exists(page):
    code = " ".join(token.content for token in inline(page) if token.type == "code_inline")
    assert set(re.findall(r"--[a-z][\w-]*", code)) <= set().union(*map(flags, COMMANDS.values()))


def test_the_reference_is_that_of_the_code():
    made = runpy.run_path(DOCS / "make_reference.py")["pages"]()
    committed = {file.name: file.read_text("utf-8") for file in DOCS.glob("reference/*")}
    stale = [name for name in made | committed if made.get(name) != committed.get(name)]
    assert not stale, "Run `make docs`."


def test_the_manual_has_every_public_name_method_and_setting():
    api, methods, settings = (
        (DOCS / name).read_text("utf-8") for name in ("reference/api.md", "methods.md", "settings.md")
    )
    assert [name for name in harness.__all__ if not re.search(rf"^### {name}\b", api, re.MULTILINE)] == []
    assert [name for name in harness.registered_methods() if f"`{name}`" not in methods] == []
    without_flag = [
        key for key in harness.Config.model_fields if f"--{key.replace('_', '-')}" not in flags(COMMANDS["run"])
    ]
    assert [key for key in without_flag if not re.search(rf"`{key}[`.]", settings)] == []
