"""Find the dependency that should have a symbol or a library, from what its files do have."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.names import interface, readable, with_parameters

#: The symbols of Python and of the compiler's runtime, of which any library may export a few.
_OF_RUNTIME = re.compile(
    r"_?Py|PY_|__cxa|__gxx|__gcc|_Unwind|_Z(?:T[ISV])?N?K?(?:S[tsiodab]|9__gnu)"
)
#: The type information, the type's name and the virtual table of a class.
_OF_CLASS = re.compile(r"^_ZT[ISV](?=N)")
#: In libstdc++'s newer ABI, this is part of the mangled name of a string or a list.
_NEW_STRING_ABI = "__cxx11"


@dataclass(frozen=True)
class SymbolSupplier:
    """A file that has symbols like one that is missing."""

    file: BinaryFile
    symbol: str
    #: The file's function of the same name, if it has one.
    namesake: str | None = None

    def difference(self, *, is_one_of_several: bool) -> str:
        """Say in a sentence how the namesake differs, if there is one. It has no full stop."""
        if self.namesake is None:
            return ""
        subject = "The first" if is_one_of_several else "That function"
        text = (
            f"{subject} has other parameters there: {with_parameters(self.namesake)} in "
            f"place of {with_parameters(self.symbol)}"
        )
        if self.has_other_string_abi:
            text += ". The two were compiled with different values of _GLIBCXX_USE_CXX11_ABI"
        return text

    @property
    def has_other_string_abi(self) -> bool:
        """Whether the two functions take the strings of different ABIs of libstdc++."""
        if self.namesake is None:
            return False
        new, old = sorted(
            [self.symbol, self.namesake], key=lambda name: _NEW_STRING_ABI not in name
        )
        if _NEW_STRING_ABI not in new or _NEW_STRING_ABI in old:
            return False
        return "std::string" in with_parameters(old)


def is_of_runtime(symbol: str) -> bool:
    """Say whether a symbol is one that no package is there to supply."""
    return _OF_RUNTIME.match(symbol) is not None


def symbol_supplier(symbols: Iterable[str], files: Sequence[BinaryFile]) -> SymbolSupplier | None:
    """Return the file with a namesake of a symbol, or else with most symbols of its interface."""
    best = None
    most = 0
    for symbol in symbols:
        if is_of_runtime(symbol):
            continue
        for file in files:
            similar = _similar_exports(symbol, file)
            if namesake := _namesake(symbol, similar):
                return SymbolSupplier(file, symbol, namesake)
            if len(similar) > most:
                best = SymbolSupplier(file, symbol)
                most = len(similar)
    return best


def _similar_exports(symbol: str, file: BinaryFile) -> list[str]:
    name = interface(_OF_CLASS.sub("_Z", symbol)) or _function_part(symbol)
    if not name or not file.native.any_symbol_contains(name):
        return []
    if symbol.startswith("_Z"):
        return [export for export in file.native.exports if name in export]
    alike = [export for export in file.native.exports if export.startswith(name)]
    return [export for export in alike if interface(export) == name]


def _function_part(symbol: str) -> str | None:
    """Return the start of a C++ function's mangled name, if the function is in no namespace."""
    length = re.match(r"_Z(\d{1,4})", symbol)
    return symbol[: length.end() + int(length[1])] if length else None


def _namesake(symbol: str, exports: Iterable[str]) -> str | None:
    if not symbol.startswith("_Z"):
        return None
    [name] = readable([symbol])
    last_word = name.rpartition("::")[2]
    # Demangling is slow, and a mangled name has its last word as it is.
    candidates = sorted(export for export in exports if f"{len(last_word)}{last_word}" in export)
    for export in candidates:
        if export != symbol and readable([export]) == [name]:
            return export
    return None


def library_supplier(name: str, linked: Iterable[BinaryFile]) -> BinaryFile | None:
    """Return the library of the same family as a missing one: libdemo_cpu.so for libdemo_gpu.so."""
    for file in linked:
        if any(_family(other) == _family(name) for other in file.names):
            return file
    return None


def _family(name: str) -> str:
    return re.split(r"[-_.]", name, maxsplit=1)[0]
