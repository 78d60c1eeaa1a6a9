"""Import modules in a dry run."""

from __future__ import annotations

import ast
import functools
import sys
from posixpath import dirname
from typing import Any

from wheelguard.imports.dry_run import standard_library
from wheelguard.imports.dry_run.blocks import BlockWalker
from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.dry_run.values import (
    Deferred,
    External,
    PaperError,
    PaperModule,
    Variables,
    resolved,
)
from wheelguard.imports.evaluator import UNKNOWN
from wheelguard.imports.loading_words import LOADERS
from wheelguard.imports.modules import Module

_MAX_PACKAGE_DEPTH = 64
#: How long a chain of imports is followed in a huge distribution.
_MAX_DEPTH_IF_HUGE = 3
#: After parsing this much source, a run walks only the modules that load or that fail.
_PARSED_BYTES = 300_000


class PaperImporter(BlockWalker):
    """Imports the modules of one distribution. Other installed modules are taken to work."""

    def __init__(self, process: PaperProcess, selection: ModuleSelection) -> None:
        super().__init__(process)
        self._selection = selection
        self._imported: dict[str, PaperModule | PaperError] = {}
        self._import_depth = 0
        self._parsed_bytes = 0

    def import_module(self, name: str) -> Any:
        parts = name.split(".", _MAX_PACKAGE_DEPTH)
        imported = None
        for length in range(1, len(parts) + 1):
            module = self._selection.own(".".join(parts[:length]))
            imported = self._import_own(module) if module else None
        if imported:
            return imported
        if name in standard_library.NOT_ON_LINUX:
            raise self.process.error("ModuleNotFoundError")
        # A dependency that is simply not installed must not hide the libraries that come after it.
        if self.process.try_depth and not self._is_installed(name):
            raise self.process.error("ModuleNotFoundError")
        return External(name, is_module=True)

    def _is_installed(self, name: str) -> bool:
        top_name = name.partition(".")[0]
        if top_name in sys.stdlib_module_names or top_name == "distutils":
            return True
        providers = self.process.modules.providers(name)
        if list(providers) != [self.process.dist]:
            return bool(providers)
        folder = name.replace(".", "/") + "/"  # a package needs no __init__.py
        return any(file.startswith(folder) for file in self.process.dist.files)

    def _import_own(self, module: Module) -> PaperModule:
        known = self._imported.get(module.name)
        if isinstance(known, PaperError):
            raise known
        if known:
            return known
        imported = PaperModule(Variables(module, values=_first_variables(module)))
        if self._selection.is_huge and self._import_depth >= _MAX_DEPTH_IF_HUGE:
            imported.is_walked = True  # so all of its variables are unknown
            return imported
        self._imported[module.name] = imported
        self._import_depth += 1
        try:
            if module.is_extension:
                self.process.open_library(module.path, "ImportError")
            elif self._takes_part(module) or not self._follow_import_lines(module):
                self._walk(imported)
        except PaperError as error:
            self._imported[module.name] = error
            raise
        finally:
            self._import_depth -= 1
        return imported

    def _takes_part(self, module: Module) -> bool:
        return self._can_afford(module) and self._selection.takes_part(module)

    def _can_afford(self, module: Module) -> bool:
        return self._parsed_bytes <= _PARSED_BYTES or module.mentions(LOADERS)

    def _follow_import_lines(self, module: Module) -> bool:
        """Import what a module imports. Return False if only its code can tell how that ends."""
        for statement, named in self._selection.imports_of(module):
            is_sure = not statement.is_conditional and not statement.is_optional
            for other in named:
                if isinstance(self._imported.get(other.name), PaperModule):
                    continue
                if not is_sure and self._takes_part(other):
                    return False
                try:
                    self.import_module(other.name)
                except PaperError:
                    return False
        return True

    def _walk(self, imported: PaperModule) -> None:
        imported.is_walked = True
        self._parsed_bytes += imported.variables.module.size
        call_depth, self._call_depth = self._call_depth, 0
        try:
            self.run_block(imported.variables.module.statements, imported.variables)
        finally:
            self._call_depth = call_depth

    def module_attribute(self, module: PaperModule, name: str) -> Any:
        variables = module.variables
        submodule = self._imported.get(f"{variables.module.name}.{name}")
        if name not in variables.values and isinstance(submodule, PaperModule):
            return submodule
        is_unread = name not in variables.values and not module.is_walked
        if is_unread and self._is_worth_walking(variables.module):
            self._walk(module)
        if name in variables.values:
            return resolved(variables.values[name])
        return self.from_star_imports(name, variables)

    def _is_worth_walking(self, module: Module) -> bool:
        return self._can_afford(module) and self._selection.is_worth_walking(module)

    def run_import(self, statement: ast.Import | ast.ImportFrom, scope: Variables) -> None:
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                imported = self.import_module(alias.name)
                if alias.asname:
                    scope.assign(alias.asname, imported)
                else:
                    top_name = alias.name.partition(".")[0]
                    scope.assign(top_name, self.import_module(top_name))
            return

        origin_name = scope.module.absolute(statement.module or "", statement.level)
        origin = self.import_module(origin_name)
        for alias in statement.names:
            if alias.name == "*":
                scope.star_imports.append(origin)
            else:
                value = self._imported_name(origin, f"{origin_name}.{alias.name}")
                scope.assign(alias.asname or alias.name, value)

    def _imported_name(self, origin: Any, full_name: str) -> Any:
        """Return what ``from origin import name`` binds."""
        name = full_name.rpartition(".")[2]
        if full_name in standard_library.NOT_ON_LINUX:
            raise self.process.error("ImportError")
        if isinstance(origin, PaperModule) and name in origin.variables.values:
            return origin.variables.values[name]
        if self.process.modules.get(full_name):
            return self.import_module(full_name)
        if isinstance(origin, PaperModule) and origin.variables.module.is_extension:
            return UNKNOWN
        return Deferred(functools.partial(self.attribute, origin, name))


def _first_variables(module: Module) -> dict[str, Any]:
    return {
        "__name__": module.name,
        "__file__": module.path,
        "__path__": [dirname(module.path)],
        "__package__": module.absolute("", level=1),
        "__spec__": UNKNOWN,
        "__doc__": UNKNOWN,
    }
