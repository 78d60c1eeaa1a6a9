"""The manual's recipe for a dependency update fails for a bad release, and for no other.

``nox -s update`` runs this file. It downloads two releases each of h5py and netCDF4.
"""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.manual import ROOT

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the clash is in x86_64's wheels"),
    pytest.mark.skipif(sys.version_info >= (3, 13), reason="these releases have no such wheels"),
]


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Replace the fixture that turns the network and the caches off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit_lock(h5py, netcdf4):
    dependencies = [f"h5py=={h5py}", f"netcdf4=={netcdf4}", "numpy==1.26.4"]
    Path("pyproject.toml").write_text(
        f"[project]\nname = 'mine'\nversion = '1'\ndependencies = {dependencies}\n"
    )
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--python", sys.executable], check=True)
    git("add", ".")
    git("commit", "--message", "Lock")


def run_recipe(h5py, netcdf4):
    """Merge an update as GitHub does, and run the workflow's steps after the installation."""
    git("init", "--initial-branch=main")
    commit_lock("3.10.0", "1.6.5")
    git("switch", "--create", "update")
    commit_lock(h5py, netcdf4)
    git("switch", "--detach", "main")
    git("merge", "--no-ff", "--no-edit", "update")

    page = (ROOT / "docs/projects.md").read_text("utf-8")
    installation, *steps = re.findall(r"(?m)^ +- run: (.*)$", page)
    assert installation.startswith("pip install")
    script = "\n".join(steps)
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=False)


def test_the_recipe_fails_for_the_bad_update_and_names_the_releases():
    result = run_recipe("3.11.0", "1.7.1.post2")
    assert result.returncode == 1, result.stdout + result.stderr
    assert "Of 2 changed releases since old.lock, one brings" in result.stdout
    assert "netcdf4 was upgraded from 1.6.5 to 1.7.1.post2" in result.stdout
    assert "(verified): pin netcdf4==1.6.5" in result.stdout


def test_the_recipe_passes_for_a_harmless_update():
    result = run_recipe("3.11.0", "1.6.5")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "h5py was upgraded from 3.10.0 to 3.11.0" in result.stdout
