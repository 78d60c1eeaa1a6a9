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


@dataclass(frozen=True)
class ScenarioResult:
    """The result of one case. ``detail`` is what the check found, or why no check ran."""

    case: ScenarioCase
    status: Literal["met", "unmet", "not-run", "broken"]
    detail: str
    report: Report | None = None


def run_case(case: ScenarioCase, timeout: float | None, jobs: int | None) -> ScenarioResult:
    """Check one case. An error becomes a result too, so that the other cases still run."""
    try:
        host.require(case)
        progress.show(f"{case.name}: Installing")
        with environment(case) as python, host.display(case) as env, scratch_folder() as folder:
            probe = folder / "probe.py"
            probe.write_text(case.probe or "", "utf-8")
            options = CheckOptions(
                targets=case.modules,
                python=str(python),
                probes=[str(probe)] if case.probe else [],
                timeout=timeout or case.timeout,
                jobs=jobs,
                diagnose=case.diagnose,
                workdir=None,
                env={**env, **dict(case.env)},
                is_scratch=True,
            )
            with progress.within(case.name):
                report = check(options)
    except host.CannotRunError as reason:
        return ScenarioResult(case, "not-run", str(reason))
    except WheelguardError as error:
        return ScenarioResult(case, "broken", str(error))
    rules = dict.fromkeys(each.rule for each in report.findings if each.severity == "error")
    met = report.ok if case.expect == "clean" else case.expect in rules
    return ScenarioResult(
        case, "met" if met else "unmet", ", ".join(rules) or report.verdict, report
    )


def exit_status(results: Sequence[ScenarioResult]) -> int:
    """Return 1 if an expectation was not met, or else 2 if a case is broken or none ran."""
    statuses = {result.status for result in results}
    if "unmet" in statuses:
        return 1
    return 0 if "met" in statuses and "broken" not in statuses else 2
