"""The variables and the options of a requirements file mean what they mean to pip."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.index import Index, skipped, targets
from wheelguard.install.projects.pip_options import PipOption, parse_options


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return Index(tmp_path_factory.mktemp("index"))


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("-ihttps://example.org", "--index-url", "https://example.org"),
        ("--extra-index=https://example.org", "--extra-index-url", "https://example.org"),
        ("-r 'a -b.txt'", "--requirement", "a -b.txt"),
        (r"-f C:\my wheels", "--find-links", r"C:\my wheels"),
        ("-C --build-option=x", "--config-settings", "--build-option=x"),
        ("--pre", "--pre", ""),
    ],
)
def test_spellings_of_an_option(text, name, value):
    assert parse_options(text) == [PipOption(name, value)]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("${NOT_SET}", "${NOT_SET} has no value"),
        ("${NOT_SET}/old", "${NOT_SET} has no value"),
        ("$HOME/old", "$HOME has no value"),
        ("--pre old", "a requirement must come first"),
        ("--no-deps", "--no-deps is not an option"),
        ("-r", "--requirement needs a value"),
    ],
)
def test_a_line_that_cannot_be_read_is_refused(cli, line, said):
    Path("requirements.txt").write_text(f"# first\n{line}\n")
    result = cli("scan", "requirements.txt")
    assert result.status == 2
    assert f"requirements.txt, line 2: {said}" in result.err


@pytest.mark.slow
def test_variables_are_filled_in(index, reported, monkeypatch):
    monkeypatch.setenv("OLD", str(index.wheel("old")))
    monkeypatch.setenv("INCLUDE", "-r more.txt")
    monkeypatch.setenv("VERSION", "1.0")
    monkeypatch.setenv("TOKEN", "secret")
    Path("more.txt").write_text("new==${VERSION}")
    private = "private @ https://example.invalid/private.zip?token=${TOKEN}"
    result = reported("scan", index.requirements("${OLD}", "${INCLUDE}", private))
    assert (targets(result), list(skipped(result))) == (["new", "old"], ["private"])
    assert "secret" not in json.dumps(result.report)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan", "check --no-diagnose"])
def test_every_option_of_pip_is_accepted(index, reported, command):
    Path("constraints.txt").write_text("-r installed.txt\npure<2")
    Path("installed.txt").write_bytes(
        b"# coding: latin-1\n# d\xe9p\xf4t\nne\\\nw --no-binary :all:"
    )
    file = index.requirements(
        "--prefer-binary --use-feature=fast-deps --no-require-hashes --only-final :all:",
        "--trusted-host example.invalid --only-binary old",
        "--cons constraints.txt",
        "old -C key=value --config-settings='flags=-O2 -g'",
    )
    assert targets(reported(*command.split(), file)) == ["new", "old"]


def test_links_may_be_relative_to_the_working_folder(lab, reported):
    Path("wheels").mkdir()
    shutil.copy(lab.wheel(lab.native("one", "int one;")), "wheels")
    Path("lists").mkdir()
    Path("lists/all.txt").write_text("--no-index\n-f absent\n-f wheels\none\n")

    result = reported("scan", "-r", "lists/all.txt")
    assert [dist["name"] for dist in result.report["distributions"]] == ["one"]
