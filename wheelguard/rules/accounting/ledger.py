"""List the files of a distribution that cannot be loaded, each with whoever needs it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from posixpath import basename

from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.host.memo import cached_method, depend_on
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.modules import Module
from wheelguard.imports.needs import ImportNeeds, Need, NeedFinder
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.accounting.fitness import unfit_files
from wheelguard.rules.accounting.linking import LinkCheck
from wheelguard.rules.accounting.loader_answers import LoaderAnswers
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.python_loads import PythonLoads, RequestedLibrary
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.rules.dependencies.requirements import Requirements

#: What the names of alternative builds end in, as in ``core7`` or ``kernels_avx2``.
_VARIANT = re.compile(r"(?<=[a-zA-Z])(_[a-zA-Z\d]+|\d+)$")


class Ledger:
    """Accounts for the files of one site, for one loader. Every command asks this class."""

    def __init__(self, search: LibrarySearch, interpreter: Interpreter | None) -> None:
        self.search = search
        self._interpreter = interpreter
        self._catalog = search.catalog
        self._site = search.catalog.site
        self.requirements = Requirements(self._site, interpreter)

    def unloadable(
        self, dist: Dist, imports: Sequence[str], *, loaded: Collection[str] = ()
    ) -> list[Unloadable]:
        """List what cannot be loaded, and how importing some modules needs it.

        ``loaded`` has the paths that a real process has opened, which no model may contradict.
        """
        blocked = self.blocked(dist, loaded)
        if not blocked:
            return []  # this is the usual case, and it has read no source
        needs = self._finder.needs(tuple(imports))
        entries = []
        for found in blocked:
            entry = self._with_users(found, dist, needs)
            if not self._is_harmless(entry, dist, needs, blocked):
                entries.append(entry)
        entries = self._with_chosen_variants(entries, dist, imports)
        if any(entry.obstacle.misfit for entry in entries) and self._is_useless(dist, blocked):
            return [_leaving_nothing(entry, dist, needs) for entry in entries]
        return entries

    def _is_useless(self, dist: Dist, blocked: Sequence[Unloadable]) -> bool:
        """Say whether only such files would load as are there for the sake of other files."""
        for path in self._working_files(dist, blocked):
            file = self._catalog.get(path)
            # The tools that vendor libraries put them into a folder beside the package.
            is_vendored = self._site.label(path) not in dist.package_of
            if file and not is_vendored and not self._is_needed_by_another(file, dist):
                return False
        return True

    def _with_chosen_variants(
        self, entries: list[Unloadable], dist: Dist, imports: Sequence[str]
    ) -> list[Unloadable]:
        """Correct the entries of the files that an import tries, and raises without."""
        loads = self._python_loads(dist)
        if loads is None or all(entry.need is Need.CERTAIN for entry in entries):
            return entries
        tried = loads.tried_files(imports)
        by_path = {}
        for entry in entries:
            is_certain = entry.need is Need.CERTAIN
            if is_certain or entry.path not in tried or entry.obstacle.fault.is_of_install:
                by_path[entry.path] = entry
        for entry in loads.unloadable(imports):
            if entry.path in tried and not entry.obstacle.fault.is_of_install:
                by_path.setdefault(entry.path, entry)
        return list(by_path.values())

    def loaded_in(self, bindings: Bindings) -> set[str]:
        """Return the files of a real process, without those that a dependency did not fit.

        The loader maps a file before it misses a library or a symbol, and the trace lists it.
        """
        loaded = set(bindings.objects)
        last_attempts = {attempt.path: attempt for attempt in bindings.attempts}
        for path, attempt in last_attempts.items():
            file = self._catalog.get(path) if path and attempt.has_failed else None
            if file and self.links and self.links.dependencies.obstacle(file):
                loaded.discard(file.path)
        return loaded

    def blocked(self, dist: Dist, loaded: Collection[str] = ()) -> list[Unloadable]:
        """List the modules and the libraries that cannot be loaded, whoever may need them."""
        if not dist.native_files and not dist.missing_files:
            return []
        unfit = self.unfit_files(dist)
        modules = self._modules_by_file(dist)
        entries = []
        for name in (*dist.native_files, *dist.missing_files):
            path = self._site.path(dist, name)
            module = modules.get(name)
            obstacle = unfit.get(name)
            if obstacle is None and path not in loaded:
                obstacle = self._link_obstacle(dist, path, is_module=module is not None)
            if obstacle:
                entries.append(Unloadable(obstacle, path, module.name if module else None))
        return entries

    def requested_libraries(self, dist: Dist, imports: Sequence[str]) -> Iterator[RequestedLibrary]:
        """Yield the libraries that a distribution's Python code asks the system for.

        Of several alternatives, this is only the one that is found, or else the best one.
        """
        loads = self._python_loads(dist)
        if loads and loads.selection.may_ask_system():
            yield from loads.requested(imports)

    def unfound_libraries(self, dist: Dist, imports: Sequence[str]) -> Iterator[Unloadable]:
        """Yield the system's libraries that a distribution's Python code opens in vain."""
        loads = self._python_loads(dist)
        if loads and loads.answers.is_known and loads.selection.may_ask_system():
            for entry in loads.unloadable(imports):
                # Any other path is that of a file which is there.
                if "/" not in entry.path or entry.obstacle.library == entry.path:
                    yield entry
            yield from loads.unimportable(imports)

    @cached_method
    def _python_loads(self, dist: Dist) -> PythonLoads | None:
        if not isinstance(self.search, GlibcSearch) or dist.system != "linux":
            return None
        depend_on(f"dist:{dist.name}")
        links = self._links_of(dist)
        answers = LoaderAnswers(dist, self.search, links, self._interpreter)
        return PythonLoads(ModuleSelection(dist, self._finder.modules), answers, self._finder)

    def unbound_files(self, dist: Dist, imports: Sequence[str]) -> Iterator[Unloadable]:
        """Yield the files that an import needs, and whose symbols it does not seem to load.

        That is never certain, since native code may open the library that defines them.
        """
        links = self._links_of(dist)
        if links is None or links.lacks_dependencies(dist):
            return
        modules = self._modules_by_file(dist)
        suspects = []
        for file in self._catalog.files(dist):
            is_opened = file.label in modules or not self._is_needed_by_another(file, dist)
            if is_opened and file.native.system == "linux" and links.foreign_symbols(file):
                suspects.append(file)
        if not suspects:
            return  # this is the usual case, and it has read no source

        needs = self._finder.needs(tuple(imports))
        if needs.has_unknown_symbols:
            return
        opened = self._opened_files(needs)
        blocked_paths = {entry.path for entry in self.blocked(dist)}
        for file in suspects:
            if opened.get(file) is not Need.CERTAIN or file.path in blocked_paths:
                continue
            if obstacle := links.unloaded_symbols(file, opened):
                module = modules[file.label].name if file.label in modules else None
                yield Unloadable(obstacle, file.path, module, need=Need.UNSURE)

    def _opened_files(self, needs: ImportNeeds) -> dict[BinaryFile, Need]:
        """Return the extension modules and the packages' libraries that an import may open."""
        by_path = {path: need for path, need in needs.libraries.items() if "/" in path}
        for name, need in needs.modules.items():
            module = self._finder.modules.get(name)
            if module and module.is_extension:
                by_path[module.path] = need
        opened = {}
        for path, need in by_path.items():
            if file := self._catalog.get(path):
                opened[file] = need
        return opened

    @cached_method
    def unfit_files(self, dist: Dist) -> dict[str, Obstacle]:
        """Return what is wrong with a distribution's own files, by their names."""
        depend_on(f"dist:{dist.name}")
        return unfit_files(dist, self._catalog, self._finder.modules, self._interpreter)

    @cached_property
    def _finder(self) -> NeedFinder:
        return NeedFinder(self._site, self._interpreter.suffixes if self._interpreter else ())

    def _links_of(self, dist: Dist) -> LinkCheck | None:
        """Return the check of what files need, if the distribution's system is known."""
        return self.links if self.search.is_system_known(dist) else None

    @cached_property
    def links(self) -> LinkCheck | None:
        """The check of what files need. Only Linux has one."""
        if not isinstance(self.search, GlibcSearch):
            return None
        return LinkCheck(self.search, self.unfit_files, self._imported_by, self.requirements)

    @cached_method
    def _imported_by(self, dist: Dist) -> set[Dist]:
        names = self._finder.needs(tuple(dist.modules)).modules
        modules = (self._finder.modules.get(name) for name in names)
        return {module.dist for module in modules if module}

    @cached_method
    def _modules_by_file(self, dist: Dist) -> dict[str, Module]:
        modules = self._finder.modules
        by_file = {}
        for module in (*modules.of(dist), *modules.absent(dist).values()):
            file = self._catalog.get(module.path) if module.file in dist.native_files else None
            # A plain library only looks like a module.
            if file is None or file.is_extension:
                by_file[module.file] = module
        return by_file

    def _link_obstacle(self, dist: Dist, path: str, *, is_module: bool) -> Obstacle | None:
        links = self._links_of(dist)
        if links is None and not self.unfit_files(dist) and not dist.requires:
            return None
        file = self._catalog.get(path)
        if file is None:
            return None
        if not is_module and (file.is_extension or self._is_needed_by_another(file, dist)):
            return None  # an alternative that is not chosen, or a part of another file's load
        is_for_linux = file.native.system == "linux"
        if links and is_for_linux:
            return links.obstacle(file, with_symbols=is_module)
        if self.unfit_files(dist) and (obstacle := self._unfit_library_of(file, dist)):
            return obstacle
        if self.links and is_for_linux:
            return self.links.dependencies.obstacle(file)
        return None

    def _unfit_library_of(self, root: BinaryFile, dist: Dist) -> Obstacle | None:
        """Follow a file's needs among the distribution's own files, by their names alone."""
        unfit = self.unfit_files(dist)
        spelling = root.native.spelling
        obstacles = {spelling(basename(label)): obstacle for label, obstacle in unfit.items()}
        fitting = {}
        for file in self._catalog.files(dist):
            if file.label not in unfit:
                fitting.update(dict.fromkeys(file.names, file))

        pending = [root]
        while pending:
            for needed in pending.pop().native.needed:
                name = basename(needed)
                if name in fitting:
                    obstacles.pop(name, None)
                    pending.append(fitting.pop(name))
                elif name in obstacles:
                    return obstacles[name]
        return None

    def _is_needed_by_another(self, file: BinaryFile, dist: Dist) -> bool:
        return not self._needed_names(dist).isdisjoint(file.names)

    @cached_method
    def _needed_names(self, dist: Dist) -> set[str]:
        names: set[str] = set()
        for file in self._catalog.files(dist):
            names.update(file.native.needed)
        return names

    def _with_users(self, entry: Unloadable, dist: Dist, needs: ImportNeeds) -> Unloadable:
        need = max(
            needs.modules.get(entry.module or "", Need.NONE),
            needs.libraries.get(entry.path, Need.NONE),
        )
        if need is Need.CERTAIN and _is_doubtful(entry.obstacle, dist, needs):
            need = Need.UNSURE
        if need is not Need.NONE:
            call = needs.calls.get(entry.path)
            return dataclasses.replace(entry, need=need, location=call.location if call else None)

        if entry.path.endswith(".py") or entry.obstacle.fault is Fault.LEFTOVER:
            return entry
        module = self._finder.modules.get(entry.module) if entry.module else None
        if module is None:
            users = self._finder.public_openers(dist, entry.path)
        elif module.name.partition(".")[0] in dist.top_names or "." not in module.name:
            users = self._finder.public_users(module)
            if self._may_be_a_library(entry):
                users = [user for user in users if user != module.name]
                if not users:
                    as_library = dataclasses.replace(entry, module=None)
                    return self._with_users(as_library, dist, needs)
        else:
            users = []  # a RECORD can list whole packages that were never in the wheel
        return dataclasses.replace(entry, public_modules=tuple(users))

    def _may_be_a_library(self, entry: Unloadable) -> bool:
        """Say whether only an import could show that a file is a module, since it is not read."""
        name = basename(entry.path)
        if name.partition(".")[2] != "so" or self._catalog.get(entry.path):
            return False
        if entry.obstacle.fault is Fault.GONE:
            return name.startswith("lib")
        return entry.obstacle.fault is Fault.OTHER_MACHINE

    def _is_harmless(
        self, entry: Unloadable, dist: Dist, needs: ImportNeeds, blocked: Sequence[Unloadable]
    ) -> bool:
        """Say whether the file needs no mention, since nothing uses it or another file serves."""
        fault = entry.obstacle.fault
        if fault is Fault.OTHER_PYTHON and entry.path in needs.libraries:
            return True  # it is opened by its path, whatever its name says
        if entry.need is Need.CERTAIN or entry.public_modules:
            return False
        if entry.need is Need.NONE:
            if entry.path.endswith(".py"):
                return True  # tests and examples are often removed to save space
            if fault is Fault.GONE and _top_name(entry.obstacle.file) not in dist.top_names:
                return True  # the RECORD may be wrong about this whole package
            if entry.module is None and fault.is_of_install and fault is not Fault.GONE:
                # Beside files that fit, those for other systems are alternatives.
                return fault is Fault.LEFTOVER or bool(self._working_files(dist, blocked))
        if fault is Fault.LEFTOVER:
            return False
        return any(are_variants(entry.path, path) for path in self._working_files(dist, blocked))

    def _working_files(self, dist: Dist, blocked: Sequence[Unloadable]) -> list[str]:
        """List the paths of the libraries and the importable extensions that would load."""
        blocked_paths = {entry.path for entry in blocked}
        modules = self._modules_by_file(dist)
        return [
            file.path
            for file in self._catalog.files(dist)
            if file.path not in blocked_paths and (file.label in modules or not file.is_extension)
        ]


def are_variants(path: str, other_path: str) -> bool:
    """Say whether the names of two files differ at most by a version or a last word."""
    stem = _stem(path)
    other = _stem(other_path)
    return not {stem, _VARIANT.sub("", stem)}.isdisjoint({other, _VARIANT.sub("", other)})


def _leaving_nothing(entry: Unloadable, dist: Dist, needs: ImportNeeds) -> Unloadable:
    """Mark a file of a package that is of no use, even if its import hides the loader's error."""
    if entry.obstacle.misfit is None:
        return entry
    need = entry.need
    for module in dist.modules:
        need = max(need, needs.modules.get(module, Need.NONE))
    return dataclasses.replace(entry, need=need, leaves_nothing=True)


def _is_doubtful(obstacle: Obstacle, dist: Dist, needs: ImportNeeds) -> bool:
    """Say whether a file may work in spite of its obstacle."""
    if obstacle.fault is Fault.LEFTOVER:
        # Without another release's metadata, the user may have compiled or edited on purpose.
        return not any(leftover.replaced_by for leftover in dist.leftovers)
    if obstacle.misfit:
        return False  # no library of the system has what a dependency lacks
    return not obstacle.fault.is_of_install and needs.has_unknown_symbols


def _top_name(file: str) -> str:
    return re.split("[/.]", file)[0]


def _stem(path: str) -> str:
    return basename(path).partition(".")[0]
