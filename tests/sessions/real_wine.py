"""wheelguard on Windows, under Wine, with real wheels: `nox -s wine`."""

import shutil
from pathlib import Path

import pytest

from tests.support.wine_host import install, windows_path

pytest_plugins = ["tests.support.wine_host"]

PAIR = "pyarrow", "optree"
API = """
import sys, wheelguard
report = wheelguard.check(["pyarrow", "optree"], python=sys.argv[1], diagnose=False)
print(report.verdict, *(each.rule for each in report.findings if each.severity == "error"))
assert "numpy" not in sys.modules
"""
SUITE = """
def test_own(import_order):
    assert import_order.run("import optree; print(optree.tree_leaves([1, [2]]))") == "[1, 2]\\n"
"""


def with_pyarrow(wine, folder, version):
    install(wine.environment(folder) / "Lib/site-packages", f"pyarrow=={version}", "optree==0.19.0")
    return folder


@pytest.fixture(scope="module")
def broken(wine, tmp_path_factory):
    return with_pyarrow(wine, tmp_path_factory.mktemp("broken"), "18.0.0")


def test_the_old_runtime_is_proven_and_a_fix_is_verified(wine, broken):
    result = wine.reported("check", *PAIR, "--python", broken)

    [error] = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("soname-clash", "proven")
    assert "pyarrow/msvcp140.dll" in [copy["file"] for copy in error["copies"]]
    assert "verified" in {fix["status"] for fix in error["fixes"]}
    assert result.outcomes["pyarrow optree"] == "crash"
    assert "accessors.py" in str(result.run(*PAIR))


def test_the_later_release_is_clean(wine, tmp_path):
    environment = with_pyarrow(wine, tmp_path / "env", "22.0.0")

    result = wine.wheelguard("check", *PAIR, "--python", environment)

    assert (result.status, result.out.split(":")[0]) == (0, "clean"), result.out


def test_scan_predicts_it(wine, broken):
    assert wine.reported("scan", *PAIR, "--python", broken).errors == ["soname-clash"]


def test_the_guard_cures_it(wine, broken, tmp_path):
    result = wine.wheelguard("fix", *PAIR, "--python", broken, "--wheel-dir=wheels")

    assert result.status == 0, result.out + result.err
    copy = shutil.copytree(broken, tmp_path / "copy")
    program = copy / "Scripts/python.exe", "-c", "import pyarrow, optree"
    assert wine.run(*program).status != 0
    install(copy / "Lib/site-packages", *Path("wheels").glob("*.whl"))
    assert wine.run(*program).status == 0


def test_the_api(wine, broken):
    result = wine.run(wine.python, "-c", API, broken)

    assert (result.status, result.out) == (0, "conflicts soname-clash\n"), result.err


def test_the_plugin(wine, broken):
    Path("test_own.py").write_text(SUITE)
    options = "--wheelguard=pyarrow,optree", f"--wheelguard-python={windows_path(broken)}"

    result = wine.run(wine.python, "-m", "pytest", "-p", "wheelguard.plugin", "-rA", *options)

    assert "2 failed, 4 passed" in result.out, result.out + result.err
    assert "FAILED test_own.py::test_own[pyarrow-optree]" in result.out
    assert "msvcp140.dll" in result.out
