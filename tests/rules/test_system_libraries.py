"""What the packages take from the system is listed, and all that is missing is told at once."""

import ctypes.util
import platform
import subprocess

import pytest

from tests.support.lab import Package, opens
from tests.support.results import loud

MANYLINUX = f"py3-none-manylinux_2_34_{platform.machine()}"


def needing(lab, name, *sonames):
    """A library that links libm, and some libraries that no system has."""
    absent = [lab.compile(soname, "int absent;") for soname in sonames]
    return lab.compile(name, "int own;", *absent, "-lm")


def with_plugin(lab):
    return Package(
        "p",
        {
            "p/__init__.py": opens("libcore.so"),
            "p/libcore.so": needing(lab, "libcore.so", "libfirst.so.1", "libsecond.so.2"),
            "p/libplugin.so": needing(lab, "libplugin.so", "libfirst.so.1", "libextra.so.3"),
        },
    )


def states(result):
    return {
        library["name"]: (library["required"], library["found"], library["needed_by"])
        for library in result["system_libraries"]
        if library["name"] != "libc.so.6"
    }


def test_scan_lists_what_the_import_needs_apart_from_what_a_plugin_needs(lab, reported):
    result = reported("scan", lab.environment(with_plugin(lab)))

    assert states(result) == {
        "libextra.so.3": (False, False, ["p"]),
        "libfirst.so.1": (True, False, ["p"]),
        "libm.so.6": (True, True, ["p"]),
        "libsecond.so.2": (True, False, ["p"]),
    }


def test_one_error_has_every_missing_library_and_the_note_only_the_rest(lab, reported):
    result = reported("scan", "p", "--python", lab.environment(with_plugin(lab)))

    [error] = result.findings("error")
    [note] = result.findings("note", "missing-library")
    assert loud(result) == [("missing-library", "error")]
    assert "needs libfirst.so.1 and libsecond.so.2, which are not installed" in error["message"]
    assert [fix["audience"] for fix in error["fixes"]] == ["user", "publisher"]
    assert error["fixes"][0]["kind"] == "system-package"
    assert "libextra.so.3" in note["message"]
    assert "libfirst.so.1" not in note["message"]


def test_check_lists_the_libraries_that_the_loader_did_not_get_to(lab, check):
    found = states(check(with_plugin(lab)))

    assert found["libfirst.so.1"] == found["libsecond.so.2"] == (True, False, ["p"])
    assert found["libextra.so.3"] == (False, False, ["p"])


def test_check_lists_a_library_that_python_code_has_opened(lab, check):
    source = opens("libcore.so") + "\nimport ctypes\nctypes.CDLL('libresolv.so.2')"
    files = {"p/__init__.py": source, "p/libcore.so": needing(lab, "libcore.so")}

    assert states(check(Package("p", files)))["libresolv.so.2"] == (True, True, ["p"])


def test_for_a_wheel_nothing_is_found_or_missing(lab, reported):
    result = reported("scan", lab.wheel(with_plugin(lab), MANYLINUX))

    assert states(result)["libm.so.6"] == states(result)["libfirst.so.1"] == (True, None, ["p"])
    assert states(result)["libextra.so.3"] == (False, None, ["p"])


def test_the_text_and_the_page_have_a_section(lab, cli):
    environment = lab.environment(with_plugin(lab))

    section = cli("scan", environment).out.partition("System libraries\n")[2]
    page = cli("scan", environment, "--format=html").out.partition('<section id="system">')[2]

    assert [line.split() for line in section.splitlines()[:2]] == [
        ["missing", "libfirst.so.1,", "libsecond.so.2", "for", "p"],
        ["optional,", "missing", "libextra.so.3"],
    ]
    assert page.index("libfirst.so.1") < page.index("optional, missing") < page.index("libextra")
    assert "libm.so.6" not in section


@pytest.mark.parametrize(("source", "errors"), [("", ["missing-library"]), ("import other\n", [])])
def test_a_copy_in_an_unrelated_package_serves_only_if_that_is_imported(
    lab, reported, source, errors
):
    name = "libopendkim.so.11"  # Debian has it, but hardly any machine does
    if ctypes.util.find_library("opendkim"):
        pytest.skip(f"this system has {name}")
    copy = lab.compile(name, "int absent;")
    other = Package("other", {"other/__init__.py": opens(name), f"other/{name}": copy})
    core = needing(lab, "libcore.so", name)
    user = Package("p", {"p/__init__.py": source + opens("libcore.so"), "p/libcore.so": core})
    environment = lab.environment(other, user)

    real_import = subprocess.run([environment / "bin/python", "-c", "import p"], check=False)

    assert reported("scan", environment).errors == errors
    assert real_import.returncode == len(errors)


@pytest.mark.parametrize(("shipper", "is_listed"), [("p", False), ("other", True)])
def test_a_library_is_not_the_systems_if_the_package_has_a_copy(lab, reported, shipper, is_listed):
    if ctypes.util.find_library("z") != "libz.so.1":
        pytest.skip("this system has no libz.so.1")
    copy = lab.compile("libz.so.1", "int copy;")
    core = lab.compile("libcore.so", "int own;", copy)
    files = {"p": {"p/__init__.py": "", "p/libcore.so": core}, "other": {"other/__init__.py": ""}}
    files[shipper][f"{shipper}/hidden/libz.so.1"] = copy
    environment = lab.environment(Package("p", files["p"]), Package("other", files["other"]))

    assert ("libz.so.1" in states(reported("scan", environment))) == is_listed
