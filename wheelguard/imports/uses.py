"""Which imported packages a line of the user's program depends on, as its source shows."""

from __future__ import annotations

import ast
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator


def packages_behind(
    source: bytes, line: int, own_source: Callable[[str], bytes | None]
) -> set[str]:
    """The top-level names that the statement and its conditions lead back to.

    Names are followed through every assignment and definition in the file, whatever their order.
    ``own_source`` gives one of the user's modules, which stands for all that it imports.
    """
    tree = _parse(source)
    meanings: dict[str, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(tree):
        for name, meaning in _definitions(node):
            meanings[name].append(meaning)
    pending, modules = list(_parts_at(tree, line)), list[str]()
    for part in pending:
        modules += _imported(part)
        for node in ast.walk(part):
            if isinstance(node, ast.Name):
                pending += meanings.pop(node.id, ())
    for module in modules:
        if own := own_source(module):
            modules += set(_imported(_parse(own))).difference(modules)
    return {module.partition(".")[0] for module in modules}


def _parse(source: bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
            return ast.Module([], [])


def _parts_at(tree: ast.Module, line: int) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            if isinstance(node, (ast.If, ast.While)):
                yield node.test
            elif not hasattr(node, "body"):
                yield node
            elif node.lineno == line:
                yield from (meaning for _, meaning in _definitions(node))


def _definitions(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    targets: list[ast.expr] = []
    value: ast.AST | None = None
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.asname or alias.name.partition(".")[0], ast.Import([alias])
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, ast.ImportFrom(node.module, [alias], node.level)
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        yield node.name, node
    elif isinstance(node, ast.Assign):
        targets, value = node.targets, node.value
    elif isinstance(node, (ast.AnnAssign, ast.AugAssign, ast.NamedExpr)):
        targets, value = [node.target], node.value
    elif isinstance(node, (ast.For, ast.AsyncFor, ast.comprehension)):
        targets, value = [node.target], node.iter
    elif isinstance(node, ast.withitem) and node.optional_vars:
        targets, value = [node.optional_vars], node.context_expr
    for each in (each for target in targets for each in ast.walk(target)):
        if isinstance(each, ast.Name) and value:
            yield each.id, value


def _imported(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):  # what it takes may be a module too
            yield from filter(None, [node.module])
            yield from (".".join(filter(None, [node.module, each.name])) for each in node.names)
