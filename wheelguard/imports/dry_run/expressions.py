"""Evaluate expressions in a dry run."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from wheelguard.imports.dry_run.objects import ObjectModel
from wheelguard.imports.dry_run.operations import (
    apply,
    binary,
    call_method,
    delete_item,
    item_of,
    items_of,
    set_item,
)
from wheelguard.imports.dry_run.values import (
    External,
    OpenedLibrary,
    PaperFunction,
    PaperModule,
    PaperObject,
    Variables,
    is_unknown,
    limited,
    lineage,
    resolved,
)
from wheelguard.imports.evaluator import UNKNOWN

#: With one of these, a module may have variables that no statement assigns.
_DYNAMIC_WORDS = (b"globals()", b"exec(", b"locals()", b"builtins")
#: A new container takes one step for this many items, which limits the memory of a run.
_ITEMS_PER_STEP = 20
_LOADERS = (External("ctypes.cdll"), External("ctypes.pydll"))


class ExpressionWalker(ObjectModel):
    """Finds the values of expressions, and assigns values to targets."""

    def evaluate(self, node: ast.expr | None, scope: Variables) -> Any:
        """Return the value of an expression. A part that is left out has the value None."""
        self.process.spend()
        match node:
            case ast.Name(name):
                return self._variable(name, scope)
            case ast.Constant(constant):
                return limited(constant)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return self._attribute_of_base(name, scope)
            case ast.Attribute(subject, name):
                return self.attribute(self.evaluate(subject, scope), name)
            case ast.Call():
                return self._counted(self._call(node, scope))
            case None:
                return None
            case ast.Tuple(items):
                return limited(tuple(self._evaluate_all(items, scope)))
            case ast.List(items) | ast.Set(items):
                return limited(self._evaluate_all(items, scope))
            case ast.Dict():
                return self._dictionary(node, scope)
            case ast.Subscript(container, key):
                item = self._item(self.evaluate(container, scope), self.evaluate(key, scope))
                return self._counted(item) if isinstance(key, ast.Slice) else item
            case ast.Slice(lower, upper, step):
                limits = [self.evaluate(part, scope) for part in (lower, upper, step)]
                return apply(self.process, slice, *limits)
            case ast.JoinedStr(parts):
                return apply(self.process, "".join, self._evaluate_all(parts, scope))
            case ast.FormattedValue(value, conversion, None):
                convert = repr if conversion == ord("r") else str
                return apply(self.process, convert, self.evaluate(value, scope))
            case ast.FormattedValue(value, -1, ast.JoinedStr([ast.Constant(str(layout))])):
                values = [self.evaluate(value, scope)]
                return call_method(self.process, "{:" + layout + "}", "format", values, {})
            case ast.Lambda():
                return self.define(node, scope)
        return self._counted(self._compute(node, scope))

    def _counted(self, value: Any) -> Any:
        if isinstance(value, (list, tuple, dict)):
            self.process.spend(len(value) // _ITEMS_PER_STEP)
        return value

    def _compute(self, node: ast.expr, scope: Variables) -> Any:
        """Return the value of an operator, a comprehension or a ``yield``."""
        match node:
            case ast.BinOp(left, operation, right):
                operands = self.evaluate(left, scope), self.evaluate(right, scope)
                return binary(self.process, operation, *operands)
            case ast.Compare():
                return self._compare(node, scope)
            case ast.UnaryOp(ast.Not(), operand):
                value = self._as_condition(self.evaluate(operand, scope))
                return UNKNOWN if is_unknown(value) else not value
            case ast.UnaryOp(ast.USub(), operand):
                return apply(self.process, operator.neg, self.evaluate(operand, scope))
            case ast.BoolOp(operation, operands):
                for operand in operands[:-1]:
                    value = self.evaluate(operand, scope)
                    if self._truth(value, operand, None) == isinstance(operation, ast.Or):
                        return value
                return self.evaluate(operands[-1], scope)
            case ast.IfExp(test, if_true, if_false):
                return self.evaluate(if_true if self.holds(test, scope) else if_false, scope)
            case ast.NamedExpr(target, value_node):
                value = self.evaluate(value_node, scope)
                self.assign(target, value, scope)
                return value
            case ast.GeneratorExp(item, loops):
                return (self.evaluate(item, inner) for inner in self._rounds(loops, scope))
            case ast.ListComp(item, loops) | ast.SetComp(item, loops):
                return limited([self.evaluate(item, inner) for inner in self._rounds(loops, scope)])
            case ast.DictComp(key, item, loops):
                result: dict[Any, Any] = {}
                for inner in self._rounds(loops, scope):
                    set_item(result, self.evaluate(key, inner), self.evaluate(item, inner))
                return result
            case ast.Yield(item):
                scope.yielded.append(self.evaluate(item, scope))
            case ast.YieldFrom(items):
                scope.yielded.extend(items_of(self.process, self.evaluate(items, scope)))
        return UNKNOWN

    def holds(self, test: ast.expr, scope: Variables, preferred: bool | None = None) -> bool:
        """Decide a condition. ``preferred`` is the answer to aim for, where it takes a guess."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return not self.holds(operand, scope, None if preferred is None else not preferred)
            case ast.BoolOp(ast.And(), operands):
                return all(self.holds(operand, scope, preferred) for operand in operands)
            case ast.BoolOp(ast.Or(), operands):
                return any(self.holds(operand, scope, preferred) for operand in operands)
        return self._truth(self.evaluate(test, scope), test, preferred)

    def _as_condition(self, value: Any) -> Any:
        """Return what decides the truth of a value. An object may have a method for that."""
        if isinstance(value, PaperObject):
            for name in ("__bool__", "__len__"):
                if (method := self.attribute(value, name)) is not UNKNOWN:
                    return self.call(method, [], {})
        return value

    def _truth(self, value: Any, node: ast.expr, preferred: bool | None) -> bool:
        value = self._as_condition(value)
        if not is_unknown(value):
            return bool(value)
        if preferred is None:
            # An unknown value is most likely there, and equal to nothing in particular.
            is_equality = isinstance(node, ast.Compare) and isinstance(
                node.ops[0], (ast.Is, ast.Eq, ast.In)
            )
            preferred = not is_equality
        return self.process.guess(node, preferred)

    def assign(self, target: ast.expr, value: Any, scope: Variables) -> None:
        """Do ``target = value``."""
        match target:
            case ast.Name(name):
                scope.assign(name, value)
            case ast.Attribute(subject, name):
                self.set_attribute(self.evaluate(subject, scope), name, value)
            case ast.Subscript(container, key):
                set_item(self.evaluate(container, scope), self.evaluate(key, scope), value)
            case ast.Starred(inner):
                self.assign(inner, value, scope)
            case ast.Tuple(targets) | ast.List(targets):
                items = _unpacked(list(items_of(self.process, value)), targets)
                for inner, item in zip(targets, items, strict=True):
                    self.assign(inner, item, scope)

    def delete(self, targets: Sequence[ast.expr], scope: Variables) -> None:
        """Do ``del targets``. A variable stays, since a deferred definition may still read it."""
        for target in targets:
            if isinstance(target, ast.Subscript):
                delete_item(self.evaluate(target.value, scope), self.evaluate(target.slice, scope))

    def define(self, node: ast.FunctionDef | ast.Lambda, scope: Variables) -> PaperFunction:
        """Return the function that a definition makes."""
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.evaluate(default, scope) for name, default in pairs if default}
        # A method does not see the variables of its class.
        is_method = scope.owner is not None and scope.values is scope.owner.attributes
        outer = scope.parent if is_method and scope.parent else scope
        return PaperFunction(node, outer, defaults, scope.owner)

    def _variable(self, name: str, scope: Variables) -> Any:
        for variables in scope.outer_names.get(name, scope).chain():
            if name in variables.values:
                return resolved(variables.values[name])
        if hasattr(builtins, name):
            return External(f"builtins.{name}")
        if variables.star_imports or not self.process.try_depth:
            return self.from_star_imports(name, variables)
        source = scope.module.source
        if any(word in source for word in _DYNAMIC_WORDS) and not self._is_lone_name():
            return UNKNOWN
        raise self.process.error("NameError")

    def from_star_imports(self, name: str, variables: Variables) -> Any:
        """Return what a module has got under a name through ``import *``, if that is known."""
        for module in reversed(variables.star_imports):
            if isinstance(module, PaperModule):
                has_name = name.encode() in module.variables.module.source
                if has_name and (name in module.variables.values or not module.is_walked):
                    return self.attribute(module, name)
            elif module == External("ctypes") and name in ("CDLL", "PyDLL", "cdll", "pydll"):
                return self.attribute(module, name)
        return UNKNOWN

    def _is_lone_name(self) -> bool:
        """Tell whether the running statement only tests that a name is defined."""
        statement = self.process.statement
        return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Name)

    def _attribute_of_base(self, name: str, scope: Variables) -> Any:
        if scope.owner is None or not scope.values:
            return UNKNOWN
        first_argument = next(iter(scope.values.values()))
        return self.inherited(lineage(scope.owner)[1:], name, first_argument)

    def _item(self, container: Any, key: Any) -> Any:
        if isinstance(container, OpenedLibrary) and isinstance(key, str):
            return self.attribute(container, key)
        if isinstance(container, External) and container in _LOADERS:
            return self.process.open_library(key)
        return item_of(self.process, container, key)

    def _call(self, node: ast.Call, scope: Variables) -> Any:
        function = self.evaluate(node.func, scope)
        args = self._evaluate_all(node.args, scope)
        keywords = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
                keywords.update(value)
            elif isinstance(function, PaperFunction):
                return UNKNOWN  # any parameter may have any value
        return self.call(function, args, keywords)

    def _evaluate_all(self, nodes: Sequence[ast.expr], scope: Variables) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items_of(self.process, self.evaluate(node.value, scope))
            else:
                values.append(self.evaluate(node, scope))
        return values

    def _dictionary(self, node: ast.Dict, scope: Variables) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value_node in zip(node.keys, node.values, strict=True):
            value = self.evaluate(value_node, scope)
            if key is not None:
                set_item(result, self.evaluate(key, scope), value)
            else:
                result.update(value if isinstance(value, dict) else {UNKNOWN: UNKNOWN})
        return result

    def _compare(self, node: ast.Compare, scope: Variables) -> Any:
        left = self.evaluate(node.left, scope)
        for operation, right_node in zip(node.ops, node.comparators, strict=True):
            right = self.evaluate(right_node, scope)
            result = binary(self.process, operation, left, right)
            if result is not True:
                return result
            left = right
        return True

    def _rounds(self, loops: Sequence[ast.comprehension], scope: Variables) -> Iterator[Variables]:
        """Yield the variables of each item that a comprehension makes."""
        if not loops:
            yield scope
            return
        loop = loops[0]
        inner = Variables(scope.module, parent=scope)
        for item in items_of(self.process, self.evaluate(loop.iter, scope)):
            self.assign(loop.target, item, inner)
            if all(self.holds(test, inner, preferred=True) for test in loop.ifs):
                yield from self._rounds(loops[1:], inner)


def _unpacked(items: list[Any], targets: Sequence[ast.expr]) -> list[Any]:
    """Return one value for each target. A target with a star gets a list of the other items."""
    for start, target in enumerate(targets):
        if isinstance(target, ast.Starred):
            end = len(items) - (len(targets) - start - 1)
            if end < start or UNKNOWN in items:
                return [UNKNOWN] * len(targets)
            return [*items[:start], items[start:end], *items[end:]]
    return items if len(items) == len(targets) else [UNKNOWN] * len(targets)
