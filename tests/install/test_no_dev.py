"""--no-dev takes what each installer's own production install takes."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import wheelguard
from tests.support.index import Index, targets
from tests.support.sampling import sampled
from tests.support.specimens import split_pair

#: `old` is a dependency, and `new`, which collides with it, is in a default group.
STANDARD = """[project]
name = "my-app"
version = "1"
dependencies = ["old"]
[dependency-groups]
test = ["new"]
"""
POETRY = """[tool.poetry]
name = "my-app"
[tool.poetry.dependencies]
python = "^3.8"
old = "^1.0"
[tool.poetry.group.test.dependencies]
new = "^1.0"
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return Index(tmp_path_factory.mktemp("index"))


def tool_packages(index, groups):
    """Return the tables of a poetry.lock or a pdm.lock. Old formats name no group."""
    text = ""
    for name, group in groups.items():
        digest = f'{{file = "{index.wheel(name).name}", hash = "sha256:{index.digest(name)}"}}'
        text += f'[[package]]\nname = "{name}"\nversion = "1.0"\nfiles = [{digest}]\n'
        if group:
            text += f'groups = ["{group}"]\n'
    return text


def write_pylock(index, main_group, offered):
    text = (
        f'lock-version = "1.0"\ncreated-by = "hand"\ndependency-groups = {offered}\n'
        f'default-groups = ["{main_group}", "test"]\n'
    )
    for name, group in {"old": main_group, "new": "test"}.items():
        wheel = f'{{path = "{index.wheel(name)}", hashes = {{sha256 = "{index.digest(name)}"}}}}'
        marker = f"'{group}' in dependency_groups"
        text += f'[[packages]]\nname = "{name}"\nmarker = "{marker}"\nwheels = [{wheel}]\n'
    Path("pylock.toml").write_text(text)


def write_project(kind, index):
    settings = f'[tool.uv]\nno-index = true\nfind-links = ["{index.folder}"]\n'
    declared = POETRY if kind.startswith("poetry") else STANDARD
    Path("pyproject.toml").write_text(f'{declared}{settings}default-groups = ["test"]\n')
    match kind:
        case "uv":
            subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], check=True)
        case "pylock":
            write_pylock(index, "synthetic", offered=["test"])
        case "pylock-of-pdm":
            write_pylock(index, "default", offered=["default", "test"])
        case "poetry":
            packages = tool_packages(index, {"old": "main", "new": "test"})
            Path("poetry.lock").write_text(f"{packages}[metadata]\n")
        case "pdm":
            packages = tool_packages(index, {"old": "default", "new": "test"})
            Path("pdm.lock").write_text(f'[metadata]\ngroups = ["default", "test"]\n{packages}')
        case "poetry-old" | "pdm-old":
            packages = tool_packages(index, {"old": None, "new": None})
            Path(f"{kind.removesuffix('-old')}.lock").write_text(f"[metadata]\n{packages}")


LOCKS = ["uv", "pylock-of-pdm", "poetry", "pdm", "pylock", "poetry-old", "pdm-old"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", sampled(LOCKS, 4))
def test_default_groups_are_left_out_unless_named(index, reported, kind):
    write_project(kind, index)
    assert targets(reported("scan")) == ["new", "old"]
    assert targets(reported("scan", "--no-dev")) == ["old"]
    assert targets(reported("scan", "--no-dev", "--group=test")) == ["new", "old"]


def test_declarations_have_no_default_groups(index):
    write_project("declared", index)
    report = wheelguard.scan(dev=False)
    assert [dist.name for dist in report.distributions] == ["old"]
    assert "pyproject.toml, without the default groups (--no-dev), for" in " ".join(report.notes)


@pytest.mark.slow
def test_the_lock_is_taken_in_place_of_the_venv(lab, index, cli):
    write_project("uv", index)
    Path(".venv").symlink_to(lab.environment(*split_pair(lab)))
    assert wheelguard.check(dev=False).ok

    result = cli("check", "--no-dev", "--group=test")
    assert "uv.lock with the group test, without the default groups" in " ".join(result.out.split())
    assert "wheelguard fix --group test --no-dev --wheel-dir DIR" in result.out


def test_wheels_and_requirements_have_nothing_to_leave_out(index, reported):
    write_project("poetry", index)
    assert targets(reported("scan", "--no-dev", index.wheel("new"))) == ["new"]
    assert targets(reported("scan", "--no-dev", index.requirements("new"))) == ["new"]


@pytest.mark.parametrize("command", [["scan"], ["check"], ["fix", "--wheel-dir=wheels"]])
def test_an_environment_has_no_groups(lab, cli, command):
    result = cli(*command, "--no-dev", lab.environment())
    assert result.status == 2
    assert "--no-dev needs a lock file or a pyproject.toml" in result.err


def test_an_old_lock_alone_does_not_tell_the_groups(index, cli):
    write_project("poetry-old", index)
    Path("pyproject.toml").unlink()
    result = cli("scan", "--no-dev", "poetry.lock")
    assert result.status == 2
    assert "does not say which group each package is in" in result.err
