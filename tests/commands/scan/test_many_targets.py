"""Many targets: one cause is told once, the work grows linearly, and a rescan reads little."""

import errno
import itertools
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.lab import Package, module, opens, site_packages
from tests.support.specimens import split_pair, tally
from wheelguard.commands.check.orders import covering_triples
from wheelguard.commands.scan import step_runner
from wheelguard.commands.scan.workers import Workers
from wheelguard.inventory import catalog

SHARED = "int calls; int shared(void) { return ++calls; } int use(void) { return shared(); }"


def crowd(lab, loud, quiet):
    """Packages that all export one name. The loud ones make it global."""
    library = lab.compile("libown.so", SHARED, "-Wl,-soname,")
    modes = {f"loud{n}": "RTLD_GLOBAL" for n in range(loud)}
    modes.update({f"user{n}": "RTLD_LOCAL" for n in range(quiet)})
    return [
        Package(name, {f"{name}/__init__.py": opens("own.so", mode), f"{name}/own.so": library})
        for name, mode in modes.items()
    ]


@pytest.fixture
def reads(monkeypatch):
    """The wheels' native files that are read, with no workers."""
    labels = []
    read = catalog.read_binary

    def spy(data, path, label, owner):
        if owner:
            labels.append(label)
        return read(data, path, label, owner)

    monkeypatch.setattr(catalog, "read_binary", spy)
    monkeypatch.setattr(step_runner, "usable_cores", lambda: 1)
    return labels


def test_one_cause_is_told_once_on_one_screen(lab, cli, reported):
    environment = lab.environment(*crowd(lab, 1, 30))
    lines = cli("scan", environment).out.splitlines()
    assert len(lines) <= 30
    assert "loud0" in lines[0]
    assert sum("loud0" in line for line in lines) <= 4
    assert "Bundled" not in lines
    result = reported("scan", environment)
    related = [finding for finding in result["findings"] if "loud0" in finding["distributions"]]
    assert len(related) == 31
    assert len({finding["cause"] for finding in related}) == 1
    page = cli("scan", environment, "--format=html").out
    assert page.count("The same cause also gives 29 warnings for") == 1
    assert page.count('id="finding-') == len(result["findings"])


def test_what_to_do_counts_the_errors_that_the_first_fix_clears(lab, cli, reported):
    old = tally(lab, "old", 1, "RTLD_GLOBAL")
    victims = [tally(lab, f"new{letter}", 2) for letter in "abcde"]
    environment = lab.environment(old, *victims)
    text = cli("scan", environment).out
    errors = reported("scan", environment).findings("error")
    first = errors[0]["fixes"][0]["text"]
    cleared = [error for error in errors if first in [fix["text"] for fix in error["fixes"]]]
    advice = first.splitlines()[0].removesuffix(":")
    assert f"What to do: {advice} (untested for {len(cleared)} of 5 errors)" in text
    assert text.count("makes its") == 1
    assert all(victim.name in text for victim in victims)
    assert cli("scan", environment, "--verbose").out.count("makes its") == 5


def test_unrelated_findings_have_causes_of_their_own(lab, reported):
    result = reported("scan", lab.environment(*crowd(lab, 1, 1), *split_pair(lab)))
    causes = {finding["distributions"][0]: finding["cause"] for finding in result["findings"]}
    assert causes["old"] != causes["loud0"]


def test_the_inventory_is_for_what_was_named_under_scan(lab, cli):
    environment = lab.environment(*split_pair(lab))
    for arguments, is_listed in (
        (["scan", "old"], True),
        (["scan"], False),
        (["scan", "--verbose"], True),
        (["check", "old"], False),
    ):
        assert ("Bundled" in cli(*arguments, "--python", environment).out) == is_listed


def test_a_few_packages_are_modelled_in_every_pair(lab, reported):
    result = reported("scan", lab.environment(*crowd(lab, 5, 5)))
    assert len(result.findings(rule="interposed-library")) == 5 * 5 + 10
    assert not any("Many packages" in note for note in result["notes"])


def test_a_crowd_gets_a_few_pairs_for_each_package(lab, reported):
    packages = crowd(lab, 12, 48)
    result = reported("scan", lab.environment(*packages))
    found = result.findings(rule="interposed-library")
    assert len(found) <= 4 * len(packages)
    named = set()
    for finding in found:
        named.update(finding["distributions"])
    assert named == {package.name for package in packages}
    assert any("Many packages" in note for note in result["notes"])


def test_pairs_with_one_cause_share_a_run(lab, reported):
    result = reported("check", lab.environment(*crowd(lab, 1, 13)))
    assert "13 suspect pairs in 1 run. 14 of 14 targets were only imported" in result["coverage"]
    assert len(result["runs"]) == 14 + 2  # that run is the first full order too


def test_workers_give_the_same_report(lab, reported, reads):
    environment = lab.environment(*crowd(lab, 2, 6), *split_pair(lab))
    command = [sys.executable, "-m", "wheelguard", "scan", environment, "--no-cache"]
    forked = subprocess.run([*command, "--format=json"], capture_output=True, check=False)
    assert json.loads(forked.stdout) == reported("scan", environment, "--no-cache").report


def test_a_change_of_one_package_rereads_only_that_package(lab, reported, reads):
    others = [lab.native(name, f"int {name}(void) {{ return 1; }}") for name in ("one", "two")]
    environment = lab.environment(*others, *split_pair(lab))
    before = reported("scan", environment).report
    reads.clear()
    os.utime(site_packages(environment) / "two/libtwo.so")
    assert reported("scan", environment).report == before
    assert reads == ["two/libtwo.so"]


def test_no_change_is_missed_by_the_cached_steps(lab, reported, reads):
    """Each change is outside the package whose result it alters."""
    old, new = split_pair(lab)
    library = old.files.pop("old/libold.so")
    needy = lab.native("needy", "int g;", lab.compile("libgone.so.1", "int h;"))
    del needy.files["needy.libs/libgone.so.1"]
    needy.requires = ["later"]
    front = lab.native("front", "int f;", then="import glue")
    environment = lab.environment(new, front, needy)
    site = site_packages(environment)

    def install(package):
        for name, data in package.members().items():
            (site / name).parent.mkdir(exist_ok=True)
            (site / name).write_bytes(data)

    changes = [
        lambda: install(module("glue", "")),
        lambda: install(old),
        lambda: (site / "glue/__init__.py").write_text("import old"),
        lambda: (site / "old/libold.so").write_bytes(library.read_bytes()),
        lambda: install(Package("later", {"later/libgone.so.2": lab.compile("libgone.so.2", "")})),
        lambda: (site / "old/libold.so").write_bytes(b"\x7fELF"),
    ]
    reports = [reported("scan", environment, "front", "new", "needy").report]
    for change in changes:
        change()
        reports.append(reported("scan", environment, "front", "new", "needy").report)
        fresh = reported("scan", environment, "front", "new", "needy", "--no-cache")
        assert reports[-1] == fresh.report
    assert len({json.dumps(report) for report in reports}) >= 4


@pytest.mark.parametrize("count", range(5, 13))
def test_the_orders_cover_every_ordered_triple(count):
    modules = tuple("abcdefghijkl"[:count])
    orders = covering_triples(modules)
    covered = set()
    for order in orders:
        covered.update(itertools.combinations(order, 3))
    assert covered == set(itertools.permutations(modules, 3))
    assert orders[0] == modules
    assert len(orders) <= 16


def test_a_crash_that_takes_three_packages_is_found_among_five(lab, check):
    crash = "import os, sys\nif {'a', 'b'} <= set(sys.modules): os.abort()"
    sources = {"a": "", "x": crash, "b": "", "c": "", "d": ""}
    packages = [lab.native(name, f"int {name}_f;", then=then) for name, then in sources.items()]
    [finding] = check(*packages).findings("error")
    assert sorted(finding["distributions"]) == ["a", "b", "x"]
    assert {len(re.findall("import [abcdx] ", fix["text"])) for fix in finding["fixes"]} <= {3}


def test_a_target_that_loads_both_parties_safely_hides_no_pair(lab, reported):
    filler = lab.native("filler", "int f;"), lab.native("more", "int g;")
    packages = module("safe", "import new, old"), module("risky", "import old, filler, more, ssl")
    environment = lab.environment(*packages, *filler, *split_pair(lab))
    assert reported("scan", environment, "safe", "risky", "new").errors == ["split-library"]


@pytest.mark.parametrize(("padding", "is_forked"), [(0, True), (1 << 20, False)])
def test_no_workers_wait_for_one_huge_package(lab, reported, monkeypatch, padding, is_forked):
    counts = []

    def counted_workers(function, count):
        counts.append(count)
        return Workers(function, count)

    monkeypatch.setattr(step_runner, "usable_cores", lambda: 2)
    monkeypatch.setattr(step_runner, "Workers", counted_workers)
    last = lab.native("last", f"const char data[{padding + 1}] = {{1}};")
    assert reported("scan", lab.environment(*crowd(lab, 0, 6), last), "--no-cache").status == 0
    assert counts == ([2] if is_forked else [])


def test_a_system_without_semaphores_scans_in_one_process(lab, reported, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.ENOSYS, "Function not implemented")

    environment = lab.environment(*crowd(lab, 1, 6))
    expected = reported("scan", environment, "--no-cache").report
    monkeypatch.setattr(step_runner, "usable_cores", lambda: 2)
    monkeypatch.setattr("_multiprocessing.SemLock", refuse)
    assert reported("scan", environment, "--no-cache").report == expected
