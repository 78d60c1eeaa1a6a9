"""Read from a program's source which imported packages one of its lines calls."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from wheelguard.text.python_source import parse_source

Span = tuple[tuple[int, int], tuple[int, int]]
_TINY_NAMES = ("tiny", "smallest_normal", "smallest_subnormal", "nextafter", "float_info", "ulp")


@dataclass(frozen=True)
class Uses:
    """What some expressions lead back to."""

    #: Top-level names. A relative import has the empty one.
    packages: frozenset[str] = frozenset()
    #: It depends on what its caller passed.
    takes_arguments: bool = False
    #: It computes near the smallest floating-point numbers.
    has_tiny_floats: bool = False


class SourceReader:
    """Follows names through every assignment and definition in one file, in any order."""

    def __init__(self, source: bytes, own_source: Callable[[str], bytes | None]) -> None:
        """``own_source`` gives one of the user's modules, which stands for all that it imports."""
        self._tree, self._own_source = _parse(source), own_source
        self._meanings: dict[str, list[ast.AST]] = defaultdict(list)
        for node in ast.walk(self._tree):
            for name, meaning in _definitions(node):
                self._meanings[name].append(meaning)

    def callee(self, line: int, span: Span | None) -> Uses:
        """Find where the function that a line is calling comes from; with no span, any call's."""
        calls = _calls(_parts_at(self._tree, line))
        if span:  # for a method on a later line, Python starts the span at the method's name
            calls = [
                call
                for call in calls
                if (call.lineno, call.col_offset) <= span[0]
                and (call.end_lineno, call.end_col_offset) == span[1]
            ]
        else:
            calls = [call for call in calls if call.lineno <= line <= (call.end_lineno or 0)]
        return self._uses(call.func for call in calls)

    def results(self, line: int) -> Uses:
        """Find the packages whose calls gave the values in a statement and its conditions."""
        behind = self._behind(_parts_at(self._tree, line))
        every = self._uses(behind)
        called = self._uses(call.func for call in _calls(behind))
        return Uses(called.packages, every.takes_arguments, every.has_tiny_floats)

    def arguments(self, line: int) -> Uses:
        """Find what the arguments of the calls on a line lead back to."""
        calls = _calls(_parts_at(self._tree, line))
        return self._uses(each for call in calls for each in (*call.args, *call.keywords))

    def _behind(self, parts: Iterable[ast.AST]) -> list[ast.AST]:
        found, seen = list(parts), set[str]()
        for part in found:
            for node in ast.walk(part):
                if isinstance(node, ast.Name) and node.id not in seen:
                    seen.add(node.id)
                    found += self._meanings.get(node.id, ())
        return found

    def _uses(self, parts: Iterable[ast.AST]) -> Uses:
        behind = self._behind(parts)
        imports = (part for part in behind if isinstance(part, (ast.Import, ast.ImportFrom)))
        modules = [module for part in imports for module in _imported(part)]
        for module in modules:
            if module and (own := self._own_source(module)):
                modules += set(_imported(_parse(own))).difference(modules)
        return Uses(
            frozenset(module.partition(".")[0] for module in modules),
            any(isinstance(part, ast.arg) for part in behind),
            any(_is_tiny(node) for part in behind for node in ast.walk(part)),
        )


def _calls(parts: Iterable[ast.AST]) -> list[ast.Call]:
    return [node for part in parts for node in ast.walk(part) if isinstance(node, ast.Call)]


def _is_tiny(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, float) and 0 < node.value < 1e-30
    return isinstance(node, ast.Attribute) and node.attr in _TINY_NAMES


def _parse(source: bytes) -> ast.Module:
    return parse_source(source) or ast.Module([], [])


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
            yield from [""] * bool(node.level)
            yield from filter(None, [node.module])
            yield from (".".join(filter(None, [node.module, each.name])) for each in node.names)
