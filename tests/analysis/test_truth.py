"""Situations in which it is easy to say something untrue, on real libraries and processes."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.lab import EXTENSION, Package, module, opens
from tests.support.results import claims, statuses
from tests.support.specimens import LIBRARY, SELF_TEST, USER, extension, split_pair, tally

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "condition",
    ["number > 0", "number == 0", "number % 2", "number in (0, 1, 2, 4) or number % 3 == 0"],
)
@pytest.mark.parametrize("command", ["check", pytest.param("run", marks=slow)])
def test_a_failure_that_ignores_the_packages_earns_nothing(
    check, run, quiet_pair, tmp_path, condition, command
):
    source = f"""
        import old, new
        with open({str(tmp_path / "count")!r}, "a") as file:
            number = file.tell()
            file.write(".")
        assert new.add(2, 3) and not ({condition})
    """
    if command == "check":
        result = check(*quiet_pair, probe=source.replace("old, new", "new"), options=["--jobs=1"])
        assert result.status == 1
    else:
        result = run(source, *quiet_pair, options=["--rerun"])
    assert claims(result) == []


def test_where_nothing_failed_no_fix_is_verified(check, quiet_pair):
    result = check(*quiet_pair)

    assert statuses(result.findings("warning", "split-library")[0])["reorder"] == "untested"
    assert claims(result) == []


@pytest.mark.parametrize(
    ("then", "fillers", "options"),
    [
        ("raise ImportError('no licence')", "abc", []),
        ("os.abort()", "", []),
        ("1 / 0", "", ["--orders=given"]),
        ("import atexit; atexit.register(os.abort)", "", []),
    ],
)
def test_a_target_that_fails_alone_gets_no_fix_and_spoils_none(lab, check, then, fillers, options):
    others = [module(name, "") for name in fillers]
    broken = lab.native("broken", "int x;", then=then)
    result = check(*split_pair(lab), broken, *others, options=options)

    [conflict], [alone] = (
        result.findings("error", r) for r in ("split-library", "unexplained-failure")
    )
    assert (conflict["evidence"], set(statuses(conflict).values())) == ("proven", {"verified"})
    assert (alone["distributions"], alone["fixes"]) == (["broken"], [])


def test_a_script_with_a_fault_of_its_own_verifies_no_fix_and_fails_none(lab, check):
    result = check(*split_pair(lab), probe="raise ValueError('mine')")

    [conflict] = result.findings("error", "split-library")
    assert (conflict["evidence"], set(statuses(conflict).values())) == ("proven", {"untested"})
    assert "mine.py fails in another way" in conflict["fixes"][0]["text"]


def test_a_failed_fix_says_which_step_failed(lab, check):
    [finding] = check(*split_pair(lab), probe="import ctypes; ctypes.CDLL(None).old_add").findings(
        "error"
    )

    [failed] = [f for f in finding["fixes"] if (f["status"], f["audience"]) == ("failed", "user")]
    assert "(it breaks mine.py)" in failed["text"]


@slow
def test_a_conflict_that_comes_only_sometimes_is_proven_with_its_counts(
    check, quiet_pair, tmp_path
):
    probe = f"""
        import new
        if new.add(2, 3) != 5:
            with open({str(tmp_path / "count")!r}, "a") as file:
                assert file.tell() % 3 != 2 or not file.write(".")
                file.write(".")
    """
    result = check(*quiet_pair, probe=probe, options=["--repeat=6"])

    [finding] = result.findings("error")
    assert (finding["rule"], finding["evidence"]) == ("split-library", "proven")
    assert statuses(finding)["reorder"] == "verified"
    assert (result.run("old", "new")["failed_repeats"], result.run("old", "new")["repeats"]) == (
        2,
        6,
    )
    assert result.run("new", "old")["repeats"] == 6


LATE = """
import atexit, threading, time, new
def work():
    time.sleep(0.1)
    assert new.add(2, 3) == 5
"""


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("threading.Thread(target=work).start()", "mine.py"),
        ("threading.Thread(target=work, daemon=True).start()", "mine.py"),
        ("threading.Timer(0.1, work).start()", "mine.py"),
        ("atexit.register(work)", "exit"),
        ("import _thread; _thread.start_new_thread(work, ()); time.sleep(0.5)", "mine.py"),
    ],
)
def test_a_run_has_passed_only_when_all_of_it_has(check, quiet_pair, start, step):
    result = check(*quiet_pair, probe=LATE + start, options=["--no-diagnose"])

    assert (result.errors, result.run("old", "new")["step"]) == (["split-library"], step)
    assert result.outcomes["new old"] == "ok"


def test_idle_threads_neither_fail_nor_hold_a_run(check):
    probe = """
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    """
    assert check(module("a", ""), probe=probe, options=["--timeout=30"]).status == 0


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import a\ndef test_sum():\n    assert False", "test_sum"),
        ("import unittest\nclass Sums(unittest.TestCase):\n    def test(self): 1 / 0", "Sums.test"),
        ("import sys\nsys.path.append('x')\nasync def test_one(): pass", "test_one"),
        (
            "from unittest import mock\n@mock.patch('os.sep')\ndef test_two(sep): pass",
            "test_two",
        ),
        ("def main():\n    assert False", "main"),
    ],
)
def test_a_probe_that_never_runs_its_tests_is_refused(lab, cli, source, name):
    python = lab.environment(module("a", ""))
    result = cli("check", "a", "--python", python, "--probe", lab.file("mine.py", source))

    assert (result.status, f"defines {name}, and never calls" in result.err) == (2, True)


@pytest.mark.parametrize(
    "end",
    [
        "def test_it(): 1 / 0\ndef main(): test_it()\nif __name__ == '__main__':\n    main()",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): 1 / 0\nunittest.main()",
        "all = []\n@all.append\ndef test_it(): 1 / 0\nfor each in all: each()",
        "def test_data(): pass\nassert False",
    ],
)
def test_a_probe_that_runs_its_tests_is_run(check, end):
    assert check(module("a", ""), probe=end, options=["--no-diagnose"]).status == 1


@pytest.mark.parametrize("call", ["pytest.main([__file__])", "unittest.main(exit=False)"])
def test_a_probe_that_drops_its_test_runners_result_fails(lab, reported, call):
    source = f"""
        import pytest, unittest
        class Sums(unittest.TestCase):
            def test_it(self): 1 / 0
        if __name__ == "__main__":
            {call}
    """
    probe = lab.file("mine.py", source)
    result = reported(
        "check", "zlib", "--python", sys.executable, "--probe", probe, "--no-diagnose"
    )

    assert "reported a failure, and the script ignored that" in result.run("zlib")["detail"]


def behind(package, name):
    """The same package, with its code in a submodule that its own import leaves alone."""
    top = f"{package.name}/__init__.py"
    package.files.update({f"{package.name}/{name}.py": package.files[top], top: ""})
    return package


@pytest.mark.parametrize("is_named", [True, False])
def test_native_code_in_submodules_is_imported(lab, reported, is_named):
    python = lab.environment(*(behind(each, "core") for each in split_pair(lab)))
    result = reported("check", *["old", "new"] * is_named, "--python", python)

    assert (result.errors, result.outcomes["old.core new.core"]) == (["split-library"], "error")


def test_a_private_extension_is_imported_if_nothing_public_loads_it(lab, check):
    files = {
        "kit/__init__.py": "",
        "kit/_core.so": lab.compile("_core.so", EXTENSION.replace("NAME", "_core")),
    }
    assert check(Package("kit", files)).outcomes == {"kit._core": "ok"}


def test_native_code_that_never_ran_is_never_clean(lab, cli):
    lazy = lab.native("lazy", "int x;")
    lazy.files["lazy/__init__.py"] = f"def start():\n    exec({opens('liblazy.so')!r})"
    python = lab.environment(lazy, lab.native("eager", "int y;"))

    alone, beside = (cli("check", "lazy", *more, "--python", python) for more in ([], ["eager"]))
    assert (alone.status, alone.out.split(" in ")[0]) == (
        2,
        "incomplete: no findings, 1 not tested",
    )
    assert (beside.status, beside.out.split(" in ")[0]) == (
        0,
        "no errors: no findings, 1 not tested",
    )
    probe = lab.file("mine.py", "import lazy; lazy.start()")
    assert cli("check", "lazy", "--python", python, "--probe", probe).out.startswith("clean: ")


def test_the_headline_is_not_clean_beside_a_warning(lab, cli, quiet_pair):
    result = cli("check", "old", "new", "--python", lab.environment(*quiet_pair))
    assert (result.status, result.out.startswith("no errors: 2 warnings")) == (0, True)


@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:16] + b"\xff" * 9])
def test_damaged_bytecode_in_the_cache_is_blamed_on_no_package(lab, reported, monkeypatch, damage):
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(lab.folder / "cache"))
    python = lab.environment(lab.native("a", "int x;"))
    reported("check", "a", "--python", python)
    files = list(lab.folder.glob("cache/**/*.pyc"))
    for file in files:
        file.write_bytes(damage(file.read_bytes()))

    assert (bool(files), reported("check", "a", "--python", python).status) == (True, 0)


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("name", [r"\1_tally", r"\1Tally"])
def test_a_split_is_a_warning_however_its_functions_are_named(lab, scan, name, is_static):
    def package(who, release, mode):
        library, user = (re.sub(r"tally_(\w+)", name, each) for each in (LIBRARY, USER))
        file = "libtally.a" if is_static else f"libtally-{release:08x}.so"
        define, user = f"-DRELEASE={release}", user.replace("long add(", f"long {who}_add(")
        return lab.native(who, user, lab.compile(file, library, define), mode=mode, flags=[define])

    result = scan(package("old", 1, "RTLD_GLOBAL"), package("new", 2, "RTLD_LOCAL"))
    assert {each["severity"] for each in result.findings(rule="split-library")} == {"warning"}


@pytest.mark.parametrize(
    "line",
    [
        "assert new.__name__ == 'typo'",
        "assert len(new.__name__) == new.__doc__",
        "ctypes.string_at(0)",
        "ctypes.string_at(new.add(2, 3) * 0)",
        "{}[new.add(2, 3)]",
        "new.lib.typo()",
        "new.add(object())",
        "new.plain(1, 2)",
        "new.plain('text')",
        "def work():\n    import old, new\n    ctypes.string_at(0)\nPool(1).submit(work).result()",
    ],
)
def test_an_ordinary_failure_beside_a_hazard_is_unexplained(lab, run, line):
    new = tally(lab, "new", 2, then="def plain(text):\n    return int(text)")
    script = "import ctypes, old, new\nfrom concurrent.futures import ProcessPoolExecutor as Pool\n"
    [error] = run(script + line, tally(lab, "old", 1, "RTLD_GLOBAL"), new).findings("error")

    assert error["rule"] == "unexplained-failure"
    assert "These hazards were present: new mixes" in error["message"]
    assert "no conflict" not in error["message"]


def raising(lab, kind):
    """`new` has a real extension function, which raises if its sum is wrong."""
    source = f"""
        #include <Python.h>
        {USER.replace("long add(", "static long new_add(")}
        static PyObject *add(PyObject *self, PyObject *none) {{
            if (new_add(2, 3) != 5) PyErr_SetString(PyExc_{kind}, "\\nno good");
            return PyErr_Occurred() ? NULL : PyLong_FromLong(5);
        }}
        static PyMethodDef methods[] = {{{{"add", add, METH_NOARGS}}, {{0}}}};
        static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "core", 0, -1, methods}};
        PyObject *PyInit_core(void) {{ return PyModule_Create(&module); }}
    """
    library = lab.compile("libtally-00000002.so", LIBRARY, "-DRELEASE=2")
    flags = "-DRELEASE=2", f"-I{sysconfig.get_paths()['include']}", library, "-Wl,-rpath,$ORIGIN"
    python = "from . import core\ndef add():\n    return core.add()"
    files = {"new/core.so": lab.compile("core.so", source, *flags), f"new/{library.name}": library}
    return Package("new", {"new/__init__.py": python, **files})


@pytest.mark.skipif(
    not Path(sysconfig.get_paths()["include"], "Python.h").exists(), reason="needs Python.h"
)
@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("KeyError", "new.core.add()"),
        ("MemoryError", "print(1 + new.add())"),
        ("FileNotFoundError", "def use(f):\n    return f()\nuse(new.core.add)"),
    ],
)
def test_any_exception_inside_a_native_call_gets_the_rule(lab, run, kind, call):
    result = run(
        f"import old, new\n{call}", tally(lab, "old", 1, "RTLD_GLOBAL"), raising(lab, kind)
    )

    [error] = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "observed")
    assert "may" not in error["message"].splitlines()[0]
    assert "no good" in result["runs"][0]["detail"]


@pytest.mark.parametrize(
    "lines", ["assert new.add(2, 3) == 5", "x = [new.add(2, 3)]\nassert x == [5]"]
)
def test_an_assertion_on_a_native_result_may_be_the_conflict(run, quiet_pair, lines):
    [error] = run(f"import old, new\n{lines}", *quiet_pair).findings("error")

    assert (error["rule"], error["evidence"]) == ("split-library", "observed")
    assert " may " in error["message"].splitlines()[0]


@pytest.mark.parametrize("call", ["new.start()", "def work():\n    return [new.start()]\nwork()"])
def test_a_missing_symbol_version_in_a_later_call_is_a_soname_clash(lab, run, call):
    def package(name, versions, source, function):
        script = lab.file("versions.map", versions)
        kit = lab.compile("libkit.so.1", source, f"-Wl,--version-script={script}")
        return lab.native(name, f"int {function}(void); void *used = {function};", kit)

    old = package("old", "V1 { f; };", "int f(void) { return 1; }", "f")
    new = package(
        "new",
        "V1 { f; }; V2 { g; } V1;",
        "int f(void) { return 1; } int g(void) { return 2; }",
        "g",
    )
    new.files["new/__init__.py"] = new.files["new/__init__.py"].replace(
        "lib = ", "start = lambda: "
    )

    assert run(f"import old, new\n{call}", old, new).errors == ["soname-clash"]


@pytest.mark.parametrize(
    "then",
    ["bytearray(8 if add(2, 3) == 5 else 1 << 60)", "add(2, 3) == 5 or os.kill(os.getpid(), 9)"],
)
def test_a_symptom_of_low_memory_vetoes_no_experiment(lab, run, then):
    result = run(
        "import old, new", tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=then)
    )
    assert claims(result)[:2] == ["split-library", "reorder"]


def own_extension(lab, folder):
    """The user's module `mine`, which aborts on a wrong sum."""
    Path(folder).mkdir(exist_ok=True)
    library = lab.compile("libtally-00000002.so", LIBRARY, "-DRELEASE=2")
    code = EXTENSION.replace("NAME", "mine").replace(
        "{ return", "{ if (add(2, 3) != 5) abort(); return"
    )
    flags = "-DRELEASE=2", library, "-Wl,-rpath,$ORIGIN"
    for file in (library, lab.compile("mine.so", f"void abort(void);\n{USER}{code}", *flags)):
        Path(folder, file.name).write_bytes(file.read_bytes())


@pytest.mark.parametrize(
    ("folder", "name", "party"), [(".", "mine", "mine"), ("app", "app.mine", "app")]
)
@pytest.mark.parametrize("options", [[], pytest.param(["--rerun"], marks=slow)])
def test_the_users_own_extension_is_a_party(lab, run, folder, name, party, options):
    own_extension(lab, folder)
    files = {"app/__init__.py": ""} if folder == "app" else {}
    old = tally(lab, "old", 1, "RTLD_GLOBAL")
    result = run(f"import old, {name}", old, files=files, options=options)

    [error] = result.findings("error")
    assert (error["rule"], error["evidence"], error["distributions"]) == (
        "split-library",
        "proven",
        ["old", party],
    )
    assert statuses(error)["reorder"] == "verified"
    assert "standard library" not in error["message"]
    assert [each["name"] for each in result["distributions"]] == ["old"]


def test_the_users_own_extension_under_check_and_scan(lab, reported, monkeypatch):
    own_extension(lab, ".")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    python = lab.environment(tally(lab, "old", 1, "RTLD_GLOBAL"))

    [error] = reported("check", "old", "mine", "--python", python).findings("error")
    assert (error["evidence"], error["distributions"]) == ("proven", ["old", "mine"])
    assert "scan did not read it" in reported("scan", "mine", "--python", python)["untested"][0]


def test_a_command_that_has_run_always_gets_a_report(lab, run, monkeypatch):
    def fail(*arguments):
        raise OSError("no luck")

    monkeypatch.setattr("wheelguard.commands.run.explain.reproduce", fail)
    result = run("import old, new", *split_pair(lab))

    assert (result.status, result.errors) == (1, ["split-library"])
    assert result["notes"] == ["The analysis stopped early: no luck"]


def test_a_command_whose_analysis_is_interrupted_is_not_clean(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("wheelguard.commands.run.explain.SessionReader.records", interrupt)
    result = run("pass")

    assert (result.status, result["verdict"]) == (130, "incomplete")


def test_a_command_that_removes_its_environment_gets_a_report(run):
    result = run("import shutil, sys\nshutil.rmtree(sys.prefix)\n1 / 0")
    assert (result.status, result.errors) == (1, ["unexplained-failure"])


@pytest.mark.parametrize("line", ["{0} -c pass; STRICT=1 {1}", "STRICT=1 {1} || {0} -c 'exit(1)'"])
def test_a_reproduction_gets_the_variables_of_the_process_that_failed(lab, reported, line):
    new = tally(lab, "new", 2, then=f"if os.getenv('STRICT'):\n    {SELF_TEST}")
    python = lab.environment(tally(lab, "old", 1, "RTLD_GLOBAL"), new) / "bin/python"
    command = line.format(python, f"{python} -c 'import old, new'")

    assert claims(reported("run", after=["--", "sh", "-c", command]))[0] == "split-library"


@pytest.mark.parametrize("locale", [{"LANG": "C"}, {"LC_CTYPE": "POSIX"}, {"LC_CTYPE": "C.UTF-8"}])
def test_a_command_gets_the_locale_that_wheelguard_was_given(locale):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))} | locale
    command = [sys.executable, "-m", "wheelguard", "run", "--", "sh", "-c", "echo $LC_CTYPE"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert done.stdout.strip() == locale.get("LC_CTYPE", "")


@pytest.mark.parametrize(
    "line",
    [
        "import ctypes; ctypes.CDLL('./absent.so')",
        "import os; os.close(999)",
        "import os; del os.environ['NO']",
        "import picky",
    ],
)
def test_wheelguards_frames_stay_out_of_a_traceback(lab, check, line):
    picky = extension(lab, "picky", on_import='PyErr_SetString(PyExc_ImportError, "no"); return 0;')
    python = lab.environment(picky) / "bin/python"
    command = [sys.executable, "-m", "wheelguard", "run", "--format=json", "--", python, "-c", line]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    stacks = [done.stderr, json.loads(done.stdout)["runs"][0]["stack"]]
    stacks.append(
        check(module("a", ""), picky, probe=line, options=["--no-diagnose"])["runs"][-1]["stack"]
    )

    assert [
        ("Traceback" in each, "wheelguard_" in each or "child.py" in each) for each in stacks
    ] == [(True, False)] * 3


def test_a_message_that_starts_with_a_newline_is_kept(check, run):
    source = "raise ImportError('\\n\\nIMPORTANT: read this\\n')"
    assert check(module("a", source)).run("a")["detail"] == "ImportError: IMPORTANT: read this"
    assert "ImportError: IMPORTANT: read this" in run(source).findings("error")[0]["message"]
