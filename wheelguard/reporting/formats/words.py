"""The phrases that all formats for people share."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from wheelguard.analysis import promises
from wheelguard.environment.releases import describe_move
from wheelguard.model import (
    SEVERITIES,
    Change,
    Finding,
    Fix,
    Origin,
    ProbeResult,
    Process,
    Report,
    Run,
)
from wheelguard.text.escapes import clipped
from wheelguard.text.prose import counted, listing, versioned

_LONGEST_DETAIL = 240
_LONGEST_COMMAND = 40
_MOST_TARGETS = 4
_MOST_PLATFORMS = 8
_MOST_MODULES = 5
_MOST_PROBES = 4

INCOMPLETE = "The job is incomplete, so a conflict may have been missed."


def is_prominent(finding: Finding, report: Report) -> bool:
    """Tell whether a finding is explained in full, even in a report that is not verbose."""
    if finding.accepted:
        return False
    if finding.severity == "error":
        return True
    # The user has seen the decoder's alarming message, and wants to know its reason.
    if finding.rule == "noisy-fallback":
        return True
    # When a command succeeds though one of its processes failed, the first finding explains that.
    if report.verdict == "clean" and finding is report.findings[0]:
        return any(run.process is not None and run.outcome != "ok" for run in report.runs)
    return False


def verdict(report: Report) -> str:
    """Return the word that opens a report."""
    return promises.headline(report)


def totals(report: Report) -> str:
    """Count the findings, and whatever was left out: ``1 error, 2 warnings, 3 skipped``."""
    counts = Counter(finding.severity for finding in report.findings if not finding.accepted)
    parts = [counted(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
    accepted = len(report.findings) - counts.total()
    if accepted:
        parts.append(f"{accepted} accepted")
    if not report.findings:
        parts.append("no findings")
    if report.skipped:
        parts.append(f"{len(report.skipped)} skipped")
    if report.untested:
        parts.append(f"{len(report.untested)} not tested")
    return ", ".join(parts)


def is_incomplete(report: Report) -> bool:
    """Tell whether part of the job was not done, even if an error decides the verdict."""
    return report.verdict == "incomplete" or not report.is_complete


def is_large(report: Report) -> bool:
    """Tell whether a report has too many targets to name them all."""
    return len(_targets(report)) > _MOST_TARGETS


def summary(report: Report) -> str:
    """Return the totals, followed by the targets."""
    where = scope(report)
    return f"{totals(report)} {where}" if where else totals(report)


def scope(report: Report) -> str:
    """Name the targets. Of many targets, name only the parties of the most severe findings."""
    targets = _targets(report)
    if not targets:
        return ""
    if not is_large(report):
        return f"in {listing(targets, _MOST_TARGETS)}"

    text = f"in {counted(len(targets), 'package')}"
    parties = _main_parties(report)
    if parties:
        text += f", involving {listing(parties, _MOST_TARGETS)}"
    return text


def _targets(report: Report) -> list[str]:
    """Return the name and version of each target once, however many wheels the target has."""
    releases = [versioned(dist.name, dist.version) for dist in report.distributions if dist.target]
    return list(dict.fromkeys(releases))


def _main_parties(report: Report) -> list[str]:
    """Name the parties of the errors, or else of the warnings.

    The parties of a conflict between packages come first, and then the most frequent.
    """
    findings = [finding for finding in report.findings if not finding.accepted]
    errors = [finding for finding in findings if finding.severity == "error"]
    warnings = [finding for finding in findings if finding.severity == "warning"]

    parties: Counter[str] = Counter()
    in_conflict: set[str] = set()
    for finding in errors or warnings:
        parties.update(finding.distributions)
        if len(finding.distributions) > 1:
            in_conflict.update(finding.distributions)
    names = sorted(parties, key=lambda name: (name not in in_conflict, -parties[name]))
    versions = {dist.name: dist.version for dist in report.distributions}
    return [versioned(name, versions.get(name)) for name in names]


def headline(finding: Finding) -> str:
    """Return the first line of a finding's message."""
    first_line, _, _ = finding.message.partition("\n")
    return first_line


def explanation(finding: Finding) -> list[str]:
    """Return the paragraphs of a finding's message that follow the headline."""
    _, *paragraphs = finding.message.split("\n")
    return paragraphs


def audience(fix: Fix) -> str:
    """Say whom a fix is for."""
    if fix.audience == "user":
        return "If you use them"
    return f"If you ship {fix.distribution or 'the package'}"


def fixes_by_audience(finding: Finding) -> dict[str, list[Fix]]:
    """Group a finding's fixes, in their order, under the heading that says whom they are for."""
    groups = defaultdict(list)
    for fix in finding.fixes:
        groups[audience(fix)].append(fix)
    return groups


def describe_change(change: Change) -> str:
    """Say what changed in a distribution since the baseline."""
    text = _difference(change)
    if change.platforms:
        text += f" in {listing(change.platforms, _MOST_PLATFORMS)}"
    return text


def change_lines(changes: Iterable[Change], *, verbose: bool = False) -> list[tuple[str, str]]:
    """Return pairs of a distribution's name and a change. Only ``verbose`` names each crate."""
    lines = []
    changed_crates = defaultdict(set)
    for change in changes:
        if change.kind == "crate" and not verbose:
            changed_crates[change.distribution].add(change.name)
        else:
            lines.append((change.distribution, describe_change(change)))
    for distribution, crates in changed_crates.items():
        lines.append((distribution, f"has changes in {counted(len(crates), 'Rust crate')}"))
    return lines


def _difference(change: Change) -> str:
    if change.kind == "release":
        return describe_move(change.before, change.after)
    if change.kind == "size":
        return f"{change.name} changed in size from {change.before} to {change.after}"
    if change.kind == "symbol-version":
        return f"needs a newer {change.name}: {change.after}, up from {change.before}"
    if change.kind == "exports":
        if change.symbols:
            return f"{change.name} exports {change.after}: {listing(change.symbols)}"
        return f"{change.name} exports {change.after}, up from {change.before}"

    name = f"the crate {change.name}" if change.kind == "crate" else change.name
    if change.before and change.after:
        return f"{name} changed from {change.before} to {change.after}"

    when = "now" if change.after else "no longer"
    value = change.after or change.before
    if change.kind == "system-library":
        return f"{when} needs {value} from outside"
    if change.kind == "file":
        return f"{name} {when} has {value}"
    if change.kind == "capability":
        return f"{when} has {name}"
    return f"{when} bundles {name} {value}"


def process_name(process: Process) -> str:
    """Return the id and the command of a process of ``wheelguard run``."""
    name = f"{process.pid} {_process_role(process)}"
    if process.count > 1:
        name += f", and {process.count - 1} similar"
    return name


def _process_role(process: Process) -> str:
    # A fork has its parent's command, and the command of a spawned worker tells the user nothing.
    if process.is_fork:
        return f"forked by {process.parent}"
    if "--multiprocessing-fork" in process.command:
        return f"spawned by {process.parent}"
    if not process.command:
        return "Python"

    program, *arguments = process.command
    command = " ".join([os.path.basename(program), *arguments])
    # The source after "python -c" may have many lines.
    on_one_line = " ".join(command.split())
    return clipped(on_one_line or "Python", _LONGEST_COMMAND)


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
    if run.process is not None:
        return _process_result(run, run.process)
    if run.outcome == "ok":
        return _passed_order_result(run)
    return _failed_order_result(run)


def _process_result(run: Run, process: Process) -> str:
    if run.outcome == "ok":
        if run.order and not run.detail:
            return f"imported {listing(run.order, _MOST_MODULES)}"
        return run.detail

    text = clipped(run.detail, _LONGEST_DETAIL)
    # A report records a step only by its name. Any step but an import is the program itself.
    if run.step is not None and run.step.startswith("import "):
        text = f"{run.step}: {text}"
    if process.library:
        text += f" in {os.path.basename(process.library)}"
    return text


def _passed_order_result(run: Run) -> str:
    outcomes = Counter(probe.outcome for probe in run.probes)
    text = f"{counted(outcomes['ok'], 'probe')} passed"
    if outcomes["unavailable"]:
        text += f", {outcomes['unavailable']} unavailable"
    if run.repeats > 1:
        text += f" in all {run.repeats} runs"
    return text


def _failed_order_result(run: Run) -> str:
    text = f"{run.step}: {clipped(run.detail, _LONGEST_DETAIL)}"
    if run.repeats > 1:
        text += f" (in {run.failed_repeats} of {run.repeats} runs)"
    others = [probe.name for probe in failed_probes(run.probes) if probe.name != run.step]
    if others:
        text += f"\nalso {listing(others, _MOST_PROBES)}"
    return text
