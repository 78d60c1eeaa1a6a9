"""Guards are written, unpacked into real environments, and run by a plain interpreter."""

import os
import subprocess
import zipfile

import pytest

from tests.support.guards import LOAD_OLD_LOCALLY, guarded, python_id, pythons
from tests.support.lab import Package, module, record_line, site_packages
from tests.support.specimens import extension, gauge, split_pair, tally
from wheelguard.actions import snippets
from wheelguard.actions.action import Hook
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard


@pytest.mark.parametrize("python", pythons(), ids=python_id)
def test_it_cures_on_every_python_and_waits_until_then(lab, python):
    run = guarded(lab, split_pair(lab), LOAD_OLD_LOCALLY, python=python)

    assert run("import old, new; print(new.add(2, 3))", "-Werror") == ("5", "")
    loaded = "import sys; print(*sys.modules)"
    plain = lab.environment(python=python) / "bin/python"
    (site_packages(plain.parent.parent) / "empty.pth").write_text("# Python reads any such file.")
    before = subprocess.check_output([plain, "-c", loaded], text=True).split()
    added = set(run(loaded)[0].split()) - set(before)
    # From 3.15 on, Python itself imports pkgutil to read the .start file.
    assert not added or "pkgutil" in added
    native = "print({line.split()[-1] for line in open('/proc/self/maps') if 'dynload' in line})"
    assert run(native)[0] == subprocess.check_output([plain, "-c", native], text=True).strip()


def test_the_wheel_is_valid_and_the_same_each_time(lab):
    fix = GuardFix("a fix", (LOAD_OLD_LOCALLY,), ("id",), {"old": "1.0"})
    first = write_guard([fix], lab.folder).read_bytes()
    wheel = write_guard([fix], lab.folder)
    other = write_guard([GuardFix("a fix", fix.hooks, ("id",), {"old": "1.1"})], lab.folder)

    assert wheel.read_bytes() == first
    assert wheel.name != other.name
    with zipfile.ZipFile(wheel) as archive:
        *names, record = archive.namelist()
        lines = [record_line(name, archive.read(name)) for name in names]
        assert archive.read(record).decode().splitlines() == [*lines, f"{record},,"]
        assert b"Requires-Dist" not in archive.read(record.replace("RECORD", "METADATA"))


def test_looking_for_a_module_applies_nothing_and_the_import_leaves_no_trace(lab):
    run = guarded(lab, [module("one", "")], Hook("one", "print('fix')"))

    assert run("import importlib.util as u; print(u.find_spec('one').name)")[0] == "one"
    loaders = (
        "import one; print(type(one.__loader__).__name__, one.__spec__.loader is one.__loader__)"
    )
    assert run(loaders)[0].endswith("fix\nSourceFileLoader True")


def test_a_fix_holds_while_an_extension_is_opened_and_ends_after_a_failure(lab):
    core = extension(lab, "x").files["x/core.so"]
    packages = [Package("x", {"core.so": core}), module("bad", "raise KeyError")]
    flags = snippets.around("set-flags", change="| os.RTLD_GLOBAL")
    hooks = [Hook(name, flags.before, flags.after) for name in ("core", "bad")]
    run = guarded(lab, packages, *hooks)

    assert run("import core, ctypes; print(hasattr(ctypes.CDLL(None), 'PyInit_core'))")[0] == "True"
    source = "import sys\nold = sys.getdlopenflags()\ntry: import bad\n"
    assert run(source + "except KeyError: print(sys.getdlopenflags() == old)")[0] == "True"


def test_install_starts_a_guard_whose_start_up_files_are_not_read(lab):
    environment = lab.environment(module("one", ""), module("two", ""))
    fix = GuardFix("a fix", (Hook("one", "print('fix')"),), findings=(), releases={})
    wheel = write_guard([fix], lab.folder)
    source = "import wheelguard_guard as guard; guard.install(); guard.install(); import two, one"
    search_path = os.pathsep.join([str(wheel), str(site_packages(environment))])

    printed = subprocess.check_output(
        [environment / "bin/python", "-S", "-c", source], env={"PYTHONPATH": search_path}, text=True
    )

    # The fix runs once when the module is created, and once when it is executed.
    assert printed == "fix\nfix\n"


def test_a_fix_for_a_submodule_covers_its_package(lab):
    old, new = split_pair(lab)
    old.files["old/part.py"] = ""
    run = guarded(lab, [old, new], Hook("old.part", LOAD_OLD_LOCALLY.before))

    assert run("import old, new; print(new.add(2, 3))")[0] == "5"


@pytest.mark.parametrize("order", ["first", "second"])
def test_a_module_that_comes_first_may_import_the_other(lab, order):
    first = Package("first", {"first/__init__.py": "print(1)\nimport second\nsecond.ready"})
    first.files["first/part.py"] = "import first\nfirst.second"
    second = module("second", "print(2)\nready = True")
    run = guarded(lab, [first, second], Hook("second", "import_first('first.part')"))

    assert run(f"import {order}, second; assert second.ready") == ("1\n2", "")


def test_a_fix_that_cannot_run_stops_no_import(lab):
    hooks = Hook("one", "import_first('absent')"), Hook("two", "raise OSError('no library')")
    run = guarded(lab, [module("one", ""), module("two", "print(2)")], *hooks)

    assert run("import one") == ("", "")
    printed, warned = run("import two")
    assert printed == "2"
    assert warned.count("could not apply a fix (OSError: no library)") == 1


def test_it_warns_once_when_a_release_has_changed(lab):
    packages = [tally(lab, "old", 1, "RTLD_GLOBAL"), gauge(lab, "other", 1)]
    hooks = LOAD_OLD_LOCALLY, Hook("other", "pass")
    same = guarded(lab, packages, *hooks, releases={"old": "1.0", "removed": "3"})
    changed = guarded(lab, packages, *hooks, releases={"old": "0.9"})

    assert same("import old, other")[1] == changed("pass")[1] == ""
    for flag in ("-Walways", "-Werror"):
        warned = changed("import old, other", flag)[1]
        assert warned.count("was verified on old 0.9, but 1.0 is installed") == 1


def test_other_packages_may_still_load_globally(lab):
    run = guarded(lab, [*split_pair(lab), gauge(lab, "other", 1, "RTLD_GLOBAL")], LOAD_OLD_LOCALLY)

    names = "('old_add', 'other_level')"
    source = f"import old, other, ctypes; print([hasattr(ctypes.CDLL(None), n) for n in {names}])"
    assert run(source)[0] == "[False, True]"


def test_a_finder_in_front_does_not_bypass_the_guard(lab):
    """pytest's finder answers for packages with a plugin. Others ask all finders again."""
    run = guarded(lab, split_pair(lab), LOAD_OLD_LOCALLY)
    finder = "import sys, importlib.machinery as m; sys.meta_path.insert(0, m.PathFinder)\n"

    assert run(finder + "import old, new; print(new.add(2, 3))")[0] == "5"


def test_an_import_waits_for_the_module_that_another_thread_is_importing(lab):
    slow = module("first", "import __main__, time\n__main__.began.set()\ntime.sleep(0.2)\nprint(1)")
    run = guarded(
        lab, [slow, module("second", "print(2)")], Hook("second", "import_first('first')")
    )
    source = (
        "import threading; began = threading.Event()\n"
        "threading.Thread(target=__import__, args=['first']).start(); began.wait(); import second"
    )

    assert run(source) == ("1\n2", "")


@pytest.mark.parametrize(("first", "status"), [("new", 0), ("new.part", 0), ("newer", 1)])
def test_scan_accepts_a_finding_whose_own_order_the_guard_applies(lab, cli, first, status):
    hook = Hook("old", f"import_first({first!r})")
    fix = GuardFix("an order", (hook,), (), {"old": "1.0", "new": "1.0"}, orders=((first, "old"),))
    environment = lab.environment(*split_pair(lab))
    with zipfile.ZipFile(write_guard([fix], lab.folder)) as archive:
        archive.extractall(site_packages(environment))

    assert cli("scan", "--python", environment).status == status


def test_text_from_a_wheel_stays_text(lab):
    hostile = "x\nprint('ran')\r\x0c\"'\\"
    run = guarded(
        lab, [module("one", "")], Hook("one", "pass"), advice=hostile, releases={hostile: hostile}
    )

    assert run("import one") == ("", "")
