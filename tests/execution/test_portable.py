"""`check` with only what POSIX has, as on macOS and musl."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.lab import Package, module, opens
from tests.support.manual import ROOT
from tests.support.results import VALIDATOR, Checked
from tests.support.specimens import split_pair
from wheelguard.host.process_tree.linux import is_alive


@pytest.fixture
def portable(tmp_path):
    """Run Python so that neither it nor its children can use Linux's own facilities."""
    folder = tmp_path / "hook"
    folder.mkdir()
    shutil.copy(ROOT / "tests/support/without_linux.py", folder / "sitecustomize.py")
    variables = {**os.environ, "PYTHONPATH": str(folder), "FORBIDDEN_LOG": str(folder / "log")}

    def run(*arguments):
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        result.forbidden = (folder / "log").read_text() if (folder / "log").exists() else ""
        return result

    return run


@pytest.fixture
def check(lab, portable):
    def run(*packages, options=(), targets=()):
        names = targets or [package.name for package in packages]
        python = lab.environment(*packages)
        result = portable(
            "-m", "wheelguard", "check", *names, "--python", python, *options, "--format=json"
        )
        assert result.forbidden == "", result.stderr
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        VALIDATOR.validate(report)
        return Checked(result.returncode, report)

    return run


def test_the_facilities_are_really_off(portable):
    result = portable(
        "-c", "from wheelguard.host.process_tree.linux import *; ProcessTree().mark(0)"
    )

    assert result.forbidden == "resource.prlimit\n"


def test_a_predicted_hazard_is_the_suspect_and_the_reorder_is_verified(lab, check):
    result = check(*split_pair(lab))

    assert result.outcomes == {"old": "ok", "new": "ok", "old new": "error", "new old": "ok"}
    [error] = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "observed")
    statuses = {fix["kind"]: fix["status"] for fix in error["fixes"]}
    assert statuses["reorder"] == "verified"
    assert "deepbind" not in statuses
    assert any("bindings between them are predicted" in note for note in result["notes"])


def test_the_list_of_images_has_what_native_code_opens_and_not_what_failed(lab, check):
    plugin = "int plugin;"
    unusable = "int absent(void); int call(void) { return absent(); }"
    inner = Package("inner", {"inner/libplugin.so": lab.compile("libplugin.so", plugin)})
    unused = Package("unused", {"unused/libbad.so": lab.compile("libbad.so", unusable)})
    source = "void *dlopen(const char *, int); int load(char *p) { return !!dlopen(p, 2); }"
    then = """
        site = os.path.dirname(os.path.dirname(__file__))
        assert lib.load(os.fsencode(site + "/inner/libplugin.so"))
        try:
            ctypes.CDLL(site + "/unused/libbad.so")
        except OSError:
            pass
    """
    files = {"outer/libouter.so": lab.compile("libouter.so", source)}
    outer = Package("outer", {**files, "outer/__init__.py": opens("libouter.so", then=then)})

    result = check(outer, inner, unused, targets=["outer"])

    assert result.status == 0
    assert {dist["name"] for dist in result["distributions"]} == {"outer", "inner"}


def test_nothing_native_is_loaded_before_the_packages(check):
    source = """
        import sys
        files = [str(getattr(module, "__file__", "")) for module in sys.modules.values()]
        assert not [file for file in files if file.endswith(".so")], files
    """

    assert check(module("first", source)).outcomes == {"first": "ok"}


@pytest.mark.skipif(not shutil.which("ps"), reason="needs the program ps")
def test_a_hang_and_a_crash_have_stacks_and_leave_no_process(check, tmp_path):
    hangs = f"""\
        import subprocess, time
        workers = [subprocess.Popen(["sleep", "600"], start_new_session=n) for n in (0, 1)]
        print(*(worker.pid for worker in workers), file=open({str(tmp_path / "pids")!r}, "a"))
        time.sleep(600)
    """
    crashes = module("crashes", "import ctypes\nctypes.string_at(0)")
    options = "--timeout=3", "--no-diagnose", "--orders=given"

    result = check(crashes, module("hangs", hangs), options=options)

    assert (result.outcomes["hangs"], result.outcomes["crashes"]) == ("timeout", "crash")
    assert 'hangs/__init__.py", line 4' in str(result.run("hangs"))
    assert 'crashes/__init__.py", line 2' in str(result.run("crashes"))
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert pids
    assert not any(map(is_alive, pids))


def test_run_says_what_it_needs(portable):
    result = portable("-m", "wheelguard", "run", "--", "true")

    assert result.returncode == 2
    assert "run works on Linux with /proc only. Use check" in result.stderr
