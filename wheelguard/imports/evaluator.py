"""Evaluate Python expressions statically: find their value, or the strings that flow into them.

Nothing is executed. Names are looked up only when needed, and a condition is decided as on the
packages' system, with no special environment variables.
"""

from __future__ import annotations

import ast
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

from wheelguard.environment.distribution import MARKERS
from wheelguard.host import limits
from wheelguard.host.memo import cached_method
from wheelguard.imports.modules import Module, Modules
from wheelguard.imports.scopes import NameScope, ScopedNode

#: The value of an expression that the source alone does not decide.
UNKNOWN: Any = object()

# The values of glibc.
RTLD_GLOBAL = 0x100
RTLD_DEEPBIND = 0x8

#: Names that have the same value in whichever module they are found.
_CONSTANTS = {"RTLD_GLOBAL": RTLD_GLOBAL, "RTLD_DEEPBIND": RTLD_DEEPBIND, "TYPE_CHECKING": False}
#: For each system, the values of some variables and calls of the standard library.
_SYSTEM_VALUES = {
    system: {
        "sys.platform": markers["sys_platform"],
        "os.name": markers["os_name"],
        "os.environ": (),
        "platform.system()": markers["platform_system"],
        # Programs read the flags in order to restore them later. The initial flags are local.
        "sys.getdlopenflags()": 0,
    }
    for system, markers in MARKERS.items()
}
_CONVERSIONS: dict[str, Callable[..., Any]] = {"int": int, "bool": bool}
_STRING_METHODS: dict[str, Callable[..., Any]] = {
    "lower": str.lower,
    "startswith": str.startswith,
    "endswith": str.endswith,
}
#: Only this many arguments of a call are evaluated.
_MAX_ARGUMENTS = 3
#: The limit for nested expressions, and for names that refer to other names.
_MAX_DEPTH = 12
_SMALL_MODULE_SIZE = 8000


def _add(left: Any, right: Any) -> Any:
    # Only flags are added. Strings that are added to themselves could grow exponentially.
    return left + right if isinstance(left, int) else UNKNOWN


_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
    ast.BitAnd: operator.and_,
    ast.Add: _add,
}


class StepLimitError(Exception):
    """Analysing a module takes more steps than the limit for its size."""


class Evaluator:
    """Evaluates expressions across the modules of one site."""

    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self._steps_left = 0

    def begin(self, module: Module) -> None:
        """Reset the step limit for a module. Nested calls could otherwise take exponential time."""
        self._steps_left = limits.STEPS_PER_MODULE + limits.STEPS_PER_BYTE * module.size

    def spend(self, steps: int) -> None:
        """Count steps, and raise :class:`StepLimitError` when the limit is passed."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise StepLimitError

    @cached_method
    def scope_of(self, module: Module) -> NameScope:
        """Return a module's names, ignoring the conditions under which they are bound."""
        scope = NameScope(module)
        for statement in _flattened(module.statements):
            scope.record(statement)
        return scope

    def dotted_name(self, node: ast.AST, scope: NameScope) -> str:
        """Return the full name of a name or an attribute: ``ctypes.CDLL`` for ``C.CDLL``."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted_name(node.value, scope)}.{node.attr}"
        if isinstance(node, ast.Name):
            imported = _imported_name(scope.lookup(node.id))
            return node.id if imported is None else imported
        return ""

    def definitions(
        self, node: ast.AST, scope: NameScope, follow: Callable[[Module], bool]
    ) -> list[ScopedNode]:
        """Return a name's definitions. Imports are followed into modules that pass ``follow``."""
        if isinstance(node, ast.Name):
            assignments = scope.lookup(node.id)
        else:
            assignments = [self.dotted_name(node, scope)]
        for _ in range(_MAX_DEPTH):
            imported = _imported_name(assignments)
            if imported is None:
                break
            module_name, _, name = imported.rpartition(".")
            module = self.modules.get(module_name)
            if module is not None and follow(module):
                assignments = self.scope_of(module).lookup(name)
            else:
                assignments = []
        self.spend(1 + len(assignments))
        return [assigned for assigned in assignments if isinstance(assigned, ScopedNode)]

    def value(self, node: ast.AST, scope: NameScope, depth: int = 0) -> Any:
        """Return an expression's constant value, or ``UNKNOWN``."""
        self.spend(1)
        if depth > _MAX_DEPTH:
            return UNKNOWN

        def evaluate(part: ast.AST) -> Any:
            return self.value(part, scope, depth + 1)

        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name("__name__"):
                return scope.module.name
            case ast.Name() | ast.Attribute():
                return self._value_of_name(node, scope, depth)
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                values = tuple(evaluate(item) for item in items)
                return UNKNOWN if UNKNOWN in values else values
            case ast.UnaryOp(ast.Not(), operand):
                return _apply(operator.not_, evaluate(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return ~as_flags(evaluate(operand))
            case ast.BinOp(left, ast.BitOr(), right):
                # A known flag is set, whatever the other operand is.
                return as_flags(evaluate(left)) | as_flags(evaluate(right))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return _apply(_OPERATORS.get(type(operation)), evaluate(left), evaluate(right))
            case ast.BoolOp(operation, operands):
                return _and_or(operation, [evaluate(operand) for operand in operands])
            case ast.IfExp(test, if_true, if_false):
                condition = evaluate(test)
                if condition is UNKNOWN:
                    return UNKNOWN
                return evaluate(if_true if condition else if_false)
            case ast.Call():
                return self._value_of_call(node, scope, depth)
        return UNKNOWN

    def _value_of_name(self, node: ast.AST, scope: NameScope, depth: int) -> Any:
        name = self.dotted_name(node, scope)
        _, _, last_part = name.rpartition(".")
        if last_part in _CONSTANTS:
            return _CONSTANTS[last_part]
        if last_part.startswith("RTLD_"):
            return 0  # the other flags do not change the scopes in which symbols are looked up
        system_values = _SYSTEM_VALUES[scope.module.dist.system]
        if name in system_values:
            return system_values[name]
        definitions = self.definitions(node, scope, follow=_may_hold_settings)
        if not definitions:
            return UNKNOWN
        latest = definitions[-1]
        return self.value(latest.node, latest.scope, depth + 1)

    def _value_of_call(self, call: ast.Call, scope: NameScope, depth: int) -> Any:
        arguments = [self.value(node, scope, depth + 1) for node in call.args[:_MAX_ARGUMENTS]]
        name = self.dotted_name(call.func, scope)
        system_values = _SYSTEM_VALUES[scope.module.dist.system]
        if f"{name}()" in system_values:
            return system_values[f"{name}()"]
        if name in ("os.getenv", "os.environ.get"):
            # No variable is set, so the call returns its default.
            return arguments[1] if len(arguments) > 1 else None
        if name == "getattr" and len(arguments) > 1:
            return _CONSTANTS.get(arguments[1], UNKNOWN)
        if name in _CONVERSIONS and len(arguments) == 1:
            return _apply(_CONVERSIONS[name], arguments[0])
        if isinstance(call.func, ast.Attribute) and call.func.attr in _STRING_METHODS:
            text = self.value(call.func.value, scope, depth + 1)
            return _apply(_STRING_METHODS[call.func.attr], text, *arguments)
        return UNKNOWN

    def texts(self, node: ast.AST, scope: NameScope) -> set[str]:
        """Return the string constants that can flow into an expression, through names and calls."""

        def is_in_same_dist(module: Module) -> bool:
            return module.dist is scope.module.dist

        texts: set[str] = set()
        seen: set[ast.AST] = set()
        pending = [(ScopedNode(node, scope), 0)]
        while pending:
            current, depth = pending.pop()
            if current.node in seen or depth > _MAX_DEPTH:
                continue
            if isinstance(current.node, ast.ClassDef):
                continue
            seen.add(current.node)
            for part in ast.walk(current.node):
                self.spend(1)
                if isinstance(part, ast.Constant) and isinstance(part.value, (str, bytes)):
                    texts.add(os.fsdecode(part.value))
                elif isinstance(part, (ast.Name, ast.Attribute)):
                    for definition in self.definitions(part, current.scope, is_in_same_dist):
                        pending.append((definition, depth + 1))
        return texts


def as_flags(value: Any) -> int:
    """Return a value as ``dlopen`` flags. An unknown value gives 0."""
    return value if isinstance(value, int) else 0


def _imported_name(assignments: list[ScopedNode | str]) -> str | None:
    """Return the dotted name that was imported, if the latest assignment is an import."""
    if assignments and isinstance(assignments[-1], str):
        return assignments[-1]
    return None


def _may_hold_settings(module: Module) -> bool:
    """Tell whether a module is worth parsing for a constant: it is small, or mentions the flags."""
    return module.size < _SMALL_MODULE_SIZE or module.mentions([b"RTLD_"])


def _apply(function: Callable[..., Any] | None, *arguments: Any) -> Any:
    """Call a function. The result is ``UNKNOWN`` if an argument is, or if the call fails."""
    if function is None or UNKNOWN in arguments:
        return UNKNOWN
    try:
        return function(*arguments)
    except (TypeError, ValueError, OverflowError):
        return UNKNOWN


def _and_or(operation: ast.boolop, operands: list[Any]) -> Any:
    """Return the value of ``and`` or ``or``. One known operand may decide it among unknown ones."""
    deciding_truth = isinstance(operation, ast.Or)
    for operand in operands:
        if operand is not UNKNOWN and bool(operand) == deciding_truth:
            return operand
    if UNKNOWN in operands:
        return UNKNOWN
    return operands[-1]


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a block's statements, and those inside its ``if``, ``try``, ``for`` and ``with``."""
    for statement in body:
        yield statement
        if isinstance(statement, (ast.If, ast.Try, ast.For)):
            yield from _flattened([*statement.body, *statement.orelse])
        elif isinstance(statement, ast.With):
            yield from _flattened(statement.body)
