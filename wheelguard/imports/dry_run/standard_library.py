"""Model the parts of the standard library with which code chooses a library and opens it."""

from __future__ import annotations

import itertools
import math
import os
import posixpath
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from wheelguard.imports.dry_run import own_files
from wheelguard.imports.dry_run.operations import apply, call_method, in_order, items_of
from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.dry_run.values import (
    MAX_SIZE,
    Descriptor,
    External,
    Modelled,
    PaperClass,
    PaperFunction,
    PaperObject,
    Suppression,
    is_plain,
    limited,
)
from wheelguard.imports.evaluator import UNKNOWN

#: The last part of the name of a function that opens a library, whoever provides the function.
OPENERS = ("CDLL", "PyDLL", "LoadLibrary", "dlopen", "load_library")
#: Modules and attributes that Python has only on other systems.
NOT_ON_LINUX = frozenset(
    {
        *("winreg", "msvcrt", "nt", "_winapi", "winsound", "_scproxy", "_overlapped"),
        *("ctypes.windll", "ctypes.oledll", "ctypes.WinDLL", "ctypes.OleDLL", "ctypes.WINFUNCTYPE"),
        *("os.add_dll_directory", "sys.getwindowsversion", "sys.getandroidapilevel"),
        *("sys.frozen", "sys._MEIPASS", "sys.pypy_version_info", "platform.linux_distribution"),
    }
)
_CONSTANTS = {
    "sys.platform": "linux",
    "sys.maxsize": 2**63 - 1,
    "sys.implementation.name": "cpython",
    "os.name": "posix",
    "os.sep": "/",
    "os.path.sep": "/",
    "os.pathsep": ":",
    "os.pardir": "..",
    "os.path.pardir": "..",
    "typing.TYPE_CHECKING": False,
    "typing_extensions.TYPE_CHECKING": False,
}
_PURE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.str": str,
    "builtins.repr": repr,
    "builtins.int": int,
    "builtins.bool": bool,
    "builtins.min": min,
    "builtins.max": max,
    "builtins.any": any,
    "builtins.all": all,
    "builtins.len": len,
    "os.fspath": str,
    "os.fsencode": os.fsencode,
    "os.fsdecode": os.fsdecode,
    "os.path.join": posixpath.join,
    "os.path.dirname": posixpath.dirname,
    "os.path.basename": posixpath.basename,
    "os.path.split": posixpath.split,
    "os.path.splitext": posixpath.splitext,
    "os.path.isabs": posixpath.isabs,
    "os.path.normpath": posixpath.normpath,
    "os.path.abspath": posixpath.normpath,
    "os.path.realpath": posixpath.normpath,
    "os.path.expanduser": posixpath.normpath,
    "pathlib.Path": PurePosixPath,
    "pathlib.PurePath": PurePosixPath,
    "platform.system": lambda: "Linux",
    "platform.python_implementation": lambda: "CPython",
    "platform.mac_ver": lambda: ("", ("", "", ""), ""),
    "platform.win32_ver": lambda: ("", "", "", ""),
    "platform.architecture": lambda: ("64bit", "ELF"),
}
_TYPES: dict[str, type] = {
    "builtins.str": str,
    "builtins.bytes": bytes,
    "builtins.int": int,
    "builtins.list": list,
    "builtins.tuple": tuple,
    "builtins.dict": dict,
    "pathlib.Path": PurePosixPath,
}


def value_of(process: PaperProcess, name: str) -> Any:
    """Return what a dotted name from outside the distribution stands for."""
    if name in NOT_ON_LINUX:
        raise process.error("AttributeError")
    if name == "os.environ":
        return process.environ
    if name == "sys.argv":
        return process.argv
    if name == "sys.byteorder" and process.system.machine:
        return "big" if process.system.machine in ("s390x", "ppc64") else "little"
    if name == "sys.version_info" and process.system.python:
        return process.system.python
    if name == "sys.prefix" and "/lib/python" in process.dist.root:
        return process.dist.root.rpartition("/lib/python")[0]
    return _CONSTANTS.get(name, External(name))


def call(process: PaperProcess, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Return the result of a function from outside the distribution."""
    last_part = name.rpartition(".")[2]
    if last_part in OPENERS:
        return open_with(process, last_part, args, keywords)
    if name in _PURE_FUNCTIONS:
        if last_part in ("any", "all", "min", "max") and len(args) == 1:
            args = [list(items_of(process, args[0]))]
        return UNKNOWN if keywords else apply(process, _PURE_FUNCTIONS[name], *args)

    match name, args:
        case "ctypes.util.find_library", _:
            return process.find_library(args[0] if args else keywords.get("name"))
        case "os.getenv", _:
            default = [keywords["default"]] if "default" in keywords else []
            return call_method(process, process.environ, "get", args + default, {})
        case "platform.machine", []:
            return process.system.machine or UNKNOWN
        case "platform.uname" | "os.uname", []:
            machine = process.system.machine or UNKNOWN
            attributes = {"system": "Linux", "sysname": "Linux", "machine": machine}
            items = ("Linux", UNKNOWN, UNKNOWN, UNKNOWN, machine)
            return PaperObject(None, attributes, items if name == "os.uname" else (*items, UNKNOWN))
        case "collections.namedtuple", [_, str(fields)]:
            return PaperClass([], fields=fields.replace(",", " ").split())
        case "collections.namedtuple", [_, [*fields]] if all(type(part) is str for part in fields):
            return PaperClass([], fields=fields)
        case "sys.exit" | "builtins.exit", _:
            raise process.error("SystemExit")
        case "contextlib.suppress", _:
            return Suppression(args)
        case "builtins.isinstance", [value, types]:
            return _is_instance(value, types)
        case "builtins.callable", [PaperFunction() | Modelled()]:
            return True
        case "builtins.callable", [value] if is_plain(value):
            return False
        case ("struct.calcsize", ["P"]) | ("ctypes.sizeof", [External("ctypes.c_void_p")]):
            return 8
        case "typing.cast", [_, value]:
            return value
        case "builtins.property" | "builtins.classmethod" | "builtins.staticmethod", [function]:
            return Descriptor(last_part, function)
        case "functools.cached_property", [function]:
            return Descriptor("property", function)
        case "functools.cache" | "functools.lru_cache", [function] if not is_plain(function):
            return function
        case "functools.lru_cache" | "functools.wraps", _:
            return Modelled(lambda args, _keywords: args[0] if args else UNKNOWN)
    if name.startswith(("builtins.", "itertools.")):
        return limited(_call_for_items(process, last_part, args, keywords))
    return _call_for_files(process, name, args)


def open_with(process: PaperProcess, opener: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Return the result of one of the :data:`OPENERS`."""
    name = args[0] if args else keywords.get("name", UNKNOWN)
    is_path = isinstance(name, (str, PurePosixPath)) and posixpath.isabs(name)
    if opener == "load_library" and (len(args) != 1 or not is_path):
        name = UNKNOWN  # each package that has such a function searches in its own way
    if "handle" in keywords:
        name = UNKNOWN
    if opener == "dlopen" and isinstance(name, str) and ".so" not in name and "/" not in name:
        name = process.find_library(name) or name  # as cffi does
    return process.open_library(name)


def call_path_method(process: PaperProcess, path: PurePosixPath, name: str, args: list[Any]) -> Any:
    """Return the result of a method of ``pathlib.Path``."""
    match name, args:
        case "resolve" | "absolute" | "expanduser", _:
            return PurePosixPath(posixpath.normpath(path))
        case "exists" | "is_file" | "is_dir", _:
            return own_files.exists(process, path)
        case ("glob", [str()]) | ("iterdir", []):
            found = own_files.matching(process, path / (args[0] if args else "*"))
            return found if found is UNKNOWN else [PurePosixPath(match) for match in found]
    return call_method(process, path, name, args, {})


def _call_for_items(
    process: PaperProcess, name: str, args: list[Any], keywords: dict[str, Any]
) -> Any:
    """Return the result of a function that makes or reads a series of items."""

    def listed(value: Any) -> list[Any]:
        return list(items_of(process, value))

    match name, args:
        case "sorted", [items]:
            return in_order(listed(items), keywords)
        case "list" | "set" | "frozenset", _:
            return listed(args[0]) if args else []
        case "tuple", _:
            return tuple(listed(args[0])) if args else ()
        case "dict", [] | [dict()]:
            return {**(args[0] if args else {}), **keywords}
        case "reversed", [items]:
            return listed(items)[::-1]
        case "enumerate", [items]:
            return list(enumerate(listed(items)))
        case "zip", _:
            return list(zip(*map(listed, args), strict=False))
        case "chain", _:
            return itertools.chain(*(items_of(process, items) for items in args))
        case "product", _ if not keywords:
            factors = [listed(items) for items in args]
            if math.prod(map(len, factors)) <= MAX_SIZE:
                return list(itertools.product(*factors))
        case "range", _:
            return apply(process, lambda *limits: list(range(*limits)[: MAX_SIZE + 1]), *args)
        case "iter", [items]:
            return items_of(process, items)
        case "next", [items, *default]:
            for item in itertools.chain(items_of(process, items), default):
                return item
            return process.fail("StopIteration")
    return UNKNOWN


def _call_for_files(process: PaperProcess, name: str, args: list[Any]) -> Any:
    """Return the result of a function that looks for files, or loads an extension by its path."""
    match name, args:
        case "os.path.exists" | "os.path.isfile" | "os.path.isdir" | "os.access", [path, *_]:
            return own_files.exists(process, path)
        case "glob.glob" | "glob.iglob", [pattern]:
            return own_files.matching(process, pattern)
        case "os.listdir", [str() | PurePosixPath() as folder]:
            found = own_files.matching(process, f"{folder}/*")
            return found if found is UNKNOWN else [posixpath.basename(path) for path in found]
        case "importlib.util.find_spec", [str(package)] if package.isidentifier():
            return UNKNOWN if process.may_have_module(package) else None
        case "importlib.resources.files", [str(package)]:
            if module := process.modules.get(package):
                return PurePosixPath(module.path).parent
        case "importlib.machinery.FileFinder", [str(folder), *_]:
            find_spec = Modelled(lambda args, _keywords: _find_spec(process, folder, args))
            return PaperObject(None, {"find_spec": find_spec})
        case "importlib.util.spec_from_file_location", [_, path]:
            return _spec(path)
        case "importlib.util.module_from_spec", [PaperObject(attributes={"origin": origin})]:
            if isinstance(origin, (str, PurePosixPath)) and str(origin).endswith(".so"):
                process.open_library(origin, "ImportError")
    return UNKNOWN


def _find_spec(process: PaperProcess, folder: str, args: list[Any]) -> Any:
    if not args or not isinstance(args[0], str):
        return UNKNOWN
    found = own_files.matching(process, f"{folder}/{args[0]}.*")
    if found is UNKNOWN:
        return UNKNOWN
    extensions = [path for path in found if path.endswith(".so")]
    if extensions:
        return _spec(extensions[0])
    return UNKNOWN if found else None


def _spec(origin: Any) -> PaperObject:
    return PaperObject(None, {"origin": origin, "loader": PaperObject()})


def _is_instance(value: Any, types: Any) -> Any:
    if value is None:
        return False
    if not isinstance(value, tuple(_TYPES.values())):
        return UNKNOWN
    answer: Any = False
    for wanted in types if isinstance(types, tuple) else (types,):
        if not isinstance(wanted, External) or wanted.name not in _TYPES:
            answer = UNKNOWN
        elif isinstance(value, _TYPES[wanted.name]):
            return True
    return answer
