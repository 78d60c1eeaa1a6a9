"""`fix --apply` from the command line, on packages that really collide."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.specimens import hashed_pair, split_pair, tally
from wheelguard.text import toml

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PROJECT = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def words(result):
    return " ".join((result.out + result.err).split())


def snapshot(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def offer(lab, monkeypatch):
    folder = lab.folder / "index"
    folder.mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(folder))
    monkeypatch.setenv("UV_PYTHON", sys.executable)

    def add(*packages, version="1.0"):
        for package in packages:
            package.version = version
            shutil.copy(lab.wheel(package), folder)

    return add


@pytest.mark.slow
def test_a_guard_goes_in_moves_with_the_project_and_goes_out(lab, cli, offer, monkeypatch):
    offer(*split_pair(lab))
    written = f'{PROJECT}dependencies = [\n  "old",  # why\n  "new",\n]\n'
    Path("pyproject.toml").write_text(written)
    uv("sync")
    environment = snapshot(".venv")

    result = cli("fix", "--apply")
    assert result.status == 0, words(result)
    assert snapshot(".venv") == environment
    for expected in ('+ "wheelguard-guard==1+h', "To undo the change, restore", "run: uv sync"):
        assert expected in words(result)

    applied = snapshot()
    assert (cli("fix", "--apply").status, snapshot()) == (0, applied)

    shutil.rmtree(".venv")
    moved = Path.cwd().rename(lab.folder / "moved")
    monkeypatch.chdir(moved)
    uv("run", "--locked", "python", "-c", "import old, new")

    offer(tally(lab, "old", 1), version="2.0")
    uv("sync", "--upgrade-package=old")
    result = cli("fix", "--apply")
    assert (result.status, "is no longer needed" in words(result)) == (0, True)
    assert Path("pyproject.toml").read_text().strip() == written.strip()
    assert not list(Path().glob("*/*.whl"))
    uv("run", "--locked", "python", "-c", "import old, new")


@pytest.mark.slow
@pytest.mark.parametrize("bound", ["", "<2"])
def test_a_pin_comes_before_a_repair_unless_the_project_rules_it_out(lab, cli, offer, bound):
    offer(*hashed_pair(lab))
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["one<2", "two{bound}"]\n')
    uv("lock")
    offer(hashed_pair(lab, shared_name=False)[1], version="2.0")
    if not bound:
        before = snapshot()
        printed = cli("fix", "--try-pins", "--wheel-dir=wheels")
        assert (printed.status, snapshot()) == (1, before)
        assert 'constraint-dependencies of [tool.uv]: "two==2.0",' in words(printed)

    result = cli("fix", "--try-pins", "--apply")

    assert result.status == 0, words(result)
    assert ("two 1.0 -> 2.0" in words(result)) == (not bound)
    assert Path("wheelguard-wheels").exists() == bool(bound)
    assert f"two{bound}" in toml.load(Path("pyproject.toml"))["project"]["dependencies"]
    uv("run", "--locked", "python", "-c", "import one, two")


@pytest.mark.slow
def test_a_guard_stays_without_its_probe_and_goes_with_its_package(lab, cli, offer, quiet_pair):
    offer(*quiet_pair)
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["old", "new"]\n')
    probe = lab.file("sums.py", "import new\nassert new.add(2, 3) == 5")
    assert cli("fix", "--apply", "--probe", probe).status == 0

    offer(quiet_pair[1], version="2.0")
    uv("lock", "--upgrade")
    before = snapshot()
    assert "It was found with your own probes" in words(cli("fix", "--apply"))
    assert snapshot() == before

    uv("remove", "--no-sync", "old")
    assert "was taken out of the project" in words(cli("fix", "--apply", "--probe", probe))
    assert "guard" not in Path("pyproject.toml").read_text()


@pytest.mark.slow
def test_a_package_that_the_lock_lacks_gets_no_fix(lab, cli, offer):
    offer(*split_pair(lab))
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["new"]\n')
    uv("sync")
    uv("pip", "install", "--python=.venv", "old")
    before = snapshot()

    result = cli("fix", "--apply")

    assert (result.status, snapshot()) == (2, before)
    assert "old, which your environment has and uv.lock lacks" in words(result)


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, [], "--apply needs a project"),
        (
            {"requirements.txt": "a", "b/pyproject.toml": f'{PROJECT}dependencies = ["a"]'},
            ["--python=b/.venv"],
            "has another project",
        ),
        ({"requirements.txt": "a"}, ["--with=b"], "are no part of one"),
        (
            {"pyproject.toml": PROJECT, "pdm.lock": "package = []\n[metadata]"},
            [],
            "but not pdm.lock",
        ),
        ({"requirements.txt": "absent"}, ["--wheel-dir=../out"], "must be in the project's folder"),
        ({"pyproject.toml": f'{PROJECT}dependencies = ["a"]\n[tool.poetry]'}, [], "no poetry on"),
    ],
)
def test_what_cannot_be_applied_is_refused_at_once(cli, monkeypatch, files, arguments, message):
    monkeypatch.setenv("PATH", "")
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    if "--python=b/.venv" in arguments:
        uv("venv", "--python", sys.executable, "b/.venv")

    result = cli("fix", "--apply", *arguments)

    assert (result.status, message in words(result)) == (2, True), words(result)


def test_fix_needs_a_place_for_its_result(cli):
    assert "fix needs --wheel-dir DIR, or --apply" in cli("fix").err
