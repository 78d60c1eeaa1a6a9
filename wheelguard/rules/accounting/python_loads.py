"""Find what the Python code of a distribution loads, and what its imports cannot do without."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.host.memo import cached_method
from wheelguard.imports.dry_run.process import Loadable
from wheelguard.imports.dry_run.remedies import DryRun, ImportTrials, Lack
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.needs import Need, NeedFinder
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.model import Location
from wheelguard.rules.accounting import alternatives
from wheelguard.rules.accounting.loader_answers import LoaderAnswers
from wheelguard.rules.accounting.obstacle import Obstacle
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.system.wanted_library import WantedLibrary

#: A module with such a word in its name is for another system, or is one of several back ends.
_NOT_FOR_EVERYONE = re.compile(
    r"(?i)(^|[._])(win(32|dows|api)?|darwin|mac(osx?)?|osx|cocoa|\w*bsd|android|ios|aix|solaris"
    r"|plugins?|drivers?|backends?|contrib|examples?)([._]|$)"
)


@dataclass(frozen=True)
class RequestedLibrary:
    """A library that Python code asks the system for."""

    library: WantedLibrary
    need: Need
    #: The file that the system has, if any.
    file: BinaryFile | None


@dataclass(frozen=True, eq=False)
class PythonLoads:
    """Asks dry runs of one distribution's imports."""

    selection: ModuleSelection
    answers: LoaderAnswers
    finder: NeedFinder

    def unloadable(self, imports: Sequence[str]) -> list[Unloadable]:
        """List the libraries and the own files for which importing some modules raises."""
        entries: dict[str, Unloadable] = {}
        missing: set[WantedLibrary] = set()
        for need, names in self._entry_points(tuple(imports)).items():
            for lack in self._lacks(names, self.answers):
                entry = self._entry(lack, min(need, lack.need))
                # A variant may consist of several files, which lack the same libraries.
                is_told = entry.obstacle.missing and missing.issuperset(entry.obstacle.missing)
                if not is_told:
                    entries.setdefault(entry.path, entry)
                if entry.need is Need.CERTAIN:
                    missing.update(entry.obstacle.missing)
        return list(entries.values())

    def unimportable(self, imports: Sequence[str]) -> Iterator[Unloadable]:
        """Yield the system's libraries that only other public modules cannot do without."""
        failures = self._survey.failures
        if not failures or self._run(self._own(imports)).failures:
            return
        # Modules that raise at the same line have the same cause.
        modules_by_line: dict[Location | None, list[str]] = defaultdict(list)
        for name, location in failures.items():
            if not _NOT_FOR_EVERYONE.search(name) and not self._is_back_end(name):
                modules_by_line[location].append(name)
        needed = {entry.path for entry in self.unloadable(imports) if entry.need >= Need.UNSURE}
        for names in modules_by_line.values():
            for lack in self._lacks((names[0],), self.answers):
                if lack.need is not Need.CERTAIN or not isinstance(lack.loadable, WantedLibrary):
                    continue
                if lack.loadable.name not in needed:
                    entry = self._entry(lack, Need.NONE)
                    yield dataclasses.replace(entry, public_modules=tuple(names))

    def requested(self, imports: Sequence[str]) -> Iterator[RequestedLibrary]:
        """Yield the system's libraries that are asked for. Of alternatives, only one is yielded."""
        needs: dict[Loadable, Need] = {}
        asked: dict[Loadable, Location | None] = {}
        # A system without any library shows which of those that are there are needed.
        bare = self.answers.without_libraries
        for need, names in self._entry_points(tuple(imports)).items():
            run = self._run(names)
            asked.update(run.process.asked)
            if self._libraries(run.process.asked):
                for lack in self._lacks(names, bare):
                    needs.setdefault(lack.loadable, min(need, lack.need))
                    asked.setdefault(lack.loadable, lack.location)
        for item, location in self._survey.process.asked.items():
            asked.setdefault(item, location)

        chosen = self._libraries(needs)
        for library in self._libraries(dict.fromkeys(self._best_first(list(asked)))):
            is_alternative = any(
                asked[library] == asked[other] or stem(library.name) == stem(other.name)
                for other in chosen
            )
            if not is_alternative:
                chosen.append(library)
        for library in chosen:
            need = needs.get(library, Need.OPTIONAL)
            yield RequestedLibrary(library, need, self.answers.file_of(library))

    def tried_files(self, imports: Sequence[str]) -> set[str]:
        """Return the paths of all variants that are tried, where an import needs one of them."""
        paths: set[str] = set()
        for names in self._entry_points(tuple(imports)).values():
            for lack in self._lacks(names, self.answers):
                paths.update(item for item in lack.alternatives if isinstance(item, str))
        return paths

    def _libraries(self, items: Mapping[Loadable, object]) -> list[WantedLibrary]:
        """Select the libraries that a system may lack."""
        libraries = [item for item in items if isinstance(item, WantedLibrary)]
        return [library for library in libraries if not self.answers.is_always_there(library)]

    def _own(self, imports: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in imports if self.selection.has_package_of(name))

    @cached_method
    def _entry_points(self, imports: tuple[str, ...]) -> dict[Need, tuple[str, ...]]:
        """Return the own modules that some imports lead to, those that they surely do first."""
        own = self._own(imports)
        names: dict[Need, list[str]] = {Need.CERTAIN: [*own], Need.UNSURE: [], Need.OPTIONAL: []}
        others = tuple(name for name in imports if name not in own)
        # To follow the imports of other distributions is slow, so that takes a reason.
        if others and (self._survey.failures or self._libraries(self._survey.process.asked)):
            for name, need in self.finder.needs(others).entered.items():
                if self.selection.own(name) and name not in own:
                    names[need].append(name)
        return {need: tuple(modules) for need, modules in names.items() if modules}

    @property
    def _survey(self) -> DryRun:
        """The run that imports all public modules."""
        return self._run(self.selection.public_modules)

    @cached_method
    def _run(self, names: tuple[str, ...]) -> DryRun:
        return ImportTrials(self.selection, self.answers, names).run()

    @cached_method
    def _lacks(self, names: tuple[str, ...], answers: LoaderAnswers) -> list[Lack]:
        if answers is self.answers and not self._run(names).failures:
            return []
        lacks = ImportTrials(self.selection, answers, names).lacks(self._best_first)
        if answers is self.answers:
            return [lack for lack in lacks if self._obstacle(lack.loadable)]
        return lacks

    def _best_first(self, items: Sequence[Loadable]) -> list[Loadable]:
        """Sort what the system has first. Leave out what no library of a system could help."""
        present = [item for item in items if self.answers.loads(item)]
        ranks = {}
        for item in items:
            obstacle = self._obstacle(item)
            if obstacle and item not in present:
                ranks[item] = alternatives.rank(obstacle, self.answers.search.release)
        return present + sorted(ranks, key=ranks.__getitem__, reverse=True)

    def _obstacle(self, item: Loadable, opener: str = "") -> Obstacle | None:
        if self.answers.file_of(item):
            return self.answers.obstacle(item)
        if isinstance(item, WantedLibrary):
            return Obstacle.lacking(opener, [item], "looks for" if item.is_any_version else "opens")
        return None

    def _entry(self, lack: Lack, need: Need) -> Unloadable:
        obstacle = self._obstacle(lack.loadable, lack.location.file if lack.location else "")
        assert obstacle is not None
        obstacle = alternatives.any_one_of(obstacle, [str(item) for item in lack.alternatives])
        return Unloadable(
            obstacle,
            str(lack.loadable),
            need=need,
            location=lack.location,
            has_alternatives=len(lack.alternatives) > 1,
        )

    def _is_back_end(self, name: str) -> bool:
        module = self.selection.own(name)
        return module is not None and self.finder.is_back_end(module)
