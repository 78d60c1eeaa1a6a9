"""The steps of a scan. Each takes and gives plain data, so it can be cached or run elsewhere."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelguard.analysis.pipeline import audit, predicted_hazards
from wheelguard.analysis.severity import FoundHazard
from wheelguard.analysis.suspect_pairs import Exposure
from wheelguard.commands.scan.inputs import Group
from wheelguard.commands.scan.predict import TargetLoads, predict, target_loads
from wheelguard.environment.distribution import Dist
from wheelguard.environment.targets import Target
from wheelguard.imports.modules import Modules, standard_library
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.file_details import describe_fully
from wheelguard.loader.hosts import Models
from wheelguard.loader.search import Model
from wheelguard.model import Distribution, Host
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.process_view import ProcessView


@dataclass(frozen=True)
class Alone:
    """What is predicted for one target by itself."""

    loads: TargetLoads
    sightings: list[FoundHazard]
    exposure: Exposure
    #: The distributions whose native code its import loads, and the files that must load.
    loaded: list[str]
    paths: list[str]


@dataclass(frozen=True)
class Audited:
    """What one distribution's files show."""

    description: Distribution
    hazards: list[Hazard]
    #: What the model of the loader assumes for its libraries. Empty if it has none.
    assumptions: str


class Steps:
    """The steps for one group. What one step has read is kept for the next."""

    def __init__(self, group: Group, host: Host) -> None:
        self.site, self.catalog = group.site, Catalog(group.site)
        self._interpreter = group.interpreter
        self._models = Models(self.catalog, group.interpreter, host)

    def alone(self, module: str, name: str | None, is_whole: bool) -> Alone:
        """Predict the process of one target."""
        dist = self.site.distribution(name) if name else None
        loads = target_loads(Target(module, dist, is_whole), self._imports, self.catalog)
        records = predict(self._model_for([loads]), [loads])
        objects = records[0].bindings.objects if records[0].bindings else {}
        return Alone(
            loads,
            _plain(each for record in records for each in predicted_hazards(record)),
            Exposure.of(records[-1].shared(ProcessView.of)),
            [each.name for each in records[0].loaded],
            [path for path, each in objects.items() if not each.cause.is_optional],
        )

    def together(self, *order: TargetLoads) -> list[FoundHazard]:
        """Predict the process of some targets."""
        records = predict(self._model_for(order), order)
        return _plain(each for record in records for each in predicted_hazards(record))

    def audit(self, name: str, loaded: Sequence[str] | None, hashes: bool) -> Audited:
        """Describe a distribution. A target, whose ``loaded`` files are given, is also audited."""
        dist = self.site.distribution(name)
        assert isinstance(dist, Dist)
        self.catalog.mark_mistagged(dist)
        description = describe_fully(dist, self.catalog, target=loaded is not None, hashes=hashes)
        example = next((file for file in self.catalog.files(dist) if file.is_library), None)
        model, assumptions = self._models.like(example)
        hazards = () if loaded is None else audit(dist, model.search, set(loaded))
        return Audited(description, list(map(_without_undo, hazards)), assumptions * bool(example))

    @cached_property
    def _imports(self) -> ImportPredictor:
        interpreter = self._interpreter
        modules = Modules(self.site, interpreter.suffixes if interpreter else ())
        stdlib = standard_library(self.site, interpreter) if interpreter else None
        return ImportPredictor(modules, stdlib)

    def _model_for(self, order: Sequence[TargetLoads]) -> Model:
        paths = (call.file or "" for each in order for call in each.possible)
        files = map(self.catalog.get, filter(self.site.owner, paths))
        return self._models.like(next(filter(None, files), None)).model


def _plain(sightings: Iterable[FoundHazard]) -> list[FoundHazard]:
    return [dataclasses.replace(each, hazard=_without_undo(each.hazard)) for each in sightings]


def _without_undo(hazard: Hazard) -> Hazard:
    """Drop the parts that hold whole files. Only an experiment needs them."""
    return dataclasses.replace(hazard, undo=None)
