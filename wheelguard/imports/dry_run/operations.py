"""Apply Python's operators and the methods of its plain types, within limits."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.dry_run.values import (
    MAX_SIZE,
    External,
    PaperObject,
    is_plain,
    is_unknown,
    limited,
)
from wheelguard.imports.evaluator import UNKNOWN

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
#: The only methods that are really called. None of them has an effect outside its own object.
_TEXT_METHODS = re.compile(
    r"lower|upper|title|capitalize|casefold|[lr]?strip|r?split|r?partition|(starts|ends)with|r?find"
    r"|replace|join|format|remove(prefix|suffix)|isdigit|count|encode|decode"
)
_PATH_METHODS = ("joinpath", "with_name", "with_suffix", "as_posix", "is_absolute")
_LIST_METHODS = ("append", "insert", "extend", "pop", "reverse", "copy", "clear")
_DICT_METHODS = ("get", "setdefault", "pop", "update", "copy", "clear", "items", "keys", "values")
#: A field of a template that could be very wide, or that reads an attribute.
_RISKY_FIELD = re.compile(r"%[^a-zA-Z%]*(\*|\d{3})|%\([^)]*\)[^s]|\{[^}]*([.\[{]|\d{3})")
_LARGEST_EXPONENT = 128


def apply(process: PaperProcess, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call one of Python's own pure functions, if all of its arguments are plain."""
    if not is_plain((args, keywords)):
        return UNKNOWN
    return _guarded(process, lambda: function(*args, **keywords))


def _guarded(process: PaperProcess, compute: Callable[[], Any]) -> Any:
    try:
        result = compute()
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        return process.fail(type(error).__name__)
    if isinstance(result, (str, bytes)):
        process.spend(len(result) // MAX_SIZE)
    return limited(result)


def binary(process: PaperProcess, operation: ast.AST, left: Any, right: Any) -> Any:
    """Return the result of an operator or of a comparison."""
    match operation, left, right:
        case (ast.Is() | ast.IsNot(), _, _):
            if is_unknown(left) or is_unknown(right):
                return UNKNOWN
            is_same = left is right or (type(left) is type(right) is str and left == right)
            return is_same == isinstance(operation, ast.Is)
        case (ast.In() | ast.NotIn(), _, _):
            found = _contains(process, right, left)
            return found if found is UNKNOWN else found == isinstance(operation, ast.In)
        case (ast.Add(), list(), list()) | (ast.Add(), tuple(), tuple()):
            return limited(left + right)
        case (ast.Eq() | ast.NotEq(), _, None) if not is_unknown(left):
            return (left is None) == isinstance(operation, ast.Eq)
        case (ast.Pow(), 2, int()) if right <= _LARGEST_EXPONENT:
            return apply(process, operator.pow, left, right)
        case (ast.Mult(), int(), int()):
            return limited(left * right)
        case (ast.Mod(), bytes(), _):
            return UNKNOWN
        case (ast.Mod(), str(), _) if _RISKY_FIELD.search(left):
            return UNKNOWN
        case (ast.Sub() | ast.BitOr() | ast.BitAnd(), list(), _):
            return UNKNOWN  # the list stands for a set
    function = _OPERATORS.get(type(operation))
    return apply(process, function, left, right) if function else UNKNOWN


def _contains(process: PaperProcess, group: Any, item: Any) -> Any:
    if group == External("sys.modules") and isinstance(item, str):
        # The program may have imported anything, but only what is installed.
        return UNKNOWN if process.may_have_module(item) else False
    if isinstance(group, dict):
        group = list(group)
    if isinstance(group, (list, tuple)) and not group:
        return False
    return apply(process, operator.contains, group, item)


def item_of(process: PaperProcess, container: Any, key: Any) -> Any:
    """Return ``container[key]``."""
    if container is None:
        return process.fail("TypeError")
    if isinstance(container, PaperObject):
        container = container.items
    if not isinstance(container, (str, bytes, list, tuple, dict)) or not is_plain(key):
        return UNKNOWN
    if isinstance(container, (list, tuple, dict)) and _is_incomplete(container, key):
        return UNKNOWN
    return _guarded(process, lambda: container[key])


def _is_incomplete(container: list[Any] | tuple[Any, ...] | dict[Any, Any], key: Any) -> bool:
    """Tell whether an unknown part of a container may hold an item that is not among the rest."""
    if UNKNOWN not in container:
        return False
    if isinstance(container, dict):
        return key not in list(container)
    return isinstance(key, int) and not -len(container) <= key < len(container)


def set_item(container: Any, key: Any, value: Any) -> None:
    """Do ``container[key] = value``."""
    if isinstance(container, dict):
        is_key = is_plain(key) and not isinstance(key, (list, dict, slice))
        try:
            container[key if is_key else UNKNOWN] = value
        except TypeError:  # a tuple with a list in it
            container[UNKNOWN] = value
    elif isinstance(container, list):
        container[:] = [UNKNOWN]


def delete_item(container: Any, key: Any) -> None:
    """Do ``del container[key]``."""
    if isinstance(container, dict) and isinstance(key, (str, int)):
        container.pop(key, None)
    elif isinstance(container, dict):
        container.clear()
        container[UNKNOWN] = UNKNOWN
    elif isinstance(container, list):
        container[:] = [UNKNOWN]


def in_order(items: list[Any], keywords: dict[str, Any]) -> list[Any]:
    """Return ``sorted(items, **keywords)``. If that order is not known, the items keep theirs."""
    if "key" in keywords or not is_plain((items, keywords)):
        return items
    try:
        return sorted(items, reverse=bool(keywords.get("reverse")))
    except TypeError:
        return items


def items_of(process: PaperProcess, value: Any) -> Iterator[Any]:
    """Iterate over a value. One unknown item stands for the items of an unknown value."""
    if isinstance(value, dict):
        value = list(value)
    if value is None:
        process.fail("TypeError")
    if isinstance(value, PaperObject):
        value = value.items
    if not isinstance(value, (str, list, tuple, Iterator)):
        value = [UNKNOWN]
    try:
        for item in value:
            process.spend()
            yield item
    except ValueError:  # an iterator that is made to read from itself
        yield UNKNOWN


def call_method(
    process: PaperProcess, subject: Any, name: str, args: list[Any], keywords: dict[str, Any]
) -> Any:
    """Call a method of a string, a path, a list or a dictionary."""
    args = [list(items_of(process, arg)) if isinstance(arg, Iterator) else arg for arg in args]
    if isinstance(subject, (str, bytes)) and _TEXT_METHODS.fullmatch(name):
        if name in ("encode", "decode"):
            args, keywords = [], {}  # the name of a codec would make Python import that codec
        if not hasattr(subject, name) or (name == "format" and _RISKY_FIELD.search(str(subject))):
            return UNKNOWN
        return _apply_method(process, subject, name, args, keywords)
    if isinstance(subject, PurePosixPath) and name in _PATH_METHODS:
        return _apply_method(process, subject, name, args, keywords)
    if isinstance(subject, list) and name == "sort":
        subject[:] = in_order(subject, keywords)
        return None
    if isinstance(subject, list):
        return _call_list_method(process, subject, name, args)
    if isinstance(subject, dict) and name in _DICT_METHODS:
        return _call_dict_method(process, subject, name, args, keywords)
    return UNKNOWN


def _apply_method(
    process: PaperProcess, subject: Any, name: str, args: list[Any], keywords: dict[str, Any]
) -> Any:
    if not is_plain((args, keywords)):
        return UNKNOWN
    return _guarded(process, lambda: getattr(subject, name)(*args, **keywords))


def _call_list_method(process: PaperProcess, subject: list[Any], name: str, args: list[Any]) -> Any:
    name = {"add": "append", "update": "extend"}.get(name, name)  # a list stands for a set too
    if name in ("index", "count"):
        return UNKNOWN
    if name in ("remove", "discard") and is_plain((subject, args)):
        if args and args[0] in subject:
            subject.remove(args[0])
        return None
    if name in ("remove", "discard", "difference_update", "intersection_update"):
        subject[:] = [UNKNOWN]
        return None
    has_unknown_index = name in ("insert", "pop") and not is_plain(args[:1])
    if name not in _LIST_METHODS or has_unknown_index or len(subject) > MAX_SIZE:
        subject.append(UNKNOWN)
        return UNKNOWN
    if name == "extend" and args:
        args = [list(items_of(process, args[0]))]
    return _guarded(process, lambda: getattr(subject, name)(*args))


def _call_dict_method(
    process: PaperProcess,
    subject: dict[Any, Any],
    name: str,
    args: list[Any],
    keywords: dict[str, Any],
) -> Any:
    if name in ("items", "keys", "values"):
        return limited(list(getattr(subject, name)()))
    if name == "update":
        for other in (*args, keywords):
            subject.update(other if isinstance(other, dict) else {UNKNOWN: UNKNOWN})
        return None
    if args and (not is_plain(args[0]) or _is_incomplete(subject, args[0])):
        return UNKNOWN
    return _guarded(process, lambda: getattr(subject, name)(*args))
