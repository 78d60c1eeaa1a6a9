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

from wheelguard.text import toml

APPLICATION = toml.load(Path(__file__).with_suffix(".toml"))
MODULES = APPLICATION["modules"]
#: What a slim image of Python has beyond Debian's smallest installation.
FOR_PYTHON = "libssl3,libsqlite3-0,libffi8,libreadline8,libncursesw6,ca-certificates"
#: Its arguments are the root, the interpreter's folder, the environment and a shell command.
CHROOT = """
for folder in "$2" "$3" /dev /proc; do
  mkdir -p "$1$folder" && mount --rbind "$folder" "$1$folder" || exit
done
cp /etc/hosts /etc/resolv.conf "$1/etc/"
exec chroot "$1" sh -ec "$4"
"""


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
def root(folder):
    options = ["--variant=minbase", f"--include={FOR_PYTHON}"]
    subprocess.run(["debootstrap", *options, "bookworm", folder / "root"], check=True)
    # As in a real image, apt has neither lists nor downloads.
    for leftovers in ("var/lib/apt/lists", "var/cache/apt/archives"):
        shutil.rmtree(folder / "root" / leftovers)
    return folder / "root"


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


def run_inside(root, environment, command):
    arguments = [root, sys.base_prefix, environment, command]
    return subprocess.run(
        ["unshare", "--mount", "sh", "-c", CHROOT, "sh", *arguments],
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive", "LD_LIBRARY_PATH": ""},
        input="y\n",
        text=True,
        check=False,
    )


def failing_imports(root, environment):
    failing = set()
    for module, distribution in MODULES.items():
        if run_inside(
            root, environment, f"{environment}/bin/python -c 'import {module}'"
        ).returncode:
            failing.add(distribution)
    return failing


def as_archive(root):
    archive = root.with_suffix(".tar")
    subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
    return archive


def blamed(result):
    return sorted(name for error in result.findings("error") for name in error["distributions"])


def test_the_printed_line_cures_exactly_the_imports_that_fail(
    root, environment, requirements, cli, reported
):
    failing = failing_imports(root, environment)
    assert len(failing) == 6

    for system in (root, as_archive(root)):
        for packages in (environment, requirements):
            result = reported("scan", packages, "--root", system)
            assert result.status == 1
            assert blamed(result) == sorted(failing)

    text = cli("scan", environment, "--root", root).out
    [line] = set(re.findall(r"^ *(.*apt-get install .*)$", text, re.MULTILINE))
    assert run_inside(root, environment, f"apt-get update; {line}").returncode == 0

    assert failing_imports(root, environment) == set()
    for system in (root, as_archive(root)):
        assert reported("scan", environment, "--root", system).status == 0
