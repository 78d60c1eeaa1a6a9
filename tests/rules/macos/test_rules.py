"""`scan` of macOS wheels: each rule on dylibs that clang has built, and on a harmless twin."""

import pytest

from tests.support.foreign_lab import MACOS, ForeignLab, needs_clang
from tests.support.lab import Package, opens
from tests.support.results import loud

pytestmark = needs_clang
slow = pytest.mark.slow

CLASS = "__attribute__((objc_root_class)) @interface NAME @end\n@implementation NAME @end\n"
STATE = """
int start();
namespace tally { inline int &total() { static int value = START; return value; } }
__attribute__((used)) int *use_NAME() { return &tally::total(); }
"""
INLINE = """
namespace tally { __attribute__((noinline)) inline int twice(int n) { return 2 * n; } }
int use_NAME(int n) { return tally::twice(n); }
"""
CALLER = "void tally_new(void), tally_add(void); void use(void) { tally_new(); tally_add(); }"


@pytest.fixture
def lab(tmp_path):
    return ForeignLab(tmp_path)


@pytest.fixture
def scan(lab, reported):
    def scan_as_macos_wheels(*packages):
        wheels = [lab.wheel(package, MACOS) for package in packages]
        return reported("scan", *wheels)

    return scan_as_macos_wheels


def package(lab, name, source, *linked, ships=(), language="c"):
    """A package with one extension. ``ships`` has the dylibs to put beside it."""
    hook = f"void PyInit__{name}(void) {{}}"
    if language == "c++":
        hook = f'extern "C" {hook}'
    source = f"{source.replace('NAME', name)}\n{hook}"
    files = {f"{name}/{dylib.name}": dylib for dylib in ships}
    files[f"{name}/_{name}.so"] = lab.dylib(f"_{name}.so", source, *linked, language=language)
    return Package(name, {f"{name}/__init__.py": f"from . import _{name}", **files})


def vendoring(
    lab, name, functions, source=CALLER, *flags, prefix="@loader_path", file="libtally.dylib"
):
    code = "".join(f"void {function}(void) {{}}" for function in functions)
    dylib = lab.dylib(file, code, install_name=f"{prefix}/{file}")
    return package(lab, name, source, dylib, "-rpath", "@loader_path", *flags, ships=[dylib])


@pytest.mark.parametrize(("other", "count"), [("Window", 1), ("OtherWindow", 0)])
def test_a_class_in_two_images(lab, scan, other, count):
    one = package(lab, "one", CLASS.replace("NAME", "Window"), language="objective-c")
    two = package(lab, "two", CLASS.replace("NAME", other), language="objective-c")

    result = scan(one, two)

    assert loud(result) == [("duplicate-class", "warning")] * count
    assert [finding["symbols"] for finding in result["findings"]] == [["Window"]] * count


@pytest.mark.parametrize(
    ("source", "count"),
    [
        (STATE.replace("START", "start()"), 1),
        (INLINE, 0),
        pytest.param(STATE.replace("START", "1"), 0, marks=slow),
        pytest.param(STATE.replace("START", "start()").replace("tally", "NAME"), 0, marks=slow),
    ],
    ids=["state", "function", "number", "namespace"],
)
def test_only_merged_state_is_a_warning(lab, scan, source, count):
    result = scan(*(package(lab, name, source, language="c++") for name in ("one", "two")))

    assert loud(result) == [("unique-symbol", "warning")] * count
    assert [finding["library"] for finding in result.findings("warning")] == ["tally"] * count


@slow
def test_an_image_that_ctypes_opens_locally_merges_with_no_other(lab, scan):
    def opened(name, mode):
        source = STATE.replace("START", "start()").replace("NAME", name)
        dylib = lab.dylib(f"lib{name}.dylib", source, language="c++")
        files = {f"{name}/__init__.py": opens(dylib.name, mode), f"{name}/{dylib.name}": dylib}
        return Package(name, files)

    assert loud(scan(opened("one", "RTLD_LOCAL"), opened("two", "RTLD_LOCAL"))) == []
    [finding] = scan(opened("one", "RTLD_GLOBAL"), opened("two", "RTLD_LOCAL")).findings("warning")
    assert (finding["rule"], finding["orders"]) == ("unique-symbol", [["one", "two"]])


@slow
@pytest.mark.parametrize(
    ("theirs", "flags", "expected"),
    [
        (["tally_new", "tally_add", "other"], ["-flat_namespace"], ["interposed-library"]),
        (["tally_new"], ["-flat_namespace"], ["split-library"]),
        (["tally_new"], [], []),
    ],
)
def test_a_flat_lookup_takes_the_first_definition(lab, scan, theirs, flags, expected):
    first = vendoring(lab, "first", theirs, "")
    second = vendoring(lab, "second", ["tally_new", "tally_add"], CALLER, *flags)

    result = scan(first, second)

    assert loud(result) == [(rule, "warning") for rule in expected]
    assert all(finding["orders"] == [["first", "second"]] for finding in result.findings("warning"))


@slow
@pytest.mark.parametrize(("prefix", "count"), [("@rpath", 1), ("@loader_path", 0)])
def test_an_rpath_name_gets_the_image_that_is_loaded(lab, scan, prefix, count):
    old = vendoring(lab, "old", ["tally_new"], "", prefix=prefix)
    new = vendoring(lab, "new", ["tally_new", "tally_add"], prefix=prefix)

    result = scan(old, new)

    assert loud(result) == [("soname-clash", "error")] * count
    assert [finding["symbols"] for finding in result.findings("error")] == [["tally_add"]] * count


@slow
@pytest.mark.parametrize(("prefix", "count"), [("@loader_path", 1), ("@rpath", 0)])
def test_two_openmp_runtimes(lab, scan, prefix, count):
    functions = ["__kmpc_fork_call", "__kmpc_barrier", "__kmpc_global_thread_num"]
    packages = (
        vendoring(lab, name, functions, "", prefix=prefix, file="libomp.dylib")
        for name in ("one", "two")
    )

    assert loud(scan(*packages)) == [("threading-runtime", "warning")] * count


@pytest.mark.parametrize(
    ("folder", "flags", "expected"),
    [
        ("/opt/homebrew/lib", [], ["error"]),
        ("/usr/lib", [], []),
        pytest.param("@rpath", ["-rpath", "/opt/homebrew/lib"], ["warning"], marks=slow),
    ],
)
def test_a_path_outside_the_wheel(lab, scan, folder, flags, expected):
    dylib = lab.dylib("libtally.dylib", "int a;", install_name=f"{folder}/libtally.dylib")

    result = scan(package(lab, "user", "", dylib, *flags))

    assert loud(result) == [("missing-library", severity) for severity in expected]
    assert all("delocate-wheel" in finding["fixes"][0]["text"] for finding in result["findings"])


@slow
def test_a_run_path_that_comes_before_the_wheels_own(lab, scan):
    dylib = lab.dylib("libtally.dylib", "int a;")

    def with_paths(*folders):
        flags = []
        for folder in folders:
            flags += ["-rpath", folder]
        return loud(scan(package(lab, "user", "", dylib, *flags, ships=[dylib])))

    assert with_paths("/usr/local/lib", "@loader_path") == [("unsafe-binary", "warning")]
    assert with_paths("@loader_path", "/usr/local/lib") == []


@slow
def test_a_bundled_runtime_beside_homebrews_is_a_note(lab, scan):
    functions = ["__kmpc_fork_call", "__kmpc_barrier", "__kmpc_global_thread_num"]
    bundling = vendoring(lab, "one", functions, "", file="libomp.dylib")
    other = package(lab, "two", "", lab.dylib("libomp.dylib", ""), "-rpath", "/opt/homebrew/lib")

    [finding] = scan(bundling, other).findings(rule="threading-runtime")

    assert (finding["severity"], finding["distributions"]) == ("note", ["two", "one"])


@slow
def test_a_class_in_a_library_that_no_import_opens_is_a_note(lab, scan):
    twice = package(lab, "one", CLASS, language="objective-c")
    source = CLASS.replace("NAME", "one")
    twice.files["one/libone.dylib"] = lab.dylib("libone.dylib", source, language="objective-c")

    assert [finding["severity"] for finding in scan(twice).findings(rule="duplicate-class")] == [
        "note"
    ]


@slow
def test_a_flat_lookup_of_a_version_is_a_note(lab, scan):
    source = "void tally_version(void); void use(void) { tally_version(); }"
    first = vendoring(lab, "first", ["tally_version", "other"], "")
    second = vendoring(lab, "second", ["tally_version"], source, "-flat_namespace")

    found = scan(first, second).findings(rule="interposed-library")

    assert [finding["severity"] for finding in found] == ["note"]


@pytest.mark.parametrize(
    ("wanted", "flags", "count"),
    [
        ("/opt/tally/libtally.dylib", [], 1),
        ("@rpath/libtally.dylib", ["-rpath", "/opt/tally", "-rpath", "@loader_path"], 1),
        ("@rpath/libtally.dylib", ["-rpath", "@loader_path", "-rpath", "/opt/tally"], 0),
    ],
)
def test_an_absolute_install_name_gets_the_image_that_is_loaded(lab, scan, wanted, flags, count):
    name = "libtally.dylib"
    older = lab.dylib(name, "void tally_new(void) {}", install_name=f"/opt/tally/{name}")
    old = Package("old", {"old/__init__.py": opens(name), f"old/{name}": older})
    newer = lab.dylib(name, "void tally_new(void) {} void tally_add(void) {}", install_name=wanted)
    new = package(lab, "new", CALLER, newer, *flags, ships=[newer] if flags else [])

    clashes = scan(old, new).findings("error", "soname-clash")

    assert [finding["symbols"] for finding in clashes] == [["tally_add"]] * count
