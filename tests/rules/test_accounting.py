"""Every native file ends in one state, and the severity follows from who needs the file."""

import platform
import sys
import sysconfig

import pytest

from tests.support.lab import Package, module, opens, site_packages
from tests.support.results import loud

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
PYTHON = "cp{}{}".format(*sys.version_info)
OLD_SUFFIX = SUFFIX.replace(PYTHON.removeprefix("cp"), "36m")
MANYLINUX = f"manylinux_2_34_{platform.machine()}"
NEEDS = "from . import _c"
UNDEFINED = "int nothere(void); nothere();"
RISC_V = 243


def further(*values):
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.exhaustive])


def extension(lab, name, body="", *flags):
    source = f"""#include <Python.h>
        static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}"}};
        PyObject *PyInit_{name}(void) {{ {body} return PyModule_Create(&module); }}"""
    headers = "-I" + sysconfig.get_paths()["include"]
    return lab.compile(f"{name}.so", source, headers, *flags).read_bytes()


def for_risc_v(data):
    return data[:18] + RISC_V.to_bytes(2, sys.byteorder) + data[20:]


def absent_library(lab, name="libabsent.so.1"):
    return lab.compile(name, "int absent;")


def package(init, files, **options):
    files = {f"p/{name}": data for name, data in {"__init__.py": init, **files}.items()}
    return Package("p", files, **options)


def rules(result):
    return [(severity, rule) for rule, severity in loud(result)]


def broken(lab, fault):
    """An environment in which `import front` fails, because of its undeclared dependency p."""
    good = extension(lab, "_c")
    vendored = absent_library(lab)
    musl = absent_library(lab, f"libc.musl-{platform.machine()}.so.1")
    files, removed = {
        "gone": lambda: ({f"_c{SUFFIX}": good}, f"_c{SUFFIX}"),
        "source gone": lambda: ({"_c.py": "x = 1", f"_d{SUFFIX}": good}, "_c.py"),
        "library gone": lambda: (
            {
                f"_c{SUFFIX}": extension(lab, "_c", "", vendored, "-Wl,-rpath,$ORIGIN"),
                vendored.name: vendored,
            },
            vendored.name,
        ),
        "python": lambda: ({f"_c{OLD_SUFFIX}": good}, None),
        "machine": lambda: ({"_c.abi3.so": for_risc_v(good)}, None),
        "musl": lambda: ({"_c.abi3.so": extension(lab, "_c", "", musl)}, None),
    }[fault]()
    environment = lab.environment(module("front", "import p"), package(NEEDS, files))
    if removed:
        (site_packages(environment) / "p" / removed).unlink()
    return environment


@pytest.mark.parametrize(
    ("fault", "command"),
    [
        *[(fault, "scan") for fault in ("gone", "source gone", "library gone", "machine", "musl")],
        ("python", "check"),
        ("gone", "run"),
        further("python", "scan"),
        *[
            further(fault, "check")
            for fault in ("gone", "source gone", "library gone", "machine", "musl")
        ],
    ],
)
def test_a_broken_dependency_that_the_import_needs_is_an_error(lab, reported, fault, command):
    environment = broken(lab, fault)
    if command == "run":
        result = reported("run", after=["--", environment / "bin/python", "-c", "import front"])
    else:
        result = reported(command, "front", "--python", environment)

    assert rules(result) == [("error", "broken-install")]
    [error] = result.findings("error")
    assert error["distributions"][0] == "p"
    assert [fix["kind"] for fix in error["fixes"]] == ["reinstall"]


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        (f"try:\n    {NEEDS}\nexcept ImportError:\n    raise ImportError('no')", ["error"]),
        (
            f"try: SETUP\nexcept NameError: SETUP = False\nif SETUP: pass\nelse:\n {NEEDS}",
            ["error"],
        ),
        (f"import os\nif os.path.exists('fast'):\n    {NEEDS}", ["warning"]),
        (f"try:\n    {NEEDS}\nexcept ImportError:\n    pass", ["note"]),
        (f"from contextlib import suppress\nwith suppress(ImportError):\n    {NEEDS}", ["note"]),
    ],
)
def test_the_severity_follows_from_the_import(lab, reported, init, expected):
    environment = lab.environment(package(init, {f"_c{OLD_SUFFIX}": extension(lab, "_c")}))
    findings = reported("scan", environment).findings(rule="broken-install")
    assert [finding["severity"] for finding in findings] == expected


def test_alternatives_and_a_wrong_record_are_no_fault(lab, reported):
    good = extension(lab, "_c")
    files = {f"_c{SUFFIX}": good, f"_c{OLD_SUFFIX}": good, "helper.so": for_risc_v(good)}
    lies = ["other/__init__.py,,9", f"other/core{SUFFIX},,9", "p/tests/test_it.py,,9"]
    environment = lab.environment(package(NEEDS, files, lies=lies))
    assert reported("scan", environment).findings(rule="broken-install") == []


def test_a_library_that_is_gone_from_a_hidden_folder_is_mentioned(lab, reported):
    own = lab.native("own", "int x;")
    own.files[".libs/libone.so"] = lab.compile("libone.so", "int y;")
    own.lies.append(".libs/libgone.so,,9")
    findings = reported("scan", lab.environment(own)).findings(rule="broken-install")
    assert [finding["severity"] for finding in findings] == ["note"]


@pytest.mark.parametrize(("name", "expected"), [("ns-a", []), ("ns", ["error"])])
def test_a_namespace_works_without_its_init_file(lab, reported, name, expected):
    files = {
        "ns/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, __name__)",
        "ns/a/__init__.py": NEEDS,
        f"ns/a/_c{SUFFIX}": extension(lab, "_c"),
    }
    environment = lab.environment(Package(name, files))
    (site_packages(environment) / "ns/__init__.py").unlink()

    findings = reported("scan", environment).findings(rule="broken-install")
    assert [finding["severity"] for finding in findings] == expected


def test_a_removed_library_that_nothing_uses_is_a_note(lab, reported):
    files = {f"_c{SUFFIX}": extension(lab, "_c"), "qt/libq.so": absent_library(lab, "libq.so")}
    environment = lab.environment(package(NEEDS, files))
    (site_packages(environment) / "p/qt/libq.so").unlink()

    findings = reported("scan", environment).findings(rule="broken-install")
    assert [finding["severity"] for finding in findings] == ["note"]


def test_an_extension_that_was_renamed_is_no_leftover(lab, reported):
    environment = lab.environment(package(NEEDS, {"_c.so": extension(lab, "_c")}))
    file = site_packages(environment) / "p/_c.so"
    file.rename(file.with_name(f"_c{SUFFIX}"))

    assert rules(reported("scan", environment)) == []


def test_the_cache_notices_a_file_that_goes_and_comes(lab, reported):
    environment = lab.environment(package(NEEDS, {f"_c{SUFFIX}": extension(lab, "_c")}))
    file = site_packages(environment) / f"p/_c{SUFFIX}"
    statuses = [reported("scan", environment).status]
    moved = file.rename(lab.folder / "moved")
    statuses.append(reported("scan", environment).status)
    moved.rename(file)
    assert [*statuses, reported("scan", environment).status] == [0, 1, 0]


@pytest.mark.parametrize("command", ["check", further("scan")])
def test_public_modules_that_cannot_load_give_one_warning(lab, reported, command):
    files = {
        f"_c{SUFFIX}": extension(lab, "_c"),
        f"io{SUFFIX}": extension(lab, "io", UNDEFINED),
        f"_gl{SUFFIX}": extension(lab, "_gl", "", absent_library(lab)),
        "draw.py": "from . import _gl",
        f"gpu{SUFFIX}": extension(lab, "gpu", UNDEFINED),
        "pick.py": "def pick():\n try: from . import gpu\n except ImportError: pass",
    }
    result = reported(command, "p", "--python", lab.environment(package(NEEDS, files)))

    assert rules(result) == [("warning", "missing-library")]
    assert result.findings("warning")[0]["message"].startswith("p.draw and p.io cannot be imported")


@pytest.mark.parametrize("command", ["check", "scan"])
def test_a_library_that_a_dependency_lacks_is_an_error(lab, reported, command):
    needy = package(NEEDS, {f"_c{SUFFIX}": extension(lab, "_c", "", absent_library(lab))})
    environment = lab.environment(module("front", "import p"), needy)
    result = reported(command, "front", "--python", environment)

    assert rules(result) == [("error", "missing-library")]
    assert result.findings("error")[0]["distributions"][0] == "p"


def test_a_real_import_overrules_the_model(lab, check):
    outside = lab.compile("liboutside.so", "int nothere(void) { return 1; }")
    init = f"import ctypes\nctypes.CDLL({str(outside)!r}, ctypes.RTLD_GLOBAL)\n{NEEDS}"
    files = {f"_c{SUFFIX}": extension(lab, "_c"), f"io{SUFFIX}": extension(lab, "io", UNDEFINED)}
    assert check(package(init, files)).findings(rule="missing-library") == []


def test_a_plugin_becomes_the_error_when_a_run_fails_after_trying_it(lab, check):
    plugin = lab.compile("libplugin.so", "int plugin;", absent_library(lab))
    start = """
        def start():
            try:
                ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libplugin.so"))
            except OSError:
                pass
            raise RuntimeError("no platform could be started")
    """.replace("\n        ", "\n")
    files = {"libp.so": lab.compile("libp.so", "int p;"), "libplugin.so": plugin}
    result = check(package(opens("libp.so", then=start), files), probe="import p\np.start()")

    assert rules(result) == [("error", "missing-library")]
    assert "libabsent.so.1" in result.findings("error")[0]["message"]


@pytest.mark.parametrize("command", ["scan", "check"])
def test_a_wrapper_whose_library_is_missing_is_an_error(lab, reported, command):
    wrapper = module("wrapper", "import ctypes\nctypes.CDLL('libabsent.so.3')")
    result = reported(command, lab.environment(lab.native("good", "int good;"), wrapper))
    assert rules(result) == [("error", "missing-library")]


def test_a_wrapper_that_knows_its_folder_is_no_fault(lab, reported):
    source = f"import ctypes\nctypes.CDLL({str(absent_library(lab))!r})"
    environment = lab.environment(lab.native("good", "int good;"), module("wrapper", source))
    assert loud(reported("scan", environment)) == []


def test_a_crash_of_the_only_extension_is_an_error(lab, check):
    crashing = extension(lab, "_c", "*(volatile int *)0 = 1;")
    result = check(package(f"def f():\n    {NEEDS}", {f"_c{SUFFIX}": crashing}))
    assert (result.status, result.outcomes) == (1, {"p._c": "crash"})


def test_a_reinstall_removes_the_leftover_of_another_release(lab, reported, monkeypatch):
    uses_new = 'if (!PyObject_GetAttrString(PyImport_ImportModule("p._names"), "new")) return NULL;'
    imports = {"_c.py": "", "_names.py": "new = 2"}
    compiled = extension(lab, "_c", uses_new)
    new = package(NEEDS, {**imports, f"_c{SUFFIX}": compiled}, version="2.0")
    old = package(NEEDS, {"_c.py": "#", "_names.py": "#"})
    environment = lab.environment(new, old)
    monkeypatch.setenv("UV_FIND_LINKS", str(lab.wheel(new).parent))
    monkeypatch.setenv("UV_OFFLINE", "1")

    assert rules(reported("scan", environment)) == [("error", "broken-install")]
    [error] = reported("check", "p", "--python", environment, "--try-pins").findings("error")
    [fix] = error["fixes"]
    assert (error["rule"], fix["kind"], fix["status"]) == (
        "broken-install",
        "reinstall",
        "verified",
    )
    assert "p==2.0" in str(fix)


@pytest.mark.parametrize(
    ("name", "tag", "is_error"),
    [
        (f"_c{SUFFIX}", f"{PYTHON}-{PYTHON}-{MANYLINUX}", False),
        ("_c.abi3.so", f"cp38-abi3-{MANYLINUX}", False),
        (f"_c{SUFFIX}", f"cp38-cp38-{MANYLINUX}", True),
        (f"_c{SUFFIX}", f"cp38-abi3-{MANYLINUX}", True),
        ("_c.abi3.so", "py3-none-any", True),
        ("_c.abi3.so", "cp38-abi3-manylinux_2_34_s390x", True),
        ("_c.abi3.so", f"cp38-abi3-musllinux_1_2_{platform.machine()}", True),
        ("_c.abi3.so", f"cp38-abi3-manylinux_2_17_{platform.machine()}", True),
    ],
)
def test_a_wheel_is_compared_with_its_tags(lab, reported, name, tag, is_error):
    # getrandom came with glibc 2.25.
    data = extension(lab, "_c", "long getrandom(); getrandom(0, 0, 0);")
    result = reported("scan", lab.wheel(package(NEEDS, {name: data}), tag))
    severities = [finding["severity"] for finding in result.findings(rule="broken-install")]
    assert severities == (["error"] if is_error else [])


def test_a_vendored_library_is_compared_with_the_tags_too(lab, reported):
    vendored = absent_library(lab)
    files = {
        "_c.abi3.so": extension(lab, "_c", "", vendored, "-Wl,-rpath,$ORIGIN"),
        vendored.name: for_risc_v(vendored.read_bytes()),
    }
    result = reported("scan", lab.wheel(package(NEEDS, files), f"cp38-abi3-{MANYLINUX}"))
    assert result.errors == ["broken-install"]
