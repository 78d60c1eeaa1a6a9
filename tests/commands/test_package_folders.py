"""Folders that ``pip install --target`` has filled."""

import platform
import sys
from pathlib import Path

import pytest

from tests.support.foreign import shared_object
from tests.support.lab import EXTENSION, Package
from tests.support.results import statuses
from tests.support.roots import other_machine
from tests.support.specimens import split_pair

MACHINE = platform.machine()
OWN_RELEASE = f"{sys.version_info.major}{sys.version_info.minor}"
#: No host has this Python.
FUTURE_RELEASE = "399"


def install(name, extension, release, machine=MACHINE):
    files = {
        f"{name}.cpython-{release}-{machine}-linux-gnu.so": extension,
        "INFO/WHEEL": f"Tag: cp{release}-cp{release}-manylinux_2_17_{machine}\n",
    }
    unpack(Package(name, files))


def unpack(package):
    for member, data in package.members().items():
        path = Path("package", member)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.fixture
def extension(lab):
    return lambda name, *linked: lab.compile(f"{name}.so", EXTENSION.replace("NAME", name), *linked)


@pytest.mark.parametrize("release", [OWN_RELEASE, FUTURE_RELEASE])
def test_scan_judges_a_folder_by_its_own_tags(lab, reported, extension, release):
    install("first", extension("first"), release)
    install("second", extension("second"), release)
    # Neither of these makes it a project or a folder of wheels.
    Path("package/requirements.txt").write_text("absent\n")
    Path("package/data-1.0-py3-none-any.whl").touch()
    result = reported("scan", "package")
    assert (result.status, result["skipped"]) == (0, [])
    assert result["host"]["python"].startswith(f"3.{release[1:]}")
    assert reported("scan", "package", "--python-version=3.8").errors == ["broken-install"] * 2

    install("stray", extension("stray"), "38")
    install("needy", extension("needy", lab.compile("libgone.so.1", "int gone;")), release)
    assert sorted(reported("scan", "package").errors) == ["broken-install", "missing-library"]


def test_a_folder_for_another_machine_is_scanned_but_not_checked(cli, reported):
    machine = other_machine()
    install("first", shared_object(machine, "first.so"), OWN_RELEASE, machine)
    result = reported("scan", "package")
    assert (result.status, result["host"]["machine"]) == (0, machine)
    result = cli("check", "package")
    assert result.status == 2
    assert f"{machine}, and no such Python was found" in result.err


def test_check_imports_from_the_folder_and_leaves_it_unchanged(cli, reported, extension):
    install("first", extension("first"), OWN_RELEASE)
    Path("package/never.pth").write_text("import os; os._exit(3)\n")
    before = sorted(Path("package").rglob("*"))
    result = reported("check", "package")
    assert result.status == 0
    assert list(result.outcomes) == ["first"]
    assert sorted(Path("package").rglob("*")) == before
    assert "fix cannot work on package" in cli("fix", "package", "--wheel-dir", "out").err


def test_check_proves_a_conflict_in_a_folder(lab, reported):
    for package in split_pair(lab):
        unpack(package)
    before = {path: path.read_bytes() for path in Path("package").rglob("*") if path.is_file()}
    result = reported("check", "package")
    [error] = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")
    assert "verified" in statuses(error).values()
    assert "wheelguard fix" not in result.to_json()
    assert all(path.read_bytes() == data for path, data in before.items())
