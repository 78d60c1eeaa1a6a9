"""A lock file is stale if any table of the project asks for what the lock does not give."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.index import Index
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.install.projects.caveats import caveats

PROJECT = '[project]\nname = "my-app"\nversion = "1"\n'
UV_PROJECT = f"""{PROJECT}dependencies = ["a-kit", "part"]
[project.optional-dependencies]
video = ["new"]
[dependency-groups]
dev = ["my-app[video]"]
[tool.uv]
no-index = true
find-links = ["INDEX"]
workspace.members = ["part"]
sources.part.workspace = true
constraint-dependencies = ["pure<3"]
exclude-dependencies = ["old"]
"""
POETRY_PROJECT = """[tool.poetry.dependencies]
kit = "^1"
[tool.poetry.group.docs]
optional = true
dependencies = {new = "*"}
"""
POETRY_LOCK = """[metadata]
[[package]]
name = "kit"
version = "1.0"
groups = ["main"]
extras = {all = ["old (>=1)"]}
[[package]]
name = "new"
version = "1.0"
groups = ["docs"]
"""
PDM_LOCK = """[metadata]
groups = ["default", "dev"]
[[package]]
name = "kit"
version = "1.0"
groups = ["default"]
"""


@pytest.fixture(scope="module")
def interpreter():
    return find_interpreter(inert=True)


@pytest.fixture
def doubts_after(interpreter):
    """Return the doubts about a lock file, while a pyproject.toml has a change."""

    def doubts(lock, old, new, folder="."):
        file = Path(folder, "pyproject.toml")
        text = file.read_text()
        assert old in text
        file.write_text(text.replace(old, new))
        sentences = caveats(Path(lock), interpreter)
        file.write_text(text)
        return " ".join(sentences)

    return doubts


def test_uv(tmp_path, doubts_after):
    index = Index(tmp_path)
    Path("pyproject.toml").write_text(UV_PROJECT.replace("INDEX", str(index.folder)))
    Path("part").mkdir()
    Path("part/pyproject.toml").write_text('[project]\nname = "part"\nversion = "1"\n')
    subprocess.run([find_uv_bin(), "lock", "-q", "-p", sys.executable], check=True)

    assert doubts_after("uv.lock", "", "") == ""
    assert doubts_after("uv.lock", '"a-kit"', '"a-kit", "other; python_version < \'3\'"') == ""
    for old, new, missing in [
        ("dev = [", 'dev = ["hook", ', "hook"),
        ("video = [", 'video = ["hook", ', "hook"),
        ('"a-kit"', '"a-kit", "new"', "new"),
        ('"a-kit"', '"a-kit", "hook; python_version > \'3\'"', "hook"),
        ('"a-kit"', '"a-kit[all]"', "a-kit[all]"),
        ("pure<3", "pure<1", "pure<1"),
        ('["old"]', "[]", "old"),
        ("no-index", 'dev-dependencies = ["hook"]\nno-index', "hook"),
        ("no-index", 'sources.new.path = "elsewhere"\nno-index', "new"),
    ]:
        assert f"so {missing} was NOT checked" in doubts_after("uv.lock", old, new)
    assert "so hook was" in doubts_after("uv.lock", '"1"', '"1"\ndependencies = ["hook"]', "part")


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        ('kit = "^1"', 'kit = "^1"\nold = "*"', "old"),
        ('kit = "^1"', 'kit = "^1"\nnew = "*"', "new"),
        ('"^1"', '">=2"', "kit>=2"),
        ('"^1"', '{extras = ["all"]}', "kit[all]"),
        ('"^1"', '{git = "https://example.invalid/kit.git"}', "kit"),
        ('new = "*"', 'new = "*", old = "*"', "old"),
        (
            "optional = true",
            '[tool.poetry.group.dev]\ninclude-groups = ["a"]\n[tool.poetry.group.a]',
            "new",
        ),
    ],
)
def test_poetry(doubts_after, old, new, missing):
    Path("pyproject.toml").write_text(POETRY_PROJECT)
    Path("poetry.lock").write_text(POETRY_LOCK)
    assert doubts_after("poetry.lock", "", "") == ""
    assert f"so {missing} was NOT checked" in doubts_after("poetry.lock", old, new)


def test_pdm(doubts_after):
    text = f'{PROJECT}dependencies = ["kit"]\n[dependency-groups]\ndev = []\nunlocked = ["new"]\n'
    Path("pyproject.toml").write_text(text)
    Path("pdm.lock").write_text(PDM_LOCK)
    assert doubts_after("pdm.lock", "", "") == ""
    assert "so old was" in doubts_after("pdm.lock", "dev = []", 'dev = ["old"]')
    assert "so kit[all] was" in doubts_after("pdm.lock", '"kit"', '"kit[all]"')

    # With the hash of other contents, the group that is not locked may be a new one.
    Path("pdm.lock").write_text(PDM_LOCK.replace("[metadata]", '[metadata]\ncontent_hash = "a:0"'))
    assert "so new was" in doubts_after("pdm.lock", "", "")


def test_pylock(doubts_after):
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["kit"]')
    Path("pylock.toml").write_text('[[packages]]\nname = "kit"\nversion = "1.0"')
    assert doubts_after("pylock.toml", "", "") == ""
    assert "so old was" in doubts_after("pylock.toml", '"kit"', '"kit", "old"')


def test_a_file_that_setuptools_reads(interpreter):
    dynamic = '[tool.setuptools.dynamic]\ndependencies = {file = "needs.txt"}'
    Path("pyproject.toml").write_text(f'{PROJECT}dynamic = ["dependencies"]\n{dynamic}')
    Path("pdm.lock").write_text(PDM_LOCK)
    Path("needs.txt").write_text("# ours\nkit\nold  # added later\n")
    assert "so old was" in caveats(Path("pdm.lock"), interpreter)[0]
