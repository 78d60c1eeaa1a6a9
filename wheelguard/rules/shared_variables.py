"""An import sets an environment variable that another distribution reads.

This is the part of the rule ``process-state`` that concerns two distributions.
"""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StateChange
from wheelguard.experiments.process import RunAroundImport, Snippet
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing


def hazards(
    process: ProcessView, target: str, setter: Dist, changes: list[StateChange]
) -> Iterator[Hazard]:
    """Yield a hazard for each other distribution that reads a variable which an import has set."""
    for reader in process.distributions:
        if reader is setter:
            continue
        read = [change for change in changes if _may_read(process, reader, change.name)]
        if read:
            yield _hazard(process, target, read, setter=setter, reader=reader)


def _may_read(process: ProcessView, dist: Dist, variable: str) -> bool:
    """Say whether a variable's name is in a distribution's loaded native code or in its sources."""
    for path in process.shared(_paths_by_owner).get(dist, ()):
        file = process.catalog.get(path)
        if file and process.catalog.contains_text(file, f"{variable}\0"):
            return True
    return variable in process.catalog.site.variable_names(dist)


def _paths_by_owner(process: ProcessView) -> dict[Dist | None, list[str]]:
    paths: dict[Dist | None, list[str]] = {}
    for path in process.bindings.objects:
        paths.setdefault(process.owner(path), []).append(path)
    return paths


def _hazard(
    process: ProcessView, target: str, changes: list[StateChange], *, setter: Dist, reader: Dist
) -> Hazard:
    names = [change.name for change in changes]
    location = changes[0].location
    reader_module = process.module_of(reader)
    is_read_later = not _is_imported_before(process, reader_module, target)
    points_at_setter = _point_into(process, changes, setter)

    explanation = f"{location or 'The import'} changes the environment of the whole process"
    clues = set(names)
    if points_at_setter:
        explanation += f", to point at {setter.name}'s own files"
        clues.update(change.value for change in changes if change.value)
    explanation += (
        f". The code of {reader.name} has the same variable name, so it may use that value."
    )

    # Many packages set variables. The usual harm is that a later one uses the setter's data files.
    is_serious = points_at_setter and is_read_later and not _passes_own_probes(process, reader)

    undo = RunAroundImport(target, _restoring_snippet(changes))
    actions = fixes.restore(process, listing(names), undo)
    advice = "configure your library through its API, not the environment"
    actions.append(fixes.rebuild(setter, advice))

    identity = Identity(
        subjects=(setter.name, f"variables of {reader.name}"),
        source=("variables", setter.name, *sorted(names)),
        variant="later" if is_read_later else "earlier",
    )
    affected = [name for name, dist in process.targets.items() if dist in (reader, setter)]
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {setter.name} sets {listing(names)}, which {reader.name} reads",
        explanation=explanation,
        distributions=(setter.name, reader.name),
        location=location,
        fixes=tuple(actions),
        reorder=process.reordering(reader_module, target) if is_read_later else None,
        undo=undo.described_as("this change is reversed"),
        is_mild=not is_serious,
        identity=identity,
        signs=FailureSigns(affects=frozenset(affected), clues=frozenset(clues)),
    )


def _is_imported_before(process: ProcessView, module: str | None, target: str) -> bool:
    """Say whether a module is a target that is imported before another target."""
    if module not in process.order:
        return False
    return process.order.index(module) < process.order.index(target)


def _point_into(process: ProcessView, changes: list[StateChange], dist: Dist) -> bool:
    """Say whether any of the new values has the path of one of a distribution's folders."""
    top_names = {file.partition("/")[0] for file in dist.files}
    top_names.discard("..")  # scripts and data lie in folders that all distributions share
    folders = [process.catalog.site.path(dist, name) for name in top_names]
    for change in changes:
        if change.value and any(folder in change.value for folder in folders):
            return True
    return False


def _restoring_snippet(changes: list[StateChange]) -> Snippet:
    """Return the code that gives variables the values that they had before an import."""
    save = ""
    restore = []
    for change in changes:
        if change.before is None:
            restore.append(f"os.environ.pop({change.name!r}, None)")
        else:
            save = "_saved = dict(os.environ)"
            restore.append(f"os.environ[{change.name!r}] = _saved[{change.name!r}]")
    return Snippet(imports=("os",), setup=save, after="\n".join(restore))


def _passes_own_probes(process: ProcessView, dist: Dist) -> bool:
    """Say whether a probe of a distribution has passed, and no step that may use it has failed."""
    assert process.results is not None
    other_targets = {name for name, owner in process.targets.items() if owner is not dist}
    has_passed = False
    for result in process.results:
        step = result.step
        # A step without a target, such as the user's script, may use any distribution.
        if step.target in other_targets:
            continue
        if result.failure:
            return False
        is_probe_of_target = step.kind == "probe" and step.target is not None and not step.needs
        if is_probe_of_target and result.outcome == "ok":
            has_passed = True
    return has_passed
