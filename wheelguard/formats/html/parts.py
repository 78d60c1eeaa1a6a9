"""Sort a report's records into the parts of the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from wheelguard.formats.words import is_prominent
from wheelguard.model import Distribution, Finding, Fix, Report


def findings(report: Report) -> dict[str, list[tuple[int, Finding]]]:
    """Under ``prominent``, ``accepted`` or the severity, each with the number of its anchor."""
    groups: dict[str, list[tuple[int, Finding]]] = defaultdict(list)
    for number, finding in enumerate(report.findings, 1):
        group = "accepted" if finding.accepted else finding.severity
        groups["prominent" if is_prominent(finding, report) else group].append((number, finding))
    return groups


def fixes(finding: Finding) -> dict[str, list[Fix]]:
    """By whom they are for."""
    groups = defaultdict(list)
    for fix in finding.fixes:
        reader = f"If you ship {fix.distribution}" if fix.distribution else "If you use them"
        groups[reader].append(fix)
    return groups


def bundled(dist: Distribution) -> list[str]:
    """Each library once, and first those with a known version."""
    own = [library for library in dist.libraries if library.linkage != "system"]
    versioned = {library.name for library in own if library.version}
    names = [f"{library.name} {library.version}" for library in own if library.version]
    names += [library.name for library in own if library.name not in versioned]
    return list(dict.fromkeys(names))


def releases(dists: Sequence[Distribution]) -> list[str]:
    """Each name with its version, once, however many wheels it has."""
    return list(dict.fromkeys(f"{dist.name} {dist.version}" for dist in dists))
