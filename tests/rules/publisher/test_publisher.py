"""The publisher's gate: build a faulty wheel, apply the printed advice, and see the finding go."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.foreign import shared_object
from tests.support.lab import EXTENSION, Package, module, opens
from tests.support.packages import FAKE_ZLIB, USES_ZLIB

needs_patchelf = pytest.mark.skipif(not shutil.which("patchelf"), reason="needs patchelf")


def faults(result):
    """Return the findings, except those about licence files, which these fixtures lack."""
    return [finding for finding in result["findings"] if finding["rule"] != "unlisted-license"]


def only(result, rule):
    [finding] = faults(result)
    assert finding["rule"] == rule
    return finding


def code(fix):
    return fix["text"].partition("\n")[2]


def imports(lab, package, source):
    python = lab.environment(package) / "bin/python"
    return subprocess.run([python, "-c", source], check=False).returncode == 0


def test_the_line_to_change_ends_a_global_load(lab, scan):
    zlib = lab.compile("libz-0123abcd.so.1", FAKE_ZLIB)
    package = lab.native("mine", USES_ZLIB, zlib, mode="RTLD_GLOBAL")
    finding = only(scan(package), "global-load")
    assert (finding["severity"], finding["copies"][0]["library"]) == ("error", "zlib")

    lines = package.files["mine/__init__.py"].splitlines()
    lines[finding["location"]["line"] - 1] = code(finding["fixes"][0])
    package.files["mine/__init__.py"] = "\n".join(lines)
    assert not faults(scan(package))
    assert imports(lab, package, "import mine; assert mine.lib.mine_unpack() == 7")


def test_a_global_load_of_no_known_library_is_a_warning(lab, scan):
    result = scan(lab.native("mine", "int x;", mode="RTLD_GLOBAL"))

    assert (result.status, only(result, "global-load")["severity"]) == (0, "warning")


@pytest.mark.parametrize("kind", ["extension", "ctypes"])
@pytest.mark.parametrize("advice", ["flag", "script"])
def test_the_advice_ends_a_leak(lab, scan, kind, advice):
    static = lab.compile("libz.a", FAKE_ZLIB)

    def build(*flags):
        if kind == "ctypes":
            return lab.native(
                "mine", USES_ZLIB, static, then="assert lib.mine_unpack() == 7", flags=flags
            )
        core = lab.compile("core.so", EXTENSION.replace("NAME", "core") + USES_ZLIB, static, *flags)
        return Package("mine", {"mine/__init__.py": "from . import core", "mine/core.so": core})

    finding = only(scan(build()), "leaked-symbols")
    assert (finding["library"], finding["symbols"]) == ("zlib", ["inflate", "inflateEnd"])
    flags, script = map(code, finding["fixes"])
    assert all(tool in flags for tool in ("CMake", "Meson", "setuptools"))
    assert "helper" not in script
    if advice == "flag":
        fixed = build(shlex.split(flags.splitlines()[0])[0].removeprefix("LDFLAGS="))
    else:
        fixed = build(f"-Wl,--version-script={lab.file('exports.map', script)}")
    # The flag hides only what comes from archives.
    left = [["helper"]] if (kind, advice) == ("extension", "flag") else []
    assert [finding["symbols"] for finding in faults(scan(fixed))] == left
    assert imports(lab, fixed, "import mine")


@pytest.mark.parametrize(
    ("loud", "mine", "advised"),
    [("1.2.3", "1.3.1", {"loud"}), ("1.3.1", "1.2.6", {"mine"}), ("1.3", "1.3.1", set())],
)
def test_only_an_old_copy_needs_a_current_release(lab, scan, loud, mine, advised):
    def package(name, version, file, mode):
        banner = f'char const banner[] = " inflate {version} Copyright 1995-2024 Mark Adler ";'
        return lab.native(name, USES_ZLIB, lab.compile(file, FAKE_ZLIB + banner), mode=mode)

    result = scan(
        package("loud", loud, "libz-0123abcd.so.1", "RTLD_GLOBAL"),
        package("mine", mine, "libz.a", "RTLD_LOCAL"),
    )

    [finding] = result.findings(rule="interposed-library")
    assert [copy["version"] for copy in finding["copies"]] == [loud, mine]
    assert {f["distribution"] for f in finding["fixes"] if "current" in f["text"]} == advised


def test_a_global_openmp_runtime_is_a_warning(lab, scan):
    runtime = lab.compile("libgomp-0123abcd.so.1", "void GOMP_PLUGIN_fatal(void) {}")
    result = scan(lab.native("mine", "int x;", runtime, mode="RTLD_GLOBAL"))

    assert only(result, "global-load")["severity"] == "warning"


def test_a_library_that_is_shipped_out_of_reach(lab, scan):
    package = lab.native("mine", "int x;", lab.compile("libown-0123abcd.so", "int y;"))
    package.files["elsewhere/libown-0123abcd.so"] = package.files.pop(
        "mine.libs/libown-0123abcd.so"
    )

    assert "where the loader does not look" in only(scan(package), "missing-library")["message"]


def test_a_global_load_in_source_that_is_too_new_to_parse(lab, scan):
    package = lab.native("mine", "int x;", mode="RTLD_GLOBAL", then="new $yntax")

    assert only(scan(package), "global-load")["location"]["line"] == 2


@needs_patchelf
@pytest.mark.parametrize("file", ["libz.so.1", "libz.915b4635.so.1"])
def test_the_commands_give_a_private_soname(lab, scan, file):
    zlib = lab.compile(file, FAKE_ZLIB)
    package = lab.native("mine", USES_ZLIB, zlib)
    subprocess.run(["patchelf", "--set-soname", "libz.so.1", zlib], check=True)
    commands = code(only(scan(package), "unmangled-soname")["fixes"][0])

    shutil.unpack_archive(lab.wheel(package), ".", "zip")
    subprocess.run(commands, shell=True, check=True)
    package.files = {
        str(path): path for path in [*Path("mine").iterdir(), *Path("mine.libs").iterdir()]
    }
    assert not scan(package).findings(rule="unmangled-soname")
    assert imports(lab, package, "import mine; assert mine.lib.mine_unpack() == 7")


ARROW = {"mine/libarrow.so.17": "libarrow.so.17"}
ZSTD = {"mine/libzstd.so.1": "libzstd.so.1"}
HEADER = {"mine/include/zstd.h": ""}
BUILD_FILE = {"mine/lib/pkgconfig/libzstd.pc": ""}
CODE = {"mine/__init__.py": "import ctypes"}


@pytest.mark.parametrize(
    ("name", "version", "files", "is_public"),
    [
        ("pyarrow", "17.0", {**ARROW, **CODE, "mine/include/arrow/api.h": ""}, True),
        ("reader", "17.0", {**ARROW, **CODE, "mine/include/arrow/api.h": ""}, False),
        ("frames", "1.5.7", {**ZSTD, **CODE, **HEADER}, True),
        ("zstd", "4.0", {**ZSTD, **CODE, **HEADER, **BUILD_FILE}, True),
        ("zstd", "1.5.7", ZSTD, True),
        ("zstd", "1.5.7", {**ZSTD, **CODE}, False),
        ("pyzstd", "0.9", {**ZSTD, **CODE, **HEADER}, False),
        ("zstd", "1.5.7", {**ZSTD, **CODE, "zstd/wrapper.h": ""}, False),
        ("zlib", "1.0", {"mine/libz.so.1": "libz.so.1", "mine/include/zlib.h": ""}, False),
    ],
)
def test_a_public_library_keeps_its_soname(lab, scan, name, version, files, is_public):
    source = "unsigned ZSTD_versionNumber(void) { return 10507; }"
    [(path, soname)] = [(path, soname) for path, soname in files.items() if ".so" in path]
    library = lab.compile(soname, source if "zstd" in soname else "int x;", "-O2")
    result = scan(Package(name, {**files, path: library}, version))

    assert bool(result.findings(rule="unmangled-soname")) != is_public
    assert [copy["file"] for copy in result.libraries(name)] == [path]


def needy(needed, requires=(), source=None):
    library = shared_object("x86_64", "libmine.so", needed=needed)
    source = opens("libmine.so") if source is None else source
    return Package(
        "mine", {"mine/__init__.py": source, "mine/libmine.so": library}, requires=list(requires)
    )


@pytest.mark.parametrize(
    ("tag", "needed", "missing"),
    [
        ("manylinux2014_x86_64", ["libc.so.6", "libz.so.1", "ld-linux-x86-64.so.2"], []),
        ("manylinux_2_28_x86_64", ["libm.so.6", "libxcb.so.1"], ["libxcb"]),
        ("manylinux1_x86_64", ["libexpat.so.1"], ["libexpat"]),
        ("musllinux_1_2_x86_64", ["libc.musl-x86_64.so.1", "libstdc++.so.6"], ["libstdc++"]),
    ],
)
def test_the_policy_follows_the_tag(lab, reported, tag, needed, missing):
    result = reported("scan", lab.wheel(needy(needed), f"py3-none-{tag}"))

    errors = result.findings("error", "missing-library")
    assert [finding["library"] for finding in errors] == missing


def test_how_sure_a_missing_library_is(lab, scan):
    def severities(*packages):
        findings = scan(*packages).findings(rule="missing-library")
        return [finding["severity"] for finding in findings]

    mine = needy(
        ["libbase.so"], ["middle>=1", "tool; extra == 'dev'", "colour; sys_platform == 'win32'"]
    )
    middle = Package("middle", {}, requires=["base"])
    base = Package("base", {"base/libbase.so": shared_object("x86_64", "libbase.so")})

    assert severities(mine) == severities(mine, middle) == ["note"]
    assert severities(mine, middle, base) == []
    assert severities(mine, middle, module("base", "")) == ["error"]
    assert severities(needy(["libbase.so"], source="")) == ["warning"]
    guarded = "try:\n " + opens("libmine.so").replace("\n", "\n ") + "\nexcept OSError:\n pass"
    assert severities(needy(["libbase.so"], source=guarded)) == ["warning"]


def test_a_missing_library_explains_a_failed_import(lab, check):
    package = lab.native("mine", "int x;", flags=[lab.compile("libgone.so.3", "int y;")])

    assert check(package).errors == ["missing-library"]


def test_the_flag_ends_an_executable_stack(lab, scan):
    finding = only(scan(lab.native("mine", "int x;", flags=["-Wl,-z,execstack"])), "unsafe-binary")
    fix = next(fix for fix in finding["fixes"] if fix["audience"] == "publisher")
    flag = shlex.split(code(fix))[0].removeprefix("LDFLAGS=")

    assert not scan(lab.native("mine", "int x;", flags=["-Wl,-z,execstack", flag]))["findings"]


@pytest.mark.parametrize(
    "folder", ["/home/builder/lib", "build", "$ORIGIN/../../../../../lib", "$ORIGIN:"]
)
def test_a_search_path_outside_the_installation(lab, scan, folder):
    assert only(scan(lab.native("mine", "int x;", flags=[f"-Wl,-rpath,{folder}"])), "unsafe-binary")


def test_a_name_from_a_wheel_stays_one_word_in_a_command(lab, scan):
    name = "mine/$(touch x); lib.so"
    package = Package("mine", {name: lab.compile("a.so", "int x;", "-Wl,-rpath,/opt:$ORIGIN")})

    finding = only(scan(package), "unsafe-binary")

    command = shlex.split(code(finding["fixes"][0]))
    assert command[-2:] == ["$ORIGIN", name]


def test_a_packed_file_is_not_corrupt(lab, scan):
    package = lab.native("mine", "int x;")
    package.files["mine/libmine.so"] = (
        package.files["mine/libmine.so"].read_bytes() + b"UPX!" + bytes(32)
    )
    result = scan(package)

    assert (result.status, only(result, "packed-binary")["severity"]) == (0, "warning")
    assert set(result["distributions"][0]["capabilities"].values()) == {"unknown"}
