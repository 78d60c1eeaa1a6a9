"""`scan --root` against real imports in a minimal Debian 12. Run by `nox -s slim`.

It needs root's rights and debootstrap. Debian's packages are installed only into a temporary root.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from tests.support.lab import site_packages
from tests.support.manual import ROOT, blocks
from wheelguard.text import toml

APPLICATION = toml.load(Path(__file__).with_suffix(".toml"))
MODULES = APPLICATION["modules"]
#: What a slim image of Python has beyond Debian's smallest installation.
FOR_PYTHON = "libssl3,libsqlite3-0,libffi8,libreadline8,libncursesw6,ca-certificates"
#: Its arguments are the root and a shell command.
CHROOT = """
mount --rbind /dev "$1/dev" && mount --rbind /proc "$1/proc" || exit
cp /etc/hosts /etc/resolv.conf "$1/etc/"
exec chroot "$1" sh -ec "$2"
"""
PYTHON = "python3.11"


def reason_to_skip():
    if platform.machine() != "x86_64" or sys.version_info[:2] != (3, 11):
        return "the wheels are those for Python 3.11 on x86_64"
    if sys.base_prefix == "/usr":
        return "the system's Python cannot be taken into another root"
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        return "needs root's rights and debootstrap"
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        return "needs a mount namespace"
    return None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if reason := reason_to_skip():
        pytest.skip(reason)
    return tmp_path_factory.mktemp("slim")


@pytest.fixture(scope="module")
def requirements(folder):
    file = folder / "requirements.txt"
    file.write_text("\n".join(APPLICATION["requirements"]))
    return file


@pytest.fixture(scope="module")
def environment(folder, requirements):
    path = folder / "environment"
    subprocess.run([uv.find_uv_bin(), "venv", "--python", sys.executable, path], check=True)
    install = ["pip", "install", "--no-deps", "--python", path, "-r", requirements]
    subprocess.run([uv.find_uv_bin(), *install], check=True)
    return path


@pytest.fixture(scope="module")
def root(folder, environment):
    """A root with Python and the packages in /usr/local, and no lists for apt, as in an image."""
    root = folder / "root"
    options = ["--variant=minbase", f"--include={FOR_PYTHON}"]
    subprocess.run(["debootstrap", *options, "bookworm", root], check=True)
    for leftovers in ("var/lib/apt/lists", "var/cache/apt/archives"):
        shutil.rmtree(root / leftovers)

    prefix = Path(sys.base_prefix)
    local = root / "usr/local"
    shutil.copy(prefix / "bin" / PYTHON, local / "bin")
    for library in prefix.glob("lib/libpython*.so*"):
        shutil.copy(library, local / "lib")
    unneeded = shutil.ignore_patterns("site-packages", "test", "config-*")
    shutil.copytree(prefix / "lib" / PYTHON, local / "lib" / PYTHON, ignore=unneeded)
    shutil.copytree(site_packages(environment), local / "lib" / PYTHON / "site-packages")
    assert run_inside(root, f"ldconfig; {PYTHON} -c 'import ctypes'") == 0
    return root


def run_inside(root, command):
    variables = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
    arguments = ["unshare", "--mount", "sh", "-c", CHROOT, "sh", root, command]
    return subprocess.run(arguments, env=variables, input=b"y\n", check=False).returncode


def failing_imports(root):
    failing = []
    for module, distribution in MODULES.items():
        if run_inside(root, f"{PYTHON} -c 'import {module}'"):
            failing.append(distribution)
    return sorted(failing)


def as_archive(root):
    archive = root.with_suffix(".tar")
    subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
    return archive


def recipe_for(root):
    """Return the arguments of the scan in the manual's Dockerfile."""
    [recipe] = [text for kind, text in blocks(ROOT / "docs/images.md") if kind == "dockerfile"]
    [arguments] = re.findall(r"wheelguard (scan .*)", recipe)
    return [root if word == "/image" else word for word in arguments.split()]


def test_the_printed_line_cures_exactly_the_imports_that_fail(
    root, environment, requirements, cli, reported, monkeypatch
):
    monkeypatch.delenv("UV_OFFLINE")
    failing = failing_imports(root)
    assert len(failing) == 6

    archive = as_archive(root)
    for arguments in (
        ["scan", environment, "--root", root],
        ["scan", environment, "--root", archive],
        ["scan", requirements, "--root", archive],
        recipe_for(root),
    ):
        result = reported(*arguments)
        blamed = [name for error in result.findings("error") for name in error["distributions"]]
        assert (result.status, sorted(blamed)) == (1, failing)

    text = cli("scan", environment, "--root", root).out
    update, install = re.findall(r"^ +(apt-get .*)$", text, re.MULTILINE)
    assert run_inside(root, f"{update}; {install}") == 0

    assert failing_imports(root) == []
    for system in (root, as_archive(root)):
        assert reported("scan", environment, "--root", system).status == 0
    assert reported(*recipe_for(root)).status == 0
