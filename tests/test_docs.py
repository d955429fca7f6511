"""The manual's examples run, and it names what exists."""

import re
import shlex
import subprocess
import sys

import papermill
import pytest
from refresh_docs import PAGES, ROOT, refreshed

import labkit
from labkit import views
from labkit.cli import main
from labkit.converters.providers import Dialect
from labkit.readers.logs.exports import FIELDS
from labkit.reporting import lookup


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_the_examples_run(page, tmp_path):
    command = [sys.executable, "-c", "\n".join(blocks(page, "python"))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for shown in blocks(page, "output"):
        assert shown in done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.stem)
def test_a_command_is_followed_by_its_real_output(page):
    assert refreshed(page) == page.read_text(), "run `make docs` if the change is meant"


def test_the_commands_parse(monkeypatch):
    monkeypatch.setenv("MISTRAL_API_KEY", "unused")
    lines = [line for page in PAGES for text in blocks(page, "sh") for line in text.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("labkit")]
    assert len(commands) > 15
    for words in commands:
        command = main
        while hasattr(command, "get_command"):
            command = command.get_command(None, words.pop(0))
        command.make_context("labkit", words)


def sections(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not section or section in sections(target)), (file, section)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("python", [*labkit.__all__, *views.__all__]),
        ("turns", list(labkit.turns_of([]))),
        ("bills", set(labkit.bill(labkit.turns_of([]))) - set(labkit.turns_of([]))),
        ("sources", FIELDS),
        ("providers", Dialect.__struct_fields__),
        (
            "notebooks",
            {name for path in lookup.find() for name in papermill.inspect_notebook(path)},
        ),
    ],
)
def test_a_page_lists_every_name(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_stored_notebook_does_not_say_where_it_was_run(path):
    assert not re.findall(
        r"(?<![\w.])/[\w./-]+/data/(?:demo|recordings|month|bench|agent-log)", path.read_text()
    )
