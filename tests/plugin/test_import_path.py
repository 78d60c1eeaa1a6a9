"""The interpreter under test gets the session's import path, and not pytest's environment."""

import subprocess
import sys

import pytest

from tests.support.lab import module

pytest_plugins = ["pytester"]

TEST = """
import pytest

CODE = '''
import importlib.util, mine, beside, at_root, late
assert mine.PLACE == "src"
assert not importlib.util.find_spec("pytest")
assert not importlib.util.find_spec("wheelguard")
'''


@pytest.mark.wheelguard("only_here")
def test_code(import_order, monkeypatch, tmp_path):
    (tmp_path / "late.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    # As a package does that has vendored others.
    monkeypatch.syspath_prepend(pytest.__path__[0])
    import_order.run(CODE)
    assert pytest.__path__[0] not in import_order.run("import sys; print(sys.path)")


@pytest.mark.wheelguard("mine")
def test_a_source_tree_does_not_hide_an_installed_target(import_order):
    assert import_order.run("import mine, beside; print(mine.PLACE)").strip() == "installed"
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["-n0", pytest.param("-n1", marks=pytest.mark.exhaustive)])
def test_another_interpreter_gets_only_what_the_session_has_added(pytester, lab, workers):
    python = lab.environment(module("mine", "PLACE = 'installed'"))
    pytester.makeini("[pytest]\npythonpath = src")
    pytester.makepyfile(
        **{
            "src/mine": "PLACE = 'src'",
            "src/only_here": "",
            # The worker needs the real one.
            "src/rich": "raise ImportError('a module of the project')",
            "conftest": "",
            "at_root": "",
            "tests/beside": "",
            "tests/test_code": TEST,
        }
    )

    # runpytest_subprocess() would put the project on PYTHONPATH.
    command = sys.executable, "-m", "pytest", f"--wheelguard-python={python}", workers
    result = subprocess.run(
        [*command, "--wheelguard=only_here"], capture_output=True, text=True, check=False
    )

    assert "3 passed" in result.stdout, result.stdout + result.stderr
