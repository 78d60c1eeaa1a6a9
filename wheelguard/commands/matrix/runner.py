"""Check one case, and compare the result with what it expects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from wheelguard.commands.check.command import CheckOptions, check
from wheelguard.commands.matrix import host
from wheelguard.commands.matrix.environment import environment
from wheelguard.commands.matrix.scenario import ScenarioCase
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Report
from wheelguard.reporting.finish import finish
from wheelguard.reporting.settings import Settings

CaseStatus = Literal["met", "unmet", "not-run", "broken"]


@dataclass(frozen=True)
class ScenarioResult:
    """The result of one case. ``detail`` is what the check found, or why no check ran."""

    case: ScenarioCase
    status: CaseStatus
    detail: str
    report: Report | None = None


def run_case(case: ScenarioCase, timeout: float | None, jobs: int | None) -> ScenarioResult:
    """Check one case. An error becomes a result too, so that the other cases still run."""
    try:
        host.require(case)
        with progress.within(case.name):
            report = _check_case(case, timeout=timeout, jobs=jobs)
    except host.UnfitHostError as reason:
        return ScenarioResult(case, status="not-run", detail=str(reason))
    except WheelguardError as error:
        return ScenarioResult(case, status="broken", detail=str(error))

    error_rules = dict.fromkeys(
        finding.rule for finding in report.findings if finding.severity == "error"
    )
    is_met = report.ok if case.expect == "clean" else case.expect in error_rules
    return ScenarioResult(
        case,
        status="met" if is_met else "unmet",
        detail=", ".join(error_rules) or report.verdict,
        report=report,
    )


def exit_status(results: Sequence[ScenarioResult]) -> int:
    """Return 1 if an expectation was not met, or else 2 if a case is broken or none ran."""
    statuses = {result.status for result in results}
    if "unmet" in statuses:
        return 1
    if "broken" in statuses or "met" not in statuses:
        return 2
    return 0


def _check_case(case: ScenarioCase, *, timeout: float | None, jobs: int | None) -> Report:
    progress.show("Installing")
    with environment(case) as python, host.display(case) as variables, scratch_folder() as folder:
        probes = []
        if case.probe:
            probe_file = folder / "probe.py"
            probe_file.write_text(case.probe, encoding="utf-8")
            probes.append(str(probe_file))
        options = CheckOptions(
            has_temporary_probe=bool(probes),
            targets=case.modules,
            python=str(python),
            probes=probes,
            timeout=timeout or case.timeout,
            jobs=jobs,
            diagnose=case.diagnose,
            workdir=None,
            env={**variables, **dict(case.env)},
            is_scratch=True,
        )
        report = check(options)
    # A scenario expects the same in every project, so no project's settings apply.
    return finish(report, Settings())
