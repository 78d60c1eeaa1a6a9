"""``--with-popular``: check the targets before and after each of some widely used packages.

The packages that make one of the targets' libraries global are checked too.
Each neighbour has an environment of its own, so that it neither meets nor holds back another.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wheelguard.commands.check.neighbour import NeighbourChecker, failed_probes
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.setup import CheckSetup
from wheelguard.commands.check.workspace import Workspace
from wheelguard.host import progress
from wheelguard.install import popular_packages
from wheelguard.install.popular_packages import NotCheckableError, PopularPackage
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import signature_for_file
from wheelguard.model import Note, Run, Skipped
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.runs import runs_of_orders
from wheelguard.text.prose import counted, listing


def check_beside_popular(
    setup: CheckSetup, workspace: Workspace, runs: OrderRuns, report: ReportBuilder
) -> str:
    """Check each neighbour, add the results to the report, and say what that covered.

    ``runs`` are those of the targets without any neighbour.
    """
    control = _best_full_run(runs)
    if control is None:
        report.mark_incomplete()
        return "No popular package was checked, since the targets fail without any."

    checker = NeighbourChecker(
        setup=setup, base=workspace, base_runs=runs, control=control, report=report
    )
    libraries = _replaceable_libraries(workspace, runs.executor.search.catalog)
    checked = []
    releases = []
    for neighbour in (
        *popular_packages.neighbours(),
        *popular_packages.loading_globally(libraries),
    ):
        try:
            version = _check_in_new_folder(checker, neighbour, runs.executor.scratch)
        except NotCheckableError as reason:
            report.add_skipped([Skipped(neighbour.name, str(reason))])
        else:
            checked.append(neighbour)
            releases.append(f"{neighbour.name} {version}")
    if not checked:
        report.mark_incomplete()
        return "No popular package could be checked."

    report.add_notes(_notes_on_global_loaders(checked, workspace))
    if not setup.options.probes:
        text = (
            f"No --probe was given, so a pass covers only the import of {listing(control.order)} "
            "and the built-in probes. Many conflicts show only when your native code runs."
        )
        report.add_notes([Note(text)])
    return (
        f"Then {', '.join(control.order)} ran before and after "
        f"{counted(len(releases), 'popular package')}: {listing(releases, most=len(releases))}."
    )


def _best_full_run(runs: OrderRuns) -> Run | None:
    """Find the order of all targets in which the fewest probes failed, and nothing else did.

    A probe that fails without a neighbour can be left out, but an import cannot.
    """
    usable = []
    for run in runs_of_orders(runs.records):
        if len(run.order) != len(runs.targets):
            continue
        if run.step is None or run.step in failed_probes(run):
            usable.append(run)
    return min(usable, key=lambda run: len(failed_probes(run)), default=None)


def _check_in_new_folder(checker: NeighbourChecker, neighbour: PopularPackage, parent: Path) -> str:
    # Each environment is removed at once, since all of them together can fill a disk.
    with (
        progress.within(f"Beside {neighbour.name}"),
        tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder,
    ):
        return checker.check(neighbour, Path(folder))


def _replaceable_libraries(workspace: Workspace, catalog: Catalog) -> set[str]:
    """Return the libraries that the targets export or need, and that a global copy can replace."""
    libraries: set[str] = set()
    for dist in workspace.target_dists:
        for file in catalog.files(dist):
            exported = [library for library in file.libraries if library.exported]
            libraries.update(library.signature.family.name for library in exported)
            libraries.update(_library_families(file.native.needed))
    return libraries


def _library_families(files: Iterable[str]) -> set[str]:
    """Name the families of the known libraries among some files."""
    signatures = [signature_for_file(file) for file in files]
    return {signature.family.name for signature in signatures if signature}


def _notes_on_global_loaders(
    neighbours: Sequence[PopularPackage], workspace: Workspace
) -> Iterator[Note]:
    """Say why some neighbours were chosen, and where the interpreter hides their effect."""
    loaders = [neighbour for neighbour in neighbours if neighbour.global_libraries]
    if not loaders:
        return
    reasons = [f"{loader.name} ({listing(loader.global_libraries)})" for loader in loaders]
    yield Note(
        "Chosen for making a library global that the targets also use: "
        f"{listing(reasons, most=len(reasons))}."
    )

    # The loader finds the interpreter's own libraries before any that is made global later.
    in_interpreter = _library_families(workspace.environment.interpreter.mapped)
    for loader in loaders:
        hidden = [name for name in loader.global_libraries if name in in_interpreter]
        if hidden:
            yield Note(
                f"This interpreter starts with the system's {listing(hidden)}, which can hide a "
                f"conflict with {loader.name}'s copy. Give --python one that does not link it.",
                kind="untested",
            )
