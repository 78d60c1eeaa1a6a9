"""Which of a release's wheels is checked."""

import dataclasses
import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from packaging import tags

from tests.support.lab import TAG, module
from tests.support.specimens import split_pair
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.environment.wheel_selection import supported_tags

pytestmark = pytest.mark.slow

HERE = f"cp{sys.version_info.major}{sys.version_info.minor}"
MACHINE = platform.machine()


def wheel_folder(lab, name, wheels):
    os.mkdir(name)
    for tag, package in wheels.items():
        shutil.move(lab.wheel(package, tag), name)
    return name


def test_the_tags_are_those_of_packaging():
    ours = supported_tags(find_interpreter())
    theirs = list(tags.sys_tags())

    assert set(ours) >= set(theirs)
    # The releases of packaging disagree on where a plain linux tag goes.
    theirs = [tag for tag in theirs if not tag.platform.startswith("linux")]
    assert sorted(theirs, key=ours.index) == theirs


def test_the_tags_are_those_of_the_interpreter_under_test():
    def names(version, libc, suffix):
        interpreter = dataclasses.replace(
            own, version=version, libc=libc, machine="x86_64", suffixes=(suffix,)
        )
        return [str(tag) for tag in supported_tags(interpreter)]

    own = find_interpreter()
    old = names("3.7.16", "glibc 2.17", ".cpython-37m-i386-linux-gnu.so")
    free = names("3.13.0", "musl", ".cpython-313t-x86_64-linux-musl.so")
    pypy = names("3.11.1", "glibc 2.28", ".pypy311-pp73-x86_64-linux-gnu.so")

    windows = names("3.13.0", "Windows 10.0", ".cp313t-win_amd64.pyd")
    macos = names("3.12.1", "macOS 14.5", ".cpython-312-darwin.so")

    assert windows[0] == "cp313-cp313t-win_amd64"
    assert macos[0] == "cp312-cp312-macosx_14_0_x86_64"
    assert "cp39-abi3-macosx_10_9_universal2" in macos
    assert old[:2] == ["cp37-cp37m-manylinux_2_17_i686", "cp37-cp37m-manylinux2014_i686"]
    assert free[0] == "cp313-cp313t-musllinux_1_2_x86_64"
    assert pypy[0] == "pp311-pypy311_pp73-manylinux_2_28_x86_64"


def test_the_wheel_that_fits_best_is_checked(lab, reported):
    wrong = module("mine", "raise ImportError")
    wheels = {
        f"{HERE}-{HERE}-linux_{MACHINE}": module("mine", ""),
        f"cp36-cp36m-linux_{MACHINE}": wrong,
        f"{HERE}-{HERE}-manylinux_2_99_{MACHINE}": wrong,
        "py3-none-any": wrong,
    }
    files = sorted(Path(wheel_folder(lab, "dist", wheels)).iterdir())
    result = reported("check", *files, "--baseline", wheel_folder(lab, "previous", wheels))

    assert (result.status, result.outcomes) == (0, {"mine": "ok"})
    assert "3 other wheels of mine went unchecked" in result["notes"][0]


def test_no_wheel_fits_or_two_versions_do(lab, cli):
    mine = module("mine", "")
    none = cli("check", wheel_folder(lab, "none", {"cp36-cp36m-manylinux2014_s390x": mine}))
    newer = dataclasses.replace(mine, version="2.0")
    two = cli("check", wheel_folder(lab, "two", {TAG: mine, "py3-none-any": newer}))

    assert (none.status, two.status) == (2, 2)
    assert f"no wheel of mine fits Python {platform.python_version()}" in none.err
    assert "Name the wheel to check" in two.err


def test_scan_takes_a_releases_wheels_as_alternatives(lab, reported):
    """As neighbours, these two would split a library and overwrite each other."""
    old, new = (dataclasses.replace(package, name="mine") for package in split_pair(lab))
    wheels = {
        f"cp311-cp311-manylinux_2_28_{MACHINE}": old,
        f"cp312-cp312-manylinux_2_28_{MACHINE}": new,
        f"cp39-abi3-manylinux_2_17_{MACHINE}": new,
        f"cp311-cp311-musllinux_1_2_{MACHINE}": module("mine", ""),
        "cp311-cp311-win_amd64": module("mine", ""),
    }
    result = reported("scan", wheel_folder(lab, "dist", wheels))

    assert [finding["rule"] for finding in result["findings"]] == ["global-load"]
    assert (len(result["distributions"]), len(result["skipped"])) == (5, 0)
