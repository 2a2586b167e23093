"""The pages in docs/tasks are followed as a user would, in a copy of examples/tasks.

A `console` block's commands are run, and print the lines below them; `...` stands for any lines.
An `sh` block's commands need a cluster, so only their flags are checked. A `yaml` block is a piece
of an example.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from moorage.cli.app import app

ROOT = Path(__file__).parents[2]
DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples" / "tasks"
PAGES = sorted((DOCS / "tasks").glob("*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks_of(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [re.sub(r"\\\n +", "", each) for each in found]


def sessions_of(page):
    """Each command, with what the page says that it prints."""
    for block in blocks_of(page, "console"):
        for each in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = each.partition("\n")
            yield command, shown


def pattern_of(shown):
    lines = shown.splitlines()
    return "".join(r"(?:.*\n)*" if each == "..." else re.escape(each) + "\n" for each in lines)


@pytest.mark.slow
@each_page
def test_each_command_prints_what_the_page_shows(page, moorage):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    sessions = list(sessions_of(page))
    assert sessions

    for command, shown in sessions:
        typed, _, target = command.partition(" > ")
        program, *arguments = shlex.split(typed)
        ran = moorage(*arguments)
        if target:
            Path(target).write_text(ran.out)
        printed = ran.err + ("" if target else ran.out)

        assert (program, ran.code) == ("moorage", int(arguments[0] == "check")), printed
        assert re.fullmatch(pattern_of(shown), printed), f"$ {command}\n{printed}"


def test_the_commands_for_a_cluster_have_those_flags():
    commands = typer.main.get_command(app).commands
    lines = [line for page in PAGES for each in blocks_of(page, "sh") for line in each.splitlines()]
    typed = [shlex.split(each.partition("|")[0]) for each in lines if each.startswith("moorage ")]
    assert typed

    for _, name, *arguments in typed:
        commands[name].make_context(name, arguments)


def test_the_manifests_are_pieces_of_the_examples_and_each_example_is_used():
    examples = {path.name: path.read_text() for path in EXAMPLES.iterdir()}
    commands = " ".join(command for page in PAGES for command, _ in sessions_of(page)).split()

    for piece in (each for page in PAGES for each in blocks_of(page, "yaml")):
        assert any(piece in text for text in examples.values()), piece
    assert sorted(examples.keys() - commands) == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


def links_of(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_in_the_manual_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in [ROOT / "README.md", *DOCS.rglob("*.md")]
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]

    assert broken == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"

    assert {*DOCS.rglob("*.md")} - {index, *(target for target, _ in links_of(index))} == set()
