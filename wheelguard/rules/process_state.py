"""An import changes a setting that holds for the whole process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.experiments.process import RunAroundImport, Snippet
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules import fixes, process_settings
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: Changes to these are ignored: all code reads PATH, and the loader read the others at start-up.
INERT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_HARMFUL = (("floats", "mode"), ("locale", "encoding"), ("locale", "decimal point"))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the changes that are known to do harm. Without a run, only ``-ffast-math`` is found."""
    if process.results is None:
        files = [file for file in process.files if file.traits.fast_math]
        for owner in filter(None, dict.fromkeys(file.owner for file in files)):
            own = [file for file in files if file.owner is owner]
            target = process.bindings.objects[own[0].path].cause.target
            yield _floats(process, owner, own, "mode to flush-to-zero", target or owner.name)
        return
    variables: dict[tuple[str, Dist], list[StateChange]] = defaultdict(list)
    for target, dist, change in process_settings.changes(process):
        if change.kind == "variable" and change.name not in INERT_VARIABLES:
            variables[target, dist].append(change)
        elif change.kind == "flags" or (change.kind, change.name) in _HARMFUL:
            yield describe(process, target, dist, change)
    for (target, dist), changes in variables.items():
        # A variable matters only if another distribution in the process has its name in its code.
        for reader in process.distributions:
            if read := [
                c for c in changes if reader is not dist and _reads(process, reader, c.name)
            ]:
                yield _variables(process, target, dist, reader, read)


def describe(process: ProcessView, target: str, dist: Dist, change: StateChange) -> Hazard:
    """Build the hazard for any change that a real process has made."""
    if change.kind == "flags":
        return _flags(process, dist, change, target)
    if change.kind != "floats":
        return process_settings.hazard(process, target, dist, change)
    loaded = (f for f in process.files if process.bindings.objects[f.path].cause.target == target)
    files = [file for file in loaded if file.traits.fast_math and change.name == "mode"]
    what = f"mode to {change.value}" if change.name == "mode" else change.name
    return _floats(
        process, (files and files[0].owner) or dist, files, what, change.module or target
    )


def _floats(
    process: ProcessView, dist: Dist, files: list[BinaryFile], what: str, target: str
) -> Hazard:
    labels = listing([file.label for file in files])
    undo = RunAroundImport(target, snippets.around(f"restore-floats-{process.system}"))
    return Hazard(
        rule="process-state",
        risk=Risk.LIKELY if process.is_observed else Risk.POSSIBLE,
        summary=f"importing {dist.name} changes the floating-point {what}",
        explanation=(
            (f"A constructor that -ffast-math added to {labels} sets the mode. " if files else "")
            + "All code in the importing thread, and in threads started from it, can then compute "
            "different results without any error."
        ),
        distributions=(dist.name,),
        copies=tuple(Copy(dist.name, None, None, file.label) for file in files),
        fixes=(
            *fixes.restore(process, "the mode", undo),
            fixes.rebuild(
                dist,
                "link without -ffast-math, -Ofast and -funsafe-math-optimizations"
                if files
                else "restore the floating-point mode before returning to Python",
            ),
        ),
        undo=undo.described_as("the mode is restored after the import"),
        identity=Identity(subjects=(dist.name, "floating point")),
        signs=FailureSigns(
            affects=frozenset(process.targets),
            clues=frozenset(["subnormal", "denormal", "rounding"]),
            outcomes=frozenset(["wrong-result"]),
        ),
        scope=Scope.PROCESS,
    )


def _flags(process: ProcessView, dist: Dist, change: StateChange, target: str) -> Hazard:
    undo = RunAroundImport(target, snippets.around("restore-flags"))
    later = list(process.targets)[list(process.targets).index(target) + 1 :]
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} leaves Python's dlopen flags at {change.name}",
        explanation=(
            f"{change.location or 'The import'} sets the flags and does not restore them, so "
            "every extension module that is imported later is loaded with these flags."
        ),
        distributions=(dist.name,),
        location=change.location,
        fixes=(
            *fixes.restore(process, "the flags", undo),
            fixes.rebuild(dist, "restore the flags in a finally block"),
        ),
        reorder=(later[0], target) if len(later) == 1 else None,
        undo=undo.described_as("the flags are restored after the import"),
        identity=Identity(subjects=(dist.name, "dlopen flags"), variant=" ".join(later)),
        signs=FailureSigns(affects=frozenset(later)),
    )


def _variables(
    process: ProcessView, target: str, dist: Dist, reader: Dist, read: list[StateChange]
) -> Hazard:
    order, module = list(process.targets), process.module_of(reader)
    is_later = module not in order or order.index(module) >= order.index(target)
    site = process.catalog.site
    folders = [
        site.path(dist, top) for top in {file.partition("/")[0] for file in dist.files} - {".."}
    ]
    is_own_data = any(folder in (change.value or "") for change in read for folder in folders)
    names = [change.name for change in read]
    save = "_saved = dict(os.environ)" if any(c.before is not None for c in read) else ""
    restore = "\n".join(
        f"os.environ.pop({c.name!r}, None)"
        if c.before is None
        else f"os.environ[{c.name!r}] = _saved[{c.name!r}]"
        for c in read
    )
    undo = RunAroundImport(target, Snippet(("os",), save, restore))
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} sets {listing(names)}, which {reader.name} reads",
        explanation=(
            f"{read[0].location or 'The import'} changes the environment of the whole process"
            + (f", to point at {dist.name}'s own files" if is_own_data else "")
            + f". The code of {reader.name} has the same variable name, so it may use that value."
        ),
        distributions=(dist.name, reader.name),
        location=read[0].location,
        fixes=(
            *fixes.restore(process, listing(names), undo),
            fixes.rebuild(dist, "configure your library through its API, not the environment"),
        ),
        reorder=process.reordering(module, target) if is_later else None,
        undo=undo.described_as("this change is reversed"),
        is_mild=not (is_own_data and is_later) or _passes_own_probes(process, reader),
        identity=Identity(
            subjects=(dist.name, f"variables of {reader.name}"),
            source=("variables", dist.name, *sorted(names)),
            variant="later" if is_later else "earlier",
        ),
        signs=FailureSigns(
            affects=frozenset(
                name for name, each in process.targets.items() if each in (reader, dist)
            ),
            clues=frozenset([*names, *(c.value for c in read if is_own_data and c.value)]),
        ),
    )


def _passes_own_probes(process: ProcessView, dist: Dist) -> bool:
    """Say whether a probe of a distribution has passed, and no step that may use it has failed."""
    results = process.results or ()
    own = [r for r in results if process.targets.get(r.step.target or "", dist) is dist]
    probes = (r for r in own if r.step.kind == "probe" and r.step.target and not r.step.needs)
    return any(r.outcome == "ok" for r in probes) and not any(r.failure for r in own)


def _reads(process: ProcessView, dist: Dist, name: str) -> bool:
    paths = (path for path in process.bindings.objects if process.owner(path) is dist)
    files = filter(None, map(process.catalog.get, paths))
    in_code = any(process.catalog.contains_text(file, f"{name}\0") for file in files)
    return in_code or name in process.catalog.site.variable_names(dist)
