"""Records of what a loader did in one process: the files it loaded and the symbols it bound."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from wheelguard.model import Location

#: How Python was asked to open a file.
Route = Literal["import", "ctypes", "cffi"]

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class LoadReason:
    """Why a file was opened."""

    #: The target whose import or probe was running; None at start-up and in the user's probe.
    target: str | None = None
    #: The line that chose the flags. Native code that calls ``dlopen`` has none.
    location: Location | None = None
    route: Route | None = None
    at_startup: bool = False
    #: The calling code handles a failure of this load.
    is_optional: bool = False
    #: In a real process, the file that Python was opening. Its native code may have opened others.
    opened: str | None = None


@dataclass(frozen=True)
class LoadedObject:
    """One loaded object. ``time`` only serves to order the events of a process."""

    path: str
    #: The name by which the object was requested.
    name: str
    #: The opened object that led to this load. For loads at start-up, the executable.
    root: str
    #: The object that needed this object, or called ``dlopen`` for it.
    parent: str | None
    time: int
    cause: LoadReason
    #: Each function is bound at its first call.
    is_lazy: bool = False


@dataclass(frozen=True)
class GlobalLoad:
    """One ``dlopen`` with ``RTLD_GLOBAL``, and the objects that it added to the global scope."""

    #: In a prediction, a missing file has no paths, and a file of unknown name has no root.
    root: str | None
    paths: tuple[str, ...]
    time: int
    cause: LoadReason


@dataclass(frozen=True)
class OpenAttempt:
    """A call of ``dlopen`` in a real process, for a file that was not loaded yet."""

    name: str
    #: The object whose code made the call.
    caller: str
    time: int
    has_failed: bool = True
    #: The file that the loader found for the name, if any.
    path: str | None = None
    #: The name at which the loader's search stopped: the file's own, or that of a dependency.
    unfound: str | None = None
    #: The loader's words for a symbol or a version that is lacking.
    error: str = ""
    cause: LoadReason = LoadReason()


@dataclass(frozen=True)
class Bindings:
    """The objects of one process in load order, and where their references were bound."""

    executable: str
    objects: Mapping[str, LoadedObject]
    global_loads: tuple[GlobalLoad, ...]
    #: user -> provider -> symbols. The users are in the order of their relocation.
    bound: Mapping[str, Mapping[str, frozenset[str]]]
    #: user -> needed name -> the file that was used. Empty on Linux: see ``Loaded.name``.
    links: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: The names that the loader searched for, and loaded no file for. Only glibc's trace has them.
    unfound: frozenset[str] = frozenset()
    attempts: tuple[OpenAttempt, ...] = ()


@dataclass(frozen=True)
class OpenCall:
    """A call of ``dlopen``, as the input of the model."""

    #: A path, or a name to search for; None if the source does not say.
    file: str | None
    is_global: bool = False
    is_deep: bool = False
    cause: LoadReason = LoadReason()
    #: In place of a file, the folder of a call of ``os.add_dll_directory``.
    added_folder: str | None = None


def add_symbols(groups: dict[_Key, frozenset[str]], key: _Key, symbols: frozenset[str]) -> None:
    """Add symbols to the group of a key. A new group shares the set, since sets can be large."""
    if key in groups:
        groups[key] = groups[key] | symbols
    else:
        groups[key] = symbols
