"""Reports, baselines and guards of release 0.1.0 still work. See tests/released/README.md."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import site_packages
from tests.support.manual import ROOT
from tests.support.specimens import extension, gauge, split_pair, tally
from wheelguard.reporting.formats import FORMATS

FILES = ROOT / "tests/released/0.1.0"
REPORTS = ["check.json", "run.json", "baseline.json"]
FLAGS_ARE_LOCAL = "import sys, os\nassert not sys.getdlopenflags() & os.RTLD_GLOBAL\n"


def pair_that_needs_global(lab):
    """Like ``split_pair``, but `old` fails without RTLD_GLOBAL, so only an order helps."""
    needs_global = "assert ctypes.CDLL(None).old_add(1, 1) == 2"
    _, new = split_pair(lab)
    return tally(lab, "old", 1, "RTLD_GLOBAL", then=needs_global), new


def flag_setter(lab):
    """`loud` leaves RTLD_GLOBAL in the interpreter's flags."""
    source = "import sys, os\nsys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)"
    return [extension(lab, "loud", then=source)]


@dataclass(frozen=True)
class OldGuard:
    """A stored guard, the packages that it is for, and a program that fails without it."""

    name: str
    packages: Callable
    program: str
    #: The rules of the errors that a scan predicts. Only a run shows a changed setting.
    predicted: list

    def install(self, environment):
        members = json.loads((FILES / f"guard-{self.name}.json").read_text())
        for member, text in members.items():
            path = site_packages(environment) / member
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode())


GUARDS = [
    OldGuard("load-locally", split_pair, "import old, new", ["split-library"]),
    OldGuard("import-order", pair_that_needs_global, "import old, new", ["split-library"]),
    OldGuard("restore-setting", flag_setter, f"import loud\n{FLAGS_ARE_LOCAL}", []),
]
for_every_guard = pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)


def assert_within(old, new, path="$"):
    """Every field of an old document is in the new one, which may have further fields."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path}.{key}"
            assert_within(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), path
        for index, item in enumerate(old):
            assert_within(item, new[index], f"{path}[{index}]")
    else:
        assert old == new, path


def passes(environment, program):
    """Whether a program succeeds, with no warning from the guard."""
    command = [environment / "bin/python", "-c", program]
    result = subprocess.run(command, capture_output=True, check=False, timeout=60)
    return result.returncode == 0 and not result.stderr


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_gives_back_every_field(reported, name):
    result = reported("report", FILES / name)

    assert result.status == 1
    assert_within(json.loads((FILES / name).read_text()), result.report)


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.parametrize("format_name", FORMATS)
def test_a_report_renders_in_every_format(cli, name, format_name):
    result = cli("report", FILES / name, "--format", format_name)

    assert result.status == 1
    if format_name == "cyclonedx":
        assert "pkg:pypi/old@1.0" in result.out
    else:
        assert "import new before old" in result.out


@pytest.mark.parametrize("command", ["scan", "check"])
def test_the_baseline_accepts_the_same_error(lab, reported, command):
    environment = lab.environment(*split_pair(lab))
    result = reported(command, "--python", environment, "--baseline", FILES / "baseline.json")

    [error] = result.findings("error")
    assert result.status == 0
    assert error["accepted"] == "It is in the baseline."
    assert result["changes"] == []


@for_every_guard
def test_a_guard_makes_the_program_work(lab, guard):
    environment = lab.environment(*guard.packages(lab))
    assert not passes(environment, guard.program)

    guard.install(environment)
    assert passes(environment, guard.program)


@for_every_guard
def test_scan_accepts_what_a_guard_removes(lab, reported, guard):
    environment = lab.environment(*guard.packages(lab))
    guard.install(environment)
    result = reported("scan", "--python", environment)

    assert result.status == 0
    assert result.errors == guard.predicted
    for error in result.findings("error"):
        assert error["accepted"].startswith("wheelguard-guard ")
    [note] = [note for note in result["notes"] if "wheelguard-guard" in note]
    assert note.startswith("An earlier release")


def test_the_owner_of_a_guard_is_told_to_renew_it(lab, cli):
    guard = GUARDS[0]
    environment = lab.environment(*guard.packages(lab))
    guard.install(environment)
    for command in ("check", "scan"):
        result = cli(command, "--python", environment)
        assert result.status == 0
        assert "Run wheelguard fix again." in " ".join(result.out.split())

    # With one target the error does not come, so the fix is carried over and not found anew.
    result = cli("fix", "old", "--python", environment, "--wheel-dir=wheels")
    assert result.status == 0
    assert "a current guard in place of" in " ".join(result.out.split())
    [wheel] = Path("wheels").iterdir()
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", environment, wheel]
    subprocess.run(install, check=True, timeout=60)

    assert passes(environment, guard.program)
    assert "wheelguard fix" not in " ".join(cli("check", "--python", environment).out.split())


@for_every_guard
def test_fix_keeps_the_fixes_of_a_guard(lab, cli, reported, guard):
    """`low` and `high` have a conflict of their own, so ``fix`` has to write a new guard."""
    low = gauge(lab, "low", 1, "RTLD_GLOBAL")
    high = gauge(lab, "high", 2, then="assert level() == 2")
    environment = lab.environment(*guard.packages(lab), low, high)
    guard.install(environment)

    result = cli("fix", "low", "high", "--python", environment, "--wheel-dir=wheels")
    assert result.status == 0
    [wheel] = Path("wheels").iterdir()
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", environment, wheel]
    subprocess.run(install, check=True, timeout=60)

    assert passes(environment, "import low, high")
    assert passes(environment, guard.program)
    scanned = reported("scan", "--python", environment)
    assert scanned.status == 0
    assert not [note for note in scanned["notes"] if "wheelguard-guard" in note]
