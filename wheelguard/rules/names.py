"""Group symbols by their names, and make the names readable."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelguard.inventory.signature import OwnSignatures, Signature, own_signatures, signatures
from wheelguard.text.prose import listing

#: The C++ runtime. Compilers leave pieces of it in files that have no real copy.
RUNTIME = "libstdc++"
#: What a report calls the weak definitions that a compiler makes from C++ headers.
TEMPLATES = "template code"

#: Demangling is slow, and a listing shows only its first few names.
_MOST_DEMANGLED = 32

#: The start of a C++ name in a class or a namespace, with the qualifiers of a member function.
_NESTED_NAME = re.compile(r"_ZN[rVK]*[RO]?")
#: The length of a part of a nested name, or an abbreviation for a part of ``std``.
_NAME_PART = re.compile(r"(?P<length>\d{1,4})|S[tsiodab]")
#: What follows the last part of a function's name: the end of the name, or an ABI tag.
_AFTER_FUNCTION_NAME = ("E", "B")
_OUTER_NAMESPACE = re.compile(r"_Z(?:GV|Z)*N[rVK]*(?P<length>\d{1,4})")
_TEMPLATE_ARGUMENTS_OR_TAG = re.compile(r"<[^<>]*>|\[abi:\w+\]")
_STRING_TYPE = re.compile(
    r"std::(__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char> ?>"
)

_FIRST_WORD = re.compile(r"_*(?:[A-Z]+[\d]+|[A-Z]{2,}(?![a-z])|[A-Za-z][a-z\d]*)")
_LAST_WORD = re.compile(r"(?<=[A-Za-z\d]_)[A-Za-z][a-z\d]*$|(?<=[a-z\d])[A-Z][a-z\d]+$")
_MATCHES_NOTHING = "(?!)"


@functools.lru_cache(maxsize=1 << 16)
def interface(symbol: str) -> str | None:
    """Return the name of a symbol's interface: the functions that work on the same objects.

    That is a C++ name's class or namespace, and a C name's first word: ``inflate`` for
    ``inflateReset2``, ``png`` for ``png_read_row``.
    """
    if symbol.startswith("_Z"):
        return _enclosing_scope(symbol)
    first_word = _FIRST_WORD.match(symbol)
    return first_word[0] if first_word else None


def _enclosing_scope(symbol: str) -> str | None:
    """Return the mangled class or namespace that holds a C++ name."""
    nested = _NESTED_NAME.match(symbol)
    if nested is None:
        return None
    start = nested.end()
    last_part_start = start
    end = start
    while part := _NAME_PART.match(symbol, end):
        last_part_start = end
        end = part.end() + int(part["length"] or 0)
    if symbol.startswith(_AFTER_FUNCTION_NAME, end):
        # The last part was the function's own name. A constructor or an operator has no such part.
        end = last_part_start
    return symbol[start:end] or None


def last_word(symbol: str) -> str | None:
    """Return the last word of a C name of several words: ``list`` for ``make_list``."""
    if symbol.startswith("_Z"):
        return None
    word = _LAST_WORD.search(symbol)
    return word[0].lower() if word else None


def namespace(symbol: str) -> str | None:
    """Return the outermost namespace or class of a C++ name."""
    match = _OUTER_NAMESPACE.match(symbol)
    if match is None:
        return None
    start = match.end()
    return symbol[start : start + int(match["length"])]


def by_library(
    symbols: Iterable[str], known: Sequence[Signature]
) -> dict[Signature | None, set[str]]:
    """Group symbols by the first known library whose pattern of names they match."""
    # A file may have 100,000 symbols, so a single regular expression tests all the libraries.
    libraries = tuple(signature.name for signature in known)
    match_library = _pattern_for(libraries, own_signatures()).match
    by_group: dict[str | None, set[str]] = defaultdict(set)
    for symbol in symbols:
        match = match_library(symbol)
        by_group[match.lastgroup if match else None].add(symbol)

    signature_of: dict[str | None, Signature] = {
        _group_name(index): signature for index, signature in enumerate(known)
    }
    return {signature_of.get(group): names for group, names in by_group.items()}


@functools.cache
def _pattern_for(libraries: tuple[str, ...], own: OwnSignatures) -> re.Pattern[str]:
    """Return a regular expression that has a named group for the symbols of each library.

    ``own`` is part of the cache's key, since it decides what the names stand for.
    """
    groups = []
    for index, library in enumerate(libraries):
        alternatives = "|".join(_symbol_patterns(library)) or _MATCHES_NOTHING
        groups.append(f"(?P<{_group_name(index)}>{alternatives})")
    return re.compile("|".join(groups) or _MATCHES_NOTHING)


def _group_name(index: int) -> str:
    return f"_{index}"


def _symbol_patterns(library: str) -> list[str]:
    """Return the patterns of a library's symbols. A fork also has those of its original."""
    signature = signatures()[library]
    patterns = []
    if signature.symbols:
        patterns.append(signature.symbols)
    if signature.fork_of is not None:
        patterns.extend(_symbol_patterns(signature.fork_of))
    return patterns


def readable(symbols: Iterable[str]) -> list[str]:
    """Return the demangled names, without parameters or template arguments."""
    return [_demangled(symbol) for symbol in symbols]


def symbol_listing(symbols: Iterable[str], most: int = 3) -> str:
    """List the first symbols by their readable names, each name once, and count the others."""
    names = list(symbols)
    return listing(readable(names[:_MOST_DEMANGLED]) + names[_MOST_DEMANGLED:], most)


def with_parameters(symbol: str) -> str:
    """Return the whole demangled name, with a string's type as people write it."""
    return _STRING_TYPE.sub(r"std::\1string", _full_name(symbol))


def _full_name(symbol: str) -> str:
    import cxxfilt  # imported late, because importing it starts a subprocess

    try:
        name: str = cxxfilt.demangle(symbol)
    except (cxxfilt.Error, UnicodeError):
        return symbol
    return name


def _demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    name = _full_name(symbol)
    # Template arguments nest, and each pass removes the innermost ones.
    while _TEMPLATE_ARGUMENTS_OR_TAG.search(name):
        name = _TEMPLATE_ARGUMENTS_OR_TAG.sub("", name)
    without_parameters = name.partition("(")[0]
    return without_parameters or name
