"""Group symbols by their names, and make the names readable."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelguard.inventory.signature import Signature, signatures
from wheelguard.text.prose import listing

#: The C++ runtime. Compilers leave pieces of it in files that have no real copy.
RUNTIME = "libstdc++"
#: What a report calls the weak definitions that a compiler makes from C++ headers.
TEMPLATES = "template code"

_MOST_DEMANGLED = 32
_NESTED = re.compile(r"_ZN[rVK]*[RO]?")
_PART = re.compile(r"(\d{1,4})|S[tsiodab]")
_SUFFIX = re.compile(r"(?<=[A-Za-z\d]_)[A-Za-z][a-z\d]*$|(?<=[a-z\d])[A-Z][a-z\d]+$")
_PREFIX = re.compile(r"_*(?:[A-Z]+[\d]+|[A-Z]{2,}(?![a-z])|[A-Za-z][a-z\d]*)")


@functools.lru_cache(maxsize=1 << 16)
def interface(symbol: str) -> str | None:
    """Return the name of a symbol's interface: the functions that work on the same objects.

    That is a C++ name's class or namespace, and a C name's first word: ``inflate`` for
    ``inflateReset2``, ``png`` for ``png_read_row``.
    """
    if not symbol.startswith("_Z"):
        prefix = _PREFIX.match(symbol)
        return prefix[0] if prefix else None
    if not (nested := _NESTED.match(symbol)):
        return None
    ends = [nested.end()]
    while part := _PART.match(symbol, ends[-1]):
        ends.append(part.end() + int(part[1] or 0))
    if symbol[ends[-1] : ends[-1] + 1] in ("E", "B"):  # the last part was the function's own name
        ends.pop()
    return symbol[nested.end() : ends[-1]] or None if ends else None


def last_word(symbol: str) -> str | None:
    """Return the last word of a C name of several words: ``list`` for ``make_list``."""
    found = None if symbol.startswith("_Z") else _SUFFIX.search(symbol)
    return found[0].lower() if found else None


def by_library(
    symbols: Iterable[str], known: Sequence[Signature]
) -> dict[Signature | None, set[str]]:
    """Group symbols by the first known library whose pattern of names they match."""
    match = _pattern(tuple(each.name for each in known)).match
    groups: dict[str | None, set[str]] = defaultdict(set)
    for symbol in symbols:
        groups[(found := match(symbol)) and found.lastgroup].add(symbol)
    return {known[int(key[1:])] if key else None: group for key, group in groups.items()}


@functools.cache
def _pattern(libraries: tuple[str, ...]) -> re.Pattern[str]:
    def patterns(name: str | None) -> list[str]:
        if name is None:
            return []
        signature = signatures()[name]
        return [*filter(None, [signature.symbols]), *patterns(signature.fork_of)]

    groups = (f"(?P<_{n}>{'|'.join(patterns(name)) or '(?!)'})" for n, name in enumerate(libraries))
    return re.compile("|".join(groups) or "(?!)")


def namespace(symbol: str) -> str | None:
    """Return the outermost namespace or class of a C++ name."""
    found = re.match(r"_Z(?:GV|Z)*N[rVK]*(\d{1,4})", symbol)
    return symbol[found.end() : found.end() + int(found[1])] if found else None


def readable(symbols: Iterable[str]) -> list[str]:
    """Return the demangled names, without parameters or template arguments."""
    return list(map(_readable, symbols))


def symbol_listing(symbols: Iterable[str], most: int = 3) -> str:
    """List the first symbols by their readable names, each name once, and count the others."""
    names = list(symbols)
    return listing([*readable(names[:_MOST_DEMANGLED]), *names[_MOST_DEMANGLED:]], most)


def _readable(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    import cxxfilt  # imported late, because importing it starts a subprocess

    try:
        name: str = cxxfilt.demangle(symbol)
    except (cxxfilt.Error, UnicodeError):
        return symbol
    while (shorter := re.sub(r"<[^<>]*>|\[abi:\w+\]", "", name)) != name:
        name = shorter
    return name.partition("(")[0] or name
