"""Decide how surely an import needs each module and each library, even one that is absent."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method
from wheelguard.imports.dlopen_targets import missing_files_named
from wheelguard.imports.evaluator import RTLD_GLOBAL
from wheelguard.imports.events import DlopenCall
from wheelguard.imports.modules import Module, Modules, is_public
from wheelguard.imports.predictor import ImportPredictor, files_opened_by
from wheelguard.imports.statements import ImportStatement

#: How many of the modules that mention a private module are followed.
_MOST_IMPORTERS = 20


class Need(enum.IntEnum):
    """How an import depends on a file."""

    NONE = 0
    #: The import tries the file, and goes on if that fails.
    OPTIONAL = 1
    #: The source does not tell whether the import gets to the file.
    UNSURE = 2
    CERTAIN = 3


@dataclass
class ImportNeeds:
    """What importing some modules needs."""

    modules: dict[str, Need] = field(default_factory=dict)
    #: The modules that the code of another distribution imports.
    entered: dict[str, Need] = field(default_factory=dict)
    #: What Python code opens: by its path, or by its name for a library of the system.
    libraries: dict[str, Need] = field(default_factory=dict)
    #: The call that opens each of the libraries.
    calls: dict[str, DlopenCall] = field(default_factory=dict)
    #: A library from outside the packages is made global, and so may define any symbol.
    has_unknown_symbols: bool = False


class NeedFinder:
    """Follows imports through a site. It is slower than a prediction, so ask only for a reason."""

    def __init__(self, site: Site, suffixes: Sequence[str]) -> None:
        self.modules = Modules(site, suffixes, with_absent=True)
        self._predictor = ImportPredictor(self.modules)

    @cached_method
    def needs(self, names: tuple[str, ...]) -> ImportNeeds:
        """Return what importing some modules needs. The surest route to a file counts."""
        needs = ImportNeeds()
        pending: dict[Need, list[ImportStatement]] = {need: [] for need in Need}
        pending[Need.CERTAIN] = [ImportStatement(name) for name in names]
        for need in (Need.CERTAIN, Need.UNSURE, Need.OPTIONAL):
            while pending[need]:
                for event in self._new_events(pending[need].pop(), need, needs):
                    if isinstance(event, DlopenCall):
                        _add_libraries(event, min(need, _need_of(event)), needs)
                    else:
                        pending[min(need, _need_of(event))].append(event)
        return needs

    def public_users(self, module: Module) -> list[str]:
        """Name the public modules that cannot be imported without an extension module.

        There are none for a back end, which its package imports only in a ``try`` block.
        """
        if is_public(module.name) and not self.is_back_end(module):
            return [module.name]
        users = []
        for importer in self._possible_importers(module):
            if not is_public(importer.name):
                continue
            if self.needs((importer.name,)).modules.get(module.name) is Need.CERTAIN:
                users.append(importer.name)
        return users

    def is_back_end(self, module: Module) -> bool:
        """Say whether a module's own package imports it in a ``try`` block."""
        importers = self._possible_importers(module)
        return any(_tries_to_import(importer, module.name) for importer in importers)

    def _possible_importers(self, module: Module) -> list[Module]:
        return self._modules_mentioning(module.dist, module.name.rpartition(".")[2])

    def public_openers(self, dist: Dist, path: str) -> list[str]:
        """Name the public modules whose import has to open a library."""
        users = []
        for opener in self._modules_mentioning(dist, path.rpartition("/")[2]):
            if not is_public(opener.name):
                continue
            if self.needs((opener.name,)).libraries.get(path) is Need.CERTAIN:
                users.append(opener.name)
        return users

    def _modules_mentioning(self, dist: Dist, word: str) -> list[Module]:
        found = [module for module, source in self._sources(dist) if word.encode() in source]
        # A package that exports a module's names comes before the modules inside the package.
        found.sort(key=lambda module: module.name.count("."))
        return found[:_MOST_IMPORTERS]

    @cached_method
    def _sources(self, dist: Dist) -> list[tuple[Module, bytes]]:
        modules = [module for module in self.modules.of(dist) if "/tests/" not in module.file]
        return [(module, module.source) for module in modules]

    def _new_events(
        self, statement: ImportStatement, need: Need, needs: ImportNeeds
    ) -> Iterator[ImportStatement | DlopenCall]:
        """Record the modules of a statement, and yield what those that are new go on to load."""
        for module in self._predictor.modules_named(statement.module, statement.names):
            if module.name in needs.modules:
                continue
            needs.modules[module.name] = need
            for event in self._predictor.exact_events_of(module):
                if isinstance(event, (ImportStatement, DlopenCall)):
                    yield event
                if isinstance(event, ImportStatement):
                    self._add_entered(event, module, min(need, _need_of(event)), needs)

    def _add_entered(
        self, statement: ImportStatement, importer: Module, need: Need, needs: ImportNeeds
    ) -> None:
        for module in self._predictor.modules_named(statement.module, statement.names):
            if module.dist is not importer.dist:
                needs.entered[module.name] = max(need, needs.entered.get(module.name, need))


def _need_of(event: ImportStatement | DlopenCall) -> Need:
    if event.is_optional:
        return Need.OPTIONAL
    return Need.UNSURE if event.is_conditional else Need.CERTAIN


def _add_libraries(call: DlopenCall, need: Need, needs: ImportNeeds) -> None:
    files = missing_files_named(call.texts, call.module.dist, call.module.site)
    files = files or files_opened_by(call)
    is_from_outside = not any("/" in file for file in files)
    if call.flags & RTLD_GLOBAL and is_from_outside:
        needs.has_unknown_symbols = True
    if is_from_outside and any(text.startswith("/") for text in call.texts):
        need = Need.OPTIONAL  # the loader's search says nothing about a file in a given folder
    elif is_from_outside and not (call.is_exact and call.texts == set(files)):
        # The name may be only a default, or a part of a path that a condition tests first.
        need = Need.UNSURE if need is Need.CERTAIN else Need.OPTIONAL
    elif len(files) > 1:
        need = min(need, Need.UNSURE)
    for file in files:
        if need > needs.libraries.get(file, Need.NONE):
            needs.libraries[file] = need
            needs.calls[file] = call


def _tries_to_import(importer: Module, name: str) -> bool:
    """Say whether a module imports another in a ``try`` block, in a function or outside."""
    if importer.tree is None:
        return False
    for block in ast.walk(importer.tree):
        if not isinstance(block, ast.Try):
            continue
        if all(isinstance(handler.body[-1], ast.Raise) for handler in block.handlers):
            continue
        if any(name in _imported_names(node, importer) for node in ast.walk(block)):
            return True
    return False


def _imported_names(node: ast.AST, importer: Module) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        origin = importer.absolute(node.module or "", node.level)
        return [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return []
