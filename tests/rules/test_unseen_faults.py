"""A fault that one command cannot see for itself must not end as ``clean``."""

import platform

import pytest

from tests.support.lab import Package, module, opens, site_packages
from tests.support.results import loud

MANYLINUX = f"py3-none-manylinux_2_34_{platform.machine()}"
ADVICE = "raise ImportError('install the library (on Windows: absent.dll)')"


def further(*values):
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.exhaustive])


def test_a_library_that_only_an_unread_dependency_may_have_is_not_tested(lab, reported):
    base = lab.compile("libbase.so.1", "int base;")
    files = {"p/__init__.py": opens("libp.so"), "p/libp.so": lab.compile("libp.so", "int p;", base)}
    wheel = lab.wheel(Package("p", files, requires=["base"]), MANYLINUX)

    [untested] = reported("scan", wheel)["untested"]
    assert "p needs libbase" in untested
    dependency = lab.wheel(Package("base", {"base/libbase.so.1": base}), MANYLINUX)
    assert not reported("scan", wheel, dependency)["untested"]


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (f"try: ctypes.CDLL('libabsent.so.1')\nexcept OSError: pass\n{ADVICE}", 1),
        further(f"try: ctypes.CDLL('libabsent.so.1')\nexcept OSError: {ADVICE}", 1),
        further("ctypes.CDLL('libwindows-tools.so.1')", 1),
        further(f"try: ctypes.CDLL('absent.dll')\nexcept OSError: {ADVICE}", 0),
        further("ctypes.CDLL('libc.so.6')\nctypes.windll.kernel32", 0),
    ],
)
def test_the_run_decides_whether_a_wrapper_is_for_another_system(lab, reported, source, status):
    wrapper = module("wrapper", f"import ctypes\n{source}")
    result = reported("check", lab.environment(lab.native("good", "int good;"), wrapper))
    assert result.status == status


@pytest.mark.parametrize(("glibc", "errors"), [(17, ["broken-install"]), further(25, [])])
def test_check_compares_a_wheel_with_its_tags_as_scan_does(lab, reported, glibc, errors):
    # getrandom came with glibc 2.25.
    package = lab.native("p", "long getrandom(); long p(void) { return getrandom(0, 0, 0); }")
    wheel = lab.wheel(package, f"py3-none-manylinux_2_{glibc}_{platform.machine()}")
    checked, scanned = reported("check", wheel), reported("scan", wheel)

    assert checked.errors == errors
    assert [(error["id"], error["message"]) for error in checked.findings("error")] == [
        (error["id"], error["message"]) for error in scanned.findings("error")
    ]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_symbol_must_come_from_a_file_that_the_import_loads(lab, reported, is_loaded):
    preload = (
        "import ctypes, os\n"
        "ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libother.so'), os.RTLD_GLOBAL)\n"
    )
    files = {
        "p/__init__.py": (preload if is_loaded else "") + opens("libp.so"),
        "p/libp.so": lab.compile("libp.so", "int helper(void); int p(void) { return helper(); }"),
        "p/libother.so": lab.compile("libother.so", "int helper(void) { return 1; }"),
    }
    result = reported("scan", lab.environment(Package("p", files)))
    assert loud(result) == ([] if is_loaded else [("missing-library", "warning")])


@pytest.mark.parametrize("gone", ["pure/part.py", "pure/__init__.py", "single.py"])
@pytest.mark.parametrize("command", ["scan", further("check")])
def test_a_source_that_a_pure_dependency_has_lost_is_an_error(lab, reported, command, gone):
    files = {"pure/__init__.py": "from .part import x", "pure/part.py": "x = 1", "single.py": "#"}
    front = lab.native("front", "int front;", then="from pure import x\nimport single\n")
    environment = lab.environment(front, Package("pure", files))
    (site_packages(environment) / gone).unlink()
    assert reported(command, environment).errors == ["broken-install"]
