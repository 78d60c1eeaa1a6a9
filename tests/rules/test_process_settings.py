"""Every setting of the process is seen, restored and blamed, also when native code changes it."""

import platform
import subprocess
import textwrap
from typing import NamedTuple

import pytest

from tests.support.lab import Package, module, opens
from tests.support.sampling import sampled
from tests.support.unforeseen import constructor


class Setting(NamedTuple):
    """A setting of the process, and a way to see that it has changed."""

    #: C code that changes the setting.
    change: str
    #: Python code that fails after the change.
    probe: str
    #: A word that the finding must have.
    word: str


ALARM = "import signal\nassert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()"
PIPE = """
import contextlib, os
read, write = os.pipe()
os.close(read)
with contextlib.suppress(BrokenPipeError):
    os.write(write, b"x")
"""
SETTINGS = {
    "locale": Setting('setlocale(LC_ALL, "C");', "open('text', 'w').write(chr(0xE9))", "encoding"),
    "set": Setting(
        'setenv("KIT_MODE", "odd", 1);',
        "import os\nassert not os.system('test -z \"$KIT_MODE\"')",
        "KIT_MODE",
    ),
    "unset": Setting(
        'unsetenv("KIT_HOME");',
        "import os\nassert not os.system('test -n \"$KIT_HOME\"')",
        "KIT_HOME",
    ),
    "signal": Setting("signal(SIGPIPE, SIG_DFL);", PIPE, "SIGPIPE"),
    "blocked": Setting(
        "sigset_t s; sigemptyset(&s); sigaddset(&s, SIGALRM); sigprocmask(SIG_BLOCK, &s, 0);",
        ALARM,
        "blocked",
    ),
    "folder": Setting('chdir("/proc");', "open('result', 'w')", "working folder"),
    "umask": Setting(
        "umask(0177);",
        "import os, tempfile\nassert os.stat(tempfile.mkdtemp(dir='.')).st_mode & 0o100",
        "umask",
    ),
    "limit": Setting(
        "struct rlimit l; getrlimit(RLIMIT_NOFILE, &l); l.rlim_cur = 500;"
        "setrlimit(RLIMIT_NOFILE, &l);",
        "import os\nos.dup2(0, 900)",
        "RLIMIT_NOFILE",
    ),
    "rounding": Setting("fesetround(FE_UPWARD);", "x = 1.0\nassert x + 1e-30 == x", "rounding"),
}
if platform.machine() == "x86_64":  # most Arm processors cannot trap
    SETTINGS["traps"] = Setting("feenableexcept(FE_OVERFLOW);", "x = 1e308\nx * x", "traps")


@pytest.fixture(autouse=True)
def _variables(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("PYTHONUTF8", "0")
    monkeypatch.setenv("KIT_HOME", "/")


def assert_cured(result, word, party="rude"):
    [finding] = result.findings("error")
    assert (finding["rule"], finding["evidence"]) == ("process-state", "proven")
    assert finding["distributions"] == [party]
    assert word in finding["message"]
    assert ("environment", "verified") in [(f["kind"], f["status"]) for f in finding["fixes"]]


@pytest.mark.parametrize("setting", SETTINGS)
def test_check_proves_a_native_change(lab, check, setting):
    code, probe, word = SETTINGS[setting]
    assert_cured(check(constructor(lab, code), probe=probe), word)


@pytest.mark.slow
@pytest.mark.parametrize("setting", sampled(SETTINGS, 3))
def test_a_rerun_proves_a_native_change(lab, run, setting):
    code, probe, word = SETTINGS[setting]
    assert_cured(run(f"import rude\n{probe}", constructor(lab, code), options=["--rerun"]), word)


def test_a_native_handler_that_replaces_pythons_is_seen(lab, check):
    """Python's own table still has its handler, and the kernel still says that it is caught."""
    polite = module(
        "polite", "import signal\ncalls = []\nsignal.signal(10, lambda *a: calls.append(a))"
    )
    probe = "import os, polite\nos.kill(os.getpid(), 10)\nassert polite.calls"
    assert_cured(check(polite, constructor(lab, "signal(10, nothing);"), probe=probe), "SIGUSR1")


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ("import os\nos.chdir('/proc')", "folder"),
        ("import locale\nlocale.setlocale(locale.LC_ALL, 'C')", "locale"),
        ("import os\nos.putenv('KIT_MODE', 'odd')", "set"),
    ],
)
def test_a_pure_python_dependency_is_named_under_run(run, source, setting):
    _, probe, word = SETTINGS[setting]
    packages = module("outer", "import inner"), module("inner", source)
    assert_cured(run(f"import outer\n{probe}", *packages, options=["--rerun"]), word, "inner")


def cured_by_pasting(result, lab, packages, script):
    """Say whether the script passes with the printed lines of the verified fix above it."""
    verified = []
    for finding in result.findings("error"):
        for fix in finding["fixes"]:
            if fix["kind"] == "environment" and fix["status"] == "verified":
                verified.append(fix)
    code = textwrap.dedent(verified[0]["text"].partition("\n")[2])
    python = lab.environment(*packages) / "bin/python"
    process = subprocess.run([python, "-c", f"{code}\n{script}"], check=False)
    return process.returncode == 0


def test_a_dependency_that_uses_the_setting_at_import_is_cured(lab, diagnose):
    _, use, word = SETTINGS["locale"]
    packages = (
        module("outer", f"import rude\n{use}"),
        constructor(lab, SETTINGS["locale"].change),
    )
    result = diagnose(packages, None)
    [finding] = result.findings("error")
    assert (finding["rule"], finding["evidence"]) == ("process-state", "proven")
    assert word in finding["message"]
    assert cured_by_pasting(result, lab, packages, "import outer")


def test_two_settings_get_one_fix_for_both(lab, diagnose):
    first = SETTINGS["set"]
    second = SETTINGS["unset"]
    packages = [constructor(lab, first.change + second.change)]
    probe = f"{first.probe}\n{second.probe}"
    result = diagnose(packages, probe)
    assert [finding["evidence"] for finding in result.findings("error")] == ["proven"] * 2
    assert cured_by_pasting(result, lab, packages, probe)


def test_a_variable_gets_the_value_back_that_native_code_had_given_it(lab, check):
    polite = module("polite", "import os\nos.putenv('KIT_MODE', 'even')")
    probe = "import os, polite\nassert not os.system('test $KIT_MODE = even')"
    result = check(
        polite, constructor(lab, SETTINGS["set"].change), probe=probe, options=["--orders=given"]
    )
    assert_cured(result, "KIT_MODE")


def test_a_change_by_a_package_that_only_the_probe_imports_is_found(lab, reported):
    code, use, word = SETTINGS["folder"]
    environment = lab.environment(lab.native("calm", "int calm;"), constructor(lab, code))
    probe = lab.file("mine.py", f"import rude\n{use}")
    assert_cured(reported("check", "calm", "--python", environment, "--probe", probe), word)


def test_what_the_users_own_code_changes_is_no_packages_fault(lab, run):
    script = f"import settings, rude\n{SETTINGS['locale'].probe}"
    files = {"settings.py": "import locale\nlocale.setlocale(locale.LC_ALL, 'C')"}
    result = run(script, constructor(lab, ""), files=files, options=["--rerun"])
    assert result.errors == ["unexplained-failure"]
    assert not result.findings(rule="process-state")


def test_only_a_locale_that_changes_the_encoding_is_a_warning(lab, check):
    harmless = constructor(lab, 'setlocale(LC_ALL, ""); umask(027); signal(SIGUSR2, nothing);')
    assert not check(harmless).findings(rule="process-state")
    [finding] = check(constructor(lab, SETTINGS["locale"].change)).findings(rule="process-state")
    assert finding["severity"] == "warning"


def test_a_setting_that_two_modules_of_one_package_change_is_restored_after_both(lab, diagnose):
    code, use, word = SETTINGS["rounding"]
    [library] = (file for name, file in constructor(lab, code).files.items() if ".so" in name)
    other = lab.compile("libother.so", f"#include <fenv.h>\nvoid set(void) {{ {code} }}", "-lm")
    files = {
        "rude/__init__.py": "from . import one, two",
        "rude/one.py": opens(library.name),
        "rude/two.py": opens(other.name, then="lib.set()"),
        f"rude/{library.name}": library,
        f"rude/{other.name}": other,
    }
    assert_cured(diagnose([Package("rude", files)], use), word)
