"""Which project, environment or file a command takes its packages from."""

from pathlib import Path

import pytest

from tests.support.index import targets
from tests.support.lab import Lab, module
from tests.support.specimens import split_pair

PROJECT = '[project]\nname = "my-app"\nversion = "1"\n'


@pytest.mark.parametrize("command", ["scan", "check --no-diagnose"])
def test_a_bare_command_takes_the_projects_venv(lab, reported, monkeypatch, command):
    Path("pyproject.toml").write_text(PROJECT)
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    Path("src").mkdir()
    monkeypatch.chdir("src")
    result = reported(*command.split())
    assert result.errors == ["split-library"]
    assert "../.venv" in result["source"]


def test_folders_are_targets(lab, reported, cli):
    Path("mine").mkdir()
    Path("mine/.venv").symlink_to(lab.environment(*split_pair(lab)))
    Path("venv").symlink_to("mine/.venv")
    for target in ("mine", "mine/", "mine/.venv", "venv", "venv/bin/python"):
        assert reported("scan", target).errors == ["split-library"]
    assert targets(reported("scan", "mine", "new")) == ["new"]
    assert "mine/.venv" in "".join(cli("scan", "mine").out.splitlines()[:4])
    assert "only one environment" in cli("scan", "venv", "--python", "mine/.venv").err


def test_a_chosen_environment_comes_before_the_project(lab, reported, monkeypatch):
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    other = lab.environment(lab.native("other", "int f(void) { return 1; }"))
    assert targets(reported("scan", "--python", other)) == ["other"]
    monkeypatch.setenv("VIRTUAL_ENV", str(other))
    assert targets(reported("scan")) == ["other"]
    assert targets(reported("scan", ".")) == ["new", "old"]


@pytest.mark.parametrize(
    ("needed", "is_own"),
    [
        ("pytest>=1 # ours", True),
        ("pytest<1", False),
        ("numpy", False),
        ("pytest\n-r more.txt", False),
        ("pytest; python_version ~= 'abc'", False),
    ],
)
def test_the_running_interpreter_may_have_the_dependencies(lab, cli, needed, is_own):
    Path("requirements.txt").write_text(needed)
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    assert ("no distribution or module is named 'old'" in cli("scan", "old").err) == is_own


def test_an_unreadable_project_does_not_stop_a_named_target(reported):
    Path("pyproject.toml").write_text("[")
    assert targets(reported("scan", "PIL")) == ["pillow"]


def test_an_import_name_that_is_also_a_project_stays_a_name(lab, reported):
    Path("new").mkdir()
    Path("new/pyproject.toml").write_text(f'{PROJECT}dependencies = ["absent"]')
    python = lab.environment(*split_pair(lab))
    assert targets(reported("scan", "new", "--python", python)) == ["new"]


@pytest.mark.parametrize("command", ["scan", "check"])
@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("uv.lock", "version = [\n", "uv.lock is not valid TOML"),
        ("uv.lock", None, "there is none at uv.lock"),
        ("poetry.lock", "", "has no [metadata] table"),
        ("pdm.lock", "[metadata]\n[[package]]\nversion = '1'", "the key 'name' is missing"),
        ("pyproject.toml", f'{PROJECT}dependencies = ["a b"]', "has a value that is not valid"),
        ("pyproject.toml", f'{PROJECT}dynamic = ["dependencies"]', "pip install ."),
        ("pyproject.toml", f'{PROJECT}requires-python = "<3"', "needs Python <3"),
        ("Environment.YML", "", "conda env create --prefix ./env --file Environment.YML"),
        ("train.py", "", "wheelguard run -- python train.py"),
    ],
)
def test_a_file_is_never_a_module(cli, command, name, text, said):
    if text is not None:
        Path(name).write_text(text)
    result = cli(command, name)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_an_extra_needs_a_file_that_has_extras(lab, cli):
    assert "--extra needs a lock" in cli("scan", "--python", lab.environment(), "--extra=x").err


@pytest.mark.parametrize(
    ("first", "second", "can_meet"),
    [
        ("cp39-abi3", "cp313-cp313", True),
        ("cp39-abi3", "cp313-cp313t", False),
        ("cp312-abi3", "cp310-cp310", False),
        ("cp39-abi3", "cp312-abi3", True),
        ("cp39-abi3", "pp310-pypy310_pp73", False),
        ("cp315-abi3.abi3t", "cp315-cp315t", True),
        ("cp315-abi3.abi3t", "cp316-cp316", True),
        ("cp315-abi3t", "cp39-abi3", False),
        ("py3-none", "cp313-cp313t", True),
    ],
)
def test_wheels_meet_only_if_one_python_takes_both(tmp_path, reported, first, second, can_meet):
    lab = Lab(tmp_path)
    old, new = split_pair(lab)
    wheels = [lab.wheel(old, f"{first}-linux_x86_64"), lab.wheel(new, f"{second}-linux_x86_64")]
    result = reported("scan", *wheels, lab.wheel(module("pure", "")))
    assert ("split-library" in result.errors) == can_meet
    assert targets(result) == ["new", "old", "pure"]
