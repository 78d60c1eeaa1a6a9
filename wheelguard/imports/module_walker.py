"""Go through a module that opens libraries, statement by statement, as its import would."""

from __future__ import annotations

import ast
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.imports import loading_words
from wheelguard.imports.calls import bind_parameters, find_argument, initializer_of, parameters_of
from wheelguard.imports.evaluator import RTLD_GLOBAL, UNKNOWN, Evaluator, as_flags
from wheelguard.imports.events import AddFolderCall, DlopenCall, ModuleEvent, SetFlagsCall
from wheelguard.imports.modules import Module
from wheelguard.imports.scopes import NameScope, ScopedNode, without_value
from wheelguard.imports.statements import ImportStatement
from wheelguard.loader.bindings import Route
from wheelguard.model import Location


class _Opener(NamedTuple):
    """A function that opens a library."""

    route: Route
    #: The name of the second parameter, if that takes the ``dlopen`` flags.
    flags_parameter: str | None = None


_OPENERS = {
    "CDLL": _Opener("ctypes", flags_parameter="mode"),
    "PyDLL": _Opener("ctypes", flags_parameter="mode"),
    "LoadLibrary": _Opener("ctypes"),
    "load_library": _Opener("ctypes"),
    "dlopen": _Opener("cffi", flags_parameter="flags"),
}
_WINDOWS_OPENERS = {
    **_OPENERS,
    "WinDLL": _Opener("ctypes"),
    "OleDLL": _Opener("ctypes"),
    "LoadLibraryA": _Opener("ctypes"),
    "LoadLibraryW": _Opener("ctypes"),
    "LoadLibraryExA": _Opener("ctypes"),
    "LoadLibraryExW": _Opener("ctypes"),
}
#: On Windows, a module with one of these words may change which DLLs are found.
WINDOWS_WORDS = (b"add_dll_directory", b"LoadLibrary")
#: The fields in which a node of the syntax tree holds blocks of statements.
_BLOCK_FIELDS = ("body", "handlers", "cases", "orelse", "finalbody")
#: The expressions of which a part may not be evaluated.
_CHOICES = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)
_MAX_CALL_DEPTH = 6


def opens_libraries(module: Module) -> bool:
    """Tell whether a module may open a library or set the ``dlopen`` flags."""
    return module.mentions(loading_words.OPENERS)


@dataclass(frozen=True)
class ModuleWalker:
    """Finds the imports and library loads that a module's code performs.

    Calls are followed only into modules that open libraries. Where a condition cannot be decided,
    both branches run. A ``try`` block is assumed to succeed. In the methods, ``depth`` is the
    number of calls that were followed to reach the code.
    """

    evaluator: Evaluator

    def import_events(self, module: Module) -> list[ModuleEvent]:
        """Return the events of importing a module."""
        self.evaluator.begin(module)
        return list(self._walk_block(module.statements, NameScope(module), depth=0))

    def function_events(self, module: Module) -> Iterator[list[ModuleEvent]]:
        """Yield the events that each of a module's functions and handlers would cause."""
        self.evaluator.begin(module)
        scope = self.evaluator.scope_of(module)
        for node in _all_statements(module):
            if isinstance(node, ast.FunctionDef):
                call = ast.Call(ast.Name(node.name), args=[], keywords=[])
                local_scope = self._scope_of_call(node, call, outer=scope, caller=scope)
                yield list(self._walk_block(node.body, local_scope, depth=0))
            elif isinstance(node, ast.ExceptHandler):
                yield list(self._walk_block(node.body, NameScope(module, parent=scope), depth=0))

    def _walk_block(
        self, body: Sequence[ast.stmt], scope: NameScope, depth: int
    ) -> Iterator[ModuleEvent]:
        self.evaluator.spend(len(body))
        may_have_returned = False
        for statement in body:
            events: Iterable[ModuleEvent] = ()
            always_returns = False
            match statement:
                case ast.Import(aliases):
                    events = [ImportStatement(alias.name) for alias in aliases]
                case ast.ImportFrom(module, aliases, level):
                    origin = scope.module.absolute(module or "", level)
                    events = [ImportStatement(origin, names=tuple(alias.name for alias in aliases))]
                case ast.If():
                    branches = self._possible_branches(statement, scope)
                    events = self._walk_if(statement.test, branches, scope, depth)
                    always_returns = len(branches) == 1 and _ends_with(branches[0], ast.Return)
                case ast.Try():
                    events = self._walk_try(statement, scope, depth)
                case ast.With():
                    events = self._walk_with(statement, scope, depth)
                case ast.For() | ast.While():
                    scope.record(statement)  # the body needs the loop variable
                    events = _conditional(self._walk_block(statement.body, scope, depth))
                case ast.ClassDef():
                    class_scope = NameScope(scope.module, parent=scope)
                    events = self._walk_block(statement.body, class_scope, depth)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    pass  # the body runs only when the function is called
                case _:
                    events = self._walk_calls(statement, scope, depth)
            if may_have_returned:
                events = _conditional(events)
            yield from events
            if always_returns:
                return
            if depth > 0 and not may_have_returned:
                may_have_returned = _may_return(statement)
            scope.record(statement)

    def _possible_branches(self, statement: ast.If, scope: NameScope) -> list[list[ast.stmt]]:
        """Return the branch that runs, or both branches if the condition cannot be decided."""
        condition = self.evaluator.value(statement.test, scope)
        if condition is UNKNOWN and _is_build_flag(statement.test, scope.module):
            return [statement.orelse]
        if condition is UNKNOWN:
            return [statement.body, statement.orelse]
        if condition:
            return [statement.body]
        return [statement.orelse]

    def _walk_if(
        self, test: ast.expr, branches: list[list[ast.stmt]], scope: NameScope, depth: int
    ) -> Iterator[ModuleEvent]:
        yield from self._walk_calls(test, scope, depth)
        statements = list(itertools.chain.from_iterable(branches))
        events = self._walk_block(statements, scope, depth)
        if len(branches) > 1:
            events = _conditional(events)
        for event in events:
            if isinstance(event, DlopenCall):
                yield event._replace(hints=event.hints | _strings_in(test))
            else:
                yield event

    def _walk_try(self, statement: ast.Try, scope: NameScope, depth: int) -> Iterator[ModuleEvent]:
        # A load is still required if every handler turns its failure into another exception.
        is_caught = not all(self._raises(handler.body, scope) for handler in statement.handlers)
        events = self._walk_block(statement.body, scope, depth)
        yield from _optional(events) if is_caught else events
        after_success = self._walk_block(statement.orelse, scope, depth)
        yield from _conditional(after_success) if is_caught else after_success
        yield from self._walk_block(statement.finalbody, scope, depth)

    def _raises(self, body: Sequence[ast.stmt], scope: NameScope) -> bool:
        """Tell whether a block ends with ``raise``, in every branch that the system may take."""
        for statement in body:
            if isinstance(statement, ast.If):
                branches = self._possible_branches(statement, scope)
                if all(self._raises(branch, scope) for branch in branches):
                    return True
        return _ends_with(body, ast.Raise)

    def _walk_with(
        self, statement: ast.With, scope: NameScope, depth: int
    ) -> Iterator[ModuleEvent]:
        manager_events: list[ModuleEvent] = []
        for item in statement.items:
            manager_events.extend(self._walk_calls(item.context_expr, scope, depth))

        # A context manager sets the flags and later restores them. The block runs in between.
        remaining = iter(manager_events)
        for event in remaining:
            yield event
            if isinstance(event, SetFlagsCall):
                break
        events = self._walk_block(statement.body, scope, depth)
        if any(_is_suppressing(item.context_expr) for item in statement.items):
            events = _optional(events)
        yield from events
        yield from remaining

    def _walk_calls(self, node: ast.AST, scope: NameScope, depth: int) -> Iterator[ModuleEvent]:
        """Yield the events of all calls in an expression or in a simple statement."""
        parts = _parts_of(node)
        self.evaluator.spend(parts.size)
        for binding in parts.bindings:
            # delvewheel's patch names its folder in an assignment expression.
            if isinstance(binding, ast.comprehension) or _is_for_windows(scope.module):
                scope.record(binding)
        for call in parts.calls:
            events = self._walk_call(call, scope, depth)
            yield from _conditional(events) if parts.has_choice else events

    def _walk_call(self, call: ast.Call, scope: NameScope, depth: int) -> Iterator[ModuleEvent]:
        may_open = _may_open_on_windows if _is_for_windows(scope.module) else opens_libraries
        definitions = self.evaluator.definitions(
            call.func, scope, follow=lambda module: module.shared(may_open)
        )
        if definitions and isinstance(definitions[-1].node, (ast.FunctionDef, ast.ClassDef)):
            if depth < _MAX_CALL_DEPTH:
                yield from self._walk_callee(definitions[-1], call, scope, depth + 1)
            return
        event = self._event_of_call(call, scope)
        if event is not None:
            yield event

    def _walk_callee(
        self, callee: ScopedNode, call: ast.Call, caller: NameScope, depth: int
    ) -> Iterator[ModuleEvent]:
        """Yield the events of a function's body, or of a class's ``__init__``."""
        function: ast.AST | None = callee.node
        if isinstance(function, ast.ClassDef):
            function = initializer_of(function)
            instance = without_value(call.func)
            call = ast.Call(call.func, args=[instance, *call.args], keywords=call.keywords)
        if isinstance(function, ast.FunctionDef):
            scope = self._scope_of_call(function, call, outer=callee.scope, caller=caller)
            yield from self._walk_block(function.body, scope, depth)

    def _scope_of_call(
        self, function: ast.FunctionDef, call: ast.Call, *, outer: NameScope, caller: NameScope
    ) -> NameScope:
        # Each parameter is compared with each keyword, so count the steps before doing the work.
        self.evaluator.spend(len(parameters_of(function)) * (1 + len(call.keywords)))
        return bind_parameters(function, call, outer=outer, caller=caller)

    def _event_of_call(self, call: ast.Call, scope: NameScope) -> ModuleEvent | None:
        """Return the event of a call to a function that is known by its name."""
        module = scope.module
        _, _, name = self.evaluator.dotted_name(call.func, scope).rpartition(".")
        openers = _WINDOWS_OPENERS if _is_for_windows(module) else _OPENERS
        if name in openers:
            return self._dlopen_event(call, openers[name], scope)
        if not call.args:
            return None

        argument = call.args[0]
        if name == "setdlopenflags":
            flags = as_flags(self.evaluator.value(argument, scope))
            return SetFlagsCall(flags, Location(module.file, call.lineno))
        if name == "import_module":
            return self._dynamic_import(argument, scope)
        if name == "add_dll_directory" and _is_for_windows(module):
            return AddFolderCall(module, self.evaluator.texts(argument, scope))
        return None

    def _dynamic_import(self, argument: ast.expr, scope: NameScope) -> ImportStatement | None:
        """Return the import that ``importlib.import_module`` performs, if its name is known."""
        name = self.evaluator.value(argument, scope)
        if not isinstance(name, str):
            return None
        without_dots = name.lstrip(".")
        full_name = scope.module.absolute(without_dots, level=len(name) - len(without_dots))
        if full_name == scope.module.name:
            # A package that imports its own name again swaps in its extension of that name.
            return ImportStatement(full_name, names=(full_name,))
        return ImportStatement(full_name)

    def _dlopen_event(self, call: ast.Call, opener: _Opener, scope: NameScope) -> DlopenCall | None:
        file_argument = find_argument(call, position=0, keyword="name")
        if file_argument is None:
            return None
        flags = self._flags_of(call, opener, scope)
        name = self.evaluator.value(file_argument, scope)
        if name is None:
            return None  # this opens the program itself

        route: Route | None = opener.route
        if route == "cffi" and "ffi" not in self.evaluator.dotted_name(call.func, scope).lower():
            route = None  # a function called dlopen need not be cffi's
        return DlopenCall(
            module=scope.module,
            texts=self.evaluator.texts(file_argument, scope),
            flags=flags,
            route=route,
            location=Location(scope.module.file, call.lineno),
            is_exact=isinstance(name, str),
        )

    def _flags_of(self, call: ast.Call, opener: _Opener, scope: NameScope) -> int:
        """Return the ``dlopen`` flags that a call of an opener passes."""
        flags = 0
        if opener.flags_parameter is not None:
            argument = find_argument(call, position=1, keyword=opener.flags_parameter)
            if argument is not None:
                flags = as_flags(self.evaluator.value(argument, scope))
        has_double_star = any(keyword.arg is None for keyword in call.keywords)
        if has_double_star and b"RTLD_GLOBAL" in scope.module.source:
            flags |= RTLD_GLOBAL  # the flags may be in the unpacked dictionary
        return flags


class _Parts(NamedTuple):
    """What the walker needs of the nodes of an expression or of a simple statement."""

    size: int
    #: The comprehensions and the assignment expressions.
    bindings: list[ast.AST]
    #: The calls. Those among the arguments come before the call that takes them.
    calls: list[ast.Call]
    has_choice: bool


# A function is walked once for each call of it, which is very often if it calls itself.
@functools.lru_cache(maxsize=1024)
def _parts_of(node: ast.AST) -> _Parts:
    parts = list(ast.walk(node))
    return _Parts(
        size=len(parts),
        bindings=[part for part in parts if isinstance(part, (ast.comprehension, ast.NamedExpr))],
        calls=[part for part in reversed(parts) if isinstance(part, ast.Call)],
        has_choice=any(isinstance(part, _CHOICES) for part in parts),
    )


def _optional(events: Iterable[ModuleEvent]) -> Iterator[ModuleEvent]:
    """Mark imports and loads as ones that may fail without harm."""
    for event in events:
        if isinstance(event, (ImportStatement, DlopenCall)):
            yield event._replace(is_optional=True)
        else:
            yield event


def _conditional(events: Iterable[ModuleEvent]) -> Iterator[ModuleEvent]:
    """Mark imports and loads as ones that may not run."""
    for event in events:
        if isinstance(event, (ImportStatement, DlopenCall)):
            yield event._replace(is_conditional=True)
        else:
            yield event


def _is_build_flag(test: ast.expr, module: Module) -> bool:
    """Tell whether a condition is a name that is false unless a build script has injected it.

    The idiom is ``try: FLAG`` followed by ``except NameError: FLAG = False``.
    """
    if not isinstance(test, ast.Name):
        return False
    for statement in module.statements:
        match statement:
            case ast.Try(
                body=[ast.Expr(ast.Name(tested))],
                handlers=[ast.ExceptHandler(body=[ast.Assign(value=ast.Constant(False))])],
            ) if tested == test.id:
                return True
    return False


@functools.lru_cache(maxsize=1024)
def _may_return(statement: ast.stmt) -> bool:
    """Tell whether a statement has a ``return`` in any of its blocks."""
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return):
            return True
        if not isinstance(node, ast.FunctionDef):
            for field in _BLOCK_FIELDS:
                pending.extend(getattr(node, field, ()))
    return False


def _is_suppressing(manager: ast.expr) -> bool:
    """Tell whether a context manager is ``contextlib.suppress``."""
    match manager:
        case ast.Call(ast.Name("suppress") | ast.Attribute(attr="suppress")):
            return True
    return False


def _is_for_windows(module: Module) -> bool:
    return module.dist.system == "windows"


def _may_open_on_windows(module: Module) -> bool:
    return opens_libraries(module) or any(word in module.source for word in WINDOWS_WORDS)


def _all_statements(module: Module) -> Iterator[ast.AST]:
    """Walk a module as ``ast.walk`` does, but not into expressions, which are most of a tree."""
    pending: deque[ast.AST] = deque(module.statements)
    while pending:
        node = pending.popleft()
        yield node
        for field in _BLOCK_FIELDS:
            pending.extend(getattr(node, field, ()))


def _ends_with(body: Sequence[ast.stmt], statement_type: type[ast.stmt]) -> bool:
    return len(body) > 0 and isinstance(body[-1], statement_type)


def _strings_in(expression: ast.expr) -> set[str]:
    constants = (node.value for node in ast.walk(expression) if isinstance(node, ast.Constant))
    return {constant for constant in constants if isinstance(constant, str)}
