"""Which imported packages a line of the user's program depends on, as its source shows."""

from __future__ import annotations

import ast
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_TINY_NAMES = ("tiny", "smallest_normal", "smallest_subnormal", "nextafter", "float_info", "ulp")


@dataclass(frozen=True)
class Uses:
    """What a statement and its conditions lead back to."""

    #: Top-level names.
    packages: frozenset[str] = frozenset()
    #: It depends on what its caller passed.
    takes_arguments: bool = False
    #: It computes near the smallest floating-point numbers.
    has_tiny_floats: bool = False


def uses(
    source: bytes, line: int, own_source: Callable[[str], bytes | None], *, is_call: bool = False
) -> Uses:
    """Names are followed through every assignment and definition in the file, in any order.

    ``own_source`` gives one of the user's modules, which stands for all that it imports. Of a line
    that ``is_call`` only the arguments count.
    """
    tree = _parse(source)
    meanings: dict[str, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(tree):
        for name, meaning in _definitions(node):
            meanings[name].append(meaning)
    pending, modules, nodes = list(_parts_at(tree, line)), list[str](), list[ast.AST]()
    if is_call:
        calls = [node for part in pending for node in ast.walk(part) if isinstance(node, ast.Call)]
        pending = [each for call in calls for each in (*call.args, *call.keywords)]
    for part in pending:
        modules += _imported(part)
        nodes += ast.walk(part)
        for node in ast.walk(part):
            if isinstance(node, ast.Name):
                pending += meanings.pop(node.id, ())
    for module in modules:
        if own := own_source(module):
            modules += set(_imported(_parse(own))).difference(modules)
    return Uses(
        frozenset(module.partition(".")[0] for module in modules),
        any(isinstance(part, ast.arg) for part in pending),
        any(map(_is_tiny, nodes)),
    )


def _is_tiny(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, float) and 0 < node.value < 1e-30
    return isinstance(node, ast.Attribute) and node.attr in _TINY_NAMES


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
            elif isinstance(node, (ast.With, ast.AsyncWith)) and node.lineno == line:
                yield from (item.context_expr for item in node.items)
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
    elif isinstance(node, ast.arg):
        yield node.arg, node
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
