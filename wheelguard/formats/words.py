"""The phrases that all formats for people share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from wheelguard.model import SEVERITIES, Change, Finding, Origin, Report, Run
from wheelguard.prose import counted, listing

_LONGEST_DETAIL, _LONGEST_COMMAND = 240, 40


def is_prominent(finding: Finding, report: Report) -> bool:
    """Errors, the reassurance about an alarming message, and what a worker failed of."""
    if finding.accepted:
        return False
    if finding.severity == "error" or finding.rule == "noisy-fallback":
        return True
    is_coped_with = report.ok and any(run.process and run.outcome != "ok" for run in report.runs)
    return is_coped_with and finding is report.findings[0]


def totals(report: Report) -> str:
    """``1 error, 2 warnings, 3 accepted``."""
    counts = Counter(each.severity for each in report.findings if not each.accepted)
    parts = [counted(counts[each], each) for each in SEVERITIES if counts[each]]
    accepted = len(report.findings) - counts.total()
    return ", ".join([*parts, *[f"{accepted} accepted"] * bool(accepted)]) or "no findings"


def changed(change: Change) -> str:
    """What happened in a distribution since the baseline."""
    name, before, after = change.name, change.before, change.after
    if before and after:
        return f"{name} changed from {before} to {after}"
    tense, value = ("now", after) if after else ("no longer", before)
    if change.kind == "system-library":
        return f"{tense} needs {value} from outside"
    if change.kind == "capability":
        return f"{tense} has {name}"
    return f"{tense} bundles {name} {value}"


def process_name(run: Run) -> str:
    """The id and the command of a process of ``wheelguard run``."""
    assert run.process is not None
    process = run.process
    words = " ".join([*map(os.path.basename, process.command[:1]), *process.command[1:]])
    words = " ".join(words.split()) or "Python"
    if len(words) > _LONGEST_COMMAND:
        words = f"{words[: _LONGEST_COMMAND - 3]}..."
    if process.is_fork or "--multiprocessing-fork" in process.command:
        words = f"{'forked' if process.is_fork else 'spawned'} by {process.parent}"
    return f"{process.pid} {words}" + (f", and {process.count - 1} alike" * (process.count > 1))


def origin_lines(origin: Origin) -> Iterator[str]:
    """One for each import, and one for the requirements."""
    for step in origin.imports:
        yield f"{step.location} " + (
            f"imports {step.module}" if step.module else "leads to the import"
        )
    if origin.required_by:
        yield f"installed for {' > '.join(origin.required_by)}"


def what_happened(run: Run) -> str:
    """A run's result in a line or two."""
    if run.process and run.outcome == "ok":
        return run.detail or (f"imported {listing(run.order, 5)}" if run.order else "")
    counts = Counter(probe.outcome for probe in run.probes)
    if run.outcome == "ok":
        unavailable = f", {counts['unavailable']} unavailable" if counts["unavailable"] else ""
        return f"{counted(counts['ok'], 'probe')} passed{unavailable}"
    detail = (
        run.detail if len(run.detail) <= _LONGEST_DETAIL else run.detail[:_LONGEST_DETAIL] + "..."
    )
    if run.process:
        where = f" in {os.path.basename(run.process.library)}" if run.process.library else ""
        return f"{run.step}: " * str(run.step).startswith("import ") + detail + where
    failed = [p.name for p in run.probes if p.outcome not in ("ok", "unavailable")]
    others = [name for name in failed if name != run.step]
    return f"{run.step}: {detail}" + (f"\nalso {listing(others, 4)}" if others else "")
