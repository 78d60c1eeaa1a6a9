"""Read attributes and make calls in a dry run."""

from __future__ import annotations

import ast
import builtins
from abc import ABC, abstractmethod
from pathlib import PurePosixPath
from typing import Any

from wheelguard.imports.dry_run import standard_library
from wheelguard.imports.dry_run.operations import call_method, items_of
from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.dry_run.values import (
    Descriptor,
    External,
    Modelled,
    OpenedLibrary,
    PaperClass,
    PaperError,
    PaperFunction,
    PaperModule,
    PaperObject,
    Suppression,
    is_unknown,
    lineage,
    resolved,
)
from wheelguard.imports.evaluator import UNKNOWN

_PATH_ATTRIBUTES = ("parent", "name", "stem", "suffix")
_LIBRARY_CLASSES = (External("ctypes.CDLL"), External("ctypes.PyDLL"))


class ObjectModel(ABC):
    """What values do. The subclasses add expressions, statements and imports."""

    def __init__(self, process: PaperProcess) -> None:
        self.process = process

    @abstractmethod
    def run_function(
        self, function: PaperFunction, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Walk the body of a function, and return its result."""

    @abstractmethod
    def import_module(self, name: str) -> Any:
        """Import a module by its full name, after its packages, and return it."""

    @abstractmethod
    def module_attribute(self, module: PaperModule, name: str) -> Any:
        """Return one of a module's variables or submodules."""

    def attribute(self, subject: Any, name: str) -> Any:
        """Return ``subject.name``."""
        process = self.process
        match subject:
            case None:
                return process.fail("AttributeError")
            case PaperModule():
                return self.module_attribute(subject, name)
            case External(dotted_name):
                return standard_library.value_of(process, f"{dotted_name[-200:]}.{name}")
            case OpenedLibrary(is_program=True) if not process.system.program_defines(name):
                return process.fail("AttributeError")
            case PaperObject() if name in subject.attributes:
                return subject.attributes[name]
            case PaperObject(of_class):
                return self.inherited(lineage(of_class), name, subject)
            case PaperClass():
                return self.inherited(lineage(subject), name, subject)
            case PurePosixPath() if name in _PATH_ATTRIBUTES:
                return getattr(subject, name)
            case PurePosixPath() if name == "parents":
                return list(subject.parents)
            case PurePosixPath():
                call_path_method = standard_library.call_path_method
                return Modelled(lambda args, _: call_path_method(process, subject, name, args))
            case tuple() if subject is process.system.python and name in ("major", "minor"):
                return subject[0 if name == "major" else 1]
            case str() | bytes() | list() | dict():
                return Modelled(lambda *arguments: call_method(process, subject, name, *arguments))
        if name in standard_library.OPENERS:
            return External(name)  # such as the method of an FFI object
        return UNKNOWN

    def inherited(self, classes: list[Any], name: str, subject: Any) -> Any:
        """Return the attribute of the first class that has it, as an object or a class gets it."""
        for owner in classes:
            if isinstance(owner, PaperClass) and name in owner.attributes:
                return self._bound(resolved(owner.attributes[name]), subject)
            if owner in _LIBRARY_CLASSES and name == "__init__":
                return owner
        return UNKNOWN

    def _bound(self, value: Any, subject: Any) -> Any:
        is_instance = isinstance(subject, PaperObject)
        match value:
            case Descriptor("staticmethod", function):
                return function
            case Descriptor("classmethod", function):
                return self._partial(function, [subject.of_class if is_instance else subject], {})
            case Descriptor(_, function):
                return self.call(function, [subject], {}) if is_instance else UNKNOWN
            case PaperFunction() if is_instance:
                return self._partial(value, [subject], {})
            case PaperObject(PaperClass()):
                getter = self.attribute(value, "__get__")
                if getter is not UNKNOWN:
                    return self.call(getter, [subject if is_instance else None, UNKNOWN], {})
        return value

    def _partial(self, function: Any, first: list[Any], given: dict[str, Any]) -> Modelled:
        return Modelled(lambda args, keywords: self.call(function, first + args, given | keywords))

    def set_attribute(self, subject: Any, name: str, value: Any) -> None:
        """Do ``subject.name = value``."""
        if isinstance(subject, (PaperObject, PaperClass)):
            subject.attributes[name] = value
        elif isinstance(subject, PaperModule):
            subject.variables.assign(name, value)
        elif subject is None:
            self.process.fail("AttributeError")

    def call(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Return the result of a call."""
        self.process.spend()
        match function:
            case PaperFunction():
                return self.run_function(function, args, keywords)
            case Modelled(call):
                return call(args, keywords)
            case PaperClass():
                return self._instance_of(function, args, keywords)
            case PaperObject(PaperClass()):
                return self.call(self.attribute(function, "__call__"), args, keywords)
            case External(name):
                return self._call_external(name, args, keywords)
            case None:
                return self.process.fail("TypeError")
        return UNKNOWN

    def _instance_of(self, of_class: PaperClass, args: list[Any], keywords: dict[str, Any]) -> Any:
        instance = self.call(self.attribute(of_class, "__new__"), [of_class, *args], keywords)
        if not isinstance(instance, PaperObject):
            instance = PaperObject(of_class)
        if of_class.fields and "__init__" not in of_class.attributes:
            instance.attributes.update(zip(of_class.fields, args, strict=False), **keywords)
            self.call(self.attribute(instance, "__post_init__"), [], {})
        else:
            self.call(self.attribute(instance, "__init__"), args, keywords)
        return instance

    def _call_external(self, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Model the functions that call back into the package, or look into its objects."""
        if _exception_type(External(name)):
            return PaperObject(External(name))
        match name, args:
            case "builtins.getattr", [subject, str(attribute)]:
                return self.attribute(subject, attribute)
            case "builtins.getattr", [subject, str(attribute), default]:
                return self._attribute_or(subject, attribute, default)
            case "builtins.hasattr", [subject, str(attribute)]:
                absent = object()
                value = self._attribute_or(subject, attribute, absent)
                return UNKNOWN if is_unknown(value) else value is not absent
            case "builtins.setattr", [subject, str(attribute), value]:
                return self.set_attribute(subject, attribute, value)
            case "builtins.map", [function, items]:
                return (self.call(function, [item], {}) for item in items_of(self.process, items))
            case "builtins.filter", [function, items]:
                return (
                    item for item in items_of(self.process, items) if self._keeps(function, item)
                )
            case "functools.partial", [function, *first]:
                return self._partial(function, first, keywords)
            case "contextlib.contextmanager", [PaperFunction(node)]:
                if any(isinstance(part, ast.ExceptHandler) for part in ast.walk(node)):
                    return Modelled(lambda _args, _keywords: Suppression([UNKNOWN]))
            case "importlib.import_module", [str(module), *rest]:
                return self._import_by_name(module, rest[0] if rest else keywords.get("package"))
            case "builtins.__import__", [str(module), *rest] if not keywords.get("level"):
                imported = self.import_module(module)
                has_names = len(rest) > 2 or "fromlist" in keywords
                return imported if has_names else self.import_module(module.partition(".")[0])
        return standard_library.call(self.process, name, args, keywords)

    def _keeps(self, function: Any, item: Any) -> bool:
        return bool(item if function is None else self.call(function, [item], {}))

    def _import_by_name(self, name: str, package: Any) -> Any:
        if not name.startswith("."):
            return self.import_module(name)
        if isinstance(package, str) and not name.startswith(".."):
            return self.import_module(package + name)
        return UNKNOWN

    def _attribute_or(self, subject: Any, name: str, default: Any) -> Any:
        self.process.try_depth += 1
        try:
            return self.attribute(subject, name)
        except PaperError as error:
            if is_caught_by(error, External("builtins.AttributeError")) is True:
                return default
            raise
        finally:
            self.process.try_depth -= 1


def is_caught_by(error: PaperError, types: Any) -> Any:
    """Tell whether ``except types`` catches an exception, or return ``UNKNOWN``."""
    raised = error.value.of_class if isinstance(error.value, PaperObject) else error.value
    classes = lineage(raised)
    known = [known_type for known_type in map(_exception_type, classes) if known_type]
    answer: Any = False
    for wanted in types if isinstance(types, (tuple, list)) else (types,):
        builtin = _exception_type(wanted)
        if wanted in classes or (builtin and any(issubclass(kind, builtin) for kind in known)):
            return True
        if not known or not (builtin or isinstance(wanted, PaperClass)):
            answer = UNKNOWN
    return answer


def _exception_type(value: Any) -> type | None:
    """Return the built-in type of exceptions that a value stands for."""
    if not isinstance(value, External) or not value.name.startswith("builtins."):
        return None
    found = getattr(builtins, value.name.removeprefix("builtins."), None)
    return found if isinstance(found, type) and issubclass(found, BaseException) else None
