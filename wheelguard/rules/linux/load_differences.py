"""Describe a whole load as the cause of a failure that no single binding or setting explains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelguard.actions import snippets
from wheelguard.environment.distribution import Dist, Owner
from wheelguard.experiments.bindings import Unbind
from wheelguard.experiments.experiment import Experiment, combine
from wheelguard.experiments.process import RunAroundImport
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.library_copies import unnamed_copy
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing


class _GlobalLookup(NamedTuple):
    """The symbols that the object at the path ``user`` finds in a global file of another party."""

    user: str
    provider: BinaryFile
    symbols: frozenset[str]


def global_loads(process: ProcessView) -> Iterator[Hazard]:
    """Yield a hazard for each global load in which other packages find a symbol.

    They may look for the symbol with ``dlsym`` or a weak reference, and have no copy of their own.
    """
    for load in process.bindings.global_loads:
        caller = process.caller(load)
        if caller is None:
            continue
        lookups = list(_lookups(process, load, caller))
        if lookups:
            yield _global_load_hazard(process, load, caller, lookups)


def _lookups(process: ProcessView, load: GlobalLoad, caller: Dist) -> Iterator[_GlobalLookup]:
    global_paths = set(load.paths)
    for user in process.bindings.objects:
        bound = process.bindings.bound.get(user, {})
        for path in sorted(bound.keys() & global_paths):
            provider = process.catalog.get(path)
            if provider is None or process.loader_of(user) in (None, caller):
                continue
            if process.is_apart(user, provider.path):
                yield _GlobalLookup(user, provider, bound[path])


def _global_load_hazard(
    process: ProcessView, load: GlobalLoad, caller: Dist, lookups: Sequence[_GlobalLookup]
) -> Hazard:
    users = list(dict.fromkeys(lookup.user for lookup in lookups))
    parties = dict.fromkeys(process.loader_of(user) for user in users)
    victims = [dist.name for dist in parties if dist]
    found: set[str] = set()
    for lookup in lookups:
        found.update(lookup.symbols)
    symbols = tuple(sorted(found))

    file_name = str(load.root).rpartition("/")[2]
    where = load.cause.location or f"The native code of {caller.name}"
    return Hazard(
        rule="global-load",
        risk=Risk.POSSIBLE,
        summary=f"{caller.name} opens {file_name} with RTLD_GLOBAL",
        explanation=(
            f"{where} puts the file into the global scope. The code of "
            f"{listing(victims) or 'other packages'} then finds {symbol_listing(symbols)} there."
        ),
        distributions=tuple(dict.fromkeys([caller.name, *victims])),
        symbols=symbols,
        location=load.cause.location,
        fixes=tuple(fixes.load_locally(process, load)),
        reorder=process.reordering(process.module_for(users[0]), load.cause.target),
        undo=_hiding(process, lookups),
        identity=Identity(subjects=(caller.name,)),
        signs=FailureSigns(affects=process.targets_using(users)),
    )


def _hiding(process: ProcessView, lookups: Sequence[_GlobalLookup]) -> Experiment:
    """Return the undo that hides the symbols, while each user is loaded and at any later time."""
    unbinds = []
    for lookup in lookups:
        opened = process.bindings.objects[lookup.user].cause.opened
        if opened is not None:
            unbinds.append(Unbind(opened, lookup.provider, lookup.symbols))
        unbinds.append(Unbind(None, lookup.provider, lookup.symbols))
    return combine(unbinds).described_as("other packages cannot find these symbols")


def added_files(process: ProcessView, passing: ProcessView | None) -> Iterator[Hazard]:
    """Yield a hazard for each file that Python opens for a package that a passing process lacks.

    With no passing process, those are the packages that are not seen to fail. Only their ``ctypes``
    loads count then, since there are many extension modules, and few can be left out.
    """
    spared = set(passing.distributions) if passing else _failing_owners(process)
    for file in process.files:
        cause = process.bindings.objects[file.path].cause
        # Python can leave out only a file that it opens itself, and not a dependency of that file.
        opened_name = (cause.opened or "").rpartition("/")[2]
        if opened_name not in file.names or not cause.target:
            continue
        dist = process.loader_of(file.path) or process.author(cause.location)
        if dist is None or dist in spared:
            continue

        if cause.route == "ctypes":
            skip = snippets.around("skip-library", name=file.name)
        elif cause.route == "import" and passing is not None:
            module = file.label.partition(".")[0].replace("/", ".")
            skip = snippets.around("skip-module", name=module)
        else:
            continue
        # Without the file, other Python code runs too. An unused load tells the two apart.
        unused_load = snippets.around("open-first", name=file.path)
        placebo = (RunAroundImport(cause.target, unused_load), RunAroundImport(cause.target, skip))
        skipping = RunAroundImport(cause.target, skip, side_effects=placebo)
        yield _added_file_hazard(process, file, dist, skipping)


def _failing_owners(process: ProcessView) -> set[Owner | None]:
    """Return the owners of the code that was running when any step failed."""
    owners: set[Owner | None] = set()
    for failure in process.failures:
        owners.update(failure.site.called)
        owners.update(failure.site.used)
        owners.update(failure.site.native.values())
        # A script has no target of its own, so every package would count as failing.
        if failure.step.kind != "script":
            owners.update(process.suspects_of(failure))
    return owners


def _added_file_hazard(
    process: ProcessView, file: BinaryFile, dist: Dist, skipping: Experiment
) -> Hazard:
    return Hazard(
        rule="process-state",
        risk=Risk.POSSIBLE,
        summary=f"importing {dist.name} loads {file.name}, which changes the process",
        explanation=(
            f"Code in {file.label} or its dependencies runs when the file is loaded. "
            "Restoring the settings that wheelguard knows does not reverse its effect."
        ),
        distributions=(dist.name,),
        copies=(unnamed_copy(file),),
        location=process.bindings.objects[file.path].cause.location,
        fixes=(fixes.rebuild(dist, f"load {file.name} only when it is needed"),),
        undo=skipping.described_as("the file is not loaded"),
        identity=Identity(subjects=(dist.name, f"load of {file.name.partition('.')[0]}")),
        signs=FailureSigns(affects=frozenset(process.targets)),
    )
