"""Read from a program's source which imported packages one of its lines calls."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from wheelguard.text.python_source import parse_source

#: The line and column at which an expression starts, and those at which it ends.
Span = tuple[tuple[int, int], tuple[int, int]]

#: Attributes of NumPy, ``math`` and ``sys`` that lead to the smallest floating-point numbers.
_TINY_NAMES = ("tiny", "smallest_normal", "smallest_subnormal", "nextafter", "float_info", "ulp")
_TINY_FLOAT = 1e-30


@dataclass(frozen=True)
class Uses:
    """What the values of some expressions depend on."""

    #: The top-level names of imported packages. A relative import gives the empty name.
    packages: frozenset[str] = frozenset()
    #: A value depends on the arguments of the enclosing function.
    takes_arguments: bool = False
    #: A value is computed from numbers near the smallest floating-point numbers.
    has_tiny_floats: bool = False


class SourceReader:
    """Follows names through every assignment and definition in one file, in any order."""

    def __init__(self, source: bytes, own_source: Callable[[str], bytes | None]) -> None:
        """``own_source`` returns the source of one of the user's own modules, or else None.

        A use of such a module counts as a use of everything that the module imports.
        """
        self._tree = _parse(source)
        self._own_source = own_source
        self._definitions: dict[str, list[ast.AST]] = defaultdict(list)
        for node in ast.walk(self._tree):
            for name, definition in _names_defined_by(node):
                self._definitions[name].append(definition)

    def callee(self, line: int, span: Span | None) -> Uses:
        """Find where the function that a line is calling comes from.

        ``span`` selects the running call. Without a span, every call on the line counts.
        """
        calls = _calls_in(_code_at(self._tree, line))
        if span is None:
            running = [call for call in calls if _includes_line(call, line)]
        else:
            running = [call for call in calls if _has_span(call, span)]
        return self._uses(call.func for call in running)

    def results(self, line: int) -> Uses:
        """Find the packages whose calls gave the values in a statement and its conditions."""
        nodes = self._with_definitions(_code_at(self._tree, line))
        called = self._uses(call.func for call in _calls_in(nodes))
        # A package counts only if it was called, and not if an attribute of it was merely read.
        return replace(self._uses(nodes), packages=called.packages)

    def arguments(self, line: int) -> Uses:
        """Find what the arguments of the calls on a line depend on."""
        arguments: list[ast.AST] = []
        for call in _calls_in(_code_at(self._tree, line)):
            arguments.extend(call.args)
            arguments.extend(call.keywords)
        return self._uses(arguments)

    def _with_definitions(self, nodes: Iterable[ast.AST]) -> list[ast.AST]:
        """Return the nodes, and the definitions of all names that they use, directly or not."""
        found = list(nodes)
        seen: set[str] = set()
        for root in found:  # the list grows during the loop
            for node in ast.walk(root):
                if isinstance(node, ast.Name) and node.id not in seen:
                    seen.add(node.id)
                    found.extend(self._definitions.get(node.id, ()))
        return found

    def _uses(self, nodes: Iterable[ast.AST]) -> Uses:
        origins = self._with_definitions(nodes)
        return Uses(
            packages=self._packages(origins),
            takes_arguments=any(isinstance(origin, ast.arg) for origin in origins),
            has_tiny_floats=any(_has_tiny_float(origin) for origin in origins),
        )

    def _packages(self, origins: list[ast.AST]) -> frozenset[str]:
        """Return the packages of the imports among some nodes, also through the user's modules."""
        pending: list[str] = []
        for origin in origins:
            if isinstance(origin, (ast.Import, ast.ImportFrom)):
                pending.extend(_imported_modules(origin))

        modules = set()
        while pending:
            module = pending.pop()
            if module in modules:
                continue
            modules.add(module)
            source = self._own_source(module) if module else None
            if source:
                pending.extend(_imported_modules(_parse(source)))
        return frozenset(module.partition(".")[0] for module in modules)


def _parse(source: bytes) -> ast.Module:
    """Parse a file. A file that this Python cannot parse counts as empty."""
    tree = parse_source(source)
    if tree is None:
        return ast.Module(body=[], type_ignores=[])
    return tree


def _calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    calls: list[ast.Call] = []
    for root in nodes:
        calls.extend(node for node in ast.walk(root) if isinstance(node, ast.Call))
    return calls


def _includes_line(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.end_lineno is not None and node.lineno <= line <= node.end_lineno


def _has_span(call: ast.Call, span: Span) -> bool:
    start, end = span
    if (call.end_lineno, call.end_col_offset) != end:
        return False
    # For a method on a later line, Python starts the span at the method's name.
    return (call.lineno, call.col_offset) <= start


def _has_tiny_float(root: ast.AST) -> bool:
    for node in ast.walk(root):
        match node:
            case ast.Constant(float(number)) if 0 < number < _TINY_FLOAT:
                return True
            case ast.Attribute(attr=name) if name in _TINY_NAMES:
                return True
    return False


def _code_at(tree: ast.Module, line: int) -> Iterator[ast.AST]:
    """Yield the code that a line runs, and the conditions of the blocks around the line."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or not _includes_line(node, line):
            continue
        if isinstance(node, (ast.If, ast.While)):
            yield node.test
        elif not hasattr(node, "body"):
            yield node
        elif node.lineno == line:
            yield from _code_of_header(node)


def _code_of_header(statement: ast.stmt) -> list[ast.AST]:
    """Return the code that stands for the first line of a compound statement."""
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return [item.context_expr for item in statement.items]
    return [definition for _, definition in _names_defined_by(statement)]


def _names_defined_by(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield each name that a node binds, with the code that gives the name its value."""
    match node:
        # Each imported name gets a statement of its own, so that it leads to no other package.
        case ast.Import(aliases):
            for alias in aliases:
                package, _, _ = alias.name.partition(".")
                yield alias.asname or package, ast.Import([alias])
        case ast.ImportFrom(module, aliases, level):
            for alias in aliases:
                yield alias.asname or alias.name, ast.ImportFrom(module, [alias], level)
        case (
            ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.arg(name)
        ):
            yield name, node
        case ast.Assign(targets, value):
            for target in targets:
                yield from _assigned_names(target, value)
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value is not None:
            yield from _assigned_names(node.target, node.value)
        case ast.For() | ast.AsyncFor() | ast.comprehension():
            yield from _assigned_names(node.target, node.iter)
        case ast.withitem() if node.optional_vars is not None:
            yield from _assigned_names(node.optional_vars, node.context_expr)


def _assigned_names(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(target):
        if isinstance(node, ast.Name):
            yield node.id, value


def _imported_modules(tree: ast.AST) -> Iterator[str]:
    """Yield the modules that some code may import. A relative import also gives the empty name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
        elif isinstance(node, ast.ImportFrom):
            if node.level:
                yield ""
            if node.module:
                yield node.module
            # A name that is taken from a package may be a module too.
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if node.module else alias.name
