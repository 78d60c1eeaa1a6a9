"""Predict the native files that an import opens, and the files that may be opened later."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.imports.dlopen_targets import files_named, folders_named
from wheelguard.imports.evaluator import RTLD_DEEPBIND, RTLD_GLOBAL, Evaluator, StepLimitError
from wheelguard.imports.events import AddFolderCall, DlopenCall, ModuleEvent, SetFlagsCall
from wheelguard.imports.loading_words import GLOBAL_FLAGS
from wheelguard.imports.module_walker import WINDOWS_WORDS, ModuleWalker, opens_libraries
from wheelguard.imports.modules import Module, Modules
from wheelguard.imports.statements import ImportStatement
from wheelguard.loader.bindings import LoadReason, OpenCall
from wheelguard.model import Location

_GLOBAL_OUTSIDE_COMMENT = re.compile(rb"(?m)^[^#\n]*RTLD_GLOBAL")
_MAX_PACKAGE_DEPTH = 64


@dataclass
class _SimulatedInterpreter:
    """The state of a Python process that imports one target."""

    target: str
    imported: set[str] = field(default_factory=set)
    #: The flags with which extension modules are opened, and the line that set those flags.
    flags: int = 0
    flags_location: Location | None = None
    opens: list[OpenCall] = field(default_factory=list)
    #: What the import statements have asked for, whether or not such a module exists.
    requested: set[str] = field(default_factory=set)

    def set_flags(self, call: SetFlagsCall) -> None:
        """Record a call of ``sys.setdlopenflags``."""
        self.flags = call.flags
        self.flags_location = call.location

    def add_folder(self, call: AddFolderCall) -> None:
        """Record a call of ``os.add_dll_directory``."""
        for folder in folders_named(call.texts, call.module):
            self.opens.append(OpenCall(file=None, added_folder=folder))

    def import_extension(self, module: Module, *, is_optional: bool) -> None:
        """Record the import of an extension module."""
        cause = LoadReason(
            self.target, self.flags_location, route="import", is_optional=is_optional
        )
        self._open(module.path, self.flags, cause)

    def dlopen(self, call: DlopenCall, *, is_optional: bool) -> None:
        """Record a call that opens libraries."""
        cause = LoadReason(self.target, call.location, route=call.route, is_optional=is_optional)
        files = files_opened_by(call)
        if not files:
            self._open(None, call.flags, cause)
        for file in files:
            self._open(file, call.flags, cause)

    def _open(self, file: str | None, flags: int, cause: LoadReason) -> None:
        is_global = bool(flags & RTLD_GLOBAL)
        is_deep = bool(flags & RTLD_DEEPBIND)
        self.opens.append(OpenCall(file, is_global=is_global, is_deep=is_deep, cause=cause))


class ImportPredictor:
    """Predicts imports in one site. Each module is read once."""

    def __init__(self, modules: Modules, stdlib: Modules | None = None) -> None:
        self.modules = modules
        self._stdlib = stdlib
        self._walker = ModuleWalker(Evaluator(modules))
        #: The modules whose top-level code the walker has followed to its end.
        self._walked: set[Module] = set()

    def opens(self, target: str, names: Sequence[str]) -> list[OpenCall]:
        """Return the ``dlopen`` calls that importing some modules makes, in order."""
        return self._imported(target, tuple(names)).opens.copy()

    def requested_packages(self, target: str, names: Sequence[str]) -> set[str]:
        """Return the top-level names that importing some modules asks for, installed or not."""
        requested = self._imported(target, tuple(names)).requested
        return {name.partition(".")[0] for name in requested}

    @cached_method
    def _imported(self, target: str, names: tuple[str, ...]) -> _SimulatedInterpreter:
        interpreter = _SimulatedInterpreter(target)
        self._run([ImportStatement(name) for name in names], interpreter)
        return interpreter

    def other_global_opens(self, target: str, dist: Dist) -> list[OpenCall]:
        """Return the global loads in a distribution's code, even if no import runs them."""
        opens = []
        for module in self._modules_with_flags(dist):
            opens.extend(self._global_opens_in(target, module))
        return list(dict.fromkeys(opens))

    def _global_opens_in(self, target: str, module: Module) -> list[OpenCall]:
        """Return the global loads of a module's top-level code and of each of its functions."""
        event_lists = [self._events_of(module)]
        is_fully_walked = module in self._walked
        try:
            # The lists that were yielded before a failure are kept.
            event_lists.extend(self._walker.function_events(module))
        except (StepLimitError, RecursionError):
            is_fully_walked = False

        opens = []
        if not is_fully_walked:
            # The syntax is too new or the code too complex, so report the first mention.
            location = _first_mention_of_global(module)
            if location is not None:
                opens.append(
                    OpenCall(file=None, is_global=True, cause=LoadReason(target, location))
                )
        for events in event_lists:
            if any(_uses_global_flag(event) for event in events):
                interpreter = _SimulatedInterpreter(target, imported={module.name})
                self._run(_without_local_imports(events), interpreter)
                opens.extend(call for call in interpreter.opens if call.is_global)
        return opens

    def _run(self, events: Iterable[ModuleEvent], interpreter: _SimulatedInterpreter) -> None:
        """Apply events to an interpreter, and follow the imports among them depth first."""
        # Import chains are too deep for recursion. Each entry holds the steps that remain at one
        # level, and whether a try block around that level handles a failure.
        stack: list[tuple[Iterator[ModuleEvent | Module], bool]] = [(iter(events), False)]
        while stack:
            steps, is_optional = stack[-1]
            match next(steps, None):
                case None:
                    stack.pop()
                case ImportStatement() as statement:
                    interpreter.requested.add(statement.module)
                    modules = self._new_modules(statement, interpreter.imported)
                    stack.append((modules, is_optional or statement.is_optional))
                case Module() as module if module.is_extension:
                    interpreter.import_extension(module, is_optional=is_optional)
                case Module() as module:
                    stack.append((iter(self._events_of(module)), is_optional))
                case SetFlagsCall() as call:
                    interpreter.set_flags(call)
                case AddFolderCall() as call:
                    interpreter.add_folder(call)
                case DlopenCall() as call:
                    interpreter.dlopen(call, is_optional=is_optional or call.is_optional)

    def _new_modules(self, statement: ImportStatement, imported: set[str]) -> Iterator[Module]:
        """Yield the modules of a statement that are not imported yet, and mark them as imported.

        This must be lazy, because the code of one module may import the next.
        """
        for module in self.modules_named(statement.module, statement.names):
            if module.name not in imported:
                imported.add(module.name)
                yield module

    @cached_method
    def modules_named(self, origin: str, names: tuple[str, ...]) -> list[Module]:
        """Return the modules that ``from origin import names`` runs, in order."""
        modules = list(self._with_packages(origin))
        for name in names:
            if submodule := self._find(f"{origin}.{name}"):
                modules.append(submodule)
        return modules

    @cached_method
    def _with_packages(self, name: str) -> list[Module]:
        """Return the packages that contain a module, from the top down, and then the module."""
        parts = name.split(".", maxsplit=_MAX_PACKAGE_DEPTH)
        modules = []
        for length in range(1, len(parts) + 1):
            if module := self._find(".".join(parts[:length])):
                modules.append(module)
        return modules

    def _find(self, name: str) -> Module | None:
        # The standard library comes before site-packages in sys.path.
        if self._stdlib is not None and (module := self._stdlib.get(name)):
            return module
        return self.modules.get(name)

    @cached_method
    def _events_of(self, module: Module) -> Sequence[ModuleEvent]:
        """Return the events of importing a module. Most modules only import other modules."""
        imports = module.import_lines(module.dist.system)
        if not self._needs_walk(module, imports) or module.tree is None:
            return imports
        try:
            events = self._walker.import_events(module)
        except (StepLimitError, RecursionError):
            return imports
        self._walked.add(module)
        return events

    @cached_method
    def exact_events_of(self, module: Module) -> Sequence[ModuleEvent]:
        """Return the events of a module, with its conditions and handlers decided. This is slow."""
        events = self._events_of(module)
        has_try = any(isinstance(event, ImportStatement) and event.is_optional for event in events)
        has_condition = any(
            isinstance(event, ImportStatement) and event.is_conditional for event in events
        )
        may_raise_again = has_try and b"raise" in module.source
        if not (may_raise_again or has_condition) or module in self._walked:
            return events
        if module.tree is None:
            return events
        try:
            return self._walker.import_events(module)
        except (StepLimitError, RecursionError):
            return events

    def _needs_walk(self, module: Module, imports: list[ImportStatement]) -> bool:
        """Tell whether a module may do more to load libraries than its import lines show."""
        # For the standard library, the import lines are enough.
        if self.modules.get(module.name) is not module:
            return False
        # An extension in a try block is still required if the handler raises again.
        if any(map(self._tries_extension, imports)) and b"raise" in module.source:
            return True
        # The module may call a function of its distribution that loads globally.
        if _has_any(module, self._global_load_calls(module.dist)):
            return True
        if module.dist.system == "windows" and _has_any(module, WINDOWS_WORDS):
            return True
        # A top-level package may pick its extension at run time.
        if "." not in module.name and b"import_module(" in module.source:
            return True
        return opens_libraries(module)

    def _tries_extension(self, statement: ImportStatement) -> bool:
        """Tell whether an import is in a ``try`` block and names an extension module."""
        if not statement.is_optional:
            return False
        full_names = [statement.module]
        full_names.extend(f"{statement.module}.{name}" for name in statement.names)
        for name in full_names:
            module = self.modules.get(name)
            if module is not None and module.is_extension:
                return True
        return False

    @cached_method
    def _modules_with_flags(self, dist: Dist) -> list[Module]:
        """Return a distribution's modules that mention the ``dlopen`` flags, without its tests."""
        modules = (module for module in self.modules.of(dist) if "/tests/" not in module.file)
        return [module for module in modules if module.mentions(GLOBAL_FLAGS)]

    @cached_method
    def _global_load_calls(self, dist: Dist) -> set[bytes]:
        """Return ``name(`` for each of a distribution's functions that loads globally."""
        calls = set()
        for module in self._modules_with_flags(dist):
            for name in _functions_with_flags(module):
                calls.add(f"{name}(".encode())
        return calls


def files_opened_by(call: DlopenCall) -> list[str]:
    """Return the paths or the system library's name that a call opens, if the source tells."""
    dist = call.module.dist
    site = call.module.site
    if files := files_named(call.texts, dist, site):
        return files
    # A condition around the call may pick a package's file, but it names no system library.
    return [file for file in files_named(set(call.hints), dist, site) if "/" in file]


def _functions_with_flags(module: Module) -> Iterator[str]:
    """Yield the names of the top-level functions that mention the ``dlopen`` flags."""
    lines = module.source.splitlines()
    for statement in module.statements:
        if isinstance(statement, ast.FunctionDef):
            function_lines = lines[statement.lineno - 1 : statement.end_lineno]
            if any(_mentions_flags(line) for line in function_lines):
                yield statement.name


def _mentions_flags(source: bytes) -> bool:
    return any(word in source for word in GLOBAL_FLAGS)


def _has_any(module: Module, words: Collection[bytes]) -> bool:
    """Tell whether a module's source has one of some words. Without words, it is not read."""
    if not words:
        return False
    source = module.source
    return any(word in source for word in words)


def _first_mention_of_global(module: Module) -> Location | None:
    source = module.source
    mention = _GLOBAL_OUTSIDE_COMMENT.search(source)
    if mention is None:
        return None
    line = source.count(b"\n", 0, mention.end()) + 1
    return Location(module.file, line)


def _uses_global_flag(event: ModuleEvent) -> bool:
    return isinstance(event, (DlopenCall, SetFlagsCall)) and bool(event.flags & RTLD_GLOBAL)


def _without_local_imports(events: Iterable[ModuleEvent]) -> Iterator[ModuleEvent]:
    """Leave out the imports that do not run under ``RTLD_GLOBAL``."""
    is_global = False
    for event in events:
        if isinstance(event, SetFlagsCall):
            is_global = _uses_global_flag(event)
        if is_global or not isinstance(event, ImportStatement):
            yield event
