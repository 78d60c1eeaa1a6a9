"""``scan`` accepts a finding only for a guard that will really run."""

import pytest

from tests.support.guards import runner, unpack_guard
from tests.support.lab import site_packages
from tests.support.specimens import split_pair
from wheelguard.actions.action import Hook
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard

ORDER = GuardFix(
    "an order",
    hooks=(Hook("old", "import_first('new')"),),
    findings=(),
    releases={"old": "1.0", "new": "1.0"},
    orders=(("new", "old"),),
)
IS_GUARDED = "import old, sys; print('new' in sys.modules)"


@pytest.fixture
def environment(lab):
    return lab.environment(*split_pair(lab))


@pytest.mark.parametrize(
    ("pth_line", "runs"),
    [("", False), ("{folder}", False), ("import site; site.addsitedir('{folder}')", True)],
    ids=["PYTHONPATH", "plain-line", "addsitedir"],
)
def test_a_guard_outside_the_environment(lab, reported, environment, monkeypatch, pth_line, runs):
    folder = lab.folder / "other/site-packages"
    unpack_guard(lab, ORDER, folder)
    if pth_line:
        (site_packages(environment) / "other.pth").write_text(pth_line.format(folder=folder))
    else:
        monkeypatch.setenv("PYTHONPATH", str(folder))
    result = reported("scan", "--python", environment)

    assert runner(environment)(IS_GUARDED)[0] == str(runs)
    assert (result.status == 0) == runs
    assert any("reads no .pth file" in note for note in result["notes"]) != runs


@pytest.mark.parametrize(("name", "runs"), [("a.pth", False), ("z.pth", True)])
def test_a_package_that_another_start_up_file_imports(lab, cli, environment, name, runs):
    unpack_guard(lab, ORDER, site_packages(environment))
    (site_packages(environment) / name).write_text("import old\n")

    assert runner(environment)(IS_GUARDED)[0] == str(runs)
    assert (cli("scan", "--python", environment).status == 0) == runs


def test_each_file_of_the_guard_has_to_be_there_and_unchanged(lab, reported, environment):
    site = site_packages(environment)
    unpack_guard(lab, ORDER, site)
    assert reported("scan", "--python", environment).status == 0

    for name in ("wheelguard_guard.pth", "wheelguard_guard/verified_fixes.py"):
        for damage in (lambda path: path.write_text(""), lambda path: path.unlink()):
            damage(site / name)
            result = reported("scan", "--python", environment)
            assert result.status == 1
            assert any("cannot be used" in note for note in result["notes"])
            unpack_guard(lab, ORDER, site)


def test_a_guard_counts_as_a_wheel_too(lab, cli):
    wheels = [lab.wheel(package) for package in split_pair(lab)]

    assert cli("scan", *wheels).status == 1
    assert cli("scan", *wheels, write_guard([ORDER], lab.folder)).status == 0
