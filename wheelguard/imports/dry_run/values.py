"""The values that a dry run computes with, apart from strings, numbers and containers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from wheelguard.imports.evaluator import UNKNOWN
from wheelguard.imports.modules import Module
from wheelguard.model import Location

#: A longer string, or a container with more items, is unknown. Values could grow exponentially.
MAX_SIZE = 2000
#: The most characters in all strings of a plain value. A template can repeat each many times.
_MAX_TEXT = 50 * MAX_SIZE
_SCALARS = (int, float, type(None), PurePosixPath)


@dataclass(eq=False)
class Variables:
    """The variables of a module, of a class body or of a call."""

    module: Module
    parent: Variables | None = None
    values: dict[str, Any] = field(default_factory=dict)
    #: The names of ``global`` and ``nonlocal`` statements, with the variables that hold them.
    outer_names: dict[str, Variables] = field(default_factory=dict)
    #: The modules of ``from module import *``.
    star_imports: list[Any] = field(default_factory=list)
    #: What a generator has yielded.
    yielded: list[Any] = field(default_factory=list)
    #: The class whose body these variables are, or whose method they are a call of.
    owner: PaperClass | None = None

    def chain(self) -> Iterator[Variables]:
        """Yield these variables and those around them. The module's own come last."""
        variables: Variables | None = self
        while variables is not None:
            yield variables
            variables = variables.parent

    def assign(self, name: str, value: Any) -> None:
        """Bind a name."""
        self.outer_names.get(name, self).values[name] = value


@dataclass(eq=False)
class PaperModule:
    """A module of the distribution that is examined."""

    variables: Variables
    #: Its code has been walked. Of most modules, only the import lines are followed.
    is_walked: bool = False


@dataclass(frozen=True)
class External:
    """Something from outside the distribution, by its dotted name, such as ``os.path.join``."""

    name: str
    is_module: bool = field(default=False, compare=False)


@dataclass(eq=False)
class PaperFunction:
    """A function or a lambda of the distribution."""

    node: ast.FunctionDef | ast.Lambda
    outer: Variables
    defaults: dict[str, Any]
    owner: PaperClass | None


@dataclass(eq=False)
class PaperClass:
    """A class of the distribution."""

    bases: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The parameters of a data class or a named tuple, which become the attributes of an instance.
    fields: list[str] = field(default_factory=list)


@dataclass(eq=False)
class PaperObject:
    """An instance of a class. Without a class, it stands for an object of the standard library."""

    of_class: PaperClass | External | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    #: What it holds as a tuple, if it is one.
    items: tuple[Any, ...] | None = None


@dataclass(frozen=True, eq=False)
class Descriptor:
    """A function under ``property``, ``classmethod`` or ``staticmethod``."""

    kind: str
    function: Any


@dataclass(frozen=True, eq=False)
class Modelled:
    """A function whose effect wheelguard's own code works out."""

    call: Callable[[list[Any], dict[str, Any]], Any]


@dataclass(eq=False)
class Deferred:
    """A value that is worked out only when it is used, since most values never are."""

    compute: Callable[[], Any] | None
    value: Any = UNKNOWN


@dataclass(frozen=True, eq=False)
class OpenedLibrary:
    """What ``CDLL`` returns."""

    #: The name was None, which opens the program itself.
    is_program: bool = False


@dataclass(frozen=True, eq=False)
class Suppression:
    """A context manager that swallows some types of exceptions."""

    types: list[Any]


class PaperError(Exception):
    """An exception that the package's code would raise."""

    def __init__(self, value: Any, location: Location | None) -> None:
        self.value = value
        self.location = location


def resolved(value: Any) -> Any:
    """Return a value, which is worked out now if it was deferred."""
    if not isinstance(value, Deferred):
        return value
    compute, value.compute = value.compute, None
    if compute is not None:
        value.value = resolved(compute())
    return value.value


def is_plain(value: Any) -> bool:
    """Tell whether a value is small, and made only of strings, numbers, paths and containers."""
    pending = [value]
    characters = 0
    for _ in range(MAX_SIZE):
        if not pending:
            return characters <= _MAX_TEXT
        item = pending.pop()
        if isinstance(item, (str, bytes)):
            characters += len(item)
        elif isinstance(item, (list, tuple)):
            pending.extend(item)
        elif isinstance(item, dict):
            pending.extend(item.items())
        elif isinstance(item, slice):
            pending += [item.start, item.stop, item.step]
        elif isinstance(item, _SCALARS):
            characters += len(str(item))
        else:
            return False
    return False


def is_unknown(value: Any) -> bool:
    """Tell whether nothing is known of a value, not even its truth."""
    return value is UNKNOWN or (isinstance(value, External) and not value.is_module)


def limited(value: Any) -> Any:
    """Return a computed value, or ``UNKNOWN`` if it is too large."""
    if isinstance(value, (str, bytes, list, tuple, dict)) and len(value) > MAX_SIZE:
        return UNKNOWN
    if isinstance(value, int) and value.bit_length() > MAX_SIZE:
        return UNKNOWN
    if isinstance(value, PurePosixPath) and len(str(value)) > MAX_SIZE:
        return UNKNOWN
    return value


def lineage(start: Any) -> list[Any]:
    """List a class and all its bases, each before its own bases."""
    classes = [start]
    for current in classes:  # the list grows during the loop
        if isinstance(current, PaperClass):
            classes += [base for base in map(resolved, current.bases) if base not in classes]
    return classes
