"""Describe a setting that an import leaves changed, such as the locale or a signal handler."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.experiments.process import RunAroundImport
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.text import toml

_KINDS = toml.load(Path(__file__).with_suffix(".toml"))


def changes(process: ProcessView) -> Iterator[tuple[str, Dist, StateChange]]:
    """Yield each change, after the target whose import made it and the responsible distribution."""
    for result in process.results or ():
        target = result.step.target or ""
        for change in result.changes:
            author = change.author or process.author(change.location)
            if dist := author or process.targets.get(target):
                yield target or change.module, dist, change


def hazard(process: ProcessView, target: str, dist: Dist, change: StateChange) -> Hazard:
    """Build the hazard for one change."""
    words = {key: text.format(**vars(change)) for key, text in _KINDS[change.kind].items()}
    what = words.get(f"change of {change.name}", words["change"])
    undo = RunAroundImport(
        change.module or target, snippets.around(f"restore-{change.kind}", name=change.name)
    )
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} {what}",
        explanation=(
            f"{change.location or 'The import'} leaves this change in place for the whole process. "
            f"{words['effect']}"
        ),
        distributions=(dist.name,),
        location=change.location,
        fixes=(
            *fixes.restore(process, words["setting"], undo),
            fixes.rebuild(dist, words["advice"]),
        ),
        undo=undo.described_as(f"{words['setting']} is restored after the import"),
        identity=Identity(subjects=(dist.name, words["setting"])),
        signs=FailureSigns(affects=frozenset(process.targets)),
    )
