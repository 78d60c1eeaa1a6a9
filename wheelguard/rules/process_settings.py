"""Describe a setting that an import leaves changed, such as the locale or a signal handler."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.experiments.process import RunAroundImport
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.text import toml

#: For each kind of change, the templates of its phrases.
_TEMPLATES = toml.load(Path(__file__).with_suffix(".toml"))


class AttributedChange(NamedTuple):
    """A change of the process, with the distribution that is responsible for it."""

    #: The module whose import made the change.
    target: str
    dist: Dist
    change: StateChange


def changes(process: ProcessView) -> Iterator[AttributedChange]:
    """Yield each change that a real process has recorded and that a distribution has made."""
    if process.results is None:
        return
    unfinished = _unfinished_imports(process)
    for result in process.results:
        target = result.step.target
        for change in result.changes:
            # Such an import has not reached the lines that restore its state. A floating-point
            # mode is different: a library's constructor sets it for good.
            if (change.module or target) in unfinished and change.kind != "floats":
                continue
            dist = _responsible(process, change, target)
            if dist:
                yield AttributedChange(target or change.module, dist, change)


def _unfinished_imports(process: ProcessView) -> set[str]:
    """Name the modules whose import was still running at a failure."""
    site = process.catalog.site
    modules = set()
    for failure in process.failures:
        if failure.step.kind == "import" and failure.step.target:
            modules.add(failure.step.target)
        for frame in failure.frames:
            if frame.function == "<module>" and not frame.file.startswith("<"):
                file = site.label(site.resolve(frame.file))
                name = file.removesuffix(".py").removesuffix("/__init__")
                modules.add(name.replace("/", "."))
    return modules


def _responsible(process: ProcessView, change: StateChange, target: str | None) -> Dist | None:
    """Return the distribution whose code made a change, or else the one that was imported."""
    if change.author:
        return change.author
    author = process.author(change.location)
    if author:
        return author
    return process.targets.get(target) if target else None


def hazard(process: ProcessView, target: str, dist: Dist, change: StateChange) -> Hazard:
    """Build the hazard for one change."""
    phrases = {
        key: template.format(name=change.name, before=change.before, value=change.value)
        for key, template in _TEMPLATES[change.kind].items()
    }
    setting = phrases["setting"]
    # One setting of a kind can have a phrase of its own.
    what_it_does = phrases.get(f"change of {change.name}", phrases["change"])
    explanation = (
        f"{change.location or 'The import'} leaves this change in place for the whole process. "
        f"{phrases['effect']}"
    )

    snippet = snippets.around(f"restore-{change.kind}", name=change.name)
    undo = RunAroundImport(change.module or target, snippet)
    actions = fixes.restore(process, setting, undo)
    actions.append(fixes.rebuild(dist, phrases["advice"]))

    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} {what_it_does}",
        explanation=explanation,
        distributions=(dist.name,),
        location=change.location,
        fixes=tuple(actions),
        undo=undo.described_as(f"{setting} is restored after the import"),
        identity=Identity(subjects=(dist.name, setting)),
        signs=FailureSigns(affects=frozenset(process.targets)),
    )
