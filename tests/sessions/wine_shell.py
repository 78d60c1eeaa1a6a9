"""The commands for Windows in Wine's cmd.exe. ``nox -s wine`` runs this file."""

from pathlib import Path

import pytest

from tests.support import pasted
from tests.support.foreign_lab import WINDOWS
from tests.support.lab import module
from tests.support.manual import ROOT, blocks
from tests.support.wine_host import windows_path, wine  # noqa: F401
from wheelguard.text import toml


@pytest.mark.parametrize("check", [pasted.assert_words_stay_text, pasted.assert_files_are_changed])
def test_cmd(wine, check, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WINEPATH", windows_path(wine.prefix))

    def paste(lines):
        Path("pasted.bat").write_text("\r\n".join([*lines, ""]))
        result = wine.run("cmd", "/c", "pasted.bat")
        assert result.status == 0, result.out + result.err

    check(paste, Path.cwd())


def test_the_recipe_for_cibuildwheel(wine, lab, tmp_path, monkeypatch):  # noqa: F811
    """Wine cannot run the newest NumPy, so the environment borrows the packages that are there."""
    [text] = [
        text for kind, text in blocks(ROOT / "docs/publishers-reference.md") if kind == "toml"
    ]
    overrides = toml.load(lab.file("recipe.toml", text))["tool"]["cibuildwheel"]["overrides"]
    by_selector = {override["select"]: override for override in overrides}
    create, install = by_selector["*-win*"]["before-all"]
    (project := tmp_path / "my project").mkdir()
    broken = module("mine", "import os; os.abort()")
    test_command = by_selector["*-win_amd64"]["test-command"].format(
        project=windows_path(project), wheel=windows_path(lab.wheel(broken, WINDOWS))
    )
    monkeypatch.setenv("WINEPATH", windows_path(wine.prefix))

    def shell(command):
        # cibuildwheel starts the shell in this way.
        script = f"import subprocess; raise SystemExit(subprocess.call({command!r}, shell=True))"
        return wine.run(wine.python, lab.file("shell.py", script))

    before_all = shell(f"{create} --system-site-packages && {install} --help")
    assert before_all.status == 0, before_all.out + before_all.err
    result = shell(test_command)
    assert (result.status, "import mine" in result.out) == (1, True), result.out + result.err
