"""Relink with the printed version script, and see that every user of the file still works."""

import re
import subprocess
import zipfile

import pytest

from tests.support.lab import EXTENSION, Package, needs_cxx, opens, site_packages
from wheelguard.rules.exports import source_words

#: No signature knows `fill_window`, as with the internal names of real libraries.
ZLIB = "int fill_window(void) { return 7; } int inflate(void) { return fill_window(); }"
ZLIB += "int inflateEnd(void) { return 0; }"
UNPACK = "int inflate(void); int core_unpack(void) { return inflate(); } int helper;"


def scripts(finding):
    return [fix["text"].partition("\n")[2] for fix in finding["fixes"][1:]]


def exports(file):
    listed = subprocess.check_output(["nm", "-D", "--defined-only", file], text=True)
    return {line.split()[-1] for line in listed.splitlines()}


@pytest.fixture
def zlib(lab):
    return lab.compile("libz.a", ZLIB)


@pytest.fixture
def leak(scan):
    def only(package):
        [finding] = scan(package).findings(rule="leaked-symbols")
        return finding

    return only


@pytest.fixture
def relink(lab, scan, leak):
    """Replace a package's leaking file alone, import the package, and return the file's exports."""

    def run(package, build):
        finding = leak(package)
        [script], [copy] = scripts(finding), finding["copies"]
        file = build(f"-Wl,--version-script={lab.file('exports.map', script)}")
        package.files[copy["file"]] = file
        assert not scan(package).findings(rule="leaked-symbols")
        subprocess.run([lab.environment(package) / "bin/python", "-c", "import mine"], check=True)
        return exports(file)

    return run


def test_the_script_keeps_what_siblings_python_and_headers_need(lab, zlib, relink):
    def build(*flags):
        others = "int in_header, in_comment, by_ctypes, part_computed;"
        return lab.compile("libcore.so", UNPACK + others, zlib, *flags)

    then = """
        core = ctypes.CDLL("libcore.so")
        core.by_ctypes, getattr(core, "part_" + "computed")
        assert lib.run() == 7
    """
    source = "int core_unpack(void); int run(void) { return core_unpack(); }"
    package = lab.native("mine", source, build(), then=then)
    package.files["mine/include/core.h"] = "extern int in_header; /* in_comment */ // fill_window"

    assert relink(package, build) == {"core_unpack", "in_header", "by_ctypes", "part_computed"}


def test_a_sibling_with_a_real_copy_does_not_keep_the_leak(lab, zlib, relink):
    """The sibling's `inflate` is bound to the leak only because that file comes first."""

    def build(*flags):
        return lab.compile("libcore.so", UNPACK, zlib, *flags)

    source = (
        "int core_unpack(void), inflate(void); int run(void) { return core_unpack() + inflate(); }"
    )
    real = lab.compile("libz-0123abcd.so.1", ZLIB)
    package = lab.native("mine", source, build(), real, then="assert lib.run() == 14")

    assert relink(package, build) == {"core_unpack"}


@needs_cxx
def test_the_script_keeps_all_of_a_cxx_interface(lab, zlib, relink):
    header = """
        namespace kit {
        struct A { virtual ~A(); }; struct B { virtual int b() const; };
        struct Both : A, B { int b() const override; };
        int start();
        inline int &count() { static int value = start(); return value; }
        }
        inline int &tickets() { static int value; return value; }
    """
    source = """
        extern "C" int inflate();
        kit::A::~A() {} int kit::B::b() const { return 0; } int kit::start() { return 0; }
        int kit::Both::b() const { ++count(); ++tickets(); return inflate(); }
        namespace vendor { int internal() { return 1; } }
    """

    def build(*flags):
        return lab.compile("libcore.so", header + source, zlib, *flags, compiler="c++")

    user = """extern "C" int run() {
        kit::Both both; kit::B *b = &both;
        int result = b->b();
        return result + kit::count() + tickets();
    }"""
    package = lab.native(
        "mine", header + user, build(), then="assert lib.run() == 9", compiler="c++"
    )
    before = exports(package.files["mine.libs/libcore.so"])
    own = {name for name in before if "3kit" in name}

    assert {name[:4] for name in own} >= {"_ZTV", "_ZTI", "_ZTS", "_ZTh", "_ZGV", "_ZZN"}
    assert relink(package, build) == own | {"_ZZ7ticketsvE5value"}


@needs_cxx
@pytest.mark.parametrize(("declared", "is_kept"), [("outer::inner", True), ("outer::other", False)])
def test_the_script_keeps_a_namespace_of_the_headers(lab, zlib, relink, declared, is_kept):
    def build(*flags):
        source = """extern "C" int inflate(); extern "C" int core_unpack() { return inflate(); }
            namespace outer { namespace inner { int call() { return 1; } } }"""
        return lab.compile("libcore.so", source, zlib, *flags, compiler="c++")

    package = lab.native("mine", "int core_unpack(void); void *used = core_unpack;", build())
    package.files["mine/include/core.hpp"] = f"namespace {declared} {{ int call(); }}"

    assert ("_ZN5outer5inner4callEv" in relink(package, build)) == is_kept


def test_the_script_keeps_a_callback_and_a_name_of_the_c_library(lab, zlib, relink):
    caller = lab.compile("libcaller.so", "int on_event(void); void *handler = on_event;")

    def build(*flags):
        source = EXTENSION.replace("NAME", "core") + UNPACK
        source += "int on_event(void) { return 1; } int getloadavg(double *a, int n) { return 0; }"
        return lab.compile("core.so", source, zlib, caller, "-Wl,-rpath,$ORIGIN", *flags)

    files = {"mine/core.so": build(), "mine/libcaller.so": caller}
    package = Package("mine", {"mine/__init__.py": "from . import core", **files})

    assert relink(package, build) == {"PyInit_core", "on_event", "getloadavg"}


def test_the_script_keeps_a_plugins_entry_point(lab, zlib, relink):
    def build(*flags):
        return lab.compile("libplugin.so", UNPACK, zlib, *flags)

    source = """
        #include <dlfcn.h>
        int run(void) { return !!dlsym(dlopen("libplugin.so", RTLD_NOW), "core_unpack"); }
    """
    package = lab.native("mine", source, then="assert lib.run()", flags=["-ldl"])
    package.files["mine.libs/libplugin.so"] = build()

    assert relink(package, build) == {"core_unpack"}


def test_extension_modules_share_one_script(lab, zlib, leak):
    files = {
        f"mine/{name}.so": lab.compile("a.so", EXTENSION.replace("NAME", name) + UNPACK, zlib)
        for name in ("one", "two")
    }
    finding = leak(Package("mine", files))

    assert "link one.so and two.so with" in finding["fixes"][1]["text"]
    assert scripts(finding)[0].split() == ["{", "global:", "PyInit_*;", "local:", "*;", "};"]


def test_a_sibling_that_needs_the_leak_gets_a_caveat_and_no_script(lab, zlib, leak):
    core = lab.compile("libcore.so", UNPACK, zlib)
    [fix] = leak(lab.native("mine", "int inflateEnd(void); void *end = inflateEnd;", core))["fixes"]

    assert "but libmine.so may take inflateEnd from libcore.so" in fix["text"]


@pytest.mark.parametrize(
    ("then", "is_needed"),
    [
        ("lib.inflateEnd()", True),
        ("getattr(lib, 'inflate')", True),
        ("ffi.cdef('''\nint inflateEnd(void);\n''')", True),
        ('def close():\n    """Not lib.inflateEnd()."""', False),
        ("# inflateEnd frees it\nmode = 'inflate'", False),
    ],
)
def test_python_code_that_needs_the_leak(lab, zlib, leak, then, is_needed):
    finding = leak(lab.native("mine", UNPACK, zlib, then=f"lib.core_unpack()\n{then}"))

    assert ("but Python code may take inflate" in finding["fixes"][0]["text"]) == is_needed
    assert bool(scripts(finding)) != is_needed


@pytest.mark.parametrize("reason", ["versions", "no user", "headers", "large sources"])
def test_only_the_flag_where_no_script_can_be_worked_out(lab, zlib, leak, monkeypatch, reason):
    flags = []
    if reason == "versions":
        flags.append(f"-Wl,--version-script={lab.file('old.map', 'CORE_1 { global: *; };')}")
    core = lab.compile("libcore.so", UNPACK, zlib, *flags)
    then = "" if reason == "no user" else "lib.core_unpack()"
    files = {"mine/libcore.so": core, "mine/__init__.py": opens("libcore.so", then=then)}
    if reason == "headers":
        files["mine/include/zlib.h"] = "int inflate(void), inflateEnd(void);"
    if reason == "large sources":
        monkeypatch.setattr(source_words, "_MOST_BYTES", 10)
    [fix] = leak(Package("mine", files))["fixes"]

    assert fix["text"].startswith("hide all static libraries with one linker flag:")


def test_a_leak_names_the_packages_that_it_would_meet(lab, zlib, leak):
    def message(name):
        return leak(lab.native(name, UNPACK, zlib))["message"]

    assert "into the global scope: decord 0.6.0 (zlib 1.2.3)." in message("mine")
    assert "decord 0.6.0" not in message("decord")


def test_an_extension_keeps_the_names_in_strings_and_those_of_its_project(lab, zlib, leak):
    source = f"{UNPACK} int PyInit_fast, driver_init, mine_open;"
    files = {
        "mine/__init__.py": 'connect(entrypoint="driver_init", method="inflate")',
        "mine/fast.so": lab.compile("fast.so", source, zlib),
    }
    [script] = scripts(leak(Package("mine", files)))
    assert re.findall(r"(\w+);", script) == ["PyInit_fast", "driver_init", "mine_open"]


def test_a_plugin_keeps_the_rest_of_its_interface(lab, zlib, relink):
    def build(*flags):
        source = f"{UNPACK} int H5PLget_plugin_info, H5PLget_plugin_type;"
        return lab.compile("libfilter.so", source, zlib, *flags)

    source = opens("libfilter.so", then="lib.H5PLget_plugin_info")
    package = Package("mine", {"mine/__init__.py": source, "mine/libfilter.so": build()})
    assert relink(package, build) == {"H5PLget_plugin_info", "H5PLget_plugin_type"}


def test_a_distribution_that_requires_the_leaking_one_is_a_user(lab, zlib, reported):
    core = lab.compile("libcore.so", UNPACK, zlib)
    mine = lab.native("mine", "int core_unpack(void); int f(void) { return core_unpack(); }", core)
    source = "int inflate(void); int f(void) { return inflate(); }"
    user = lab.native("user", source, flags=[core, "-Wl,-rpath,$ORIGIN/../mine.libs"])
    user.requires = ["mine"]
    python = lab.environment(mine) / "bin/python"

    def finding():
        [only] = reported("scan", "--python", python).findings(rule="leaked-symbols")
        return only

    assert scripts(finding())
    with zipfile.ZipFile(lab.wheel(user)) as wheel:  # the first result is in the cache now
        wheel.extractall(site_packages(python.parents[1]))
    [flag] = finding()["fixes"]
    assert "libuser.so may take inflate from libcore.so" in flag["text"]


def test_a_rust_file_gets_cargos_flag_and_no_script(lab, zlib, leak):
    path = "/registry/src/index.crates.io-1949cf8c6b5b557f/libz-sys-1.1.20/src/lib.rs"
    file = lab.compile("fast.so", f'{UNPACK} int PyInit_fast; const char p[] = "{path}";', zlib)
    [flag] = leak(Package("mine", {"mine/fast.so": file}))["fixes"]
    assert re.search(r"RUSTFLAGS=.*--exclude-libs,ALL.*lto = false", flag["text"])
