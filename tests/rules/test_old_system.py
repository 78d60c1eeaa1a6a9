"""A system library that is too old: the file, the version needed and the version present."""

import re

import pytest

from tests.support.lab import Package, opens


def built_on_a_newer_system(lab, needs):
    """A package whose library needs some symbol versions of some of the system's libraries."""
    stubs = []
    calls = []
    for library, versions in needs.items():
        names = [f"f{len(calls) + number}" for number in range(len(versions))]
        calls += names
        lines = [f"{version} {{ {name}; }};" for version, name in zip(versions, names, strict=True)]
        script = lab.file("versions.map", "\n".join(lines))
        source = "".join(f"void {name}(void) {{}}" for name in names)
        stubs.append(lab.compile(library, source, f"-Wl,--version-script={script}"))
    source = "".join(f"void {name}(void); void use_{name}(void) {{ {name}(); }}" for name in calls)
    own = lab.compile("libp.so", source, *stubs)
    return Package("p", {"p/__init__.py": opens("libp.so"), "p/libp.so": own})


@pytest.mark.parametrize("command", ["scan", "check", "run"])
def test_the_highest_version_needed_and_the_newest_present_are_named(lab, reported, command):
    needs = {"libm.so.6": ["GLIBC_2.99", "GLIBC_2.100"], "libgcc_s.so.1": ["GCC_99.0"]}
    environment = lab.environment(built_on_a_newer_system(lab, needs))
    if command == "run":
        result = reported("run", after=["--", environment / "bin/python", "-c", "import p"])
    else:
        result = reported(command, "p", "--python", environment)

    [error] = result.findings("error")
    assert (error["rule"], error["distributions"]) == ("missing-library", ["p"])
    assert "p/libp.so needs GCC_99.0, but the newest version in" in error["message"]
    present = r"needs GLIBC_2\.100, but the newest version in \S+/libm\S+ is GLIBC_2\.\d\d\."
    assert re.search(present, error["message"])
    assert "newer system or base image, which has GCC_99.0 and GLIBC_2.100" in str(
        error["fixes"][0]
    )
    assert "vendor" not in str(error["fixes"])


@pytest.mark.parametrize("command", ["check", "run"])
def test_an_old_copy_from_outside_the_system_is_a_clash(lab, reported, command):
    def release(*versions):
        lines = [f"V_{version} {{ f{version}; }};" for version in versions]
        script = lab.file("versions.map", "\n".join(lines))
        source = "".join(f"void f{version}(void) {{}}" for version in versions)
        return lab.compile("libruntime.so.6", source, f"-Wl,--version-script={script}")

    old = release(1)
    first = lab.native("first", "int first;", flags=[old, f"-Wl,-rpath,{old.parent}"])
    second = lab.native("second", "void f2(void); void use(void) { f2(); }", release(1, 2))
    environment = lab.environment(first, second)
    if command == "run":
        python = environment / "bin/python"
        result = reported("run", after=["--", python, "-c", "import first, second"])
    else:
        result = reported("check", "first", "second", "--python", environment)

    assert result.errors == ["soname-clash"]
