"""Predict the native files that an import opens, and the files that may be opened later."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.imports.dlopen_targets import files_named, folders_named
from wheelguard.imports.evaluator import RTLD_DEEPBIND, RTLD_GLOBAL, Evaluator, StepLimitError
from wheelguard.imports.module_walker import (
    WINDOWS_WORDS,
    AddFolder,
    Dlopen,
    Event,
    ModuleWalker,
    SetFlags,
    opens_libraries,
)
from wheelguard.imports.modules import Module, Modules
from wheelguard.imports.statements import Import, module_level_imports
from wheelguard.loader.bindings import LoadReason, Open
from wheelguard.model import Location

_GLOBAL_IN_CODE = re.compile(rb"(?m)^[^#\n]*RTLD_GLOBAL")
_MAX_PACKAGE_DEPTH = 64
_UNNAMED: list[str | None] = [None]


@dataclass
class _Process:
    """The state of one simulated interpreter."""

    target: str
    imported: set[str] = field(default_factory=set)
    flags: SetFlags | None = None
    opens: list[Open] = field(default_factory=list)


class ImportPredictor:
    """Predicts imports in one site. Each module is read once."""

    def __init__(self, modules: Modules, stdlib: Modules | None = None) -> None:
        self.modules = modules
        self._stdlib = stdlib
        self._walker = ModuleWalker(Evaluator(modules))
        self._walked: set[Module] = set()

    def opens(self, target: str, names: Sequence[str]) -> list[Open]:
        """Return the ``dlopen`` calls that importing some modules makes, in order."""
        process = _Process(target)
        self._run(map(Import, names), process)
        return process.opens

    def other_global_opens(self, target: str, dist: Dist) -> list[Open]:
        """Return the global loads in a distribution's code, even if no import runs them."""
        opens = []
        for module in self._modules_with_flags(dist):
            sequences = [self._events_of(module)]
            is_walked = module in self._walked
            try:
                sequences += self._walker.functions(module)
            except (StepLimitError, RecursionError):
                is_walked = False
            if not is_walked and (found := _GLOBAL_IN_CODE.search(module.source)):
                # The syntax is too new or the code too complex, so report the first mention.
                location = Location(module.file, module.source.count(b"\n", 0, found.end()) + 1)
                opens.append(Open(None, True, cause=LoadReason(target, location)))
            for events in sequences:
                if any(isinstance(e, (Dlopen, SetFlags)) and e.flags & RTLD_GLOBAL for e in events):
                    process = _Process(target, {module.name})
                    self._run(_while_global(events), process)
                    opens += [each for each in process.opens if each.is_global]
        return list(dict.fromkeys(opens))

    def _run(self, events: Iterable[Event], process: _Process) -> None:
        """Apply events depth first. Import chains are too deep for recursion."""
        stack: list[tuple[Iterator[Event | Module], bool]] = [(iter(events), False)]
        while stack:
            upcoming, is_optional = stack[-1]
            match next(upcoming, None):
                case None:
                    stack.pop()
                case Import() as statement:
                    modules = self._new_modules(statement, process)
                    stack.append((modules, is_optional or statement.is_optional))
                case Module() as module if module.is_extension:
                    flags, location = process.flags or (0, None)
                    cause = LoadReason(process.target, location, "import", is_optional=is_optional)
                    process.opens.append(_open(module.path, flags, cause))
                case Module() as module:
                    stack.append((iter(self._events_of(module)), is_optional))
                case SetFlags() as change:
                    process.flags = change
                case AddFolder(module, texts):
                    folders = folders_named(texts, module)
                    process.opens += (Open(None, added_folder=folder) for folder in folders)
                case Dlopen() as call:
                    is_optional = is_optional or call.is_optional
                    cause = LoadReason(
                        process.target, call.location, call.route, is_optional=is_optional
                    )
                    dist, site = call.module.dist, self.modules.site
                    files = files_named(call.texts, dist, site) or [
                        path for path in files_named({*call.hints}, dist, site) if "/" in path
                    ]
                    process.opens += (_open(file, call.flags, cause) for file in files or _UNNAMED)

    def _new_modules(self, statement: Import, process: _Process) -> Iterator[Module]:
        for module in self._named_by(statement.module, statement.names):
            if module.name not in process.imported:
                process.imported.add(module.name)
                yield module

    @cached_method
    def _named_by(self, origin: str, names: tuple[str, ...]) -> list[Module]:
        """List a module after its packages, and then the names from it that are modules too."""
        if names:
            found = self._named_by(origin, ())
            wanted = [f"{origin}.{name}" for name in names]
        else:
            found, parts = [], origin.split(".", _MAX_PACKAGE_DEPTH)
            wanted = [".".join(parts[: depth + 1]) for depth in range(len(parts))]
        stdlib, installed = self._stdlib, self.modules
        return [
            *found,
            *filter(None, ((stdlib and stdlib.get(n)) or installed.get(n) for n in wanted)),
        ]

    @cached_method
    def _events_of(self, module: Module) -> list[Event]:
        source = module.source
        is_installed = self.modules.get(module.name) is module
        imports = [
            each._replace(module=module.absolute(each.module, each.level), level=0)
            for each in module_level_imports(source, module.dist.system)
        ]
        may_reraise = b"raise" in source and any(map(self._tries_extension, imports))
        if is_installed and (may_reraise or self._needs_walk(module, source)) and module.tree:
            with contextlib.suppress(StepLimitError, RecursionError):
                events = list(self._walker.module(module))
                self._walked.add(module)
                return events
        return list(imports)

    def _tries_extension(self, statement: Import) -> bool:
        """Tell whether an import in a ``try`` block names an extension module."""
        if not statement.is_optional:
            return False
        names = (statement.module, *(f"{statement.module}.{name}" for name in statement.names))
        return any(module and module.is_extension for module in map(self.modules.get, names))

    def _needs_walk(self, module: Module, source: bytes) -> bool:
        """Tell whether a module may do more to load libraries than its import lines show."""
        words = [*self._global_load_calls(module.dist)]
        words += WINDOWS_WORDS if module.dist.system == "windows" else ()
        if "." not in module.name:  # a top-level package may pick its extension at run time
            words.append(b"import_module(")
        return opens_libraries(source) or any(word in source for word in words)

    @cached_method
    def _modules_with_flags(self, dist: Dist) -> list[Module]:
        modules = (module for module in self.modules.of(dist) if "/tests/" not in module.file)
        return [module for module in modules if _has_flags(module.source)]

    @cached_method
    def _global_load_calls(self, dist: Dist) -> set[bytes]:
        """Return ``name(`` for each of a distribution's functions that loads globally."""
        modules = self._modules_with_flags(dist)
        return {f"{name}(".encode() for each in modules for name in _functions_with_flags(each)}


def _functions_with_flags(module: Module) -> Iterator[str]:
    if module.tree:
        lines = module.source.splitlines()
        for node in module.tree.body:
            if isinstance(node, ast.FunctionDef) and any(
                map(_has_flags, lines[node.lineno - 1 : node.end_lineno])
            ):
                yield node.name


def _has_flags(source: bytes) -> bool:
    return b"RTLD_GLOBAL" in source or b"setdlopenflags" in source


def _while_global(events: Iterable[Event]) -> Iterator[Event]:
    """Leave out the imports that do not run under ``RTLD_GLOBAL``."""
    flags = 0
    for event in events:
        flags = event.flags if isinstance(event, SetFlags) else flags
        if not isinstance(event, Import) or flags & RTLD_GLOBAL:
            yield event


def _open(file: str | None, flags: int, cause: LoadReason) -> Open:
    return Open(file, bool(flags & RTLD_GLOBAL), bool(flags & RTLD_DEEPBIND), cause)
