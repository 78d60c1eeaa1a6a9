"""Match the arguments of a call in a syntax tree with the parameters of the called function."""

from __future__ import annotations

import ast

from wheelguard.imports.scopes import NameScope, ScopedNode


def find_argument(call: ast.Call, position: int | None, keyword: str) -> ast.expr | None:
    """Return the argument that a call passes by a keyword or at a position, if there is any.

    A keyword-only parameter has no position.
    """
    for argument in call.keywords:
        if argument.arg == keyword:
            return argument.value
    if position is not None and position < len(call.args):
        return call.args[position]
    return None


def initializer_of(definition: ast.ClassDef) -> ast.FunctionDef | None:
    """Return a class's own ``__init__``. Base classes are not searched."""
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef) and statement.name == "__init__":
            return statement
    return None


def parameters_of(function: ast.FunctionDef) -> list[ast.arg]:
    """Return a function's parameters in order, without ``*args`` and ``**kwargs``."""
    signature = function.args
    return [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]


def bind_parameters(
    function: ast.FunctionDef, call: ast.Call, *, outer: NameScope, caller: NameScope
) -> NameScope:
    """Return the local scope of a call. ``outer`` is the scope that defines the function."""
    defaults = _defaults(function.args)
    positional_count = len(function.args.posonlyargs) + len(function.args.args)
    scope = NameScope(outer.module, parent=outer)
    for index, parameter in enumerate(parameters_of(function)):
        name = parameter.arg
        position = index if index < positional_count else None
        if argument := find_argument(call, position, name):
            scope.names[name] = [ScopedNode(argument, caller)]
        elif name in defaults:
            scope.names[name] = [ScopedNode(defaults[name], outer)]
        else:
            # The value is unknown, but the parameter still hides any outer name.
            scope.names[name] = []
    return scope


def _defaults(signature: ast.arguments) -> dict[str, ast.expr]:
    """Return the default of each parameter that has a default."""
    defaults = {}
    # The defaults of positional parameters belong to the last of those parameters.
    positional = [*signature.posonlyargs, *signature.args]
    for parameter, default in zip(reversed(positional), reversed(signature.defaults), strict=False):
        defaults[parameter.arg] = default
    for parameter, keyword_default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        if keyword_default is not None:
            defaults[parameter.arg] = keyword_default
    return defaults
