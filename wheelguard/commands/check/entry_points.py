"""Choose the modules whose import really loads each target's native code."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from wheelguard.analysis.history import History
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.targets import Target
from wheelguard.execution import probe_registry
from wheelguard.execution.records import Job, OrderRecord
from wheelguard.imports.module_walker import opens_libraries
from wheelguard.imports.modules import Module, Modules
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.model import Note
from wheelguard.rules import binding_registry

_MOST_CANDIDATES = 4

_LOADER_ERROR = re.compile(r"\.(so|dylib|dll)\b|DLL load failed")


class EntryPoints:
    """Predicts such modules from the source, and tries others where the prediction was wrong."""

    def __init__(self, environment: Environment) -> None:
        self.modules = Modules(environment.site, environment.interpreter.suffixes)
        self._predictor = ImportPredictor(self.modules)
        self._wrappers: dict[str, Dist] = {}
        self.notes: list[Note] = []

    def predicted(self, targets: Sequence[Target]) -> dict[str, Dist | None]:
        """Give the modules to start with. A typed name stays, unless a probe knows a better one."""
        chosen: dict[str, Dist | None] = {}
        for target in targets:
            for name in target.imports:
                dist, better = target.dist, probe_registry.decoding_module(name)
                if better and dist and (module := self.modules.get(better)):
                    better = better if module.dist is dist else None
                elif dist and not target.is_typed and self.seems_lazy(name, dist):
                    better = next(filter(_is_public, self._candidates(name, dist)), None)
                else:
                    better = None
                chosen.setdefault(better or name, dist)
        return chosen

    def wrappers(self) -> dict[str, Dist]:
        """Give the modules of pure-Python distributions whose import opens a library itself."""
        for _, dist in sorted(self.modules.site.distributions.items()):
            if dist.native_files:
                continue
            files = {each.file for each in self.modules.of(dist) if opens_libraries(each.source)}
            for name in filter(_is_public, dist.modules if files else ()):
                places = (call.cause.location for call in self._predictor.opens(name, [name]))
                if any(place and place.file in files for place in places):
                    self._wrappers[name] = dist
                    break
        return self._wrappers

    def seems_lazy(self, module: str, dist: Dist) -> bool:
        """Say whether the source shows an import to load none of its distribution's native code."""
        opens = self._predictor.opens(module, [module])
        owners = (self.modules.site.owner(call.file) for call in opens if call.file)
        return bool(dist.native_files) and dist not in owners

    def run_controls(self, runs: OrderRuns, modules: Sequence[str]) -> None:
        """Import each module alone. Where that loads no native code, find a module that does."""
        runs.run_controls(modules)
        targets = runs.executor.targets
        for name in History(runs.records).broken:
            if name in self._wrappers:  # it may be for another system, and nobody has named it
                del targets[name]
                runs.forget((name,))
                text = f"import {name} fails alone, so the libraries that it opens were NOT tested."
                self.notes.append(Note(f"{text} Name it as a target to see why.", "untested"))
            else:
                self._use_front_end(runs, name)
        for name in self.untested(runs):
            dist = targets[name]
            if dist is None or dist in runs.loaded():
                continue
            for other in self._candidates(name.partition(".")[0], dist):
                if self._is_usable(runs, other, dist):
                    _insert(targets, name, other)
                    runs.forget((name,) * (name not in targets))
                    runs.run_controls([other])
                    break

    def add_abandoned_extensions(self, runs: OrderRuns) -> None:
        """Add each extension that works alone, but that its own package has failed to import.

        Such a package goes on with slower code, so its own import shows no failure.
        """
        targets, added = runs.executor.targets, set()
        for control in runs.records:
            [(name, dist)] = control.targets.items()
            if not (dist and control.bindings) or control.failures:
                continue
            opened = {Path(path).name for path in control.bindings.objects}
            for module in self.modules.of(dist):
                # Only a top-level module can be imported without the package.
                if not module.is_extension or "." in module.name or module.name in targets:
                    continue
                if Path(module.file).name in opened and _fails_only_after(runs, module.name, name):
                    _insert(targets, name, module.name)
                    runs.run_controls([module.name])
                    added.add(module.name)
        runs.readers = dataclasses.replace(runs.readers, optional=added)

    def add_rival_extensions(self, runs: OrderRuns) -> None:
        """Add the subpackages that load an extension whose types another package may bind too."""
        targets, catalog = runs.executor.targets, runs.executor.search.catalog
        files = (file for dist in runs.loaded() for file in catalog.files(dist))
        for file in binding_registry.rivals(files, catalog):
            if not file.owner or any(_has_loaded(each, file.path) for each in runs.records):
                continue
            module = next((m.name for m in self.modules.of(file.owner) if m.path == file.path), "")
            # A private module is imported through the public package that holds it.
            name = ".".join(itertools.takewhile(_is_public, module.split(".")))
            if name not in targets and any(name.startswith(f"{each}.") for each in targets):
                [record] = runs.executor.run(Job((name,)), traced=True)
                if _has_loaded(record, file.path) and not record.failures:
                    targets[name] = file.owner
                    runs.run_controls([name])

    def untested(self, runs: OrderRuns) -> dict[str, Note]:
        """Give a note for each module whose distribution's native code was seen not to load."""
        traced = {name for each in runs.records if each.bindings for name in each.order}
        lost = {name for each in runs.records if each.lost_trace for name in each.order}
        known, loaded = traced - lost - set(History(runs.records).broken), set(runs.loaded())
        return {
            name: Note(
                f"import {name} loads none of {dist.name}'s native code, so that code was NOT "
                "tested. Name a module that loads it, or use it in a --probe.",
                "untested",
            )
            for name, dist in runs.executor.targets.items()
            if dist and dist.native_files and dist not in loaded and name in known
        }

    def _use_front_end(self, runs: OrderRuns, name: str) -> None:
        """Replace a back end that refuses a direct import with a package that imports it."""
        targets, site = runs.executor.targets, self.modules.site
        failure = next(f for each in runs.records if each.order == (name,) for f in each.failures)
        if not (dist := targets[name]) or failure.outcome != "error":
            return
        if dist.name in runs.readers.named and _LOADER_ERROR.search(failure.detail):
            return  # the loader has refused it, and the user has asked about this very package
        fronts = [each for each in site.distributions.values() if dist.name in each.may_require]
        fronts.sort(key=lambda each: not failure.mentions(each.name))
        for front in [each.modules[0] for each in fronts if each.modules][:_MOST_CANDIDATES]:
            [record] = runs.executor.run(Job((front,)))
            if name in record.self_imported and not record.failures:
                is_new = front not in targets
                if is_new:
                    _insert(targets, name, front)
                del targets[name]
                runs.forget((name,))
                runs.run_controls([front] * is_new)
                self.notes.append(Note(f"{name} cannot be imported directly, so {front} loads it."))
                return

    def _is_usable(self, runs: OrderRuns, module: str, dist: Dist) -> bool:
        """Say whether importing a module loads the native code, and is a fair test of it."""
        [record] = runs.executor.run(Job((module,)), traced=True)
        # Nobody promises that a private module, or one for an optional dependency, works alone.
        is_unfair = any(each.missing or not _is_public(module) for each in record.failures)
        return dist in record.loaded and not is_unfair

    def _candidates(self, package: str, dist: Dist) -> list[str]:
        """List modules that may load a package's native code, the public and most used first."""
        modules = [m for m in self.modules.of(dist) if not re.search(r"(^|/)lib\w*\.so$", m.file)]
        inside = [each for each in modules if each.name.startswith(f"{package}.")]
        public = [each for each in inside if _is_public(each.name)]
        found: list[Module] = []
        for depth in sorted({module.name.count(".") for module in public}):
            level = (module for module in public if module.name.count(".") == depth)
            if found := [module for module in level if not self.seems_lazy(module.name, dist)]:
                break
        # The load may be computed at run time: then take the package that holds the files.
        holders = {file.rpartition("/")[0].replace("/", ".") for file in dist.native_files}
        ranked = [
            *_most_mentioned_first(found, dist),
            *(each for each in public if each.name in holders),
            *(each for each in modules if each.is_extension and "." not in each.name),
            *(each for each in inside if each.is_extension),
            *filter(_may_open_libraries, inside),
        ]
        names = dict.fromkeys(each.name for each in ranked if each.name != package)
        return list(names)[:_MOST_CANDIDATES]


def _insert(targets: dict[str, Dist | None], name: str, other: str) -> None:
    """Put a module after a target, or in its place if importing the module imports the target."""
    before = dict(targets)
    targets.clear()
    for each, dist in before.items():
        if each != name or not other.startswith(f"{name}."):
            targets[each] = dist
        if each == name:
            targets[other] = dist


def _has_loaded(record: OrderRecord, path: str) -> bool:
    return bool(record.bindings and path in record.bindings.objects)


def _fails_only_after(runs: OrderRuns, module: str, first: str) -> bool:
    def fails(*order: str) -> bool:
        return bool(runs.executor.run(Job(order))[0].failures)

    return fails(first, module) and not fails(module)


def _is_public(name: str) -> bool:
    return not any(part.startswith(("_", "test", "conftest")) for part in name.split("."))


def _may_open_libraries(module: Module) -> bool:
    is_program = re.search(r"\.(__main__|test|conftest|setup)", module.name)
    return not is_program and re.search(rb"CDLL|LoadLibrary|dlopen", module.source) is not None


def _most_mentioned_first(candidates: list[Module], dist: Dist) -> list[Module]:
    if len(candidates) < 2:
        return candidates
    site = candidates[0].site
    sources = (file for file in dist.files if file.endswith((".py", ".pyi")))
    text = b"".join(site.read_text(site.path(dist, file)) for file in sources)
    return sorted(candidates, key=lambda m: -text.count(m.name.rpartition(".")[2].encode() + b"."))
