"""Read from Python source whether a failing line depends on the result of a request for a library.

A package that goes on without a library keeps that fact in a name, such as ``_lib = None`` or
``HAS_GPU = False``. A line that fails on such a name has to do with the library.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.execution.records import Failure, Frame
from wheelguard.execution.stack_lines import StackLine
from wheelguard.host.memo import Memo, cached_method
from wheelguard.text.python_source import parse_source

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_ENDING_CALLS = ("exit", "_exit", "abort")
#: What Python says of a name that was never assigned.
_UNASSIGNED = re.compile(
    r"(?:NameError: name|cannot import name|local variable|(?<!NoneType' object )has no attribute)"
    r" '(\w+)'"
)
#: What it says when None is used as a library. ``CDLL(None)`` opens the interpreter itself.
_NO_LIBRARY = re.compile(r"NoneType|AttributeError: .*undefined symbol")


@dataclass(frozen=True)
class _Place:
    """A line of source."""

    #: The function or the module that the line is in.
    scope: ast.AST
    #: The statements and handlers in the scope that contain the line, the outermost first.
    nodes: tuple[ast.stmt | ast.ExceptHandler, ...]

    @property
    def statement(self) -> ast.stmt | ast.ExceptHandler:
        return self.nodes[-1]


class ResultChecks(Memo):
    """Answers questions about the source of one process. It parses each file once."""

    def passes_error_on(self, frame: Frame) -> bool:
        """Say whether a line raises an exception in place of one that it has caught."""
        place = self._place(frame.file, frame.line)
        if place is None or not isinstance(place.statement, ast.Raise):
            return False
        if place.statement.cause is not None:
            return True
        return any(isinstance(node, ast.ExceptHandler) for node in place.nodes)

    def depends_on(self, failure: Failure, frame: Frame, stack: Sequence[StackLine]) -> bool:
        """Say whether the failing ``frame`` tests or uses what the request at ``stack`` gave."""
        failing = self._place(frame.file, frame.line)
        if failing is None:
            return False
        names = _names_behind(failure, failing)
        for request in self._receivers(stack):
            results = _result_names(request)
            if request.scope is not failing.scope:
                results = _visible_outside(request.scope, results)
            elif _is_reached_without_result(failing, request):
                return True
            if not names.isdisjoint(results):
                return True
        return False

    def collects_all(self, stack: Sequence[StackLine]) -> bool:
        """Say whether a request is in a loop that goes on after a library is found."""
        for place in self._receivers(stack):
            for node in reversed(place.nodes):
                if isinstance(node, _LOOPS):
                    return not _contains(node, ast.Break, ast.Return, ast.Yield)
            if _contains(place.statement, *_COMPREHENSIONS):
                return True
        return False

    def _receivers(self, stack: Sequence[StackLine]) -> Iterator[_Place]:
        """Yield the line of a request, and each caller to which its result may be returned."""
        for line in reversed(stack):
            place = self._place(line.file, line.number)
            if place is None:
                return
            yield place
            if not isinstance(place.scope, _FUNCTIONS):
                return
            if not _contains(place.scope, ast.Return, ast.Yield):
                return

    @cached_method
    def _place(self, file: str, line: int) -> _Place | None:
        scope: ast.AST | None = self._tree(file)
        if scope is None:
            return None
        nodes: list[ast.stmt | ast.ExceptHandler] = []
        parent = scope
        while child := _child_at(parent, line):
            parent = child
            if isinstance(child, _FUNCTIONS):
                scope = child
                nodes = []
            else:
                nodes.append(child)
        return _Place(scope, tuple(nodes)) if nodes else None

    @cached_method
    def _tree(self, file: str) -> ast.Module | None:
        if not file.endswith(".py"):
            return None
        try:
            return parse_source(Path(file).read_bytes())
        except OSError:
            return None


def _child_at(parent: ast.AST, line: int) -> ast.stmt | ast.ExceptHandler | None:
    for child in ast.iter_child_nodes(parent):
        if not isinstance(child, ast.stmt | ast.ExceptHandler):
            continue
        if child.lineno <= line <= (child.end_lineno or child.lineno):
            return child
    return None


def _contains(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def _result_names(request: _Place) -> set[str]:
    """Name what depends on a request: what its statement assigns, and what is made from that."""
    deciding: ast.AST = request.statement
    for node in reversed(request.nodes):
        # The other statements of a try, or of a "with suppress", run only if the request succeeds.
        if isinstance(node, ast.Try | ast.With):
            deciding = node
            break
    names = _assigned(deciding)

    later = []
    for inner in ast.walk(request.scope):
        if isinstance(inner, ast.stmt) and inner.lineno > request.statement.lineno:
            later.append(inner)
    for statement in sorted(later, key=lambda statement: statement.lineno):
        if not names.isdisjoint(_inputs(statement)):
            names |= _assigned(statement)
    return names


def _inputs(statement: ast.stmt) -> set[str]:
    """Name the values that decide what a statement assigns, or what a function returns."""
    if isinstance(statement, ast.If):
        return _tested(statement.test)
    if isinstance(statement, ast.Assign):
        return _read(statement.value)
    if isinstance(statement, _FUNCTIONS):
        return _returned(statement)
    return set()


def _assigned(root: ast.AST) -> set[str]:
    """Name the variables, attributes, functions and modules that some code defines."""
    names = set()
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            names.add(node.name)
            continue  # the names inside are its own
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.rpartition(".")[2])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
        pending.extend(ast.iter_child_nodes(node))
    return names


def _visible_outside(scope: ast.AST, names: set[str]) -> set[str]:
    """Leave out the local variables of a function."""
    if not isinstance(scope, _FUNCTIONS):
        return names
    shared = set()
    for node in ast.walk(scope):
        if isinstance(node, ast.Global):
            shared.update(node.names)
        elif isinstance(node, ast.Attribute):
            shared.add(node.attr)
    return names & shared


def _read(root: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(root):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.add(node.attr)
    return names


def _returned(function: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Return) and node.value:
            names |= _tested(node.value)
    return names


def _tested(condition: ast.expr) -> set[str]:
    """Name what a condition tests as a whole, as in ``not lib``, ``lib is None`` or ``has()``."""
    names = set()
    pending = [condition]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        else:
            pending.extend(_operands(node))
    return names


def _operands(node: ast.expr) -> Iterable[ast.expr]:
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In):
        return [node.left, *node.comparators]
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id in ("all", "any", "bool"):
            return node.args
        if not node.args:
            return [node.func]
    return []


def _names_behind(failure: Failure, failing: _Place) -> set[str]:
    """Name the values because of which a line has failed."""
    statement = failing.statement
    if isinstance(statement, ast.Assert) and "AssertionError" in failure.classes:
        return _tested(statement.test)
    if _gives_up(statement):
        condition = _condition(failing)
        return _tested(condition) if condition else set()
    if unassigned := _UNASSIGNED.search(failure.summary):
        return {unassigned[1]}
    if _NO_LIBRARY.search(failure.summary):
        return _read(statement)
    return set()


def _gives_up(statement: ast.AST) -> bool:
    """Say whether a statement raises an exception or ends the process."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return not _tested(statement.value.func).isdisjoint(_ENDING_CALLS)
    return isinstance(statement, ast.Raise)


def _condition(place: _Place) -> ast.expr | None:
    """Return the test of the innermost ``if`` around a line."""
    for node in reversed(place.nodes):
        if isinstance(node, ast.If):
            return node.test
    return None


def _is_reached_without_result(failing: _Place, request: _Place) -> bool:
    """Say whether a line gives up where the code would not have come with the library."""
    if not _gives_up(failing.statement):
        return False
    around = failing.nodes[-2] if len(failing.nodes) > 1 else None
    if isinstance(around, ast.If) and around is request.statement:
        return True  # the request is in the condition
    if isinstance(around, _LOOPS) and around in request.nodes:
        return failing.statement in around.orelse
    if around is not None:
        return False
    # The function ends with this line, unless it has returned the library.
    lines_between = range(request.nodes[0].lineno, failing.statement.lineno)
    for node in ast.walk(request.scope):
        if isinstance(node, ast.Return) and node.lineno in lines_between:
            return True
    return False
