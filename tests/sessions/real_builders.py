"""wheelguard installs where wheels are built, with no compiler: ``nox -s builders``.

With ``-- -m slow``, it is also installed and run on a real glibc 2.17 from conda-forge.
"""

import json
import os
import platform
import re
import shutil
import subprocess

import pytest
from packaging.version import Version
from uv import find_uv_bin

from tests.support.foreign_lab import WINDOWS, ForeignLab, needs_mingw
from tests.support.lab import Package
from tests.support.manual import ROOT, blocks
from tests.support.specimens import split_pair
from wheelguard.binary.lief_reader.serving import OLDEST_LIEF

[RECIPE] = [text for kind, text in blocks(ROOT / "docs/publishers-reference.md") if kind == "toml"]
[PYTHON] = re.findall(r"python(3\.\d+) -m venv", RECIPE)
[PIP_OPTIONS] = re.findall(r"pip install (.*) \{project\}", RECIPE)
#: The tests' own cache is empty and offline.
ONLINE = {name: value for name, value in os.environ.items() if name != "UV_OFFLINE"}


def output_of(*command, status=0):
    result = subprocess.run(command, env=ONLINE, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def resolve(target, python):
    """Return the releases that have wheels. Unlike pip, uv applies the target's markers."""
    output = output_of(
        *(find_uv_bin(), "pip", "compile", ROOT / "pyproject.toml", "--only-binary=:all:"),
        *(f"--python-platform={target}", f"--python-version={python}"),
    )
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", output))


@pytest.mark.parametrize(
    ("target", "python", "reads_other_systems"),
    [
        ("x86_64-manylinux_2_17", PYTHON, False),
        ("aarch64-manylinux_2_17", PYTHON, True),
        ("x86_64-manylinux_2_28", PYTHON, True),
        ("x86_64-manylinux_2_28", "3.13", True),
        ("aarch64-manylinux_2_28", PYTHON, True),
        ("x86_64-unknown-linux-musl", PYTHON, True),
        ("aarch64-unknown-linux-musl", PYTHON, True),
        ("aarch64-apple-darwin", "3.13", True),
        ("x86_64-apple-darwin", "3.13", True),
        ("x86_64-pc-windows-msvc", "3.13", True),
    ],
)
def test_every_dependency_has_a_wheel(target, python, reads_other_systems):
    releases = resolve(target, python)

    assert (Version(releases["lief"]) >= Version(OLDEST_LIEF)) == reads_other_systems


def test_the_recipe_never_compiles():
    assert PIP_OPTIONS == "--only-binary :all:"


def python_on_old_glibc(prefix):
    """Make a Python whose loader and C library are those of CentOS 7."""
    packages = f"python={PYTHON}", "libstdcxx", "sysroot_linux-64=2.17"
    create = "micromamba", "create", "-qy", "--channel=conda-forge", "-p", prefix
    output_of("env", "CONDA_OVERRIDE_GLIBC=2.17", *create, *packages)
    libraries = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    # The original may be a hard link into micromamba's cache.
    python = shutil.copy(prefix / f"bin/python{PYTHON}", prefix / "bin/python-old-glibc")
    output_of("patchelf", "--set-interpreter", libraries / "ld-linux-x86-64.so.2", python)
    output_of("patchelf", "--force-rpath", "--set-rpath", f"{libraries}:{prefix}/lib", python)
    return python


@pytest.mark.slow
@needs_mingw
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the C library is for x86_64")
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_scan_and_check_on_glibc_2_17(lab, tmp_path):
    python = python_on_old_glibc(tmp_path / "conda")
    programs = tmp_path / "wheelguard/bin"
    output_of(python, "-m", "venv", programs.parent)
    output_of(programs / "pip", "install", *PIP_OPTIONS.split(), ROOT)

    def report(*arguments, status):
        command = programs / "wheelguard", *arguments, "--format=json"
        return json.loads(output_of(*command, status=status))

    wheels = [lab.wheel(package) for package in split_pair(lab)]
    scanned = report("scan", *wheels, "--fail-on=warning", status=1)
    assert "split-library" in [finding["rule"] for finding in scanned["findings"]]

    checked = report("check", *wheels, status=1)
    assert checked["host"]["libc"] == "glibc 2.17"
    [error] = [finding for finding in checked["findings"] if finding["severity"] == "error"]
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")

    dll = ForeignLab(tmp_path / "foreign").dll("a.dll", "int a(void) { return 1; }")
    foreign = report("scan", lab.wheel(Package("a", {"a/a.dll": dll}), WINDOWS), status=2)
    assert "LIEF 0.12.3 is too old" in foreign["skipped"][0]["reason"]
