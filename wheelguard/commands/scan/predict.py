"""Predict what the loader does for some targets of one site."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.environment.distribution import Dist
from wheelguard.environment.targets import Target
from wheelguard.execution.records import PredictedRecord
from wheelguard.imports.modules import Modules
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import LoadReason, OpenCall
from wheelguard.loader.search import LoaderModel
from wheelguard.loader.windows.core_dlls import core_dlls


@dataclass(frozen=True)
class TargetLoads:
    """The files that a target opens."""

    module: str
    distribution: str | None
    #: What the import of the module opens.
    reached: list[OpenCall]
    #: Those files, and all that the target may open later.
    possible: list[OpenCall]


def target_loads(target: Target, predictor: ImportPredictor, catalog: Catalog) -> TargetLoads:
    """Predict a target's loads from its source. Loads of unknown files are only possible."""
    possible = predictor.opens(target.module, target.imports)
    dist = target.dist
    if dist:
        for path in core_dlls(dist, catalog):
            possible.append(OpenCall(path, cause=LoadReason(target.module)))
    reached = [call for call in possible if call.file or call.added_folder]
    if dist:
        possible += predictor.other_global_opens(target.module, dist)
        opened = {call.file for call in possible}
        cause = LoadReason(target.module)
        for path in _directly_opened_files(dist, predictor.modules, catalog):
            if path not in opened:
                possible.append(OpenCall(path, cause=cause))
    return TargetLoads(
        module=target.module,
        distribution=dist.name if dist else None,
        reached=reached,
        possible=possible,
    )


def predict(model: LoaderModel, order: Sequence[TargetLoads]) -> list[PredictedRecord]:
    """Return the process after the imports, and a process with every file if that differs."""
    site = model.search.catalog.site
    targets: dict[str, Dist | None] = {}
    reached: list[OpenCall] = []
    possible: list[OpenCall] = []
    for loads in order:
        name = loads.distribution
        targets[loads.module] = site.distribution(name) if name else None
        reached += loads.reached
        possible += loads.possible

    def record(calls: list[OpenCall], *, is_reached: bool) -> PredictedRecord:
        return PredictedRecord(
            targets=targets,
            bindings=model.predict(calls),
            search=model.search,
            is_reached=is_reached,
        )

    records = [record(reached, is_reached=True)]
    if possible != reached:
        records.append(record(possible, is_reached=False))
    return records


def _directly_opened_files(dist: Dist, modules: Modules, catalog: Catalog) -> list[str]:
    """List a distribution's extension modules, and then the libraries that no file needs."""
    files = [file for file in catalog.files(dist) if file.is_library]
    importable = {module.path for module in modules.of(dist) if module.is_extension}
    needed: set[str] = set()
    for file in files:
        needed.update(file.native.needed)

    extensions = []
    libraries = []
    for file in files:
        if file.is_extension:
            if file.path in importable:
                extensions.append(file.path)
        elif needed.isdisjoint(file.names):
            libraries.append(file.path)
    return extensions + libraries
