"""Extensions that share a binding tool's registry, and disagree about its layout."""

import pytest

from tests.support.lab import module
from tests.support.results import loud
from tests.support.specimens import extension

OLD_KEY = "__pybind11_internals_v3__"
CRASH = "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)"


def sharer(lab, name, *, layout, key=OLD_KEY, gcc=40, then=""):
    """Make an extension that crashes if it finds a registry with another layout."""
    source = f"""
        extern void *PySys_GetObject(), *PySys_SetObject(), *PyLong_FromLong();
        extern long PyLong_AsLong();
        __asm__(".ident \\"GCC: (GNU) {gcc}.1.0\\"");
    """
    join = f"""
        void *registry = PySys_GetObject("{key}");
        if (!registry) PySys_SetObject("{key}", PyLong_FromLong({layout}));
        else if (PyLong_AsLong(registry) != {layout}) *(volatile int *)0 = 0;
    """
    return extension(lab, name, source, " ".join(join.split()), then=then)


def test_different_compilers_under_one_key(run, lab):
    old, new = sharer(lab, "old", layout=1), sharer(lab, "new", layout=2, gcc=50)
    [finding] = run("import new, old", old, new).findings("error")

    assert (finding["rule"], finding["evidence"]) == ("binding-registry", "proven")
    assert finding["distributions"] == ["old", "new"]
    assert "GCC 40" in finding["message"]
    assert "verified" not in [fix["status"] for fix in finding["fixes"]]


@pytest.mark.parametrize(
    "key",
    [
        "__pybind11_internals_v4_gcc_libstdcpp_cxxabi1011__",
        pytest.param("__nb_internals_%s_%s__", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_an_experiment_finds_what_the_files_do_not_show(check, lab, key):
    result = check(sharer(lab, "one", layout=1, key=key), sharer(lab, "two", layout=2, key=key))
    [finding] = result.findings("error")

    assert (finding["rule"], finding["evidence"]) == ("binding-registry", "proven")


def test_a_shared_registry_that_works_is_not_reported(check, scan, lab):
    packages = sharer(lab, "old", layout=1), sharer(lab, "new", layout=1, gcc=50)

    assert loud(check(*packages)) == loud(scan(*packages)) == []


def test_a_crash_that_stays_with_separate_registries_has_another_cause(check, lab):
    packages = sharer(lab, "old", layout=1), sharer(lab, "new", layout=1, gcc=50)

    assert check(*packages, probe=f"import old, new; {CRASH}").errors == ["unexplained-failure"]


@pytest.mark.parametrize("script", ["import careful", "import outer"])
def test_an_import_that_dies_has_not_leaked_its_flags(run, lab, script):
    source = f"""
        import os, sys
        flags = sys.getdlopenflags()
        sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
        {CRASH}
        sys.setdlopenflags(flags)
    """
    result = run(script, module("careful", source), module("outer", "import careful"))

    assert loud(result) == [("unexplained-failure", "error")]
