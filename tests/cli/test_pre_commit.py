"""The hook's command. `nox -s recipes` runs the hook with pre-commit itself."""

import re
from pathlib import Path

import pytest

from tests.support.index import Index
from tests.support.manual import ROOT
from wheelguard.cli import pre_commit


def test_each_file_is_scanned_alone(tmp_path, capsys):
    index = Index(tmp_path)
    Path(index.requirements("old", "pure==1.0")).rename("one.txt")
    Path(index.requirements("new", "pure==2.0")).rename("two.txt")
    Path(index.requirements("old", "new")).rename("both.txt")

    assert pre_commit.main(["one.txt", "two.txt"]) == 0
    assert "split-library" not in capsys.readouterr().out
    assert pre_commit.main(["--fail-on=warning", "both.txt", "two.txt"]) == 1
    output = capsys.readouterr().out
    assert ("split-library" in output, "two.txt" in output) == (True, True)


@pytest.mark.parametrize(
    ("file", "is_taken"),
    [
        ("uv.lock", True),
        ("services/api/poetry.lock", True),
        ("pylock.prod.toml", True),
        ("docs/requirements.txt", True),
        ("Cargo.lock", False),
        ("old-uv.lock", False),
        ("pyproject.toml", False),
    ],
)
def test_the_hook_takes_lock_files(file, is_taken):
    [pattern] = re.findall(r"files: (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())
    assert bool(re.search(pattern, file)) == is_taken
