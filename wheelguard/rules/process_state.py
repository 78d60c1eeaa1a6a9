"""An import changes a setting that holds for the whole process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.experiments.process import RunAroundImport
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules import fixes, process_settings, shared_variables
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: Changes to these are ignored: all code reads PATH, and the loader read the others at start-up.
INERT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the changes that are known to do harm. Without a run, only ``-ffast-math`` is found."""
    if not process.is_observed:
        yield from _predicted_fast_math(process)
        return

    variables: dict[tuple[str, Dist], list[StateChange]] = defaultdict(list)
    for target, dist, change in process_settings.changes(process):
        if change.kind == "variable" and change.name not in INERT_VARIABLES:
            variables[target, dist].append(change)
        elif _is_harmful(change):
            yield describe(process, target, dist, change)
    for (target, dist), changes in variables.items():
        yield from shared_variables.hazards(process, target, dist, changes)


def _is_harmful(change: StateChange) -> bool:
    """Say whether a change is worth reporting even if nothing has failed."""
    if change.kind == "floats":
        return change.name == "mode"
    if change.kind == "locale":
        return change.name in ("encoding", "decimal point")
    return change.kind == "flags"


def describe(process: ProcessView, target: str, dist: Dist, change: StateChange) -> Hazard:
    """Build the hazard for any change that a real process has made."""
    if change.kind == "flags":
        return _dlopen_flags_hazard(process, target, dist, change)
    if change.kind == "floats":
        return _observed_floats_hazard(process, target, dist, change)
    return process_settings.hazard(process, target, dist, change)


def _predicted_fast_math(process: ProcessView) -> Iterator[Hazard]:
    """Find the distributions that load a file which was linked with ``-ffast-math``."""
    by_owner: dict[Dist, list[BinaryFile]] = defaultdict(list)
    for file in process.files:
        if file.owner and file.traits.fast_math:
            by_owner[file.owner].append(file)
    for dist, files in by_owner.items():
        module = _loading_target(process, files[0]) or dist.name
        yield _floats_hazard(process, dist, module, what="mode to flush-to-zero", files=files)


def _loading_target(process: ProcessView, file: BinaryFile) -> str | None:
    return process.bindings.objects[file.path].cause.target


def _observed_floats_hazard(
    process: ProcessView, target: str, dist: Dist, change: StateChange
) -> Hazard:
    module = change.module or target
    if change.name != "mode":
        return _floats_hazard(process, dist, module, what=change.name, files=[])

    files = [
        file
        for file in process.files
        if file.traits.fast_math and _loading_target(process, file) == target
    ]
    if files and files[0].owner:
        # The file may belong to a dependency of the distribution that was imported.
        dist = files[0].owner
    return _floats_hazard(process, dist, module, what=f"mode to {change.value}", files=files)


def _floats_hazard(
    process: ProcessView, dist: Dist, module: str, *, what: str, files: list[BinaryFile]
) -> Hazard:
    """Describe a change of the floating-point state. ``files`` were linked with ``-ffast-math``."""
    explanation = (
        "All code in the importing thread, and in threads started from it, can then compute "
        "different results without any error."
    )
    if files:
        labels = listing([file.label for file in files])
        cause = f"A constructor that -ffast-math added to {labels} sets the mode."
        explanation = f"{cause} {explanation}"
        advice = "link without -ffast-math, -Ofast and -funsafe-math-optimizations"
    else:
        advice = "restore the floating-point mode before returning to Python"

    undo = RunAroundImport(module, snippets.around(f"restore-floats-{process.system}"))
    actions = fixes.restore(process, "the mode", undo)
    actions.append(fixes.rebuild(dist, advice))

    copies = [Copy(dist.name, library=None, version=None, file=file.label) for file in files]
    signs = FailureSigns(
        affects=frozenset(process.targets),
        clues=frozenset(["subnormal", "denormal", "rounding"]),
        outcomes=frozenset(["wrong-result"]),
    )
    return Hazard(
        rule="process-state",
        risk=Risk.LIKELY if process.is_observed else Risk.POSSIBLE,
        summary=f"importing {dist.name} changes the floating-point {what}",
        explanation=explanation,
        distributions=(dist.name,),
        copies=tuple(copies),
        fixes=tuple(actions),
        undo=undo.described_as("the mode is restored after the import"),
        identity=Identity(subjects=(dist.name, "floating point")),
        signs=signs,
        scope=Scope.PROCESS,
    )


def _dlopen_flags_hazard(
    process: ProcessView, target: str, dist: Dist, change: StateChange
) -> Hazard:
    later_targets: tuple[str, ...] = ()  # a module that only a script imports comes after them all
    if target in process.order:
        later_targets = process.order[process.order.index(target) + 1 :]
    # With several later targets, importing one of them earlier would not protect the others.
    reorder = (later_targets[0], target) if len(later_targets) == 1 else None
    explanation = (
        f"{change.location or 'The import'} sets the flags and does not restore them, so "
        "every extension module that is imported later is loaded with these flags."
    )

    undo = RunAroundImport(target, snippets.around("restore-flags"))
    actions = fixes.restore(process, "the flags", undo)
    actions.append(fixes.rebuild(dist, "restore the flags in a finally block"))

    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} leaves Python's dlopen flags at {change.name}",
        explanation=explanation,
        distributions=(dist.name,),
        location=change.location,
        fixes=tuple(actions),
        reorder=reorder,
        undo=undo.described_as("the flags are restored after the import"),
        identity=Identity(subjects=(dist.name, "dlopen flags"), variant=" ".join(later_targets)),
        signs=FailureSigns(affects=frozenset(later_targets)),
    )
