"""The manual's commands parse, its links lead somewhere, and its examples give what they show."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.support.manual import ROOT, blocks
from tests.support.specimens import split_pair
from wheelguard.cli.parser import parse
from wheelguard.reporting.pages import pages

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_every_command_in_the_manual_parses():
    shown = [text for page in PAGES for kind, text in blocks(page) if kind != "text"]
    pattern = r'(?m)(?:^ *|\$ |run: |RUN |bin/)wheelguard (\w+ [^\n>|]*?)(?:(?<=})")?(?:$| [>|])'
    found = re.findall(pattern, "\n".join(shown))
    commands = {parse(shlex.split(line, comments=True)).command for line in found}
    assert commands >= {"check", "scan", "run", "report", "repair"}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / file if file else page).read_text()
        titles = re.findall(r"(?m)^#+ (.*)", text)
        assert not anchor or anchor in (
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
        )


def test_the_reference_has_every_page_option_and_rule(cli):
    readme, commands = (ROOT / "README.md").read_text(), (ROOT / "docs/commands.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    options = set(
        re.findall(
            r"(?<![\w-])--[a-z][a-z-]+", (ROOT / "wheelguard/cli/arguments.toml").read_text()
        )
    )
    assert len(options) > 20
    assert {option for option in options if option not in commands} == {"--help"}
    assert [rule for rule in pages() if rule not in (ROOT / "docs/reports.md").read_text()] == []


def test_the_examples_for_a_crashing_program(lab, cli, monkeypatch):
    environment = lab.environment(*split_pair(lab))
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin", prepend=os.pathsep)
    for kind, text in blocks(ROOT / "docs/crashes.md"):
        first, *rest = text.splitlines()
        if kind == "python":
            Path(first.removeprefix("# ")).write_text(text)
        else:
            result = cli(*shlex.split(first)[2:])
            words = " ".join((result.out + result.err).split())  # rich's releases pad differently
            assert [line for line in rest if " ".join(line.split()) not in words] == []
            assert result.status == 1
