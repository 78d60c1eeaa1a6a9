"""Turn hazards and failures into findings."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from wheelguard.model import SEVERITIES, Evidence, Finding, Fix, Run, Severity
from wheelguard.prose import counted
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.sources.distribution import Dist
from wheelguard.verdict.blame import Failure, Observation, find_failures
from wheelguard.verdict.reorder import reorder_fix
from wheelguard.verdict.symptoms import symptom, unexplained


def judge_runs(
    targets: Mapping[str, Dist | None], observations: Sequence[Observation], runs: Sequence[Run]
) -> tuple[Finding, ...]:
    """A hazard is an error only if it explains a failure."""
    modules = tuple(targets)
    blamed: dict[str, list[tuple[Hazard, Failure]]] = defaultdict(list)
    mysteries: dict[tuple[str, ...], list[Failure]] = defaultdict(list)
    for failure in find_failures(observations):
        for hazard in failure.suspects:
            blamed[_id(hazard)].append((hazard, failure))
        if not failure.suspects:
            involved = _involved(failure)
            shorter = (key for key in mysteries if _is_repeat(failure, mysteries[key][0]))
            mysteries[next(shorter, involved)].append(failure)

    findings = [_error(cases, modules, runs) for cases in blamed.values()]
    findings += [_mystery(key, cases, targets, runs) for key, cases in mysteries.items()]
    others = defaultdict(list)
    for observation in observations:
        for hazard in observation.hazards:
            if _id(hazard) not in blamed:
                others[_id(hazard)].append((hazard, observation.execution.order))
    for seen in others.values():
        hazard = max((hazard for hazard, _ in seen), key=lambda hazard: hazard.risk)
        findings.append(
            _finding(
                hazard,
                "note" if hazard.risk is Risk.LOW else "warning",
                "observed",
                f"{hazard.summary}\n{hazard.explanation}",
                orders=[order for _, order in seen],
                first_fix=hazard.reorder and reorder_fix(hazard.reorder, modules, runs),
            )
        )
    return _sorted(findings)


def _error(
    cases: list[tuple[Hazard, Failure]], targets: tuple[str, ...], runs: Sequence[Run]
) -> Finding:
    # A built-in probe says more about what broke than the user's script does.
    hazard, failure = min(cases, key=lambda c: (len(c[1].order), c[1].result.step.kind == "script"))
    headline, doubt = symptom(failure, hazard.reorder), ""
    if (rivals := min(len(each.suspects) for _, each in cases) - 1) > 0:
        headline += f"; one suspect is {hazard.library or hazard.summary}"
        doubt = (
            f"\nThe failing run has {counted(rivals, 'more hazard')} just as likely. "
            "Any of them can be the cause, and one can hide another."
        )
    message = f"{headline}\n{hazard.summary}. {hazard.explanation}{doubt}"
    fix = reorder_fix(hazard.reorder, targets, runs)
    return _finding(hazard, "error", "observed", message, [each.order for _, each in cases], fix)


def _involved(failure: Failure) -> tuple[str, ...]:
    step = failure.result.step
    end = failure.order.index(str(step.target)) + 1 if step.kind == "import" else None
    return tuple(sorted(failure.order[:end]))


def _is_repeat(failure: Failure, earlier: Failure) -> bool:
    same_step = failure.result.step.name == earlier.result.step.name
    return same_step and set(_involved(earlier)) <= set(_involved(failure))


def _mystery(
    modules: tuple[str, ...],
    failures: list[Failure],
    targets: Mapping[str, Dist | None],
    runs: Sequence[Run],
) -> Finding:
    first = failures[0]
    dists = tuple(dict.fromkeys(dist.name for name in modules if (dist := targets[name])))
    fix = reorder_fix(None, tuple(targets), runs)
    return Finding(
        id=_identifier("unexplained-failure", None, modules),
        rule="unexplained-failure",
        severity="error",
        evidence="observed",
        message=f"{symptom(first)}\n{unexplained(first)}",
        distributions=dists,
        orders=tuple(dict.fromkeys(failure.order for failure in failures)),
        fixes=(fix,) if fix else (),
    )


def _finding(
    hazard: Hazard,
    severity: Severity,
    evidence: Evidence,
    message: str,
    orders: Iterable[tuple[str, ...]],
    first_fix: Fix | None,
) -> Finding:
    return Finding(
        id=_id(hazard),
        rule=hazard.rule,
        severity=severity,
        evidence=evidence,
        message=message,
        distributions=hazard.distributions,
        library=hazard.library,
        symbols=hazard.symbols,
        copies=hazard.copies,
        location=hazard.location,
        orders=tuple(dict.fromkeys(orders)),
        fixes=(first_fix, *hazard.fixes) if first_fix else hazard.fixes,
    )


def _id(hazard: Hazard) -> str:
    return _identifier(hazard.rule, hazard.library, hazard.distributions)


def _identifier(rule: str, library: str | None, parties: Iterable[str]) -> str:
    """Made of names alone, so that it outlasts new versions and new hashes in file names."""
    text = "\0".join([rule, library or "", *sorted(parties)])
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _sorted(findings: list[Finding]) -> tuple[Finding, ...]:
    """Errors stay in the order of their blame; the rest go by name."""
    rest = [finding for finding in findings if finding.severity != "error"]
    rest.sort(
        key=lambda f: (SEVERITIES.index(f.severity), f.rule, f.distributions, f.library or "")
    )
    return (*(finding for finding in findings if finding.severity == "error"), *rest)
