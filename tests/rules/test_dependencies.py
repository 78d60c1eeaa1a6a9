"""A package does not fit the release or the build of its dependency."""

import dataclasses
import textwrap

import pytest

from tests.support.lab import EXTENSION, Package, module, needs_cxx, opens
from tests.support.results import loud

FURTHER = [pytest.mark.slow, pytest.mark.exhaustive]
LOADS_CORE = opens("libcore_cpu.so")
HIDING = """\
import ctypes, os, base
try:
    lib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libuser.so"))
except OSError:
    lib = None
def work():
    return lib.use()
"""
GREW = "base.Thing size changed, may indicate binary incompatibility. Expected 8, got 16"
#: An extension that warns or raises while it starts, as a binding tool's code does.
COMPLAINING = """
extern void *PyModule_Create2(void *, int), *PyExc_RuntimeWarning, *PyExc_ImportError;
extern int PyErr_WarnEx(void *, const char *, long);
extern void PyErr_SetString(void *, const char *);
static void *definition[13] = {(void *)1000, 0, 0, 0, 0, "_ext", 0, (void *)-1};
void *PyInit__ext(void) { %s return PyModule_Create2(definition, 3); }
void crash(void) { *(volatile int *)0 = 1; }
"""


@pytest.fixture(params=["check", "run"])
def observe(request, check, run):
    """Import the first of some packages and run a probe, under each command."""

    def observed(first, *others, probe=""):
        script = f"import {first.name}\n{textwrap.dedent(probe)}"
        if request.param == "run":
            return run(script, first, *others)
        return check(first, *others, probe=script if probe else None)

    return observed


@pytest.fixture(params=["environment", "wheels"])
def read(request, lab, reported, scan):
    """Scan the first of some packages, installed or as wheel files."""

    def scanned(first, *others):
        if request.param == "wheels":
            return scan(first, *others)
        return reported("scan", first.name, "--python", lab.environment(first, *others))

    return scanned


def base(lab, source="int core_old(void) { return 1; }", version="2.0", compiler="cc"):
    library = lab.compile("libcore_cpu.so", source, compiler=compiler)
    files = {"base/__init__.py": LOADS_CORE, "base/libcore_cpu.so": library}
    return Package("base", files, version)


def user(lab, source, *also, init=None, requires="base", compiler="cc"):
    """A package that relies on `base` to have loaded its library, and has no search path."""
    linked = [lab.compile(name, "int nothing;") for name in ("libcore_cpu.so", *also)]
    library = lab.compile("libuser.so", source, *linked, compiler=compiler)
    init = init or f"import base\n{opens('libuser.so')}"
    files = {"user/__init__.py": init, "user/libuser.so": library}
    return Package("user", files, requires=[requires])


def calling(name):
    return f"int {name}(void); int use(void) {{ return {name}(); }}"


def complaining(lab, text, *, is_raised=False, init="import base\nfrom . import _ext"):
    if is_raised:
        code = f'PyErr_SetString(PyExc_ImportError, "{text}"); return 0;'
    else:
        code = f'if (PyErr_WarnEx(PyExc_RuntimeWarning, "{text}", 0)) return 0;'
    files = {"user/__init__.py": init, "user/_ext.so": lab.compile("_ext.so", COMPLAINING % code)}
    return Package("user", files, requires=["base"])


def mismatch(result, severity="error"):
    [finding] = result.findings(rule="version-mismatch")
    assert (finding["severity"], finding["distributions"][:2]) == (severity, ["base", "user"])
    assert result.errors == (["version-mismatch"] if severity == "error" else [])
    return finding


def advice(finding):
    for_users = [fix for fix in finding["fixes"] if fix["audience"] == "user"]
    return for_users[0]["text"].splitlines()[0]


def test_the_files_show_a_symbol_that_the_dependency_lacks(lab, read):
    finding = mismatch(read(user(lab, calling("core_new")), base(lab)))
    assert "needs core_new, which is missing from the libraries of base 2.0" in finding["message"]
    assert advice(finding).startswith("pin base or user")


def test_a_dependency_that_fits_is_not_mentioned(lab, read):
    assert not read(user(lab, calling("core_old")), base(lab)).findings(rule="version-mismatch")


def test_a_symbol_of_a_plugins_host_is_not_put_down_to_the_dependency(lab, read):
    assert not read(user(lab, calling("host_api")), base(lab)).findings(rule="version-mismatch")


@needs_cxx
def test_a_function_with_other_parameters_is_shown(lab, scan):
    newer = base(lab, "namespace core { int parse(int, bool) { return 1; } }", compiler="c++")
    source = "namespace core { int parse(int); } int use() { return core::parse(1); }"
    finding = mismatch(scan(user(lab, source, compiler="c++"), newer))
    assert "core::parse(int, bool) in place of core::parse(int)" in finding["message"]


def test_the_release_is_right_and_the_build_is_not(lab, read):
    for_gpus = user(lab, calling("core_old"), "libcore_gpu.so", init=HIDING, requires="base==2.0")
    finding = mismatch(read(for_gpus, base(lab, version="2.0+cpu")))
    assert "another build of base 2.0+cpu" in finding["message"]
    assert [fix["kind"] for fix in finding["fixes"]] == ["reinstall"]


def test_a_library_of_no_dependencys_family_is_still_the_systems(lab, check):
    result = check(user(lab, calling("core_old"), "libabsent.so.1"), base(lab))
    assert result.errors == ["missing-library"]


@pytest.mark.parametrize("lacking", ["symbol", pytest.param("library", marks=FURTHER)])
def test_the_package_hides_the_loaders_error_and_fails_later(lab, observe, lacking):
    if lacking == "symbol":
        hiding = user(lab, calling("core_new"), init=HIDING)
    else:
        hiding = user(lab, calling("core_old"), "libcore_gpu.so", init=HIDING)
    finding = mismatch(observe(hiding, base(lab), probe="user.work()"))
    assert "user/libuser.so needs" in finding["message"]


def test_an_import_that_passes_without_any_native_code_is_a_warning(lab, check):
    mismatch(check(user(lab, calling("core_new"), init=HIDING), base(lab)), "warning")


def test_the_declared_bound_is_the_advice(lab, check):
    finding = mismatch(check(user(lab, calling("core_new"), requires="base>=3,<4"), base(lab)))
    assert advice(finding) == "pin base<4,>=3:"
    assert "echo 'base<4,>=3' >> constraints.txt" in finding["fixes"][0]["text"]


def requiring(*lines, source="import base"):
    return dataclasses.replace(module("user", source), requires=list(lines))


def test_scan_warns_of_an_unmet_requirement(lab, read):
    finding = mismatch(read(requiring("base<2"), base(lab)), "warning")
    assert "user 1.0 requires base<2, but gets base 2.0" in finding["message"]


def test_an_unmet_requirement_is_an_error_only_if_it_explains_the_failure(lab, observe):
    mismatch(observe(requiring("base<2"), base(lab)), "warning")
    refusing = requiring("base<2", source="import base\nraise RuntimeError('no')")
    assert advice(mismatch(observe(refusing, base(lab)))) == "pin base<2:"
    result = observe(requiring("base<2"), base(lab), probe="1 / 0")
    assert result.errors == ["unexplained-failure"]


def test_requirements_that_do_not_apply_are_quiet(lab, reported):
    lines = [
        "base<2; python_version < '3'",
        "base<2; sys_platform == 'win32'",
        "base<2; extra == 'old'",
        "base>=1; python_version >= '3'",
        "absent>=1",
        "pure<1",
        "base<<2",
    ]
    packages = [requiring(*lines), base(lab), module("pure", "")]
    result = reported("scan", "user", "--python", lab.environment(*packages))
    assert not result.findings(rule="version-mismatch")

    asking = dataclasses.replace(module("app", ""), requires=["user[old]"])
    mismatch(reported("scan", "user", "--python", lab.environment(*packages, asking)), "warning")


def test_a_warning_that_the_package_filters_is_heard(lab, observe):
    init = """
        import base, warnings
        warnings.simplefilter("ignore")
        before = list(warnings.filters)
        from . import _ext
        assert warnings.filters == before
    """
    finding = mismatch(observe(complaining(lab, GREW, init=init), base(lab)), "warning")
    assert GREW in finding["message"]


def test_a_crash_is_put_down_to_the_warning(lab, observe):
    probe = "import ctypes\nctypes.CDLL(user._ext.__file__).crash()"
    mismatch(observe(complaining(lab, GREW), base(lab), probe=probe))


def test_numpys_harmless_warning_is_quiet(lab, check):
    text = GREW.replace("base.Thing", "numpy.ufunc")
    result = check(complaining(lab, text), base(lab), module("numpy", ""))
    assert not result.findings(rule="version-mismatch")


@pytest.mark.parametrize(
    "text",
    [
        "base.api does not export expected C function work",
        pytest.param("C function base.api.work has wrong signature (expected a)", marks=FURTHER),
        pytest.param("base.Thing has the wrong size, try recompiling", marks=FURTHER),
        pytest.param("the base.sip module implements API v11.0 but", marks=FURTHER),
    ],
)
def test_an_error_of_a_binding_tool(lab, check, text):
    assert text in mismatch(check(complaining(lab, text, is_raised=True), base(lab)))["message"]

    init = "try:\n    from . import _ext\nexcept ImportError:\n    pass"
    mismatch(check(complaining(lab, text, is_raised=True, init=init), base(lab)), "warning")


def test_the_file_that_refused_numpy_is_blamed_and_not_one_that_it_imported(lab, check):
    def extension(name):
        return lab.compile(f"{name}.so", EXTENSION.replace("NAME", name))

    code = """
        extern void *PyImport_ImportModule(const char *);
        PyImport_ImportModule("other._fine");
        PyErr_SetString(PyExc_ImportError, "numpy.dtype size changed"); return 0;
    """
    refusing = lab.compile("_ext.so", COMPLAINING % code)
    packages = [
        module("app", "import user._ext"),
        Package("user", {"user/_ext.so": refusing}),
        Package("other", {"other/_fine.so": extension("_fine")}),
        Package("numpy", {"numpy/_core/_multiarray_umath.so": extension("x")}, "2.0"),
    ]
    environment = lab.environment(*packages)
    result = check(packages[0], options=["--python", environment])

    [finding] = result.findings(rule="numpy-abi")
    assert finding["distributions"] == ["numpy", "user", "app"]
    assert advice(finding) == "pin numpy<2:"


@pytest.mark.parametrize(("core", "errors"), [("core", ["numpy-abi"]), ("_core", [])])
def test_scan_knows_a_cython_module_that_only_checks_numpys_types(lab, scan, core, errors):
    texts = [
        f"numpy.{core}.multiarray failed to import",
        "flatiter",
        "%s size changed, may indicate",
    ]
    source = "".join(f'const char *text{n} = "{text}";' for n, text in enumerate(texts))
    source += "extern int PyErr_WarnEx(); void *warn = PyErr_WarnEx;"
    extension = lab.compile("user.so", source + EXTENSION.replace("NAME", "user"))
    api = {"numpy/_core/_multiarray_umath.so": lab.compile("x.so", "int nothing;")}
    result = scan(Package("user", {"user.so": extension}), Package("numpy", api, "2.0"))
    assert result.errors == errors


@pytest.mark.parametrize(
    "line",
    [
        "base.gone",
        pytest.param("from base import gone", marks=FURTHER),
        pytest.param("import base.gone", marks=FURTHER),
        pytest.param("base.Thing.gone", marks=FURTHER),
        pytest.param("base.Thing().gone", marks=FURTHER),
        pytest.param("base.made.gone", marks=FURTHER),
    ],
)
def test_a_name_that_the_dependency_does_not_have(lab, observe, line):
    dependency = base(lab)
    dependency.files["base/__init__.py"] += textwrap.dedent("""
        class Thing: pass
        def work(): pass
        made = type(os)("lib")
        made.work = work
    """)
    finding = mismatch(observe(requiring("base", source=f"import base\n{line}"), dependency))
    assert "gone, which base 2.0 does not have" in finding["message"]


@pytest.mark.parametrize(
    "probe",
    [
        "import base\nbase.gone",
        pytest.param("user.get('gone')", marks=FURTHER),
        pytest.param("import base\nuser.use(base.Thing())", marks=FURTHER),
    ],
)
def test_the_users_own_mistake_is_no_mismatch(lab, check, probe):
    dependency = base(lab)
    dependency.files["base/__init__.py"] += "class Thing: pass"
    source = "import base\ndef get(name): getattr(base, name)\ndef use(value): value.gone"
    result = check(requiring("base", source=source), dependency, probe=f"import user\n{probe}")
    assert ("unexplained-failure", "error") in loud(result)
    assert not result.findings(rule="version-mismatch")


@pytest.mark.parametrize(
    ("source", "rule"),
    [
        ("try:\n    from absent import fast\nexcept ImportError: pass", "unexplained-failure"),
        pytest.param("if 0:\n    def fast(): pass", "unexplained-failure", marks=FURTHER),
        pytest.param("if 1:\n    fast = 1\ndel fast", "version-mismatch", marks=FURTHER),
        pytest.param(
            "import typing\nif typing.TYPE_CHECKING: fast = 1", "version-mismatch", marks=FURTHER
        ),
    ],
)
def test_a_name_that_is_only_switched_off_is_no_mismatch(lab, check, source, rule):
    dependency = base(lab)
    dependency.files["base/__init__.py"] += f"\n{source}"
    assert check(requiring("base", source="from base import fast"), dependency).errors == [rule]


def test_a_package_that_fails_alone_may_not_fit_its_dependency(lab, check):
    result = check(requiring("base", source="import base\nraise TypeError('no')"), base(lab))
    [error] = result.findings("error")
    assert "no conflict" not in error["message"]
    assert "may not fit" in error["message"]


@pytest.mark.parametrize(
    ("script", "lacking"),
    [
        ("V1 { core_other; }; V2 { core_old; };", "V1 of core_old"),
        pytest.param("V2 { core_old; };", "V1", marks=FURTHER),
        pytest.param("V1 { core_old; }; V2 { core_other; };", None, marks=FURTHER),
    ],
)
def test_a_symbol_version_that_the_dependency_lacks(lab, scan, script, lacking):
    def core(versions):
        source = "int core_old(void) { return 1; } int core_other;"
        flag = f"-Wl,--version-script={lab.file('versions', versions)}"
        return lab.compile("libcore_cpu.so", source, flag)

    built, installed = user(lab, "int nothing;"), base(lab)
    old = core("V1 { core_old; };")
    built.files["user/libuser.so"] = lab.compile("libuser.so", calling("core_old"), old)
    installed.files["base/libcore_cpu.so"] = core(script)
    result = scan(built, installed)

    if lacking:
        assert f"needs the version {lacking}, which" in mismatch(result)["message"]
    else:
        assert not result.findings(rule="version-mismatch")
