"""The conflicts in which no symbol is bound wrongly: each with its fixture and a harmless twin."""

import platform
import subprocess

import pytest

from tests.support.lab import Package, module
from tests.support.packages import FORKS, with_openmp, with_tls
from tests.support.replay import replay
from tests.support.results import loud
from tests.support.specimens import extension, refuse


def users_fixes(finding):
    assert {fix["audience"] for fix in finding["fixes"]} == {"user", "publisher"}
    return [fix["apply"] for fix in finding["fixes"] if fix["apply"]]


@pytest.mark.parametrize("sizes", [[9000], [1200, 1200]], ids=["alone", "together"])
def test_static_tls(lab, reported, scan, sizes):
    packages = [with_tls(lab, f"p{number}", size) for number, size in enumerate(sizes)]
    python = lab.environment(*packages) / "bin/python"
    [finding] = reported("check", "--python", python).findings("error")

    assert finding["rule"] == "static-tls"
    assert set(finding["distributions"]) == {package.name for package in packages}
    assert [replay(python, apply) for apply in users_fixes(finding)] == [0]
    assert scan(*packages).errors == ["static-tls"]


def test_dynamic_tls_is_harmless(lab, check, scan):
    packages = with_tls(lab, "large", 9000, "global-dynamic"), with_tls(lab, "small", 64)

    assert loud(check(*packages)) == loud(scan(*packages)) == []


def test_a_fork_after_another_package_has_used_openmp(lab, check):
    result = check(
        with_openmp(lab, "starter", "lib.work()"), with_openmp(lab, "worker"), probe=FORKS
    )

    [finding] = result.findings("error")
    assert finding["rule"] == "threading-runtime"
    assert set(finding["distributions"]) == {"starter", "worker"}
    assert len(users_fixes(finding)) == 3


def test_a_fork_before_any_use_of_openmp_is_harmless(lab, check):
    assert loud(check(with_openmp(lab, "starter"), with_openmp(lab, "worker"), probe=FORKS)) == []


def with_llvm_runtime(lab, name, file):
    """Make a package whose runtime, like LLVM's, aborts if another copy has started."""
    runtime = lab.compile(
        file,
        r"""
        #include <stdio.h>
        #include <stdlib.h>
        void __kmpc_fork_call(void) {}
        __attribute__((constructor)) static void start(void) {
            if (getenv("__KMP_REGISTERED_LIB")) {
                fputs("OMP: Error #15: Initializing libomp.so, but found it already\n", stderr);
                abort();
            }
            setenv("__KMP_REGISTERED_LIB", "1", 1);
        }
    """,
    )
    return lab.native(name, "int x;", runtime)


def test_two_copies_of_llvms_runtime(lab, check, scan):
    one = with_llvm_runtime(lab, "one", "libomp-00000001.so")
    rival = with_llvm_runtime(lab, "two", "libomp-00000002.so")
    sharer = with_llvm_runtime(lab, "two", "libomp-00000001.so")

    assert check(one, rival).errors == ["threading-runtime"]
    assert loud(scan(one, rival)) == [("threading-runtime", "warning")]
    assert loud(check(one, sharer)) == loud(scan(one, sharer)) == []


def binder(lab, name, version=4, type_name="5Shape"):
    """Make an extension that registers a type under a registry's key, as pybind11 does."""
    source = "extern void *PySys_GetObject(), *PyDict_New(), *PySys_SetObject();"
    source += f'const char *names[] = {{"first", "{type_name}"}};'
    key = f'"__pybind11_internals_v{version}_gcc_libstdcpp__"'
    failure = refuse(r'"generic_type: type \"Shape\" is already registered!"')
    register = f"if (PySys_GetObject({key})) {{ {failure} }} PySys_SetObject({key}, PyDict_New());"
    return extension(lab, name, source, register)


def test_one_type_bound_twice(lab, check):
    result = check(binder(lab, "one"), binder(lab, "other", version=5), binder(lab, "two"))
    [finding] = result.findings("error")

    assert (finding["rule"], finding["distributions"]) == ("binding-registry", ["one", "two"])
    assert "Shape" in finding["message"]
    assert users_fixes(finding) == []


@pytest.mark.parametrize(
    ("version", "name", "errors"),
    [(4, "5Shape", ["binding-registry"]), (4, "6Circle", []), (5, "5Shape", [])],
)
def test_a_bare_check_reaches_a_type_in_a_subpackage(lab, reported, version, name, errors):
    large = lab.native("large", "int x;")
    inner = binder(lab, "large", version, name).files["large/core.so"]
    large.files["large/solver/__init__.py"] = "from ._impl import core"
    large.files |= {"large/solver/_impl/__init__.py": "", "large/solver/_impl/core.so": inner}

    result = reported("check", lab.environment(large, binder(lab, "small")))

    assert result.errors == errors
    assert ("large.solver" in result.outcomes) == bool(errors)


def test_separate_registries_are_harmless(lab, check):
    assert loud(check(binder(lab, "one", 4), binder(lab, "two", 5))) == []


def numpy_like(lab, version):
    core = lab.compile("core.so", "int x;")
    files = {"numpy/__init__.py": "", "numpy/_core/_multiarray_umath.so": core}
    return Package("numpy", files, version)


def numpy_user(lab, path, on_import="", oldest="1.20"):
    texts = f"""const char *texts[] = {{
        "{path}._multiarray_umath", "module compiled against ABI version 0x%x",
        "module was compiled against NumPy C-API version 0x%x (NumPy {oldest}) but the running",
    }};"""
    return extension(lab, "frames", texts, on_import)


@pytest.mark.parametrize(
    ("path", "oldest", "installed", "pin"),
    [("numpy.core", "1.20", "2.1.0", "numpy<2"), ("numpy._core", "2.3", "1.26.4", "numpy>=2.3")],
)
def test_an_extension_for_another_numpy(lab, check, scan, path, oldest, installed, pin):
    user = numpy_user(lab, path, refuse('"numpy.core.multiarray failed to import"'), oldest)
    packages = numpy_like(lab, installed), user

    for result in (check(*packages), scan(*packages)):
        [finding] = result.findings("error")
        assert (finding["rule"], finding["distributions"]) == ("numpy-abi", ["numpy", "frames"])
        assert any(f"echo '{pin}' >> constraints.txt" in fix["text"] for fix in finding["fixes"])
        assert [apply["requirements"] for apply in users_fixes(finding)] == [[pin]]


@pytest.mark.parametrize(
    ("path", "installed"),
    # The last is as in Rust's bindings, which choose between two names at run time.
    [("numpy.core", "1.26.4"), ("numpy._core", "2.1.0"), ("numpy.corenumpy._core{}", "2.1.0")],
)
def test_an_extension_for_this_numpy(lab, check, scan, path, installed):
    packages = numpy_like(lab, installed), numpy_user(lab, path)

    assert loud(check(*packages)) == loud(scan(*packages)) == []


def with_geos(lab, name, version, then="", requires=()):
    source = f'const char *GEOSversion(void) {{ return "{version}-CAPI-1.0.0"; }}'
    source += "void GEOS_init_r(void) {}"
    fake_hash = name.encode().hex()[:8].ljust(8, "0")
    library = lab.compile(f"libgeos_c-{fake_hash}.so.1", source, "-O2")
    package = lab.native(name, "int x;", library, then=then)
    package.requires = list(requires)
    return package


@pytest.mark.parametrize(
    "then",
    ["import shapes; raise ImportError('GEOS version mismatch')", "import shapes; os.abort()"],
)
def test_packages_that_exchange_objects_of_different_versions(lab, check, scan, then):
    packages = (
        with_geos(lab, "shapes", "3.11.2"),
        with_geos(lab, "maps", "3.13.0", then, ["shapes"]),
    )

    [finding] = check(*packages).findings("error")
    assert (finding["rule"], finding["library"]) == ("version-mismatch", "geos")
    assert {copy["version"] for copy in finding["copies"]} == {"3.11.2", "3.13.0"}
    assert users_fixes(finding) == []


def test_different_versions_in_strangers_are_harmless(lab, check):
    packages = with_geos(lab, "shapes", "3.11.2"), with_geos(lab, "maps", "3.13.0")

    assert loud(check(*packages)) == []


SUBNORMAL = "import sys; assert sys.float_info.min / 4 != 0"


def with_fast_math(lab):
    """Make a package with the constructor that -ffast-math adds."""
    start = subprocess.check_output(["cc", "-print-file-name=crtfastmath.o"], text=True).strip()
    return lab.native("fast", "int x;", flags=[start])


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "aarch64"), reason="needs x86_64 or aarch64"
)
def test_fast_math(lab, reported, scan):
    fast = with_fast_math(lab)
    plain = lab.native("plain", "int x;")
    python = lab.environment(fast, plain) / "bin/python"
    probe = ["--probe", lab.file("mine.py", SUBNORMAL), "--python", python]

    [finding] = reported("check", "fast", "plain", *probe).findings("error")
    assert (finding["rule"], finding["distributions"]) == ("process-state", ["fast"])
    [apply] = users_fixes(finding)
    assert replay(python, {**apply, "prelude": apply["prelude"] + SUBNORMAL}) == 0
    assert loud(reported("check", "plain", *probe)) == []
    assert loud(scan(fast, plain)) == [("process-state", "warning")]
    assert loud(reported("check", "--python", python)) == [("process-state", "warning")]


def test_a_script_that_fails_without_the_imports_too(lab, check):
    flags = module("lazy", "import os, sys; sys.setdlopenflags(os.RTLD_LAZY)")

    result = check(with_fast_math(lab), flags, probe="assert 1 == 2")
    assert result.errors == ["unexplained-failure"]
    assert len(result["runs"]) == 4


def sets_data_folder(variable):
    return module("setter", f"import os\nos.environ[{variable!r}] = __path__[0]")


def reads_data_folder(lab):
    source = '#include <stdlib.h>\nint has_own_data(void) { return !getenv("GEO_DATA"); }'
    return lab.native("reader", source, then="assert lib.has_own_data()")


def test_a_variable_that_another_package_reads(lab, reported):
    python = lab.environment(sets_data_folder("GEO_DATA"), reads_data_folder(lab)) / "bin/python"
    [finding] = reported("check", "setter", "reader", "--python", python).findings("error")

    assert (finding["rule"], finding["distributions"]) == ("process-state", ["setter", "reader"])
    assert finding["location"] == {"file": "setter/__init__.py", "line": 2}
    assert [replay(python, apply) for apply in users_fixes(finding)] == [0, 0]


def test_a_variable_that_nobody_else_knows_is_harmless(lab, check):
    assert check(sets_data_folder("OTHER_DATA"), reads_data_folder(lab))["findings"] == []


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [("", [("process-state", "error")]), ("sys.setdlopenflags(flags)", [])],
    ids=["left", "restored"],
)
def test_dlopen_flags_that_are_left_behind(lab, check, last_line, expected):
    source = "import os, sys\nflags = sys.getdlopenflags()\nsys.setdlopenflags(os.RTLD_LAZY)\n"
    picky = module("picky", "import os, sys; assert sys.getdlopenflags() & os.RTLD_NOW")
    result = check(module("sloppy", source + last_line), picky)

    assert loud(result) == expected


def test_a_decoder_that_the_users_code_asks_for(lab, check):
    text = "decode: not compiled with nvJPEG support"
    package = lab.native("vision", f'const char *text = "{text}";')

    assert loud(check(package)) == []
    assert check(package, options=["--require=nvjpeg"]).errors == ["missing-capability"]
    asked = check(package, probe=f"raise RuntimeError({text!r})", options=["--require=nvjpeg"])
    assert asked.errors == ["missing-capability"]


def test_a_symbol_that_a_dependency_no_longer_has(lab, check):
    base = lab.native("base", "int base_new(void) { return 1; }")
    source = "int base_old(void); int f(void) { return base_old(); }"
    plugin = lab.native(
        "plugin", source, flags=[base.files["base/libbase.so"], "-Wl,-rpath,$ORIGIN/../base"]
    )
    plugin.requires = ["base"]

    [finding] = check(base, plugin).findings("error")
    assert (finding["rule"], finding["distributions"]) == ("version-mismatch", ["base", "plugin"])
    assert finding["symbols"] == ["base_old"]
