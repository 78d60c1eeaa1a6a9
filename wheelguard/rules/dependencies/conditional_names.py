"""Tell whether a module would define a name, if some condition held or some import worked."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from wheelguard.text.python_source import parse_source

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def is_defined_on_condition(name: str, file: str) -> bool:
    """Say whether a module's source binds a name under an ``if`` or a ``try``, and keeps it."""
    if not file.endswith(".py"):
        return False
    try:
        module = parse_source(Path(file).read_bytes())
    except OSError:
        return False
    if module is None:
        return False

    is_defined = False
    for statement in module.body:
        for node in _run_at_import(statement):
            if _bound_name(node) != name:
                continue
            is_deleted = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del)
            is_defined = not is_deleted and isinstance(statement, ast.If | ast.Try)
    return is_defined


def _run_at_import(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yield the nodes of a statement that an import may run in the module's scope, in order."""
    waiting: list[ast.AST] = [statement]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and _is_for_type_checkers(node.test):
            waiting += reversed(node.orelse)
        elif not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
            waiting += reversed(list(ast.iter_child_nodes(node)))


def _is_for_type_checkers(test: ast.expr) -> bool:
    if isinstance(test, ast.Attribute):
        return test.attr == "TYPE_CHECKING"
    return isinstance(test, ast.Name) and test.id == "TYPE_CHECKING"


def _bound_name(node: ast.AST) -> str | None:
    """Return the name that a node binds or deletes."""
    if isinstance(node, _DEFINITIONS):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    return None
