"""A fix neither moves a conflict to another package, nor breaks what loaded before."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import EXTENSION, Package, opens, site_packages
from tests.support.sampling import EXHAUSTIVE
from tests.support.specimens import gauge, soname_pair, split_pair
from wheelguard.actions.imports import ImportFirst
from wheelguard.guard import record
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard

NEEDS_OLD = "long old_add(long, long); long twice(long a) { return old_add(a, a); }"


def words(result):
    return " ".join((result.out + result.err).split())


def orders_advised(result):
    [error] = result.findings("error")
    return [fix for fix in error["fixes"] if fix["kind"] == "reorder"]


def extension(lab, name, source):
    return lab.compile(f"{name}.abi3.so", source + EXTENSION.replace("NAME", name))


def with_files(package, files):
    return dataclasses.replace(package, files={**package.files, **files})


def passes(environment, source):
    return not subprocess.run([environment / "bin/python", "-c", source], check=False).returncode


@pytest.fixture
def fix(lab, cli, monkeypatch):
    """Fix the first two of some packages, install the wheels, and give the environment too."""

    def run(*packages, installed=None):
        index = lab.folder / "index"
        index.mkdir()
        for package in packages:
            shutil.copy(lab.wheel(package), index)
        monkeypatch.setenv("UV_FIND_LINKS", str(index))
        environment = lab.environment(*packages)
        if installed:
            shutil.unpack_archive(installed, site_packages(environment), "zip")
        names = [package.name for package in packages[:2]]
        result = cli("fix", *names, "--python", environment, "--wheel-dir=wheels")
        if wheels := list(Path("wheels").glob("*.whl")):
            install = [find_uv_bin(), "-q", "pip", "install", "--no-deps", "--reinstall"]
            subprocess.run([*install, "--python", environment, *wheels], check=True)
        return result, environment

    return run


def shared_helper_pair(lab):
    """Each has a core and a helper, whose name is the same. Only `two` uses them in its import."""

    def package(name, number, then):
        core = lab.compile(
            f"libcore-{number:08x}.so", "int handles; int core_open(void) { return ++handles; }"
        )
        helper = lab.compile(
            "libhelper-0000abcd.so", "extern int handles; int count(void) { return handles; }", core
        )
        source = (
            "int core_open(void), count(void);"
            "int works(void) { int opened = core_open(); return opened == count(); }"
        )
        return lab.native(name, source, helper, core, then=then)

    return package("one", 1, ""), package("two", 2, "assert lib.works() and lib.works()")


def test_an_order_that_swaps_the_roles_is_not_verified(lab, check):
    [order] = orders_advised(check(*shared_helper_pair(lab)))

    assert order["status"] == "untested"
    assert "one gets two's copy of libhelper" in str(order)


def test_fix_goes_on_to_a_repair_where_an_order_swaps_the_roles(lab, fix):
    result, environment = fix(*shared_helper_pair(lab))

    assert result.status == 0
    assert not list(Path("wheels").glob("wheelguard_guard*"))
    assert passes(environment, "import one, two; assert one.lib.works()")
    assert passes(environment, "import two, one; assert one.lib.works()")


@pytest.mark.slow
def test_an_older_guards_order_is_judged_anew(lab, check, fix, monkeypatch):
    packages = shared_helper_pair(lab)
    [error] = check(*packages).findings("error")
    order = ImportFirst(("two", "one"))
    verified = GuardFix(order.advice(), order.hooks(), (error["id"],), {"one": "1.0", "two": "1.0"})
    with monkeypatch.context() as earlier:
        earlier.setattr(record, "_GENERATION", 1)
        old_guard = write_guard([verified], lab.folder)

    result, environment = fix(*packages, installed=old_guard)

    assert result.status == 0
    assert "wheelguard-guard is no longer needed" in words(result)
    assert passes(environment, "import one, two; assert one.lib.works()")


def test_an_order_is_verified_if_one_copy_has_all_that_both_need(lab, check):
    [order] = orders_advised(check(*soname_pair(lab)))

    assert order["status"] == "verified"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_order_of_two_global_copies_is_not_verified_under_run(lab, run):
    low = gauge(lab, "low", 1, "RTLD_GLOBAL")
    high = gauge(lab, "high", 2, "RTLD_GLOBAL")
    result = run("import low, high\nassert high.level() == 2", low, high, options=["--rerun"])

    [order] = orders_advised(result)
    assert order["status"] == "untested"
    assert "low uses high's copy" in str(order)


def test_no_order_cures_a_crash_whose_cause_is_not_known(lab, fix):
    """The second package gets the state of the first, and `early` looks at that only in a call."""
    share = "import ctypes, sys\nstate = vars(sys).setdefault('shared_state', __name__)\n"
    use = "def use():\n    if state != __name__:\n        ctypes.string_at(0)\n"
    early = lab.native("early", "int early;", then=share + use)
    late = lab.native("late", "int late;", then=share + use + "use()\n")
    result, environment = fix(early, late)

    assert result.status == 1
    assert "not fixed" in words(result)
    assert passes(environment, "import early; early.use()")


@pytest.mark.parametrize(
    "module",
    [
        "old.extra",
        "addon",
        pytest.param("old._hidden", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
        pytest.param("old.opener", marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_a_guard_that_breaks_another_module_gives_way_to_the_next(lab, fix, module):
    old, new = split_pair(lab)
    library = lab.compile("libmore.so", NEEDS_OLD)
    never_loads = extension(lab, "_gone", "int absent(void); int f(void) { return absent(); }")
    old = with_files(old, {"old/_gone.abi3.so": never_loads})
    others = []
    if module == "addon":
        files = {"addon/__init__.py": "import old\n" + opens(library.name)}
        others = [Package("addon", {**files, "addon/libmore.so": library}, requires=["old"])]
    elif module == "old.opener":
        old = with_files(old, {"old/opener.py": opens(library.name), "old/libmore.so": library})
    else:
        name = module.partition(".")[2]
        old = with_files(old, {f"old/{name}.abi3.so": extension(lab, name, NEEDS_OLD)})

    result, environment = fix(old, new, *others)

    assert result.status == 0
    assert passes(environment, f"import {module}")
    assert passes(environment, "import old, new")


def opens_later(*names):
    """Return a function that opens some libraries of its package, all globally."""
    return (
        f"import ctypes, os\ndef plug():\n    import old\n    for name in {names}:\n"
        "        ctypes.CDLL(os.path.join(os.path.dirname(__file__), name), os.RTLD_GLOBAL)\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    ["own", pytest.param("dependent", marks=EXHAUSTIVE), pytest.param("chain", marks=EXHAUSTIVE)],
)
def test_a_guard_that_breaks_a_library_which_a_function_opens_gives_way(lab, fix, kind):
    old, new = split_pair(lab)
    sources = {"libplug.so": NEEDS_OLD}
    if kind == "chain":
        uses_base = "int base(void); int f(void) { return base(); }"
        sources = {
            "libbase.so": "int base(void) { return 1; }",
            "libplug.so": NEEDS_OLD + uses_base,
        }
    owner = "addon" if kind == "dependent" else "old"
    files = {f"{owner}/{name}": lab.compile(name, source) for name, source in sources.items()}
    files[f"{owner}/__init__.py"] = opens_later(*sources)
    if kind == "dependent":
        packages = [old, new, Package("addon", files, requires=["old"])]
    else:
        files["old/__init__.py"] += old.files["old/__init__.py"]
        packages = [with_files(old, files), new]

    result, environment = fix(*packages)

    assert result.status == 0
    assert passes(environment, f"import {owner}; {owner}.plug()")
    assert passes(environment, "import old, new")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_library_that_never_opened_does_not_stand_in_the_way_of_a_guard(lab, fix):
    old, new = split_pair(lab)
    source = NEEDS_OLD + "int absent(void); int f(void) { return absent(); }"
    old = with_files(old, {"old/libplug.so": lab.compile("libplug.so", source)})

    result, environment = fix(old, new)

    assert result.status == 0
    assert [wheel.name.split("-")[0] for wheel in Path("wheels").glob("*.whl")] == [
        "wheelguard_guard"
    ]
    assert not passes(environment, "import old, ctypes; ctypes.CDLL(None).old_add")


def test_repair_refuses_to_break_an_extension_that_the_import_does_not_load(lab, cli):
    old, _ = split_pair(lab)
    # The name is put together at run time, so the repair cannot know that it has to stay.
    source = """
        #include <dlfcn.h>
        #include <stdlib.h>
        __attribute__((constructor)) static void start(void) {
            static volatile char name[] = "Tally_new";
            name[0] = 't';
            if (!dlsym(0, (char *)name)) abort();
        }
    """
    old = with_files(old, {"old/extra.abi3.so": extension(lab, "extra", source)})

    result = cli("repair", lab.wheel(old), "--wheel-dir=out")

    assert result.status == 2
    assert "it breaks import old.extra" in words(result)
    assert not list(Path("out").glob("*.whl"))
