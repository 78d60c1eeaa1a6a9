"""With no lock file, a pyproject.toml gives the packages that its tool would take."""

import dataclasses
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.index import Index, targets
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.install.projects.declared import declared_requirements
from wheelguard.install.projects.markers import ProjectParts, applies
from wheelguard.install.projects.pyproject import Pyproject

PROJECT = '[project]\nname = "my-app"\nversion = "1"\n'
POETRY = "[tool.poetry.dependencies]\n"


@pytest.fixture(scope="module")
def linux():
    """Python 3.11.7 on Linux, as markers see it."""
    return dataclasses.replace(find_interpreter(inert=True), version="3.11.7", libc="glibc 2.36")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return Index(tmp_path_factory.mktemp("index"))


def requirements(text, **parts):
    file = Path("pyproject.toml")
    file.write_text(text)
    lines = declared_requirements(Pyproject(file), ProjectParts(**parts)).lines
    return [Requirement(line) for line in lines]


def names(text, interpreter, **parts):
    return {
        requirement.name
        for requirement in requirements(text, **parts)
        if applies(str(requirement.marker or ""), interpreter)
    }


@pytest.mark.parametrize(
    ("condition", "is_taken"),
    [
        ('platform = "!=win32"', True),
        ('platform = "darwin || linux"', True),
        ('platform = "!=linux"', False),
        ('platform = "*"', True),
        ('python = ">3.11"', True),
        ('python = "<=3.11"', False),
        ('python = "~3.9 || ^3.11"', True),
        ('python = "3.11.*"', True),
        ('python = "<3.9", markers = "python_version > \'3.10\'"', False),
        ("markers = \"extra != 'gpu'\"", True),
    ],
)
def test_poetrys_conditions(linux, condition, is_taken):
    assert bool(names(f'{POETRY}a = {{version = "*", {condition}}}', linux)) == is_taken


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        ('">=1, !=1.5, <2"', ["1.4", "1.6"], ["1.5", "2.0"]),
        ('">=1 !=1.5.*"', ["1.4", "1.6"], ["0.9", "1.5.2"]),
        ('"^3 || ^1"', ["3.1"], ["2.0", "4.0"]),
        ('"1.2.*"', ["1.2.0", "1.2.9"], ["1.3"]),
        ('"1.2"', ["1.2"], ["1.2.1"]),
        ('{version = "^1", allow-prereleases = true}', ["1.1rc1"], ["2.0"]),
    ],
)
def test_poetrys_versions(entry, inside, outside):
    [requirement] = requirements(f"{POETRY}a = {entry}")
    assert list(requirement.specifier.filter(inside + outside)) == inside


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (
            '[tool.poetry.group.inner.dependencies]\na = "*"\n'
            '[tool.poetry.group.outer]\ninclude-groups = ["Inner"]\ndependencies = {b = "*"}',
            {"groups": ("outer",)},
        ),
        (
            '[dependency-groups]\ninner = ["a", "b"]\n'
            '[tool.poetry.group.outer]\ninclude-groups = ["inner"]',
            {"groups": ("outer",)},
        ),
        (
            '[tool.poetry.dev-dependencies]\na = "*"\n'
            '[tool.poetry.group.dev.dependencies]\nb = "*"',
            {"groups": ("dev",)},
        ),
        (
            f'{POETRY}a = "*"\nb = {{version = "*", markers = "extra == \'gpu\'"}}\n'
            '[tool.poetry.extras]\ngpu = ["b"]',
            {"extras": ("gpu",)},
        ),
        (
            f'{PROJECT}dynamic = ["dependencies"]\noptional-dependencies = {{gpu = ["b"]}}\n'
            f'{POETRY}a = "*"',
            {"extras": ("gpu",)},
        ),
        (
            f'{PROJECT}dependencies = ["a", "my-app[gpu]; os_name == \'nt\'"]\n'
            'optional-dependencies = {gpu = ["b", "my-app[gpu]"]}',
            {"extras": ("gpu",)},
        ),
    ],
)
def test_nothing_is_lost_from_a_part(linux, text, parts):
    assert names(text, linux, **parts) == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f'{POETRY}a = "one"', "Could not parse version constraint"),
        (f'{POETRY}a = {{markers = "linux"}}', "has a value that is not valid"),
        (f'{POETRY}a = {{source = "own"}}', "no [[tool.poetry.source]] named 'own'"),
        ('[tool.poetry.group.g]\ninclude-groups = ["absent"]', "'absent' which is not defined"),
        ('[dependency-groups]\ng = [{include-group = "absent"}]', "'absent', which does not exist"),
        ('[dependency-groups]\ng = [{include-group = "g"}]', "includes itself"),
    ],
)
def test_what_cannot_be_interpreted_is_refused(cli, text, said):
    Path("pyproject.toml").write_text(f'{text}\n[tool.pdm.dev-dependencies]\ng = ["b"]')
    result = cli("scan", "pyproject.toml", "--group=g")
    assert result.status == 2
    assert said in " ".join(result.err.split())


def test_a_group_has_the_entries_of_poetry_and_of_uv(linux):
    uv = '[tool.uv]\ndev-dependencies = ["b"]\n'
    poetry = '[tool.poetry.group.dev.dependencies]\nc = "1"\n'
    assert names(PROJECT + uv + poetry, linux, groups=frozenset(["dev"])) == {"b", "c"}


def test_groups_do_not_stand_for_a_project_in_setup_py(cli):
    Path("setup.py").touch()
    Path("pyproject.toml").write_text('[dependency-groups]\ng = ["b"]')
    assert "only a build can tell" in cli("scan", "pyproject.toml", "--group=g").err


def write_uv_project(index, dependencies, setting):
    Path("pyproject.toml").write_text(
        f"{PROJECT}dependencies = {dependencies}\n"
        f'[tool.uv]\nno-index = true\nfind-links = ["{index.folder}"]\n{setting}\n'
    )


def versions(result):
    return {dist["name"]: dist["version"] for dist in result["distributions"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dependency", "setting", "expected"),
    [
        ("pure", 'constraint-dependencies = ["pure<2"]', {"pure": "1.0"}),
        ("pure<2", 'override-dependencies = ["pure==2.0"]', {"pure": "2.0"}),
        ("a-kit", 'exclude-dependencies = ["old"]', {"a-kit": "1.0", "pure": "1.0"}),
    ],
)
def test_uvs_settings_apply_with_no_lock(index, reported, dependency, setting, expected):
    write_uv_project(index, [dependency], setting)
    result = reported("scan")
    assert (result["verdict"], versions(result)) == ("clean", expected)


@pytest.mark.slow
def test_a_member_has_the_settings_of_its_workspace(index, reported):
    write_uv_project(index, [], 'constraint-dependencies = ["pure<2"]\nworkspace.members = ["p*"]')
    Path("part").mkdir()
    Path("part/pyproject.toml").write_text('[project]\nname = "part"\ndependencies = ["pure"]')
    assert versions(reported("scan", "part")) == {"pure": "1.0"}


@pytest.mark.slow
def test_check_applies_an_override_but_not_to_a_given_wheel(index, reported):
    write_uv_project(index, ["old==7"], 'override-dependencies = ["old==1.0", "new==7"]')
    wheel = index.wheel("new")
    result = reported("check", "-r", "pyproject.toml", wheel, "old", "--no-diagnose")
    assert targets(result) == ["new", "old"]


def test_a_venv_for_windows_is_not_empty(cli):
    Path("requirements.txt").write_text("absent")
    Path(".venv/Lib/site-packages/old-1.0.dist-info").mkdir(parents=True)
    Path(".venv/pyvenv.cfg").write_text("home = C:\\Python311\n")
    for arguments in (["scan"], ["check", "."], ["scan", ".venv"]):
        result = cli(*arguments)
        assert result.status == 2
        assert ".venv is an environment for Windows" in result.err
