"""An interpreter that is known only from files, because it must not or cannot be started."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from wheelguard.environment.interpreter import Interpreter

#: The machines whose name in the suffix of an extension is not the usual one.
_SUFFIX_MACHINES = {"i686": "i386", "ppc64le": "powerpc64le", "armv7l": "arm"}


@dataclass(frozen=True)
class DescribedInterpreter(Interpreter):
    """Nothing that is asked of this interpreter starts a process."""

    def locate(self, names: Iterable[str]) -> dict[str, list[str]]:
        located = {}
        for name in sorted(set(names)):
            if places := self._places_of(name):
                located[name] = places
            elif name in sys.stdlib_module_names:  # it may be built into the interpreter
                located[name] = []
        return located

    def _places_of(self, name: str) -> list[str]:
        """Return a top-level module's file or folders, as Python's own search finds them."""
        endings = (*self.suffixes, ".py", ".pyc")
        namespace = []
        for folder in self.path:
            stem = f"{folder}/{name}"
            if any(self.access.is_file(f"{stem}/__init__{ending}") for ending in endings):
                return [stem]
            for ending in endings:
                if self.access.is_file(stem + ending):
                    return [stem + ending]
            if self.access.is_folder(stem):
                namespace.append(stem)
        return namespace


def linux_suffixes(release: str, machine: str, *, is_musl: bool) -> tuple[str, ...]:
    """Return the suffixes of extension modules for a release of CPython, such as ``3.13t``."""
    abi = "37m" if release == "3.7" else release.replace(".", "")
    minor = int(release.partition(".")[2].rstrip("t"))
    # Before 3.11, CPython had glibc's name in the suffix on musl too.
    library = "musl" if is_musl and minor >= 11 else "gnu"
    if machine == "armv7l":
        library += "eabihf"
    tagged = f".cpython-{abi}-{_SUFFIX_MACHINES.get(machine, machine)}-linux-{library}.so"
    return tagged, ".abi3.so", ".so"
