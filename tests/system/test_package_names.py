"""The package that has a library, and the line that installs it."""

from __future__ import annotations

import gzip
import lzma
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from wheelguard.actions.system import InstallSystemPackage
from wheelguard.system.os_release import OsRelease
from wheelguard.system.package_names import can_supply, installable_names, real_soname
from wheelguard.system.wanted_library import WantedLibrary

DEBIAN_12 = OsRelease(("debian",), "12")
DEBIAN_13 = OsRelease(("debian",), "13")
UBUNTU_22 = OsRelease(("ubuntu", "debian"), "22.04", name="Ubuntu 22.04")
UBUNTU_24 = OsRelease(("ubuntu", "debian"), "24.04")
FEDORA = OsRelease(("fedora",), "42")
ALPINE = OsRelease(("alpine",), "3.21.0")
MAGIC = WantedLibrary.any_version("magic")
APT = "apt-get install --no-install-recommends"


def fix(release, *libraries, machine="x86_64"):
    wanted = [WantedLibrary(name) if isinstance(name, str) else name for name in libraries]
    return InstallSystemPackage(tuple(wanted), release, machine)


@pytest.mark.parametrize(
    ("library", "release", "package"),
    [
        (WantedLibrary("libGL.so.1"), DEBIAN_12, "libgl1"),
        (WantedLibrary("libgomp.so.1"), DEBIAN_12, "libgomp1"),
        (WantedLibrary("libodbc.so.2"), DEBIAN_13, "libodbc2"),
        (WantedLibrary("libodbc.so"), DEBIAN_12, "unixodbc-dev"),
        (WantedLibrary("libblas.so.3"), DEBIAN_12, "libblas3"),
        (WantedLibrary("libavcodec.so.59"), DEBIAN_12, "libavcodec59"),
        (WantedLibrary("libsystemd.so.0"), DEBIAN_12, "libsystemd0"),
        (WantedLibrary("libpython3.11.so.1.0"), DEBIAN_12, "libpython3.11"),
        (WantedLibrary.any_version("odbc"), DEBIAN_12, "libodbc2"),
        (WantedLibrary.any_version("pcap"), DEBIAN_12, "libpcap0.8"),
        (MAGIC, DEBIAN_12, "libmagic1"),
        (MAGIC, DEBIAN_13, "libmagic1t64"),
        (MAGIC, UBUNTU_22, "libmagic1"),
        (MAGIC, UBUNTU_24, "libmagic1t64"),
        (MAGIC, OsRelease(("debian",), codename="sid"), "libmagic1t64"),
        (WantedLibrary("libavutil.so.60"), DEBIAN_12, None),
        # Ubuntu 22.04 has libavutil56, and a wrong name would make apt refuse the whole line.
        (WantedLibrary("libavutil.so.57"), UBUNTU_22, None),
    ],
)
def test_the_debian_package_of_a_library(library, release, package):
    assert installable_names(library, release, "x86_64").get("apt") == package
    assert can_supply(library, release) == (package is not None)


def test_find_library_gets_the_soname_of_the_release():
    assert real_soname(WantedLibrary.any_version("avutil"), DEBIAN_12) == "libavutil.so.57"
    assert real_soname(WantedLibrary.any_version("avutil"), DEBIAN_13) == "libavutil.so.59"
    assert real_soname(WantedLibrary.any_version("avutil"), FEDORA) is None


@pytest.mark.parametrize(
    ("release", "machine", "lines"),
    [
        (DEBIAN_12, "x86_64", ["apt-get update", f"{APT} libglib2.0-0 libmagic1"]),
        (
            FEDORA,
            "aarch64",
            [
                "dnf install 'libglib-2.0.so.0()(64bit)' 'libgthread-2.0.so.0()(64bit)' "
                "'libmagic.so.1()(64bit)'"
            ],
        ),
        (
            OsRelease(("amzn", "centos", "rhel", "fedora"), "2"),
            "i686",
            ["yum install libglib-2.0.so.0 libgthread-2.0.so.0 libmagic.so.1"],
        ),
        (
            ALPINE,
            "x86_64",
            ["apk add --no-cache so:libglib-2.0.so.0 so:libgthread-2.0.so.0 so:libmagic.so.1"],
        ),
    ],
)
def test_the_line_is_for_the_system_s_own_manager(release, machine, lines):
    action = fix(release, "libgthread-2.0.so.0", "libglib-2.0.so.0", MAGIC, machine=machine)
    assert action.code() == lines


def test_an_unknown_distribution_gets_a_line_for_each_manager():
    programs = [line.split()[0] for line in fix(OsRelease(), "libGL.so.1").code()]
    assert programs == ["apt-get", "apt-get", "dnf", "apk"]


def test_the_names_of_another_release_are_not_stated_as_sure():
    assert "may differ on Ubuntu 22.04" in fix(UBUNTU_22, "libGL.so.1").advice()
    assert "may differ" not in fix(DEBIAN_12, "libGL.so.1").advice()


def test_an_unknown_library_gets_a_search_beside_the_line():
    unknown = WantedLibrary.any_version("unheard")
    assert fix(DEBIAN_12, "libGL.so.1", "libunheard.so.3").code()[1:] == [
        f"{APT} libgl1",
        "apt-file search /libunheard.so.3",
    ]
    assert fix(FEDORA, unknown).code() == ["dnf provides '*/libunheard.so.*'"]
    assert fix(ALPINE, unknown).code() == ["apk search --no-cache 'so:libunheard.so.*'"]


def test_a_version_that_the_release_lacks_is_not_installable():
    action = fix(DEBIAN_12, "libavutil.so.60")
    assert not action.code()
    assert "no package with libavutil.so.60 (only with libavutil.so.57)" in action.advice()
    # The file behind a soname is not in the table, but Debian has it.
    assert fix(DEBIAN_12, "libGL.so.1.7.0").code() == ["apt-file search /libGL.so.1.7.0"]


@pytest.mark.parametrize("release", [DEBIAN_12, FEDORA])
def test_a_driver_is_not_installed_into_an_image(release):
    action = fix(release, "libcuda.so.1", "libgomp.so.1")
    assert "libcuda.so.1 comes with NVIDIA's driver" in action.advice()
    assert "gomp" in action.code()[-1]
    assert "cuda" not in " ".join(action.code())


@pytest.mark.parametrize("name", ["--purge.so.1", "lib*.so.1", "lib'; touch x; '.so.1"])
def test_an_odd_name_is_only_searched_for_as_one_word(name):
    words = [shlex.split(line) for line in fix(OsRelease(), name).code()]
    assert words == [
        ["apt-file", "search", f"/{name}"],
        ["dnf", "provides", f"*/{name}"],
        ["apk", "search", "--no-cache", f"so:{name}"],
    ]


def test_the_script_makes_the_table_from_a_mirror(tmp_path):
    shared = """\
usr/lib/x86_64-linux-gnu/libone.so.1        libs/libone-extra1,libs/libone1-main
usr/lib/x86_64-linux-gnu/libone.so.1.2.3    libs/libone-extra1,libs/libone1-main
usr/lib/x86_64-linux-gnu/libone.so          libdevel/libone-dev
usr/lib/x86_64-linux-gnu/blas/libblas.so.3  libs/libblas3
usr/lib/x86_64-linux-gnu/app/libplugin.so   utils/app
usr/lib/libchecked.so.1                     debug/libchecked1-dbg
usr/aarch64-linux-gnu/lib/libone.so.1       libs/libone1-arm64-cross
"""
    own = {"bookworm": "lib/libtwo.so.2 libs/libtwo2", "trixie": "usr/lib/libtwo.so.3 libs/libtwo3"}
    for codename, line in own.items():
        folder = tmp_path / "dists" / codename / "main"
        (folder / "binary-amd64").mkdir(parents=True)
        (folder / "Contents-amd64.gz").write_bytes(gzip.compress(f"{shared}{line}\n".encode()))
        index = b"Package: app\nDepends: libc6, libone1-main (>= 1) | libone-extra1\n"
        (folder / "binary-amd64" / "Packages.xz").write_bytes(lzma.compress(index))

    script = Path(__file__).parents[2] / "tools" / "debian_packages.py"
    table = tmp_path / "table.txt"
    subprocess.run([sys.executable, script, tmp_path, "--output", table], check=True)

    assert [line for line in table.read_text().splitlines() if not line.startswith("#")] == [
        "libblas 3=libblas3",
        "libone =libone-dev 1=libone1-main",
        "libtwo 2=libtwo2, 3=,libtwo3",
    ]
