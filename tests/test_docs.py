"""The manual's commands parse, its links lead somewhere, and its examples give what they show."""

import os
import re
import shlex
from pathlib import Path

import pytest

import wheelguard
from tests.support.manual import ROOT, blocks
from tests.support.specimens import split_pair
from wheelguard.cli.parser import COMMANDS, parse
from wheelguard.reporting.pages import pages

USER_PAGES = sorted(ROOT.glob("docs/*.md"))
DEVELOPER_PAGES = sorted(ROOT.glob("docs/dev/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *USER_PAGES, *DEVELOPER_PAGES]

#: A command in a shell, a workflow or a Dockerfile, up to a redirection or a pipe.
COMMAND = re.compile(
    r"(?m)(?:^ *|\$ |run: |RUN |bin/)wheelguard (\w+ [^\n>|]*?)"
    r"""(?:(?<=})"|(?<=}")')?(?:$| [>|])"""
)
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
#: A file or a folder of the checkout, with the name that the text says is defined in it.
SOURCE_PATH = re.compile(
    r"(?:`(\w+)(?:\(\))?`\s+in\s+)?`(\w+/(?:\w+/)*(?:\w+\.(?:py|toml|json))?)`"
)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def anchors_in(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())  # a comment in code is no title
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def linked_files(page):
    return {(page.parent / file).resolve() for file, _ in LINK.findall(page.read_text())}


def find_in_checkout(path):
    for folder in (ROOT, ROOT / "wheelguard", ROOT / "tests"):
        if (folder / path).exists():
            return folder / path
    return None


def test_every_command_in_the_manual_parses():
    commands = set()
    for page in PAGES:
        for language, text in blocks(page):
            if language == "text":  # the output of a command
                continue
            for line in COMMAND.findall(text):
                commands.add(parse(shlex.split(line, comments=True)).command)
    assert commands >= {"check", "fix", "scan", "run", "report", "repair", "matrix"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in LINK.findall(page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            assert anchor in anchors_in(target), file


def test_every_page_is_listed():
    assert set(USER_PAGES) <= linked_files(ROOT / "README.md")
    index = ROOT / "docs/dev/README.md"
    assert set(DEVELOPER_PAGES) - {index} <= linked_files(index)


@pytest.mark.parametrize("command", [command.name for command in COMMANDS])
def test_the_reference_has_every_option(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    # An option starts its line. Other lines may hold an option that was broken at a hyphen.
    definitions = re.findall(r"(?m)^  -.*?(?=  |$)", capsys.readouterr().out)
    options = set(OPTION.findall(" ".join(definitions)))
    documented = set(OPTION.findall((ROOT / "docs/commands.md").read_text()))

    assert "--debug" in options
    assert options - documented == {"--help"}


def test_the_reference_has_every_rule():
    reference = (ROOT / "docs/reports.md").read_text()
    assert [rule for rule in pages() if rule not in reference] == []


def test_the_changelog_starts_with_this_version():
    versions = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
    assert versions[0] == wheelguard.__version__


@pytest.mark.parametrize("page", ["README.md", "extending.md", "exports.md", "diagnosis.md"])
def test_the_source_has_what_the_developers_pages_name(page):
    for name, path in SOURCE_PATH.findall((ROOT / "docs/dev" / page).read_text()):
        if path == "include/":  # a folder of a wheel
            continue
        found = find_in_checkout(path)
        assert found, path
        if name:
            assert name in found.read_text(), path


def test_the_examples_for_extending_are_the_tested_ones():
    tested = (ROOT / "tests/analysis/test_extending.py").read_text()
    examples = [text for _, text in blocks(ROOT / "docs/dev/extending.md") if "@dataclass" in text]

    assert len(examples) == 2
    for example in examples:
        imports, definition = example.split("\n\n\n")
        assert definition in tested
        exec(imports, {})


@pytest.mark.parametrize("page", ["crashes.md", "run.md"])
def test_the_examples_for_a_crashing_program(page, lab, cli, monkeypatch):
    environment = lab.environment(*split_pair(lab))
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin", prepend=os.pathsep)
    statuses = []
    for language, text in blocks(ROOT / "docs" / page):
        first_line, *shown = text.splitlines()
        if language == "python":
            Path(first_line.removeprefix("# ")).write_text(text)
        elif language == "console":
            result = cli(*shlex.split(first_line.removeprefix("$ wheelguard")))
            words = " ".join((result.out + result.err).split())  # rich's releases pad differently
            assert [line for line in shown if " ".join(line.split()) not in words] == []
            statuses.append(result.status)
    assert set(statuses) == {1}
