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
from wheelguard.loader.bindings import LoadReason, Open
from wheelguard.loader.search import Model


@dataclass(frozen=True)
class TargetLoads:
    """A target, the files that its import opens, and all files that it may open."""

    name: str
    distribution: str | None
    reached: list[Open]
    possible: list[Open]


def target_loads(target: Target, predictor: ImportPredictor, catalog: Catalog) -> TargetLoads:
    """Predict a target's loads from its source. Loads of unknown files are only possible."""
    dist, cause = target.dist, LoadReason(target.module)
    possible = predictor.opens(target.module, target.imports)
    reached = [call for call in possible if call.file or call.added_folder]
    if dist:
        possible += predictor.other_global_opens(target.module, dist)
        opened = {call.file for call in possible}
        paths = _entries(dist, predictor.modules, catalog)
        possible += (Open(path, cause=cause) for path in paths if path not in opened)
    return TargetLoads(target.module, dist.name if dist else None, reached, possible)


def predict(model: Model, order: Sequence[TargetLoads]) -> list[PredictedRecord]:
    """Return the process after the imports, and a process with every file if that differs."""
    site = model.search.catalog.site
    targets = {each.name: site.distribution(each.distribution or "") for each in order}
    reached = [call for each in order for call in each.reached]
    possible = [call for each in order for call in each.possible]
    return [
        PredictedRecord(
            targets=targets,
            bindings=model.predict(calls),
            search=model.search,
            is_reached=calls is reached,
        )
        for calls in ([reached, possible] if possible != reached else [reached])
    ]


def _entries(dist: Dist, modules: Modules, catalog: Catalog) -> list[str]:
    """List a distribution's extension modules, and the libraries that no file needs."""
    files = [file for file in catalog.files(dist) if file.is_library]
    extensions = {module.path for module in modules.of(dist) if module.is_extension}
    needed = {name for file in files for name in file.native.needed}
    return [
        file.path
        for file in sorted(files, key=lambda file: not file.is_extension)
        if (file.path in extensions if file.is_extension else needed.isdisjoint(file.names))
    ]
