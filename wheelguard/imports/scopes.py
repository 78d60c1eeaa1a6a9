"""Record which expressions and imports are assigned to the names of a module or of a call."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field

from wheelguard.imports.modules import Module

#: How many earlier assignments ``name += value`` remembers. Without a limit, a long run of such
#: statements would take quadratic memory.
_MAX_ASSIGNMENTS = 100


@dataclass(frozen=True, eq=False)
class ScopedNode:
    """An expression or a definition, with the scope that gives its names their meaning."""

    node: ast.AST
    scope: NameScope


@dataclass(frozen=True, eq=False)
class NameScope:
    """The names of a module or of a call. An imported name maps to its full dotted name."""

    module: Module
    parent: NameScope | None = None
    names: dict[str, list[ScopedNode | str]] = field(default_factory=lambda: defaultdict(list))

    def lookup(self, name: str) -> list[ScopedNode | str]:
        """Return every assignment to a name, the latest last."""
        if name in self.names:
            return self.names[name]
        if self.parent is None:
            return []
        return self.parent.lookup(name)

    def record(self, statement: ast.AST) -> None:
        """Record the names that one statement binds."""
        match statement:
            case ast.Import(aliases):
                self._import(aliases)
            case ast.ImportFrom(module, aliases, level):
                origin = self.module.absolute(module or "", level)
                for alias in aliases:
                    self.names[alias.asname or alias.name].append(f"{origin}.{alias.name}")
            case ast.FunctionDef(name) | ast.ClassDef(name):
                self.names[name].append(ScopedNode(statement, self))
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign([target], value)
            case ast.AugAssign(ast.Name() as target, operator, value):
                self._augment(target, operator, value)
            case ast.For(target, items) | ast.comprehension(target, items):
                self._assign([target], without_value(items))
            case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend" | "insert"), items)):
                self._assign([target], without_value(ast.List(items)))

    def _import(self, aliases: list[ast.alias]) -> None:
        for alias in aliases:
            if alias.asname:
                self.names[alias.asname].append(alias.name)
            else:
                # "import a.b" binds only the name "a".
                package, _, _ = alias.name.partition(".")
                self.names[package].append(package)

    def _assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        for target in targets:
            if isinstance(target, ast.Name):
                self.names[target.id].append(ScopedNode(value, self))
            elif isinstance(target, ast.Tuple):
                self._assign(target.elts, without_value(value))

    def _augment(self, target: ast.Name, operator: ast.operator, value: ast.expr) -> None:
        """Record ``target += value`` as ``target = target + value``, for any operator."""
        # On the right side, the name must keep the meaning that it had before this statement.
        earlier = self.lookup(target.id)[-_MAX_ASSIGNMENTS:]
        scope_before = NameScope(self.module, parent=self, names={target.id: earlier})
        self.names[target.id].append(ScopedNode(ast.BinOp(target, operator, value), scope_before))


def without_value(expression: ast.expr) -> ast.expr:
    """Wrap an expression, so that the evaluator finds its strings but takes its value as unknown.

    This stands for a part of the expression's value, such as one item of a list.
    """
    return ast.Starred(expression)
