"""``check`` and ``run`` put a failure down to a missing library only if something ties the two."""

import re
import textwrap

import pytest

from tests.support.lab import Package, module, opens
from tests.support.results import loud
from wheelguard.system.linux_system import LinuxSystem
from wheelguard.system.package_names import can_supply
from wheelguard.system.wanted_library import WantedLibrary

DOUBT = "the likely cause, but not a certain one"
FURTHER = [pytest.mark.slow, pytest.mark.exhaustive]
#: Debian has a package for this library, and hardly any host has that installed.
SUPPLIED = WantedLibrary("libcdaudio.so.1")
OPTIONAL = """\
import ctypes
try:
    _lib = ctypes.CDLL("libabsent.so.1")
except OSError:
    _lib = None
"""
LOOKUP = """\
from ctypes.util import find_library
def start():
    if find_library("absent") is None:
        raise OSError("Absent library not found")
"""
NATIVE = """
    #include <dlfcn.h>
    #include <stdlib.h>
    void *look(const char *name) { return dlopen(name, RTLD_NOW); }
    void start(const char *name) { if (!dlopen(name, RTLD_NOW)) abort(); }
    void crash(void) { *(volatile int *)0 = 1; }
"""


@pytest.fixture(params=["check", "run"])
def explain(request, check, run):
    """Import the first of some packages and run a probe, under each command."""

    def explained(*packages, probe=""):
        script = f"import {packages[0].name}\n{textwrap.dedent(probe)}"
        if request.param == "run":
            return run(script, *packages)
        return check(*packages, probe=script if probe else None)

    return explained


def needing(lab, name, *libraries, source="int nothing;"):
    """A library that is linked with others, which the system lacks."""
    return lab.compile(name, source, *(lab.compile(other, "int absent;") for other in libraries))


def the_error(result, *missing, dist="p"):
    """Check that the one error is about just these libraries, and return its message."""
    [error] = result.findings("error")
    assert (error["rule"], error["distributions"][0]) == ("missing-library", dist)
    assert error["fixes"][0]["kind"] == "system-package"
    advice = error["fixes"][0]["text"].splitlines()[0]
    assert set(re.findall(r"lib\w+\.so[.\d]*", advice)) == set(missing)
    return error["message"]


def test_all_libraries_of_a_file_are_named_with_no_experiment(lab, explain):
    own = needing(lab, "libp.so", "liba.so.1", "libb.so.2")
    result = explain(Package("p", {"p/__init__.py": opens("libp.so"), "p/libp.so": own}))

    assert DOUBT not in the_error(result, "liba.so.1", "libb.so.2")
    assert (len(result["runs"]), result["experiments"]) == (1, [])


def test_what_the_import_would_lack_next_is_named_too(lab, check):
    init = opens("libp.so", then="ctypes.CDLL('libnext.so.1')")
    own = needing(lab, "libp.so", "liba.so.1")
    result = check(Package("p", {"p/__init__.py": init, "p/libp.so": own}))
    the_error(result, "liba.so.1", "libnext.so.1")


def test_a_system_library_lacks_one_of_its_own(lab, explain, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(needing(lab, "libhere.so.1", "liba.so.1").parent))
    result = explain(module("p", "import ctypes\nctypes.CDLL('libhere.so.1')"))
    assert "libhere.so.1 needs liba.so.1" in the_error(result, "liba.so.1")


def test_find_library_finds_nothing(explain):
    result = explain(module("p", f"{LOOKUP}start()"))

    assert DOUBT not in the_error(result, "libabsent.so")
    assert result.findings("error")[0]["location"] == {"file": "p/__init__.py", "line": 3}


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=FURTHER)])
def test_find_library_in_a_worker(explain, method):
    probe = f"""
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                pool.apply(p.start)
    """
    the_error(explain(module("p", LOOKUP), probe=probe), "libabsent.so")


def test_a_load_in_a_worker_that_is_not_traced(check):
    source = "import ctypes\ndef start(): ctypes.CDLL('libabsent.so.1')"
    probe = """
        import multiprocessing, p
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(p.start)
    """
    the_error(check(module("p", source), probe=probe), "libabsent.so.1")


def test_any_one_of_several_names_is_enough(explain):
    source = """
        import ctypes
        def load():
            for name in ("absent.dll", "libabsent.so", "libabsent.so.3", "libother.so.1"):
                try:
                    return ctypes.CDLL(name)
                except OSError:
                    pass
            raise ImportError("failed to find libabsent")
        lib = load()
    """
    message = the_error(explain(module("p", source)), "libabsent.so.3")
    assert "any one of them is enough" in message


@pytest.mark.parametrize(
    ("use", "probe"),
    [
        ("def use():\n if _lib is None: raise RuntimeError('no')", "p.use()"),
        pytest.param("def use(): _lib.decode()", "p.use()", marks=FURTHER),
        pytest.param("def use(): ctypes.CDLL(_lib).decode_it()", "p.use()", marks=FURTHER),
        pytest.param("HAS_LIB = _lib is not None", "assert p.HAS_LIB", marks=FURTHER),
    ],
)
def test_a_hidden_error_that_fails_later_is_only_likely(explain, use, probe):
    result = explain(module("p", OPTIONAL + use), probe=probe)
    assert DOUBT in the_error(result, "libabsent.so.1")


@pytest.mark.parametrize(
    ("rest", "probe"),
    [
        ("def use():\n if _lib is None: pass\n raise RuntimeError('bad header')", "p.use()"),
        pytest.param("raise RuntimeError('the settings are missing')", "", marks=FURTHER),
        pytest.param("", "raise RuntimeError('libabsent is not available')", marks=FURTHER),
        pytest.param("def use(data): data.read()", "p.use(None)", marks=FURTHER),
        pytest.param("    int('the fallback has a bug')", "", marks=FURTHER),
    ],
)
def test_a_harmless_search_is_not_blamed(explain, rest, probe):
    result = explain(module("p", OPTIONAL + rest), probe=probe)

    assert result.errors == ["unexplained-failure"]
    assert result.findings(rule="missing-library") == []


@pytest.mark.parametrize("is_plugin", [True, pytest.param(False, marks=FURTHER)])
def test_native_code_opens_a_library_and_aborts(lab, explain, is_plugin):
    package = lab.native("p", NATIVE, flags=["-ldl"])
    name = "b'liba.so.1'"
    if is_plugin:
        package.files["p/libplugin.so"] = needing(lab, "libplugin.so", "liba.so.1")
        name = "p.__path__[0].encode() + b'/libplugin.so'"
    result = explain(package, probe=f"p.lib.start({name})")
    assert DOUBT in the_error(result, "liba.so.1")


def test_a_harmless_search_of_native_code_is_not_blamed_for_a_crash(lab, explain):
    package = lab.native("p", NATIVE, flags=["-ldl"], then="lib.look(b'libgpu.so.1')")
    assert explain(package, probe="p.lib.crash()").errors == ["unexplained-failure"]


def with_variants(lab, second):
    init = """
        import ctypes, os
        def load():
            errors = []
            for version in (3, 2, 1):
                try:
                    return ctypes.CDLL(f"{os.path.dirname(__file__)}/libcore{version}.so")
                except OSError as error:
                    errors.append(error)
            raise RuntimeError(f"could not load the core: {errors[0]}")
        lib = load()
    """
    files = {
        "p/__init__.py": init,
        "p/libcore3.so": needing(lab, "libcore3.so", "libcodec.so.3"),
        "p/libcore2.so": second,
        "p/libcore1.so": needing(lab, "libcore1.so", "libcodec.so.1"),
    }
    return Package("p", files)


def test_one_variant_is_enough(lab, explain):
    package = with_variants(lab, needing(lab, "libcore2.so", "libcodec.so.2"))
    assert "any one of them is enough" in the_error(explain(package), "libcodec.so.3")


@pytest.mark.skipif(not can_supply(SUPPLIED, LinuxSystem.of_host().release), reason="needs Debian")
def test_the_variant_that_the_system_can_supply_is_chosen(lab, check):
    package = with_variants(lab, needing(lab, "libcore2.so", SUPPLIED.name))
    the_error(check(package), SUPPLIED.name)


def test_a_variant_that_finds_its_libraries_has_the_cause(lab, explain):
    second = lab.compile("libcore2.so", "extern int nowhere; int use(void) { return nowhere; }")
    [error] = explain(with_variants(lab, second)).findings("error")

    assert "p/libcore2.so finds its libraries, but needs nowhere" in error["message"]
    assert "system-package" not in [fix["kind"] for fix in error["fixes"]]


def test_the_other_variants_do_not_matter_once_one_has_loaded(lab, explain):
    package = with_variants(lab, lab.compile("libcore2.so", "int core;"))
    package.files["p/__init__.py"] += "    raise RuntimeError('the back end is unavailable')"
    assert loud(explain(package)) == [("unexplained-failure", "error")]


def test_targets_that_lack_a_library_run_in_no_order(check):
    first = module("first", "import ctypes\nctypes.CDLL('liba.so.1')")
    second = module("second", "import ctypes\nctypes.CDLL('libb.so.1')")
    result = check(first, second)

    assert result.errors == ["missing-library", "missing-library"]
    assert (result.outcomes, result["experiments"]) == ({"first": "error", "second": "error"}, [])


def test_a_target_that_another_may_help_runs_after_it(lab, check):
    outside = lab.compile("liba.so.1", "int a;")
    helper = module("helper", f"import ctypes\nctypes.CDLL({str(outside)!r})")
    result = check(helper, module("p", "import ctypes\nctypes.CDLL('liba.so.1')"))
    assert (result.outcomes["p"], result.outcomes["helper p"]) == ("error", "ok")


def test_a_probe_that_lacks_a_library_is_told_once(lab, cli):
    environment = lab.environment(module("p", LOOKUP), lab.native("q", "int q;"))
    probe = lab.file("mine.py", "import p\np.start()")
    out = cli("check", "p", "q", "--python", environment, "--probe", probe).out
    assert (out.count("mine.py: OSError"), out.count("error[")) == (1, 1)


def test_a_message_at_exit_names_the_library(explain):
    source = f"{OPTIONAL}import sys\nif not _lib:\n    sys.exit('please install libabsent')"
    the_error(explain(module("p", source)), "libabsent.so.1")


def test_a_failed_plugin_does_not_displace_a_clash(lab, check):
    def copy(source):
        return lab.compile("libshared.so.1", source)

    first = lab.native("first", "int first;", copy("int old;"))
    second = lab.native("second", "extern int new; int use(void) { return new; }", copy("int new;"))
    second.files["second/libplugin.so"] = needing(lab, "libplugin.so", "liba.so.1")
    trying = "import contextlib, ctypes\nwith contextlib.suppress(OSError):\n"
    trying += "    ctypes.CDLL(__path__[0] + '/libplugin.so')\n"
    second.files["second/__init__.py"] = trying + second.files["second/__init__.py"]
    assert check(first, second).errors == ["soname-clash"]


def test_the_missing_library_remains_when_another_suspect_is_cleared(lab, check):
    first = lab.native("first", "int first;", lab.compile("libshared.so.1", "int a;"))
    package = lab.native("p", NATIVE, lab.compile("libshared.so.1", "int a, b;"), flags=["-ldl"])
    result = check(first, package, probe="import p\np.lib.start(b'liba.so.1')")
    the_error(result, "liba.so.1")
