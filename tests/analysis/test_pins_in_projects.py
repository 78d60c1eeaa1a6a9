"""A proven release keeps to what a project has accepted, and the advice fits the project."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import Package

pytestmark = pytest.mark.slow
PROJECT = '[project]\nname = "mine"\nversion = "0"\ndependencies = ["app"]\n'
FAILING = "import core\nassert core.answer, 'no answer'"


def release(name, version, source, *requires):
    return Package(name, {f"{name}/__init__.py": source}, version, list(requires))


APP = release("app", "1.0", FAILING, "core")
GOOD, BAD = release("core", "1.0", "answer = 42"), release("core", "2.0", "answer = 0")


@pytest.fixture
def links(lab):
    folder = lab.folder / "some links"
    folder.mkdir()
    for package in (APP, GOOD, BAD):
        shutil.move(lab.wheel(package), folder)
    return folder


@pytest.fixture
def check_app(lab, links, reported, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", links.as_uri())
    monkeypatch.setenv("UV_NO_INDEX", "1")
    python = lab.environment(APP, BAD, release("second", "1.0", FAILING, "core"))
    return lambda *words: reported("check", "app", *words, "--python", python)


def test_an_ignore_accepts_its_failure_when_the_cause_is_proven(check_app):
    [known] = check_app().findings("error", "unexplained-failure")
    Path("pyproject.toml").write_text(
        f'[[tool.wheelguard.ignore]]\nid = "{known["id"]}"\nreason = "known"\n'
    )
    errors = check_app("second", "--try-pins").findings("error", "version-mismatch")

    accepted = {error["distributions"][-1]: error["accepted"] for error in errors}
    assert accepted == {"app": "known", "second": ""}
    assert not any("wheelguard fix" in error["message"] for error in errors)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("before", "after"), [((), ["--try-pins"]), (["--try-pins"], ())])
def test_a_baseline_accepts_its_failure_with_and_without_the_proof(check_app, before, after):
    old = check_app(*before)
    Path("old.json").write_text(old.to_json())
    [error] = check_app(*after, "--baseline", "old.json").findings("error")
    assert error["rule"] != old.findings("error")[0]["rule"]
    assert error["accepted"]

    Path("old.json").write_text(old.to_json().replace("no answer", "a different fault"))
    [error] = check_app(*after, "--baseline", "old.json").findings("error")
    assert not error["accepted"]


@pytest.mark.parametrize(
    "table",
    [
        "[tool.uv]\nno-index = true\nfind-links = ['LINKS']\n",
        pytest.param(
            "[tool]\nuv = { no-index = true, find-links = ['LINKS'] }\n",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_the_printed_command_pins_a_release_from_a_folder(links, reported, cli, table):
    Path("pyproject.toml").write_text(PROJECT + table.replace("LINKS", str(links)))
    if "[tool.uv]" in table:
        subprocess.run([find_uv_bin(), "lock", "-q", "--python", sys.executable], check=True)
    [error] = reported("check", "app", ".", "--try-pins").findings("error")

    _, *words = shlex.split(error["message"].splitlines()[-1])
    assert (words[0], words[-1]) == ("fix", "--apply")
    assert cli(*words).status == 0
    assert '"core==1.0"' in Path("pyproject.toml").read_text()


@pytest.mark.exhaustive
def test_a_pin_that_breaks_another_package_says_so(lab, links, reported):
    shutil.move(lab.wheel(release("needy", "1.0", "import core\nassert not core.answer")), links)
    Path("requirements.txt").write_text(f"--no-index\n-f {links.as_uri()}\napp\nneedy\n")
    result = reported("check", "app", "needy", "requirements.txt", "--try-pins")

    [error] = result.findings("error")
    [fix] = error["fixes"]
    assert fix["status"] == "failed"
    assert "breaks import needy" in fix["text"]


@pytest.mark.exhaustive
def test_a_pin_against_a_requirement_is_an_override(lab, links, reported):
    shutil.move(lab.wheel(release("strict", "1.0", "", "core>=2")), links)
    Path("requirements.txt").write_text(f"--no-index\n-f {links.as_uri()}\napp\nstrict\n")
    [error] = reported("check", "app", "requirements.txt", "--try-pins").findings("error")

    assert "--apply" not in error["message"]
    assert 'override-dependencies = ["core==1.0"]' in error["fixes"][0]["text"]
