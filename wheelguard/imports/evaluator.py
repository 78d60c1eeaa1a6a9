"""Evaluate Python expressions statically: find their value, or the strings that flow into them.

Nothing is executed. Names are looked up only when needed, and a condition is decided as on the
packages' system, with no special environment variables.
"""

from __future__ import annotations

import ast
import operator
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from wheelguard.environment.distribution import MARKERS
from wheelguard.host import limits
from wheelguard.host.memo import cached_method
from wheelguard.imports.modules import Module, Modules

UNKNOWN: Any = type("Unknown", (), {})()
RTLD_GLOBAL, RTLD_DEEPBIND = 0x100, 0x8

_FLAGS = {"RTLD_GLOBAL": RTLD_GLOBAL, "RTLD_DEEPBIND": RTLD_DEEPBIND, "TYPE_CHECKING": False}
_KNOWN_VALUES = {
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
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
    ast.BitAnd: operator.and_,
    ast.Add: lambda one, other: one + other if isinstance(one, int) else UNKNOWN,
}
_STRING_METHODS = ("lower", "startswith", "endswith")
_MAX_DEPTH = 12
_MAX_ASSIGNMENTS = 100
_SMALL_MODULE_SIZE = 8000


class StepLimitError(Exception):
    """Analysing a module takes more steps than the limit for its size."""


@dataclass(frozen=True, eq=False)
class ScopedNode:
    """An expression or a definition, with the scope that gives its names their meaning."""

    node: ast.AST
    scope: Scope


@dataclass(frozen=True, eq=False)
class Scope:
    """The names of a module or of a call. An imported name maps to its full dotted name."""

    module: Module
    parent: Scope | None = None
    names: dict[str, list[ScopedNode | str]] = field(default_factory=lambda: defaultdict(list))

    def lookup(self, name: str) -> list[ScopedNode | str]:
        """Return every assignment to a name, the latest last."""
        if name in self.names or self.parent is None:
            return self.names.get(name, [])
        return self.parent.lookup(name)

    def record(self, statement: ast.AST) -> None:
        """Record the names that one statement binds."""
        match statement:
            case ast.Import(names):
                for alias in names:
                    top = alias.name.partition(".")[0]
                    self.names[alias.asname or top].append(alias.name if alias.asname else top)
            case ast.ImportFrom(module, names, level):
                origin = self.module.absolute(module or "", level)
                for alias in names:
                    self.names[alias.asname or alias.name].append(f"{origin}.{alias.name}")
            case ast.FunctionDef(name) | ast.ClassDef(name):
                self.names[name].append(ScopedNode(statement, self))
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign([target], value)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                before = Scope(self.module, self, {name: self.lookup(name)[-_MAX_ASSIGNMENTS:]})
                self.names[name].append(ScopedNode(ast.BinOp(target, op, value), before))
            case ast.For(target, items) | ast.comprehension(target, items):
                self._assign([target], ast.Starred(items))  # the items' strings, but no value
            case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend" | "insert"), items)):
                self._assign([target], ast.Starred(ast.List(items)))

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        for target in targets:
            if isinstance(target, ast.Name):
                self.names[target.id].append(ScopedNode(value, self))
            elif isinstance(target, ast.Tuple):
                self._assign(target.elts, ast.Starred(value))


class Evaluator:
    """Evaluates expressions across the modules of one site."""

    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self._steps = 0

    def begin(self, module: Module) -> None:
        """Reset the step limit for a module. Nested calls could otherwise take exponential time."""
        self._steps = limits.STEPS_PER_MODULE + limits.STEPS_PER_BYTE * len(module.source)

    def spend(self, steps: int) -> None:
        """Count steps, and raise :class:`StepLimitError` when the limit is passed."""
        self._steps -= steps
        if self._steps < 0:
            raise StepLimitError

    @cached_method
    def scope_of(self, module: Module) -> Scope:
        """Return a module's names, ignoring the conditions under which they are bound."""
        scope = Scope(module)
        for statement in _statements(module.tree.body if module.tree else []):
            scope.record(statement)
        return scope

    def dotted(self, node: ast.AST, scope: Scope) -> str:
        """Return the full name of a name or an attribute: ``ctypes.CDLL`` for ``C.CDLL``."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value, scope)}.{node.attr}"
        if isinstance(node, ast.Name):
            latest = (scope.lookup(node.id) or [node.id])[-1]
            return latest if isinstance(latest, str) else node.id
        return ""

    def definitions(
        self, node: ast.AST, scope: Scope, only: Callable[[Module], bool]
    ) -> list[ScopedNode]:
        """Return a name's definitions. Imports are followed into modules that pass ``only``."""
        found = scope.lookup(node.id) if isinstance(node, ast.Name) else [self.dotted(node, scope)]
        for _ in range(_MAX_DEPTH):
            if not found or not isinstance(found[-1], str):
                break
            package, _, name = found[-1].rpartition(".")
            module = self.modules.get(package)
            found = self.scope_of(module).lookup(name) if module and only(module) else []
        self.spend(1 + len(found))
        return [each for each in found if isinstance(each, ScopedNode)]

    def value(self, node: ast.AST, scope: Scope, depth: int = 0) -> Any:
        """Return an expression's constant value, or ``UNKNOWN``."""

        def of(part: ast.AST) -> Any:
            return self.value(part, scope, depth + 1)

        self.spend(1)
        if depth > _MAX_DEPTH:
            return UNKNOWN
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name("__name__"):
                return scope.module.name
            case ast.Name() | ast.Attribute():
                name = self.dotted(node, scope)
                if (last := name.rpartition(".")[2]) in _FLAGS or last.startswith("RTLD_"):
                    return _FLAGS.get(last, 0)
                if name in (known_values := _KNOWN_VALUES[scope.module.dist.system]):
                    return known_values[name]
                latest = self.definitions(node, scope, _may_hold_settings)[-1:]
                return self.value(latest[0].node, latest[0].scope, depth + 1) if latest else UNKNOWN
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                parts = tuple(map(of, items))
                return UNKNOWN if UNKNOWN in parts else parts
            case ast.UnaryOp(ast.Not(), operand):
                return UNKNOWN if (truth := of(operand)) is UNKNOWN else not truth
            case ast.UnaryOp(ast.Invert(), operand):
                return ~as_flags(of(operand))
            case ast.BinOp(left, ast.BitOr(), right):
                return as_flags(of(left)) | as_flags(of(right))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _apply(_OPERATORS.get(type(op)), of(left), of(right))
            case ast.BoolOp(op, operands):
                known = [part for part in map(of, operands) if part is not UNKNOWN]
                deciding = [part for part in known if bool(part) == isinstance(op, ast.Or)]
                return (deciding or (known[-1:] if len(known) == len(operands) else [UNKNOWN]))[0]
            case ast.IfExp(test, yes, no):
                return UNKNOWN if (truth := of(test)) is UNKNOWN else of(yes if truth else no)
            case ast.Call(function, arguments):
                return self._call(function, [of(each) for each in arguments[:3]], scope, of)
        return UNKNOWN

    def _call(
        self, function: ast.expr, arguments: list[Any], scope: Scope, of: Callable[[ast.AST], Any]
    ) -> Any:
        name = self.dotted(function, scope)
        if f"{name}()" in (known := _KNOWN_VALUES[scope.module.dist.system]):
            return known[f"{name}()"]
        if name in ("os.getenv", "os.environ.get"):
            return arguments[1] if len(arguments) > 1 else None
        if name == "getattr" and len(arguments) > 1 and arguments[1] in _FLAGS:
            return _FLAGS[arguments[1]]
        if name in ("int", "bool") and len(arguments) == 1:
            return _apply(int if name == "int" else bool, *arguments)
        if isinstance(function, ast.Attribute) and function.attr in _STRING_METHODS:
            return _apply(getattr(str, function.attr), of(function.value), *arguments)
        return UNKNOWN

    def texts(self, node: ast.AST, scope: Scope) -> set[str]:
        """Return the string constants that can flow into an expression, through names and calls."""
        found: set[str] = set()
        seen: set[ast.AST] = set()
        dist = scope.module.dist
        pending = [(ScopedNode(node, scope), 0)]
        while pending:
            bound, depth = pending.pop()
            if bound.node in seen or depth > _MAX_DEPTH or isinstance(bound.node, ast.ClassDef):
                continue
            seen.add(bound.node)
            for part in ast.walk(bound.node):
                self.spend(1)
                if isinstance(part, ast.Constant) and isinstance(part.value, (str, bytes)):
                    found.add(os.fsdecode(part.value))
                elif isinstance(part, (ast.Name, ast.Attribute)):
                    same = self.definitions(part, bound.scope, lambda m: m.dist is dist)
                    pending += [(each, depth + 1) for each in same]
        return found


def _may_hold_settings(module: Module) -> bool:
    """Tell whether a module is worth parsing for a constant: it is small, or mentions the flags."""
    source = module.source
    return len(source) < _SMALL_MODULE_SIZE or b"RTLD_" in source


def as_flags(value: Any) -> int:
    """Return a value as ``dlopen`` flags. An unknown value gives 0."""
    return value if isinstance(value, int) else 0


def _apply(function: Callable[..., Any] | None, *arguments: Any) -> Any:
    if function is None or UNKNOWN in arguments:
        return UNKNOWN
    try:
        return function(*arguments)
    except (TypeError, ValueError, OverflowError):
        return UNKNOWN


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        if isinstance(statement, (ast.If, ast.Try, ast.With, ast.For)):
            yield from _statements([*statement.body, *getattr(statement, "orelse", ())])
