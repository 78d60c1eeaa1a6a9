"""The phrases that all formats for people share."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from wheelguard.analysis import promises
from wheelguard.model import (
    SEVERITIES,
    Change,
    Finding,
    Fix,
    Origin,
    ProbeResult,
    Report,
    Run,
)
from wheelguard.text.escapes import clipped
from wheelguard.text.prose import counted, listing, versioned

_LONGEST_DETAIL, _LONGEST_COMMAND = 240, 40
_MOST_NAMED = 4

INCOMPLETE = "The job is incomplete, so a conflict may have been missed."


def is_prominent(finding: Finding, report: Report) -> bool:
    """Whether a finding is shown in full: an error, a noisy fallback, or a worker's failure."""
    if finding.accepted:
        return False
    if finding.severity == "error" or finding.rule == "noisy-fallback":
        return True
    is_tolerated = report.ok and any(run.process and run.outcome != "ok" for run in report.runs)
    return is_tolerated and finding is report.findings[0]


def verdict(report: Report) -> str:
    """Return the word that opens a report."""
    return promises.headline(report)


def totals(report: Report) -> str:
    """Count the findings, and whatever was left out: ``1 error, 2 warnings, 3 skipped``."""
    counts = Counter(each.severity for each in report.findings if not each.accepted)
    parts = [counted(counts[each], each) for each in SEVERITIES if counts[each]]
    if accepted := len(report.findings) - counts.total():
        parts.append(f"{accepted} accepted")
    left_out = {"skipped": report.skipped, "not tested": report.untested}
    rest = [f"{len(items)} {word}" for word, items in left_out.items() if items]
    return ", ".join([*(parts or ["no findings"]), *rest])


def is_incomplete(report: Report) -> bool:
    """Whether part of the job was not done, even if an error decides the verdict."""
    return report.verdict == "incomplete" or not report.is_complete


def is_large(report: Report) -> bool:
    """Whether a report has too many targets to name them all."""
    return len(targets(report)) > _MOST_NAMED


def summary(report: Report) -> str:
    """Return the totals, followed by the targets."""
    return f"{totals(report)} {names}" if (names := scope(report)) else totals(report)


def scope(report: Report) -> str:
    """Name the targets. Of many, name only the parties of the most severe findings."""
    every = targets(report)
    if not is_large(report):
        return f"in {listing(every, _MOST_NAMED)}" if every else ""
    counting = [each for each in report.findings if not each.accepted and each.severity != "note"]
    worst = [each for each in counting if each.severity == "error"] or counting
    parties = Counter(name for each in worst for name in each.distributions)
    versions = {dist.name: dist.version for dist in report.distributions}
    names = [versioned(name, versions.get(name)) for name, _ in parties.most_common()]
    packages = counted(len(every), "package")
    return f"in {packages}" + f", involving {listing(names, _MOST_NAMED)}" * bool(names)


def targets(report: Report) -> list[str]:
    """Return the name and version of each target once, however many wheels it has."""
    releases = (versioned(dist.name, dist.version) for dist in report.distributions if dist.target)
    return list(dict.fromkeys(releases))


def headline(finding: Finding) -> str:
    """Return the first line of a finding's message."""
    return finding.message.partition("\n")[0]


def audience(fix: Fix) -> str:
    """Say whom a fix is for."""
    if fix.audience == "user":
        return "If you use them"
    return f"If you ship {fix.distribution or 'the package'}"


def fixes_by_audience(finding: Finding) -> dict[str, list[Fix]]:
    """Group a finding's fixes under the heading that says whom they are for."""
    groups = defaultdict(list)
    for fix in finding.fixes:
        groups[audience(fix)].append(fix)
    return groups


def changed(change: Change) -> str:
    """Say what changed in a distribution since the baseline."""
    where = f" in {listing(change.platforms, 8)}" if change.platforms else ""
    return _difference(change) + where


def change_lines(changes: Iterable[Change], *, verbose: bool = False) -> list[tuple[str, str]]:
    """Return each change after its distribution. Rust crates are only counted, unless verbose."""
    lines, crates = [], defaultdict(set)
    for change in changes:
        if change.kind == "crate" and not verbose:
            crates[change.distribution].add(change.name)
        else:
            lines.append((change.distribution, changed(change)))
    counts = ((name, counted(len(own), "Rust crate")) for name, own in crates.items())
    return [*lines, *((name, f"has changes in {count}") for name, count in counts)]


def _difference(change: Change) -> str:
    name, before, after = change.name, change.before, change.after
    if change.kind == "size":
        return f"{name} changed in size from {before} to {after}"
    if change.kind == "crate":
        name = f"the crate {name}"
    if before and after:
        return f"{name} changed from {before} to {after}"
    tense, value = ("now", after) if after else ("no longer", before)
    if change.kind == "system-library":
        return f"{tense} needs {value} from outside"
    if change.kind == "capability":
        return f"{tense} has {name}"
    return f"{tense} bundles {name} {value}"


def process_name(run: Run) -> str:
    """Return the id and the command of a process of ``wheelguard run``."""
    assert run.process is not None
    process = run.process
    words = " ".join([*map(os.path.basename, process.command[:1]), *process.command[1:]])
    words = clipped(" ".join(words.split()) or "Python", _LONGEST_COMMAND)
    if process.is_fork or "--multiprocessing-fork" in process.command:
        words = f"{'forked' if process.is_fork else 'spawned'} by {process.parent}"
    return f"{process.pid} {words}" + (f", and {process.count - 1} similar" * (process.count > 1))


def origin_lines(origin: Origin) -> Iterator[str]:
    """Say where a distribution came from: a line for each import, and one for requirements."""
    for step in origin.imports:
        action = f"imports {step.module}" if step.module else "calls the importing code"
        yield f"{step.location} {action}"
    if origin.required_by:
        yield f"installed as a dependency of {' > '.join(origin.required_by)}"


def failed_probes(probes: Iterable[ProbeResult]) -> list[ProbeResult]:
    """Return the probes that failed. A decoder that the build lacks does not count."""
    return [probe for probe in probes if probe.outcome not in ("ok", "unavailable")]


def what_happened(run: Run) -> str:
    """Describe a run's result in one or two lines."""
    if run.process and run.outcome == "ok":
        return run.detail or (f"imported {listing(run.order, 5)}" if run.order else "")
    counts = Counter(probe.outcome for probe in run.probes)
    if run.outcome == "ok":
        unavailable = f", {counts['unavailable']} unavailable" if counts["unavailable"] else ""
        repeats = f" in all {run.repeats} runs" if run.repeats > 1 else ""
        return f"{counted(counts['ok'], 'probe')} passed{unavailable}{repeats}"
    detail = clipped(run.detail, _LONGEST_DETAIL)
    if run.process:
        where = f" in {os.path.basename(run.process.library)}" if run.process.library else ""
        return f"{run.step}: " * str(run.step).startswith("import ") + detail + where
    others = [probe.name for probe in failed_probes(run.probes) if probe.name != run.step]
    detail += f" (in {run.failed_repeats} of {run.repeats} runs)" * (run.repeats > 1)
    return f"{run.step}: {detail}" + (f"\nalso {listing(others, 4)}" if others else "")
