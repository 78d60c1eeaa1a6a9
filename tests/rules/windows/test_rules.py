"""`scan` of Windows wheels: each rule on DLLs that mingw has built, and on a harmless twin."""

import sys

import pytest

from tests.support.foreign_lab import WINDOWS, ForeignLab, needs_mingw
from tests.support.lab import Package
from wheelguard.environment.archive import Archive
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import parse_wheel_path
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, LoadedObject, LoadReason
from wheelguard.loader.windows.search import DllSearch
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.registry import find_hazards

pytestmark = needs_mingw
slow = pytest.mark.slow

HASH = "0123456789abcdef" * 2
LOCK = "_Mtx_lock"
MUTEX = (LOCK, "_Mtx_init_in_situ")
ADDS_FOLDER = """
import os, sys
if sys.platform == "win32":
    if os.path.isdir(folder := os.path.join(os.path.dirname(__file__), "bin")):
        os.add_dll_directory(folder)
"""


@pytest.fixture
def lab(tmp_path):
    return ForeignLab(tmp_path)


@pytest.fixture
def scan(lab, reported):
    def run(*packages):
        wheels = [lab.wheel(package, WINDOWS) for package in packages]
        return reported("scan", *wheels)

    return run


def library(lab, name, *functions, version=None):
    source = "".join(f"void {function}(void) {{}}" for function in functions)
    return lab.dll(name, source, version=version)


def package(lab, name, dll, *calls, ships=True, folder="", before="", is_delayed=False, **options):
    """A package whose extension calls some functions of a DLL."""
    declarations = "".join(f"void {function}(void);" for function in calls)
    body = "".join(f"{function}();" for function in calls)
    source = f"{declarations}void PyInit__{name}(void) {{ {body} }}"
    if is_delayed:
        extension = lab.dll(f"_{name}.pyd", source, delayed=[dll], **options)
    else:
        extension = lab.dll(f"_{name}.pyd", source, dll, **options)
    files = {
        f"{name}/__init__.py": f"{before}\nfrom . import _{name}\n",
        f"{name}/_{name}.pyd": extension,
    }
    if ships:
        files[f"{name}/{folder}{dll.name}"] = dll
    return Package(name, files)


def clashes(result):
    findings = result.findings(rule="soname-clash")
    return [(finding["severity"], finding["orders"]) for finding in findings]


def runtime_pair(lab, version="14.28.1.0", name="msvcp140.dll", calls=(LOCK,), linker=(14, 44)):
    shipped = library(lab, name, *MUTEX, version=version)
    system = library(lab, "msvcp140.dll", *MUTEX)
    old = package(lab, "old", shipped, *MUTEX, linker=(14, 28))
    new = package(lab, "new", system, *calls, ships=False, linker=linker)
    return old, new


def test_an_old_cpp_runtime_is_an_error(lab, scan):
    result = scan(*runtime_pair(lab))

    [error] = result.findings("error")
    assert clashes(result) == [("error", [["old", "new"]])]
    assert "older than 14.40" in error["message"]
    reorder, preload, *_ = error["fixes"]
    assert reorder["apply"]["order"] == ["new", "old"]
    assert "WinDLL('msvcp140.dll'" in preload["apply"]["prelude"]
    [unmangled] = result.findings("warning", "unmangled-soname")
    assert "delvewheel repair --add-path" in unmangled["fixes"][0]["text"]
    assert (result["host"]["libc"], result["host"]["machine"]) == ("Windows", "AMD64")


@pytest.mark.parametrize(
    "change",
    [
        {"name": f"msvcp140-{HASH}.dll"},
        pytest.param({"version": "14.40.1.0"}, marks=slow),
        pytest.param({"calls": MUTEX}, marks=slow),
        pytest.param({"linker": (14, 39)}, marks=slow),
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_runtime_that_fits_is_at_most_a_note(lab, scan, change):
    result = scan(*runtime_pair(lab, **change))

    assert {severity for severity, _orders in clashes(result)} <= {"note"}


def test_a_dll_that_lacks_an_import_is_an_error_in_any_letter_case(lab, scan):
    old = package(lab, "old", library(lab, "Tally.dll", "add"), "add")
    new = package(lab, "new", library(lab, "tally.DLL", "add", "reset"), "add", "reset")

    [error] = scan(old, new).findings("error")
    assert (error["rule"], error["symbols"]) == ("soname-clash", ["reset"])
    assert error["orders"] == [["old", "new"]]


@slow
@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.1.0.0", []),
        ("2.4.0.0", [("warning", [["one", "two"]])]),
        ("3.0.0.0", [("warning", [["one", "two"], ["two", "one"]])]),
    ],
)
def test_dlls_with_every_import_are_judged_by_their_versions(lab, scan, version, expected):
    one = package(lab, "one", library(lab, "tally.dll", "add", version="2.1.0.0"), "add")
    two = package(lab, "two", library(lab, "tally.dll", "add", version=version), "add")

    assert clashes(scan(one, two)) == expected


@slow
@pytest.mark.parametrize(("system", "severity"), [("win32", "error"), ("linux", "warning")])
def test_an_added_folder_comes_before_the_system(lab, scan, system, severity):
    old = library(lab, "msvcp140.dll", *MUTEX, version="14.28.1.0")
    new = package(lab, "new", old, LOCK, ships=False, linker=(14, 44))
    files = {"adds/__init__.py": ADDS_FOLDER.replace("win32", system), "adds/bin/msvcp140.dll": old}

    result = scan(Package("adds", files), new)

    # If no import adds the folder, the DLL may still be opened later.
    assert clashes(result) == [(severity, [["adds", "new"]])]
    assert result.findings(rule="soname-clash")[0]["fixes"][0]["apply"]["order"] == ["new", "adds"]


@slow
@pytest.mark.parametrize(
    ("other", "expected"), [(f"libomp140.x86_64-{HASH}.dll", ["warning"]), ("libiomp5md.dll", [])]
)
def test_two_openmp_runtimes(lab, scan, other, expected):
    def user(name, file):
        functions = "__kmpc_fork_call", "__kmpc_barrier", "__kmpc_global_thread_num"
        return package(lab, name, library(lab, file, *functions), functions[0])

    result = scan(user("one", "libiomp5md.dll"), user("two", other))
    found = result.findings(rule="threading-runtime")

    assert [finding["severity"] for finding in found] == expected
    assert "LD_PRELOAD" not in str(found)


@pytest.mark.parametrize(
    ("name", "how", "expected"),
    [
        ("libtally.dll", {}, ["error"]),
        ("ws2_32.dll", {}, []),
        pytest.param("tally.dll", {}, ["warning"], marks=slow),
        pytest.param("vcomp140.dll", {}, ["note"], marks=slow),
        pytest.param("libtally.dll", {"ships": True, "folder": "bin/"}, [], marks=slow),
        pytest.param("libtally.dll", {"is_delayed": True}, [], marks=slow),
        pytest.param("aclui.dll", {}, [], marks=slow),
    ],
)
def test_a_missing_dll(lab, scan, name, how, expected):
    dll = library(lab, name, "add")
    options = {"ships": False, **how}

    found = scan(package(lab, "user", dll, "add", **options)).findings(rule="missing-library")

    assert [finding["severity"] for finding in found] == expected
    for finding in found:
        assert "delvewheel repair --add-path" in finding["fixes"][0]["text"]


def test_the_order_of_real_loads_gives_the_same_hazard_and_an_undo(lab):
    wheels = [lab.wheel(package, WINDOWS) for package in runtime_pair(lab)]
    site = WheelSite([Archive(parse_wheel_path(wheel)) for wheel in wheels], Site([]))
    objects = {}
    for target, dist in site.distributions.items():
        for file in dist.native_files:
            path = site.path(dist, file)
            objects[path] = LoadedObject(
                path, name=path, root=path, parent=None, time=len(objects), cause=LoadReason(target)
            )
    search = DllSearch(Catalog(site))
    bindings = search.with_bindings(Bindings("python.exe", objects, global_loads=(), bound={}))

    [hazard] = find_hazards(ProcessView(site.distributions, bindings, search))

    [undo] = hazard.undo.parts()
    source = undo.snippet.before
    assert hazard.rule == "soname-clash"
    assert hazard.reorder == ("new", "old")
    assert undo.module == "old"
    assert [hook.before for hook in hazard.fixes[0].hooks()] == [source]
    if sys.platform != "win32":
        exec(source, {})  # a guard takes it to other systems too


@slow
def test_a_wheel_of_libraries_is_named_by_the_package_that_makes_it_findable(lab, scan):
    old = library(lab, "msvcp140.dll", *MUTEX, version="14.28.1.0")
    toolkit = package(lab, "toolkit", old, *MUTEX, ships=False, before=ADDS_FOLDER)
    toolkit.requires = ["toolkit-libs"]
    libraries = Package("toolkit-libs", {"toolkit/bin/msvcp140.dll": old})
    new = package(lab, "new", old, LOCK, ships=False, linker=(14, 44))

    [error] = scan(toolkit, libraries, new).findings("error")

    assert error["fixes"][0]["apply"]["order"] == ["new", "toolkit"]


def qt_like(lab, runtime):
    """A wheel with no module. Most of its DLLs need core.dll, which needs the runtime."""
    source = f"void {LOCK}(void); void core(void) {{ {LOCK}(); }}"
    core = lab.dll("core.dll", source, runtime, linker=(14, 28))
    files = {"kit/bin/core.dll": core, f"kit/bin/{runtime.name}": runtime}
    for name in ("gui.dll", "network.dll"):
        files[f"kit/bin/{name}"] = lab.dll(name, "void core(void); void f(void) { core(); }", core)
    return Package("kit-libs", files)


def test_any_use_of_a_wheel_of_libraries_loads_what_most_of_them_need(lab, scan):
    old = library(lab, "msvcp140.dll", *MUTEX, version="14.28.1.0")
    libraries = qt_like(lab, old)
    new = package(lab, "new", old, LOCK, ships=False, linker=(14, 44))
    assert scan(libraries, new).errors == ["soname-clash"]

    # The package that requires the wheel shows that its import loads none of the DLLs.
    idle = Package("idle", {"idle/__init__.py": ""}, requires=["kit-libs"])
    assert scan(libraries, new, idle).errors == []


def test_a_clash_comes_before_the_warnings_about_one_wheel(lab, scan, cli):
    old = library(lab, "msvcp140.dll", *MUTEX, version="14.28.1.0")
    later = Package("later", {"later/__init__.py": "", "later/bin/msvcp140.dll": old})
    new = package(lab, "new", old, LOCK, ships=False, linker=(14, 44))
    # This wheel has more warnings than the two others, and its name is sorted first.
    careless = {"careless/__init__.py": ""}
    for name in "abcd":
        absent = library(lab, f"absent_{name}.dll", "f")
        source = "void f(void); void g(void) { f(); }"
        careless[f"careless/{name}.dll"] = lab.dll(f"{name}.dll", source, absent)
    others = [Package(f"pure{number}", {f"pure{number}.py": ""}) for number in range(6)]
    packages = [Package("careless", careless), later, new, *others]

    rules = [finding["rule"] for finding in scan(*packages).findings("warning")]
    assert rules[0] == "soname-clash"
    assert "missing-library" in rules
    text = cli("scan", *(lab.wheel(each, WINDOWS) for each in packages)).out
    assert "involving later 1.0, new 1.0 and careless 1.0" in " ".join(text.split())


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("icuuc.dll", "bin/", ["soname-clash"]),
        pytest.param("ole32.dll", "bin/", [], marks=slow),
        ("ole32.dll", "", []),
    ],
)
def test_only_a_known_dll_of_windows_wins_over_a_packages_copy(lab, scan, name, folder, expected):
    shipped = library(lab, name, "old_function")
    system = library(lab, name, "old_function", "new_function")
    if folder:
        old = Package("old", {"old/__init__.py": ADDS_FOLDER, f"old/{folder}{name}": shipped})
    else:
        old = package(lab, "old", shipped, "old_function")
    new = package(lab, "new", system, "new_function", ships=False)

    assert scan(old, new).errors == expected
