"""With the rules switched off, the differential diagnosis alone proves the real scenarios.

``nox -s differences`` runs this file. It downloads the scenarios' wheels.
"""

import dataclasses

import pytest

from tests.support.manual import ROOT
from wheelguard.analysis.statistics import RandomizedTest
from wheelguard.commands.matrix import scenario
from wheelguard.commands.matrix.runner import run_case
from wheelguard.model import BINDING_RULES
from wheelguard.rules import registry

MOST_RUNS = 40
MATRIX = ROOT / "matrix"
CASES = [
    case
    for case, _ in scenario.collect([str(MATRIX)], with_slow=True)
    if case.expect in (*BINDING_RULES, "process-state") and not case.cell
]


@pytest.fixture(autouse=True)
def _isolated():
    """Replace the fixture that turns the network and the caches off."""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_cause_is_located_and_proven(case, monkeypatch):
    counts, is_passed = [], RandomizedTest.is_passed

    def counting(self, failing, changed):
        counts.append(len(changed.runner.experiments))
        return is_passed(self, failing, changed)

    monkeypatch.setattr(registry, "find_hazards", lambda process: ())
    monkeypatch.setattr(RandomizedTest, "is_passed", counting)
    result = run_case(dataclasses.replace(case, diagnose=True), None, None)
    if result.status == "not-run":
        pytest.skip(result.detail)
    assert result.report, result.detail
    proven = [each.rule for each in result.report.findings if each.evidence == "proven"]
    print(f"{case.name}: {proven}, located in {counts[:1]} runs")
    assert case.expect in proven
    assert counts[0] <= MOST_RUNS
