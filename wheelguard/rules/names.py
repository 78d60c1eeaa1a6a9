"""What a symbol's name says: which interface it belongs to, and how to show it."""

from __future__ import annotations

import re
from collections.abc import Iterable

import cxxfilt

_NESTED = re.compile(r"_ZN[rVK]*[RO]?")
_PART = re.compile(r"(\d{1,4})|S[tsiodab]")
_PREFIX = re.compile(r"_*(?:[A-Z]+[\d]+|[A-Z]{2,}(?![a-z])|[A-Za-z][a-z\d]*)")


def interface(symbol: str) -> str | None:
    """The group of functions that work on the same objects.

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


def readable(symbols: Iterable[str]) -> list[str]:
    """Names as a programmer wrote them, without parameters."""
    return list(map(_readable, symbols))


def _readable(symbol: str) -> str:
    try:
        name: str = cxxfilt.demangle(symbol)
    except (cxxfilt.Error, UnicodeError):
        return symbol
    while (shorter := re.sub(r"<[^<>]*>|\[abi:\w+\]", "", name)) != name:
        name = shorter
    return name.partition("(")[0] or name
