"""Import each target alone, and correct the choice of modules by what those runs show."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from wheelguard.commands.check.entry_points import MOST_CANDIDATES, EntryPoints
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.platforms import HOST
from wheelguard.execution.records import Failure, Job, OrderRecord
from wheelguard.imports.modules import is_public
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Note
from wheelguard.rules import binding_registry

_LOADER_ERROR = re.compile(r"\.(so|dylib|dll)\b|DLL load failed")
_OTHER_SYSTEMS = {
    "linux": r"\.(dll|dylib|framework)\b|windll|oledll|winfunctype|windows|win32|macos|darwin|os x",
    "macos": r"\.(dll|so)\b|windll|oledll|winfunctype|windows|win32|linux",
    "windows": r"\.(dylib|so|framework)\b|macos|darwin|os x|linux",
}
#: What the import of a package for another system says.
_OTHER_SYSTEM = re.compile(_OTHER_SYSTEMS[HOST], re.IGNORECASE)
#: How ctypes and cffi pass on a message of the loader.
_REFUSED_LOAD = re.compile(r"^(?:OSError|FileNotFoundError): .*", re.MULTILINE)
_FILE_NAME = re.compile(r"[\w.+-]*\w")


class Controls:
    """Runs the controls, and adds, replaces or drops targets until they load the native code."""

    def __init__(self, runs: OrderRuns, entry_points: EntryPoints) -> None:
        self._runs = runs
        self._entry_points = entry_points
        #: Tell the user of each target that was dropped or replaced.
        self.notes: list[Note] = []

    def run(self, modules: Sequence[str], *, wrappers: Collection[str] = ()) -> None:
        """Import each module alone. Where that fails or loads no native code, try other modules.

        ``wrappers`` are the pure-Python modules that were added because they open a library.
        """
        self._runs.run_controls(modules)
        for name in self._runs.broken_targets():
            if name in wrappers:
                self._drop_foreign_wrapper(name)
            else:
                self._replace_back_end(name)
        for name in untested_targets(self._runs):
            self._add_loading_module(name)

    def add_abandoned_extensions(self) -> None:
        """Add each extension that works alone, but that its own package has failed to import.

        Such a package goes on with slower code, so its own import shows no failure.
        """
        added = set()
        for control in self._runs.records:
            [package] = control.order
            for extension in self._opened_top_level_extensions(control):
                if extension not in self._runs.targets and self._fails_only_after(
                    extension, package
                ):
                    self._insert_target(extension, after=package)
                    self._runs.run_controls([extension])
                    added.add(extension)
        self._runs.readers = dataclasses.replace(self._runs.readers, optional=added)

    def add_rival_extensions(self) -> None:
        """Add the subpackages that load an extension whose types another package may bind too."""
        runs = self._runs
        catalog = runs.executor.search.catalog
        files: list[BinaryFile] = []
        for dist in runs.loaded():
            files += catalog.files(dist)

        for file in binding_registry.extensions_with_common_types(files, catalog):
            if file.owner is None or any(_has_loaded(record, file) for record in runs.records):
                continue
            name = self._public_module_for(file.path, file.owner)
            is_inside_a_target = any(name.startswith(f"{target}.") for target in runs.targets)
            if name in runs.targets or not is_inside_a_target:
                continue
            record = self._try_imports(name, traced=True)
            if _has_loaded(record, file) and not record.failures:
                runs.set_targets({**runs.targets, name: file.owner})
                runs.run_controls([name])

    def _drop_foreign_wrapper(self, name: str) -> None:
        """Drop a wrapper that is for another system, or for a package that is not installed."""
        failure = next(self._failures_of_control(name))
        dist = self._runs.targets[name]
        lacks_other_package = failure.missing is not None and not (dist and dist.missing_files)
        if not lacks_other_package and not self._is_for_another_system(name, failure):
            return
        self._remove_target(name)
        text = (
            f"import {name} fails alone ({failure.summary}), so the libraries that it opens "
            "were NOT tested."
        )
        self.notes.append(Note(text, kind="untested"))

    def _is_for_another_system(self, name: str, failure: Failure) -> bool:
        """Judge a wrapper by what its run did. Its message decides only if that shows nothing."""
        if failure.outcome != "error":
            return False
        refused = _FILE_NAME.findall(" ".join(_REFUSED_LOAD.findall(failure.causes)))
        for record in self._runs.records:
            if record.order == (name,) and record.bindings:
                refused += record.bindings.unfound
        if any(is_native(file) for file in refused):
            return False  # it has asked in vain for a library of this system
        return _OTHER_SYSTEM.search(failure.summary) is not None

    def _replace_back_end(self, name: str) -> None:
        """Replace a back end that refuses a direct import with a package that imports it."""
        dist = self._runs.targets[name]
        failure = next(self._failures_of_control(name))
        if dist is None or failure.outcome != "error":
            return
        if dist.name in self._runs.readers.named and _LOADER_ERROR.search(failure.detail):
            return  # the loader has refused a file, and the user has asked about this very package

        front_end = self._find_front_end(name, dist, failure)
        if front_end is None:
            return
        if front_end in self._runs.targets:
            self._remove_target(name)
        else:
            self._insert_target(front_end, after=name)
            self._remove_target(name)
            self._runs.run_controls([front_end])
        self.notes.append(Note(f"{name} cannot be imported directly, so {front_end} loads it."))

    def _failures_of_control(self, name: str) -> Iterator[Failure]:
        for record in self._runs.records:
            if record.order == (name,):
                yield from record.failures

    def _find_front_end(self, back_end: str, dist: Dist, failure: Failure) -> str | None:
        """Find a module of another distribution that imports the back end without a failure."""
        installed = self._entry_points.modules.site.distributions.values()
        dependents = [other for other in installed if dist.name in other.may_require]
        # A back end's error often names the package to import, so that package is tried first.
        dependents.sort(key=lambda dependent: failure.mentions(dependent.name), reverse=True)
        modules = [dependent.modules[0] for dependent in dependents if dependent.modules]
        for module in modules[:MOST_CANDIDATES]:
            record = self._try_imports(module)
            if back_end in record.self_imported and not record.failures:
                return module
        return None

    def _add_loading_module(self, name: str) -> None:
        """Look for a module that loads the native code which a target's import has not loaded."""
        runs = self._runs
        dist = runs.targets[name]
        if dist is None or dist in runs.loaded():
            return  # a module that was added for another target has loaded it
        package = name.partition(".")[0]
        chosen, failures = self._first_fair_test(self._entry_points.candidates(package, dist), dist)
        if chosen is None:
            # No way to the native code works, so a crash or a refused file is the result.
            fatal = [module for module, failure in failures.items() if _is_native_failure(failure)]
            chosen = fatal[0] if fatal else None
        for module, failure in failures.items():
            if module != chosen:
                text = f"import {module} was tried alone, and failed: {failure.summary}"
                self.notes.append(
                    Note(text, "untested" if _is_native_failure(failure) else "general")
                )
        if chosen:
            self._insert_target(chosen, after=name)
            if name not in runs.targets:
                runs.forget((name,))
            runs.run_controls([chosen])

    def _first_fair_test(
        self, candidates: Sequence[str], dist: Dist
    ) -> tuple[str | None, dict[str, Failure]]:
        """Find a module that loads the native code, and return the failures on the way to it."""
        failures: dict[str, Failure] = {}
        for module in candidates:
            record = self._try_imports(module, traced=True)
            # Nobody promises that a private module works alone, and a public module may be for an
            # optional dependency that is not installed.
            is_fair = not record.failures or (is_public(module) and not record.failures[0].missing)
            if is_fair and dist in record.loaded:
                return module, failures
            if record.failures:
                failures[module] = record.failures[0]
        return None, failures

    def _opened_top_level_extensions(self, control: OrderRecord) -> list[str]:
        """List the target's own extensions that a passing control has opened.

        Only top-level modules are listed, since no other can be imported without its package.
        """
        [dist] = control.targets.values()
        if dist is None or control.bindings is None or control.failures:
            return []
        opened = {Path(path).name for path in control.bindings.objects}
        extensions = []
        for module in self._entry_points.modules.of(dist):
            is_top_level = "." not in module.name
            if module.is_extension and is_top_level and Path(module.file).name in opened:
                extensions.append(module.name)
        return extensions

    def _public_module_for(self, path: str, dist: Dist) -> str:
        """Name the module of a file, or for a private module the public package that holds it."""
        for module in self._entry_points.modules.of(dist):
            if module.path == path:
                return ".".join(itertools.takewhile(is_public, module.name.split(".")))
        return ""

    def _fails_only_after(self, module: str, first: str) -> bool:
        if not self._try_imports(first, module).failures:
            return False
        return not self._try_imports(module).failures

    def _try_imports(self, *order: str, traced: bool = False) -> OrderRecord:
        """Run some imports with no probes. The analysis does not get the record."""
        [record] = self._runs.executor.run(Job(order), traced=traced)
        return record

    def _insert_target(self, module: str, *, after: str) -> None:
        """Put a module after a target, or in its place if the module is inside that target."""
        replaces = module.startswith(f"{after}.")
        targets = {}
        for name, dist in self._runs.targets.items():
            if name != after or not replaces:
                targets[name] = dist
            if name == after:
                targets[module] = dist
        self._runs.set_targets(targets)

    def _remove_target(self, name: str) -> None:
        targets = dict(self._runs.targets)
        targets.pop(name, None)
        self._runs.set_targets(targets)
        self._runs.forget((name,))


def untested_targets(runs: OrderRuns) -> dict[str, Note]:
    """Return a note for each target whose distribution's native code was seen not to load."""
    traced: set[str] = set()
    # Where an import failed or a trace was lost, it is not known what the import loads.
    unknown = set(runs.broken_targets())
    for record in runs.records:
        if record.bindings:
            traced.update(record.order)
        if record.lost_trace:
            unknown.update(record.order)

    loaded = set(runs.loaded())
    notes = {}
    for name, dist in runs.targets.items():
        if name not in traced or name in unknown:
            continue
        if dist and dist.native_files and dist not in loaded:
            text = (
                f"import {name} loads none of {dist.name}'s native code, so that code was NOT "
                "tested. Name a module that loads it, or use it in a --probe."
            )
            notes[name] = Note(text, kind="untested")
    return notes


def untested_probes(runs: OrderRuns) -> list[Note]:
    """Return a note for each probe that an unexpected error or a skip kept from its work."""
    results = runs.results()
    passed = {result.step.name for result in results if result.outcome == "ok"}
    notes = {}
    for result in results:
        name = result.step.name
        if result.is_untested and name not in passed:
            reason = (result.unavailable or "").partition("\n")[0]
            text = f"The probe {name} could not run, so what it calls was NOT tested"
            if result.step.kind != "script":
                text += ". The package may be broken, or the probe may not fit this release"
            text += f": {reason}"
            notes[name] = Note(text, kind="untested")
    return list(notes.values())


def _is_native_failure(failure: Failure) -> bool:
    """Say whether an import crashed or hung, or the loader refused a file."""
    return failure.outcome != "error" or _LOADER_ERROR.search(failure.detail) is not None


def _has_loaded(record: OrderRecord, file: BinaryFile) -> bool:
    return record.bindings is not None and file.path in record.bindings.objects
