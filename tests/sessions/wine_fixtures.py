"""wheelguard on Windows, under Wine, with tiny DLLs. CI runs these."""

import pytest

from tests.support.foreign_lab import ForeignLab
from tests.support.lab import Package, module

pytest_plugins = ["tests.support.wine_host"]

EXTENSION = """
void *PyModule_Create2(void *, int);
int *gauge_state(void);
static void *definition[13] = {(void *)1000, 0, 0, 0, 0, "_core", 0, (void *)-1};
void *PyInit__core(void) { BODY; return PyModule_Create2(definition, 3); }
"""
HANGS = """
import subprocess, sys, time
worker = "import sys, time; held = open(sys.argv[1], 'w'); print(flush=True); time.sleep(600)"
starter = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {worker!r}, HELD])"
subprocess.Popen([sys.executable, "-c", starter], stdout=subprocess.PIPE).stdout.readline()
print("waiting \\N{CHECK MARK}")
time.sleep(600)
"""


@pytest.fixture
def lab(tmp_path):
    return ForeignLab(tmp_path)


def gauge(lab, wine, name, state, body, version):
    """A package with an extension, and beside it a gauge.dll."""
    source = f"int state; int *gauge_state(void) {{ return {state}; }}"
    library = lab.dll("gauge.dll", source, version=version)
    python = wine.prefix / "libs/python3.lib"
    core = lab.dll("_core.pyd", EXTENSION.replace("BODY", body), library, python)
    files = {"__init__.py": "from . import _core\n", "_core.pyd": core, "gauge.dll": library}
    return Package(name, {f"{name}/{file}": data for file, data in files.items()})


def test_a_clash_of_dlls_is_proven_and_fixed(lab, wine, tmp_path):
    # The later copy is of the same series, so it can serve both packages.
    old = gauge(lab, wine, "old", "0", "gauge_state()", "2.0.0.0")
    new = gauge(lab, wine, "new", "&state", "*gauge_state() = 1", "2.1.0.0")
    environment = wine.environment(tmp_path / "é env", old, new)

    result = wine.reported("check", "old", "new", "--python", environment)

    assert result.outcomes == {"old": "ok", "new": "ok", "old new": "crash", "new old": "ok"}
    [error] = result.findings("error")
    assert (error["rule"], error["evidence"], result.status) == ("soname-clash", "proven", 1)
    assert [copy["file"] for copy in error["copies"]] == ["old/gauge.dll", "new/gauge.dll"]
    assert "reorder" in {fix["kind"] for fix in error["fixes"] if fix["status"] == "verified"}
    crash = str(result.run("old", "new"))
    assert "access violation (0xC0000005)" in crash
    assert "__init__.py" in crash


def test_a_hang_has_its_stack_and_leaves_no_process(wine, tmp_path):
    held = tmp_path / "held"
    source = HANGS.replace("HELD", repr(f"Z:{held}"))
    environment = wine.environment(tmp_path / "env", module("hangs", source))

    options = "--python", environment, "--timeout=8", "--no-diagnose"
    result = wine.reported("check", "hangs", *options)

    assert result.outcomes == {"hangs": "timeout"}
    assert "line 7 in <module>" in str(result.run("hangs"))
    assert "waiting \N{CHECK MARK}" in str(result.run("hangs"))
    # Windows removes no file that a process holds open. The worker's own parent had ended.
    assert wine.run(wine.python, "-c", f"import os; os.remove({f'Z:{held}'!r})").status == 0


@pytest.mark.parametrize("command", [["run", "--", "python"], ["repair", "x", "--wheel-dir=x"]])
def test_commands_for_linux_say_so(wine, command):
    result = wine.wheelguard(*command)

    assert result.status == 2
    assert f"wheelguard: error: {command[0]} works on Linux only." in result.err
