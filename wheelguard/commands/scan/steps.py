"""The steps of a scan. Each takes and gives plain data, so it can be cached or run elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelguard.analysis.pipeline import audit, predicted_hazards
from wheelguard.analysis.severity import FoundHazard
from wheelguard.analysis.suspect_pairs import TargetClaims
from wheelguard.commands.scan.inputs import ScanGroup
from wheelguard.commands.scan.predict import TargetLoads, predict, target_loads
from wheelguard.environment.distribution import Dist
from wheelguard.environment.file_access import HOST_FILES
from wheelguard.environment.site import Site
from wheelguard.environment.targets import Target
from wheelguard.execution.records import PredictedRecord
from wheelguard.host.memo import cached_method
from wheelguard.imports.modules import Modules, is_public, standard_library
from wheelguard.imports.needs import Need
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.imports.wrappers import wrapper_module
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.file_details import describe_fully
from wheelguard.loader.hosts import Models
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch, LoaderModel
from wheelguard.model import Distribution, Host, SystemLibrary
from wheelguard.rules.accounting import hazards as unloadable_hazards
from wheelguard.rules.accounting import newer_tag
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.accounting.system_libraries import SystemLibraries
from wheelguard.rules.dependencies.misfit import unmet_requirements
from wheelguard.rules.dependencies.requirements import Requirements
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.process_view import ProcessView


@dataclass(frozen=True)
class TargetPrediction:
    """What is predicted for a process that imports only one target."""

    loads: TargetLoads
    hazards: list[FoundHazard]
    exposure: TargetClaims
    #: The distributions whose native code the import loads.
    loaded_distributions: list[str]
    #: The files without which the import fails.
    required_paths: list[str]
    #: The distributions whose files the import may ask for in vain.
    suspect_distributions: list[str]
    #: All distributions that the import leads to.
    imported_distributions: list[str]


@dataclass(frozen=True)
class DistributionAudit:
    """What one distribution's files show."""

    description: Distribution
    hazards: list[Hazard]
    #: What the model of the loader assumes for its libraries. Empty if it has none.
    assumptions: str
    system_libraries: list[SystemLibrary]


@dataclass(frozen=True)
class WrapperAudit:
    """What the Python code of a distribution asks the system for."""

    hazards: list[Hazard]
    system_libraries: list[SystemLibrary]


class GroupSteps:
    """The steps that scan one group. What one step has read is kept for the next."""

    def __init__(self, group: ScanGroup, host: Host) -> None:
        self.site = group.site
        self.catalog = _catalog_for(group.site)
        self._interpreter = group.interpreter
        self._models = Models(self.catalog, group.interpreter, host)

    def predict_alone(
        self, module: str, dist_name: str | None, is_whole: bool, has_others: bool
    ) -> TargetPrediction:
        """Predict the process of one target. ``has_others`` says that there are more targets."""
        dist = self.site.distribution(dist_name) if dist_name else None
        target = Target(module, dist, whole=is_whole)
        loads = target_loads(target, self._import_predictor, self.catalog)
        records = predict(self._model_for([loads]), [loads])
        after_import = records[0]
        with_every_file = records[-1]

        required_paths = []
        if after_import.bindings:
            for path, loaded in after_import.bindings.objects.items():
                if not loaded.cause.is_optional:
                    required_paths.append(path)
        # Claims serve only to choose pairs, and a target is never paired with itself.
        exposure = TargetClaims(claims=frozenset(), party=None, file_count=0)
        if has_others:
            exposure = TargetClaims.of(with_every_file.shared(ProcessView.of))
        return TargetPrediction(
            loads=loads,
            hazards=_hazards_of(records),
            exposure=exposure,
            loaded_distributions=[owner.name for owner in after_import.loaded],
            required_paths=required_paths,
            suspect_distributions=self._suspect_distributions(target, loads),
            imported_distributions=[other.name for other in self._imported_distributions(target)],
        )

    def predict_pair(self, first: TargetLoads, second: TargetLoads) -> list[FoundHazard]:
        """Predict the hazards of a process that imports two targets in this order."""
        order = [first, second]
        return _hazards_of(predict(self._model_for(order), order))

    def audit(
        self,
        name: str,
        is_target: bool,
        loaded: Sequence[str],
        imports: Sequence[str],
        hashes: bool,
        is_brief: bool,
    ) -> DistributionAudit:
        """Describe a distribution, and find what the ``imports`` that reach it cannot load.

        The imports load the files in ``loaded``. A target is also audited.
        """
        dist = self.site.distribution(name)
        assert dist is not None, "the name was taken from this site"
        self.catalog.mark_mistagged(dist)
        # Decoding every exported name would slow the scan of an installed environment.
        exports = is_target and dist.wheel is not None and not is_brief
        description = describe_fully(
            dist, self.catalog, target=is_target, hashes=hashes, exports=exports
        )

        libraries = [file for file in self.catalog.files(dist) if file.is_library]
        model, assumptions = self._models.model_for(libraries[0] if libraries else None)
        hazards = []
        if is_target:
            audited = audit(dist, model.search, set(loaded), is_brief=is_brief)
            hazards = [_without_undo(hazard) for hazard in audited]
        hazards += self._unloadable(dist, imports, is_target=is_target)
        hazards += list(newer_tag.find(dist, model.search, hazards))
        return DistributionAudit(
            description=description,
            hazards=hazards,
            assumptions=assumptions if libraries else "",
            system_libraries=[
                *self._system_libraries(dist, model.search, set(loaded)),
                *self._requested_libraries(dist, imports),
            ],
        )

    def _system_libraries(
        self, dist: Dist, search: LibrarySearch, loaded: set[str]
    ) -> list[SystemLibrary]:
        if not isinstance(search, GlibcSearch):
            return []
        is_known = search.is_system_known(dist)
        return list(SystemLibraries(search, is_known).linked_by(dist, loaded))

    def _requested_libraries(self, dist: Dist, imports: Sequence[str]) -> Iterator[SystemLibrary]:
        search = self._ledger().search
        if not isinstance(search, GlibcSearch):
            return
        libraries = SystemLibraries(search, search.is_system_known(dist))
        for request in self._ledger().requested_libraries(dist, imports):
            is_required = request.need is Need.CERTAIN
            yield libraries.describe(request.library, dist, request.file, is_required=is_required)

    def audit_wrapper(self, name: str, imports: Sequence[str], is_target: bool) -> WrapperAudit:
        """Find what a distribution asks the system for, though none of its own files is loaded.

        The ``imports`` lead to the distribution. A target's public modules are imported too.
        """
        dist = self.site.distribution(name)
        assert dist is not None, "the name was taken from this site"
        if is_target:
            imports = [*filter(is_public, dist.modules), *imports]
        ledger = self._ledger()
        entries = list(ledger.unfound_libraries(dist, imports))
        if is_target and dist.missing_files and wrapper_module(dist, self._import_predictor):
            entries += ledger.unloadable(dist, imports)
        if not is_target:
            entries = [entry for entry in entries if entry.need >= Need.UNSURE]
        return WrapperAudit(
            hazards=list(unloadable_hazards.find(dist, entries, ledger.search)),
            system_libraries=list(self._requested_libraries(dist, imports)),
        )

    def compare_requirements(self, name: str) -> list[Hazard]:
        """Find the dependencies of a release that a distribution does not accept.

        This quick step depends on the packages of every extra, so it is no part of an audit.
        """
        dist = self.site.distribution(name)
        assert dist is not None, "the name was taken from this site"
        return unmet_requirements(dist, Requirements(self.site, self._interpreter))

    def _unloadable(self, dist: Dist, imports: Sequence[str], *, is_target: bool) -> list[Hazard]:
        ledger = self._ledger()
        entries = ledger.unloadable(dist, imports)
        entries += ledger.unbound_files(dist, imports)
        entries += ledger.unfound_libraries(dist, imports)
        if not is_target:
            entries = [entry for entry in entries if entry.need >= Need.UNSURE]
        return list(unloadable_hazards.find(dist, entries, ledger.search))

    def _suspect_distributions(self, target: Target, loads: TargetLoads) -> list[str]:
        """Name the distributions of which an import may need a file that is not loaded."""
        predictor = self._import_predictor
        dists = [self.site.owner(call.file) for call in loads.reached if call.file]
        for dist in self._imported_distributions(target):
            if dist.missing_files or (dist.native_files and predictor.modules.absent(dist)):
                dists.append(dist)
        return sorted({dist.name for dist in dists if dist})

    def _imported_distributions(self, target: Target) -> list[Dist]:
        predictor = self._import_predictor
        dists: list[Dist] = []
        for package in sorted(predictor.requested_packages(target.module, target.imports)):
            dists += predictor.modules.providers(package)
        return dists

    @cached_method
    def _ledger(self) -> Ledger:
        return Ledger(self._models.model_for(None).model.search, self._interpreter)

    @cached_property
    def _import_predictor(self) -> ImportPredictor:
        interpreter = self._interpreter
        modules = Modules(self.site, interpreter.suffixes if interpreter else ())
        stdlib = standard_library(self.site, interpreter) if interpreter else None
        return ImportPredictor(modules, stdlib)

    def _model_for(self, order: Sequence[TargetLoads]) -> LoaderModel:
        """Return the model of the loader for the system that the targets' files were built for."""
        return self._models.model_for(self._first_packaged_file(order)).model

    def _first_packaged_file(self, order: Sequence[TargetLoads]) -> BinaryFile | None:
        """Return the first readable file of any distribution that the targets may open."""
        for loads in order:
            for call in loads.possible:
                if not call.file or not self.site.owner(call.file):
                    continue
                file = self.catalog.get(call.file)
                if file:
                    return file
        return None


def _catalog_for(site: Site) -> Catalog:
    if site.access is HOST_FILES:
        return Catalog(site)
    # Only a scan of fetched wheels needs this module.
    from wheelguard.commands.scan.keeping_catalog import KeepingCatalog

    return KeepingCatalog(site)


def _hazards_of(records: Iterable[PredictedRecord]) -> list[FoundHazard]:
    hazards = []
    for record in records:
        for found in predicted_hazards(record):
            hazards.append(dataclasses.replace(found, hazard=_without_undo(found.hazard)))
    return hazards


def _without_undo(hazard: Hazard) -> Hazard:
    """Drop the part of a hazard that holds whole files. Only an experiment needs that part."""
    return dataclasses.replace(hazard, undo=None)
