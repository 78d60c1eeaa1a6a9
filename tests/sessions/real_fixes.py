"""`fix` on the real conflicts of matrix/. Run by `nox -s fixes`; it downloads the wheels.

The wheels that `fix` writes go into a fresh environment with no wheelguard. Each order that failed
must then pass as a plain script and in a spawned worker, and `check` and `scan` must exit with 0.
"""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.manual import ROOT
from wheelguard.commands.matrix import environment as case_environment
from wheelguard.commands.matrix import host, scenario
from wheelguard.install import scratch

MATRIX = ROOT / "matrix"
CASES = {
    case.name: case
    for case, _ in scenario.collect([str(MATRIX)], with_slow=True)
    if case.expect != "clean" and case.scenario != "decord-mxnet-grid"
}
#: These rules' errors need a pin, another build or a start-up variable, which no wheel can carry.
NOT_INSTALLABLE = {
    "binding-registry",
    "broken-install",
    "file-overlap",
    "missing-capability",
    "missing-library",
    "numpy-abi",
    "static-tls",
    "version-mismatch",
}
#: Their libgomp cannot stop its threads, so only a variable helps.
OLD_OPENMP = {"xgboost-faiss-fork"}
WORKER = """
import multiprocessing, runpy, sys

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(
        target=runpy.run_path, args=["order.py"], kwargs={"run_name": "__main__"}
    )
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Unlike the other tests, these use the network and the caches."""
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.chdir(tmp_path)


def wheelguard(*arguments):
    command = [sys.executable, "-m", "wheelguard", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", CASES)
def test_the_wheels_cure_a_fresh_environment(name, tmp_path, monkeypatch):
    case = CASES[name]
    try:
        host.require(case)
    except host.UnfitHostError as reason:
        pytest.skip(str(reason))
    Path("probe.py").write_text(case.probe or "")
    options = ["--probe=probe.py"] if case.probe else []
    if case.timeout:
        options.append(f"--timeout={case.timeout}")
    with case_environment.environment(case) as environment, host.display(case) as variables:
        for variable, value in {**variables, **dict(case.env)}.items():
            monkeypatch.setenv(variable, value)
        fixed = wheelguard("fix", *case.modules, "--python", environment, *options, "--wheel-dir=.")
        print(fixed.stdout)
        is_left = case.expect in NOT_INSTALLABLE or name in OLD_OPENMP
        assert fixed.returncode == is_left, fixed.stderr
        if fixed.returncode:
            return

        fresh = tmp_path / "fresh"
        python = None if case.conda else str(environment / "bin/python")
        case_environment.fill(fresh, case, python, case_environment.build(case, tmp_path / "own"))
        arguments = [*case.modules, "--python", fresh]
        before = wheelguard("check", *arguments, *options, "--no-diagnose", "--format=json")
        failing = [run for run in json.loads(before.stdout)["runs"] if run["outcome"] != "ok"]
        assert failing
        wheels = sorted(tmp_path.glob("*.whl"))
        flags = "--python", fresh, "--no-deps", "--reinstall"
        scratch.uv("pip", "install", *flags, *wheels, failure="cannot install")

        Path("worker.py").write_text(textwrap.dedent(WORKER))
        for run in failing:
            imports = "".join(f"import {module}\n" for module in run["order"])
            Path("order.py").write_text(imports + (case.probe or ""))
            for script in ("order.py", "worker.py"):
                subprocess.run([fresh / "bin/python", script], check=True, timeout=300)
        for command in (["check", *arguments, *options], ["scan", "--python", fresh]):
            result = wheelguard(*command)
            assert result.returncode == 0, result.stdout + result.stderr
        # A named target is also judged for its publisher, and may still load globally.
        named = json.loads(wheelguard("scan", *arguments, "--format=json").stdout)["findings"]
        errors = {
            each["rule"] for each in named if each["severity"] == "error" and not each["accepted"]
        }
        assert errors <= {"global-load"}


@pytest.mark.parametrize("state", ["declared", "synced"])
def test_an_applied_pin_lets_an_old_pandas_import(state):
    Path("pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\nrequires-python = "==3.11.*"\n'
        'dependencies = [\n  "pandas==2.0.3",  # not ported yet\n]\n'
    )
    importing = [find_uv_bin(), "run", "--python=3.11", "python", "-c", "import pandas"]
    if state == "synced":
        assert subprocess.run(importing, capture_output=True, check=False).returncode

    fixed = wheelguard("fix", "--try-pins", "--apply")
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    applied = {name: Path(name).read_text() for name in ("pyproject.toml", "uv.lock")}
    assert '"pandas==2.0.3",  # not ported yet' in applied["pyproject.toml"]

    assert wheelguard("fix", "--try-pins", "--apply").returncode == 0
    subprocess.run(importing, check=True)
    assert {name: Path(name).read_text() for name in applied} == applied
