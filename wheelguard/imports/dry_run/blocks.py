"""Walk statements in a dry run."""

from __future__ import annotations

import ast
import enum
import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wheelguard.imports.dry_run.expressions import ExpressionWalker
from wheelguard.imports.dry_run.objects import is_caught_by
from wheelguard.imports.dry_run.operations import binary, call_method, items_of
from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.dry_run.standard_library import OPENERS
from wheelguard.imports.dry_run.values import (
    Deferred,
    PaperClass,
    PaperError,
    PaperFunction,
    PaperObject,
    Suppression,
    Variables,
)
from wheelguard.imports.evaluator import UNKNOWN

_MAX_CALL_DEPTH = 12
_MAX_WHILE_ROUNDS = 100


class _Jump(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()


class _Return(NamedTuple):
    value: Any


#: How a block is left before its end.
_Exit = _Jump | _Return | None


class BlockWalker(ExpressionWalker):
    """Follows the flow of control."""

    def __init__(self, process: PaperProcess) -> None:
        super().__init__(process)
        self._call_depth = 0
        #: How many of the running loops have an unknown item.
        self._unknown_loops = 0
        #: The exceptions whose handlers are running, the innermost last.
        self._handled: list[PaperError] = []

    @abstractmethod
    def run_import(self, statement: ast.Import | ast.ImportFrom, scope: Variables) -> None:
        """Import modules, and bind the names."""

    def run_block(self, body: Sequence[ast.stmt], scope: Variables) -> _Exit:
        """Walk some statements."""
        process = self.process
        outer = process.file, process.statement
        try:
            for statement in body:
                process.file, process.statement = scope.module.file, statement
                process.spend()
                if (early_exit := self._run(statement, scope)) is not None:
                    return early_exit
            return None
        finally:
            process.file, process.statement = outer

    def _run(self, statement: ast.stmt, scope: Variables) -> _Exit:
        match statement:
            case ast.Expr(value):
                self.evaluate(value, scope)
            case ast.Assign(targets, value):
                result = self.evaluate(value, scope)
                for target in targets:
                    self.assign(target, result, scope)
            case ast.FunctionDef(name):
                scope.assign(name, self._decorated(statement, scope))
            case ast.If(test, body, orelse):
                is_true = self.holds(test, scope, self._preferred_answer(statement))
                return self.run_block(body if is_true else orelse, scope)
            case ast.Return(value):
                return _Return(self.evaluate(value, scope))
            case ast.Import() | ast.ImportFrom():
                self.run_import(statement, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value, scope), scope)
            case ast.AugAssign():
                self._augment(statement, scope)
            case ast.For() | ast.While():
                return self._run_loop(statement, scope)
            case ast.Break():
                return _Jump.BREAK
            case ast.Continue():
                return _Jump.CONTINUE
            case ast.Try():
                return self._run_try(statement, scope)
            case ast.With():
                return self._run_with(statement, scope)
            case ast.Match():
                return self._run_match(statement, scope)
            case ast.Raise(None) if self._handled:
                raise self._handled[-1]
            case ast.Raise(value):
                raise PaperError(self.evaluate(value, scope), self.process.location)
            case ast.Assert(test):
                if not self.holds(test, scope, preferred=True):
                    self.process.fail("AssertionError")
            case ast.ClassDef():
                self._define_class(statement, scope)
            case ast.Delete(targets):
                self.delete(targets, scope)
            case ast.AsyncFunctionDef(name):
                scope.assign(name, UNKNOWN)
            case ast.Global(names):
                *_, module_variables = scope.chain()
                scope.outer_names.update(dict.fromkeys(names, module_variables))
            case ast.Nonlocal(names):
                for name in names:
                    holders = (outer for outer in scope.chain() if name in outer.values)
                    scope.outer_names[name] = next(holders, scope)
        return None

    def _preferred_answer(self, statement: ast.If) -> bool | None:
        """Choose the branch that gets furthest with loading, in case the test takes a guess."""
        for answer, branch in ((True, statement.body), (False, statement.orelse)):
            match branch:
                case [*_, ast.Raise()]:
                    # Only after a failure is a raise likely. Any other is a check that passes.
                    is_after_failure = bool(self._handled and self.process.refused)
                    return answer == is_after_failure
                case [ast.Return(None)]:
                    return not answer
                case [ast.Continue()] if self._unknown_loops:
                    return not answer
        if self._unknown_loops:
            return True  # the loop searches for an item, and most likely finds it
        match statement.test:
            case ast.Compare(ops=[ast.Eq() | ast.In()]) if _opens_library(statement):
                return True
        return None

    def _augment(self, statement: ast.AugAssign, scope: Variables) -> None:
        current = self.evaluate(statement.target, scope)
        operand = self.evaluate(statement.value, scope)
        if isinstance(current, list) and isinstance(statement.op, (ast.Add, ast.BitOr)):
            call_method(self.process, current, "extend", [operand], {})
        else:
            result = binary(self.process, statement.op, current, operand)
            self.assign(statement.target, result, scope)

    def _run_loop(self, loop: ast.For | ast.While, scope: Variables) -> _Exit:
        for item in self._rounds_of(loop, scope):
            self._unknown_loops += item is UNKNOWN
            try:
                early_exit = self.run_block(loop.body, scope)
            finally:
                self._unknown_loops -= item is UNKNOWN
            if early_exit is _Jump.BREAK:
                return None
            if isinstance(early_exit, _Return):
                return early_exit
        return self.run_block(loop.orelse, scope)

    def _rounds_of(self, loop: ast.For | ast.While, scope: Variables) -> Iterator[Any]:
        if isinstance(loop, ast.For):
            for item in items_of(self.process, self.evaluate(loop.iter, scope)):
                # An unknown series may also be empty.
                if item is not UNKNOWN or self.process.guess(loop, likely=True):
                    self.assign(loop.target, item, scope)
                    yield item
            return
        for count in range(_MAX_WHILE_ROUNDS):
            if not self.holds(loop.test, scope) or (count and loop.test in self.process.guesses):
                return
            yield None

    def _attempt(self, body: Sequence[ast.stmt], scope: Variables) -> _Exit | PaperError:
        """Walk a block whose exceptions the code is prepared for, and return any exception."""
        self.process.try_depth += 1
        try:
            return self.run_block(body, scope)
        except PaperError as error:
            return error
        finally:
            self.process.try_depth -= 1

    def _run_try(self, statement: ast.Try, scope: Variables) -> _Exit:
        try:
            early_exit = self._run_with_handlers(statement, scope)
        except PaperError:
            if (final_exit := self.run_block(statement.finalbody, scope)) is not None:
                return final_exit
            raise
        return self.run_block(statement.finalbody, scope) or early_exit

    def _run_with_handlers(self, statement: ast.Try, scope: Variables) -> _Exit:
        outcome = self._attempt(statement.body, scope)
        if not isinstance(outcome, PaperError):
            return outcome or self.run_block(statement.orelse, scope)
        for handler in statement.handlers:
            if handler.type is None or self._catches(
                self.evaluate(handler.type, scope), outcome, handler
            ):
                if handler.name:
                    scope.assign(handler.name, outcome.value)
                self._handled.append(outcome)
                try:
                    return self.run_block(handler.body, scope)
                finally:
                    self._handled.pop()
        raise outcome

    def _catches(self, types: Any, error: PaperError, node: ast.AST) -> bool:
        answer = is_caught_by(error, types)
        return self.process.guess(node, likely=True) if answer is UNKNOWN else bool(answer)

    def _run_with(self, statement: ast.With, scope: Variables) -> _Exit:
        types = []
        for item in statement.items:
            manager = self.evaluate(item.context_expr, scope)
            if isinstance(manager, Suppression):
                types += manager.types
            elif isinstance(manager, PaperObject) and self._swallows(manager):
                types.append(UNKNOWN)
            entered = UNKNOWN
            if isinstance(manager, PaperObject):
                entered = self.call(self.attribute(manager, "__enter__"), [], {})
            if item.optional_vars:
                self.assign(item.optional_vars, entered, scope)
        if not types:
            return self.run_block(statement.body, scope)
        outcome = self._attempt(statement.body, scope)
        if not isinstance(outcome, PaperError):
            return outcome
        if self._catches(types, outcome, statement):
            return None
        raise outcome

    def _swallows(self, manager: PaperObject) -> bool:
        """Tell whether a context manager of the package may end an exception."""
        method = self.attribute(manager, "__exit__")
        return method is not UNKNOWN and bool(self.call(method, [UNKNOWN] * 3, {}))

    def _run_match(self, statement: ast.Match, scope: Variables) -> _Exit:
        subject = self.evaluate(statement.subject, scope)
        for case in statement.cases:
            if not self._matches(subject, case.pattern, scope):
                continue
            if case.guard is None or self.holds(case.guard, scope):
                return self.run_block(case.body, scope)
        return None

    def _matches(self, subject: Any, pattern: ast.pattern, scope: Variables) -> bool:
        answer = UNKNOWN
        match pattern:
            case ast.MatchOr(patterns):
                return any(self._matches(subject, part, scope) for part in patterns)
            case ast.MatchAs(None, name):
                scope.assign(name or "_", subject)
                return True
            case ast.MatchValue(value):
                answer = binary(self.process, ast.Eq(), subject, self.evaluate(value, scope))
        return self.process.guess(pattern, likely=False) if answer is UNKNOWN else bool(answer)

    def _decorated(self, statement: ast.FunctionDef, scope: Variables) -> Deferred:
        def define() -> Any:
            function: Any = self.define(statement, scope)
            for decorator in reversed(statement.decorator_list):
                function = self.call(self.evaluate(decorator, scope), [function], {})
            return function

        return Deferred(define)

    def _define_class(self, statement: ast.ClassDef, scope: Variables) -> None:
        bases = [
            Deferred(functools.partial(self.evaluate, base, scope)) for base in statement.bases
        ]
        defined = PaperClass(bases, fields=_fields_of(statement))
        body_scope = Variables(scope.module, scope, values=defined.attributes, owner=defined)
        self.run_block(statement.body, body_scope)
        if list(map(_last_name, statement.bases)) == ["Enum"]:
            for name, value in defined.attributes.items():
                if isinstance(value, str):
                    defined.attributes[name] = PaperObject(defined, {"name": name, "value": value})
        scope.assign(statement.name, defined)

    def run_function(
        self, function: PaperFunction, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        if self._call_depth >= _MAX_CALL_DEPTH:
            return UNKNOWN
        scope = _scope_of_call(function, args, keywords)
        self._call_depth += 1
        try:
            if isinstance(function.node, ast.Lambda):
                return self.evaluate(function.node.body, scope)
            if _is_generator(function.node):
                return self._generate(function.node.body, scope)
            early_exit = self.run_block(function.node.body, scope)
            return early_exit.value if isinstance(early_exit, _Return) else None
        finally:
            self._call_depth -= 1

    def _generate(self, body: Sequence[ast.stmt], scope: Variables) -> Iterator[Any]:
        """Yield a generator's items. Its exception reaches only a caller that takes them all."""
        outcome = self._attempt(body, scope)
        yield from scope.yielded
        if isinstance(outcome, PaperError):
            raise outcome


def _fields_of(statement: ast.ClassDef) -> list[str]:
    """List the fields of a data class or a named tuple, if it inherits none."""
    marks = [_last_name(node) for node in (*statement.bases, *statement.decorator_list)]
    if marks not in (["dataclass"], ["NamedTuple"]):
        return []
    fields = []
    for part in statement.body:
        match part:
            case ast.AnnAssign(ast.Name(name), annotation) if _last_name(annotation) != "ClassVar":
                fields.append(name)
    return fields


def _last_name(node: ast.expr) -> str:
    """Return ``b`` for ``b``, ``a.b``, ``a.b()`` and ``a.b[c]``."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Call(inner) | ast.Subscript(inner):
            return _last_name(inner)
    return ""


def _scope_of_call(function: PaperFunction, args: list[Any], keywords: dict[str, Any]) -> Variables:
    signature = function.node.args
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    values = dict(zip(positional, args, strict=False))
    other_keywords = dict(keywords)
    for name in (*positional[len(args) :], *(parameter.arg for parameter in signature.kwonlyargs)):
        values[name] = other_keywords.pop(name, function.defaults.get(name, UNKNOWN))
    if signature.vararg:
        values[signature.vararg.arg] = tuple(args[len(positional) :])
    if signature.kwarg:
        values[signature.kwarg.arg] = other_keywords
    return Variables(function.outer.module, function.outer, values, owner=function.owner)


@functools.lru_cache(maxsize=1024)
def _is_generator(function: ast.FunctionDef) -> bool:
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.Yield, ast.YieldFrom)):
            return True
        if not isinstance(node, (ast.FunctionDef, ast.Lambda, ast.Call)):
            pending.extend(ast.iter_child_nodes(node))
    return False


@functools.lru_cache(maxsize=1024)
def _opens_library(statement: ast.If) -> bool:
    """Tell whether the first branch of an ``if`` names a function that opens a library."""
    for part in statement.body:
        for node in ast.walk(part):
            match node:
                case ast.Name(name) | ast.Attribute(attr=name) if name in OPENERS:
                    return True
    return False
