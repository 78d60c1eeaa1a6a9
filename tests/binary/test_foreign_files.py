"""PE and Mach-O files: the readers, their worker, and the inventory."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.foreign_lab import MACOS, WINDOWS, ForeignLab, needs_clang, needs_mingw
from tests.support.lab import Package
from wheelguard.binary.lief_reader import own_limits, worker_pool
from wheelguard.binary.macho import Dylib
from wheelguard.binary.native_file import FormatError, ReaderError
from wheelguard.environment.archive import Archive
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.platforms import Platform
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import parse_wheel_path
from wheelguard.host import limits
from wheelguard.inventory.detect import read_binary
from wheelguard.inventory.signature import is_hashed, signature_for_file, stem

HASH = "0123456789abcdef" * 2
#: A version as a string, as a number, and through each calling convention's arguments.
VERSIONS = """
const char *opj_version(void) { return "2.5.4"; }
void opj_create_decompress(void) {}
int ZSTD_versionNumber(void) { return 10507; }
void ZSTD_compress(void) {}
void LLVMGetVersion(int *major, int *minor, int *patch) { *major = 17; *minor = 1; *patch = 6; }
void next_function(int *a, int *b, int *c) { *a = 7; *b = 8; *c = 9; }
int LLVMContextCreate(void) { return 1; }
"""
FOUND = {"openjpeg": "2.5.4", "zstd": "1.5.7", "llvm": "17.1.6"}


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return ForeignLab(tmp_path_factory.mktemp("foreign"))


@pytest.fixture(scope="module")
def dll(foreign):
    source = "int count; const int fixed = 1; int used(void) { return 1; }"
    return foreign.dll("MSVCP140.dll", source, version="14.28.29334.0", linker=(14, 28))


@pytest.fixture(scope="module")
def dylib(foreign):
    return foreign.dylib("libused.1.dylib", "int used(void) { return 1; }")


def read(path):
    return read_binary(path.read_bytes(), str(path), path.name)


def versions(path):
    return {copy.signature.name: copy.version for copy in read(path).libraries}


@needs_mingw
def test_the_record_of_a_dll(foreign, dll):
    late = foreign.dll("late.dll", "int later(void) { return 2; }")
    source = "int used(void), later(void); int PyInit_user(void) { return used() + later(); }"
    user = read(foreign.dll("user.pyd", source, dll, delayed=[late]))
    own = read(dll)

    assert user.pe.imports_by_dll == {"msvcp140.dll": {"used"}}
    assert user.pe.delay_imports_by_dll == {"late.dll": {"later"}}
    assert (user.is_extension, own.is_extension, own.names) == (True, False, {"msvcp140.dll"})
    assert (own.pe.exports, own.pe.variables) == ({"count", "fixed", "used"}, {"count"})
    assert (own.pe.linker_version, own.pe.architecture) == ((14, 28), "x86_64")
    assert own.pe.lacks(frozenset(["used", "#1", "#9", "later"])) == {"#9", "later"}
    assert versions(dll) == {"msvcp140": "14.28.29334.0"}
    with pytest.raises(TypeError, match="is for windows, not for linux"):
        _ = own.elf


@needs_clang
def test_the_record_of_a_dylib(foreign, dylib):
    optional = foreign.dylib("libmaybe.dylib", "int maybe;", install_name="/opt/libmaybe.dylib")
    source = """
        extern "C" int used(), elsewhere();
        inline int &state() { static int value; return value; }
        __attribute__((weak)) extern const int constant = 1;
        extern "C" int run() { return used() + elsewhere() + state()++; }
        @interface Window
        @end
        @implementation Window
        @end
    """
    flags = dylib, "-weak_library", optional, "-rpath", "@loader_path/x"
    file = read(foreign.dylib("libuser.dylib", source, *flags, language="objective-c++")).macho

    assert (file.install_name, file.rpaths) == ("@rpath/libuser.dylib", ("@loader_path/x",))
    assert file.dylibs == (
        Dylib("@rpath/libused.1.dylib"),
        Dylib("/opt/libmaybe.dylib", is_weak=True),
    )
    assert file.needed == ("libused.1.dylib", "libmaybe.dylib")
    assert file.imports_by_dylib["@rpath/libused.1.dylib"] == {"used"}
    assert "elsewhere" in file.flat_lookups
    assert file.weak_exports == {"_ZZ5statevE5value", "constant"}
    assert file.variables == file.weak_lookups == {"_ZZ5statevE5value"}
    assert (file.objc_classes, file.optional_imports) == ({"Window"}, set())


@needs_clang
def test_chained_fixups(foreign, dylib):
    plain = foreign.dylib("libuser.dylib", "void *table[3] = {table};", dylib)
    file = read(foreign.chained(plain, [("used", 1), ("flat", -2), ("shared", -3)])).macho

    assert file.imports_by_dylib == {"@rpath/libused.1.dylib": {"used"}}
    assert (file.flat_lookups, file.weak_lookups, file.exports) == ({"flat"}, {"shared"}, {"table"})


@needs_mingw
def test_versions_in_the_code_of_a_dll(foreign):
    assert versions(foreign.dll("all.pyd", VERSIONS)) == FOUND


@needs_clang
@pytest.mark.parametrize("machine", ["arm64", "x86_64"])
def test_versions_in_the_code_of_a_bundle(foreign, machine):
    hidden = f"#pragma GCC visibility push(hidden)\n{VERSIONS}"

    assert versions(foreign.dylib("all.so", VERSIONS, machine=machine)) == FOUND
    assert versions(foreign.dylib("all.so", hidden, machine=machine)) == FOUND


@needs_clang
def test_a_name_gives_a_version_but_a_namesake_is_no_copy(foreign):
    assert versions(foreign.dylib("liblz4.1.9.4.dylib", "int x;")) == {"lz4": "1.9.4"}
    assert versions(foreign.dylib("liblz4.1.dylib", "int x;")) == {"lz4": None}
    assert versions(foreign.dylib("libqpdf.dylib", "int qt_plugin_instance;")) == {}


@needs_mingw
def test_crates_and_traits_of_a_dll(foreign):
    path = r"C:\Users\me\.cargo\registry\src\index.crates.io-0123456789abcdef\pyo3-0.22.1\src\a.rs"
    texts = json.dumps(path), '"__pybind11_internals_v5_msvc__"'
    source = f"const char *texts[] = {{{', '.join(texts)}}}; void PyCapsule_New(void) {{}}"
    file = read(foreign.dll("gif.dll", source))

    assert (file.crates, file.libraries) == ((("pyo3", "0.22.1"),), ())
    assert file.traits.registry == "__pybind11_internals_v5_msvc__"


@needs_clang
def test_the_slice_of_a_universal_file_follows_the_platform(foreign, reported):
    slices = (
        foreign.dylib(
            "libz.1.dylib", f'char *zlibVersion() {{ return "{text}"; }}', machine=machine
        )
        for machine, text in (("x86_64", "1.2.11"), ("arm64", "1.3.1"))
    )
    package = Package("both", {"both/.dylibs/libz.1.dylib": foreign.universal(*slices)})

    def version(tag, *options):
        wheel = foreign.wheel(package, f"py3-none-macosx_11_0_{tag}")
        [library] = reported("scan", wheel, *options).libraries("both")
        return library["version"]

    assert (version("universal2"), version("x86_64")) == ("1.3.1", "1.2.11")
    assert version("universal2", "--platform", "macosx_11_0_x86_64") == "1.2.11"


@pytest.mark.parametrize(
    ("file", "base", "library", "hashed"),
    [
        (f"a.libs/msvcp140-{HASH}.dll", "msvcp140", "msvcp140", True),
        (f"libomp140.x86_64-{HASH}.dll", "libomp140", "libomp", True),
        (f"libssl-3-x64-{HASH}.dll", "libssl", "openssl", True),
        ("libcrypto-1_1-x64.dll", "libcrypto", "openssl", False),
        ("ZLIB1.DLL", "zlib1", "zlib", False),
        ("SDL2.dll", "sdl2", "sdl", False),
        ("avcodec-61.dll", "avcodec", "ffmpeg", False),
        ("cudart64_12.dll", "cudart", "cudart", False),
        ("libiomp5md.dll", "libiomp5md", "libiomp5", False),
        ("libiompstubs5md.dll", "libiompstubs5md", None, False),
        ("qtquick2plugin.dll", "qtquick2plugin", None, False),
        ("libopenblas_x.pyd", "libopenblas_x.pyd", None, False),
        ("libz.1.3.1.zlib-ng.dylib", "libz", "zlib", False),
        ("libSDL2-2.0.0.dylib", "libSDL2", "sdl", False),
        ("libSystem.B.dylib", "libSystem", None, False),
        ("lib/QtCore.framework/Versions/A/QtCore", "QtCore", "qt", False),
        ("a/.dylibs/SDL2", "SDL2", "sdl", False),
        ("bin/QtCore", "QtCore", None, False),
    ],
)
def test_file_names(file, base, library, hashed):
    signature = signature_for_file(file)
    name = signature.name if signature else None

    assert (stem(file), name, is_hashed(file)) == (base, library, hashed)


def test_each_system_has_its_own_native_files_modules_and_requirements():
    files = ("a.cp311-win_amd64.pyd", "B.DLL", "c.cpython-311-darwin.so", "libd.dylib")
    needs = ("colorama; os_name == 'nt'", "appnope; sys_platform == 'darwin'")
    windows, macos, linux = (
        Dist("x", "1", "/", files, needs, scanned_for=Platform(system))
        for system in ("windows", "macos", "linux")
    )

    assert (windows.native_files, windows.modules) == (files[:2], ("a",))
    assert (macos.native_files, macos.modules) == (files[2:], ("c",))
    assert linux.native_files == files[2:3]
    assert (windows.requires, macos.requires, linux.requires) == ({"colorama"}, {"appnope"}, set())
    assert not is_native("c.so.dSYM/Contents/Resources/DWARF/c.so", "macos")


def test_a_wrong_tag_of_an_installed_package_does_not_hide_its_files(tmp_path):
    library = tmp_path / "a.so"
    library.write_bytes(b"\x7fELF")
    tags = frozenset(["macosx_11_0_arm64"])

    assert Dist("a", "1", str(tmp_path), ("a.so",), platforms=tags).system == "linux"
    library.write_bytes(b"\xcf\xfa\xed\xfe")
    assert Dist("a", "1", str(tmp_path), ("a.so",), platforms=tags).system == "macos"


def test_where_windows_puts_files(lab):
    one = Package("one", {"one-1.0.data/data/share/a.txt": "", "shared/File.txt": "1"})
    other = Package("other", {"shared/file.txt": "2"})
    site = WheelSite(
        [Archive(parse_wheel_path(lab.wheel(p, WINDOWS))) for p in (one, other)], Site([])
    )
    dist = site.distributions["one"]

    assert site.exists(dist.root.replace("Lib/site-packages", "share/a.txt"))
    assert dist.overlaps == {"other": ("shared/File.txt",)}


@pytest.mark.parametrize(
    ("fixture", "tag"),
    [
        pytest.param("dll", WINDOWS, marks=needs_mingw),
        pytest.param("dylib", MACOS, marks=needs_clang),
    ],
)
def test_damaged_files_are_skipped(request, lab, reported, fixture, tag):
    path = request.getfixturevalue(fixture)
    data = path.read_bytes()
    broken = {
        "empty": b"",
        "head": data[:40],
        "cut": data[:1100],
        "noise": data[:4] + b"\xff" * 999,
    }
    files = {
        f"a/{name}{path.suffix}": content for name, content in {**broken, "sound": data}.items()
    }
    report = reported("scan", lab.wheel(Package("a", files), tag))

    skipped = {Path(entry["file"]).stem: entry["reason"] for entry in report["skipped"]}
    assert skipped.keys() == broken.keys()
    assert all("corrupt" in reason for reason in skipped.values())


@pytest.mark.parametrize("rest", [bytes(4), b"\xff" * 4, b"\0\0\0\1", b"\0\0\0\1" + b"\1" * 20])
def test_a_damaged_list_of_slices(rest):
    with pytest.raises(FormatError, match="slice"):
        read_binary(b"\xca\xfe\xba\xbe" + rest, "a.dylib", "a.dylib")


@needs_mingw
def test_a_worker_is_reused_and_replaced_when_it_dies_or_hangs(dll, monkeypatch):
    def worker():
        assert "used" in read(dll).native.exports
        return worker_pool._idle_workers[-1]._process.pid

    worker_pool.close_workers()
    first = worker()
    assert worker() == first
    os.kill(first, signal.SIGSEGV)
    second = worker()
    assert second != first
    os.kill(second, signal.SIGSTOP)
    monkeypatch.setattr(limits, "READER_PATIENCE", 0.01)
    with pytest.raises(ReaderError, match="LIEF needs more than 5 s"):
        read(dll)
    assert worker_pool._idle_workers == []


@needs_mingw
def test_the_start_of_a_worker_is_logged(dll, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, logger=worker_pool.__name__)
    # An earlier test may have set up wheelguard's logging, so caplog gets the records directly.
    monkeypatch.setattr(worker_pool.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(worker_pool.logger, "propagate", False)
    worker_pool.close_workers()

    read(dll)
    read(dll)

    [worker] = worker_pool._idle_workers
    assert caplog.messages == [f"started a LIEF worker as process {worker._process.pid}"]


@needs_mingw
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("import lief, os; lief.PE.parse = lambda *_: os.abort()", "LIEF crashed on the file"),
        ("import lief; lief.PE.parse = lambda *_: bytes(8 << 30)", "LIEF needs more than 1,024 MB"),
        ("import sys; sys.modules['lief'] = None", "did not start: import of lief"),
        ("import lief; lief.__version__ = '0.12.3-39115d10'", "too old. Install lief 0.17.6"),
    ],
)
def test_a_fault_of_lief_only_skips_the_file(lab, dll, reported, monkeypatch, fault, reason):
    worker_pool.close_workers()
    monkeypatch.setattr(worker_pool, "_WORKER_CODE", f"{fault}; {worker_pool._WORKER_CODE}")
    report = reported("scan", "--no-cache", lab.wheel(Package("a", {"a/a.dll": dll}), WINDOWS))

    [skipped] = report["skipped"]
    assert reason in skipped["reason"]
    assert report.status != 0


@pytest.mark.parametrize(
    ("work", "status"), [("while True: pass", -signal.SIGPROF), ("bytearray(2 << 30)", 1)]
)
def test_the_limits_of_a_worker(work, status):
    code = f"from {own_limits.__name__} import limit_process; limit_process(0.1, 1 << 30)\n{work}"

    process = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)

    assert process.returncode == status


@needs_mingw
@pytest.mark.parametrize(
    ("name", "tag", "reason"),
    [
        ("a/_a.pyd", WINDOWS, "it is for Linux, but the wheel is for Windows"),
        ("a/_a.so", WINDOWS, "it is for Linux, but the wheel is for Windows"),
        ("a/a.dll", MACOS, "it is for Windows, but the wheel is for macOS"),
        ("a/a.dll", "py3-none-any", None),
    ],
)
def test_a_wheel_whose_code_is_all_for_another_system(lab, dll, reported, name, tag, reason):
    elf = lab.native("a", "int value;").files["a/liba.so"]
    files = {"a/__init__.py": "", name: dll if name.endswith(".dll") else elf}

    result = reported("scan", lab.wheel(Package("a", files), tag))

    reasons = [entry["reason"] for entry in result["skipped"]]
    if reason:
        assert (reasons, result.status, result["verdict"]) == ([reason], 2, "incomplete")
    else:
        assert (reasons, result.status, result["verdict"]) == ([], 0, "clean")


@needs_mingw
@needs_clang
def test_linux_ignores_the_files_of_other_systems_and_never_starts_lief(lab, dll, dylib, reported):
    plain = lab.native("a", "int f(void) { return 1; }")
    strays = {"a/zlib1.dll": dll, "a/libz.1.dylib": dylib, "a/mac.so": dylib, "a/bad.pyd": b"MZ"}
    wheel = lab.wheel(Package("a", {**plain.files, **strays}))
    code = (
        "import sys; from wheelguard.cli import main; main(sys.argv[1:])\n"
        "sys.exit([name for name in sys.modules if 'lief' in name] or 0)"
    )
    command = [sys.executable, "-c", code, "scan", "--no-cache", "--format=json", wheel]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    expected = reported("scan", lab.wheel(plain))
    for key in ("verdict", "findings", "skipped"):
        assert report[key] == expected[key]
    assert report["distributions"][0]["libraries"] == expected.libraries("a")
