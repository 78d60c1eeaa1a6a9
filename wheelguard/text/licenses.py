"""Read SPDX licence expressions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

_COPYLEFT = re.compile(
    r"\b(?:[AL]?GPL|MPL|EPL|CPL|CDDL|EUPL|OSL|SSPL|CECILL(?!-B)|Sleepycat)\b", re.IGNORECASE
)
_VERSIONED_ID = re.compile(
    r"(?P<family>.+?)-(?P<version>\d{1,4}(?:\.\d{1,4})*)(?P<suffix>-only|-or-later|\+)?", re.ASCII
)
_SINGLE_ID = re.compile(r"[\w.+-]+")
_MAX_EXPRESSION_LENGTH = 1000
_NO_CONDITIONS = ("LicenseRef-Public-Domain", "blessing", "0BSD", "CC0-1.0", "Unlicense", "MIT-0")

# license_expression loads slowly, so each function imports it only when it is needed.


def is_copyleft(expression: str | None) -> bool:
    """Tell whether an expression leaves no choice but to accept a copyleft licence."""
    if not expression or not _COPYLEFT.search(expression):
        return False
    return bool(every_choice_fits(expression, _is_copyleft_id))


def _is_copyleft_id(license: str, exception: str) -> bool:
    return _COPYLEFT.search(license) is not None


def is_valid(expression: str) -> bool:
    """Tell whether an expression is well formed, and has only the ids that SPDX allows."""
    tree = _parse(expression)
    if tree is None:
        return False
    return all(_is_known(symbol) for symbol in tree.get_symbols())


def _is_known(symbol: Any) -> bool:
    from license_expression import LicenseWithExceptionSymbol

    if isinstance(symbol, LicenseWithExceptionSymbol):
        if symbol.exception_symbol.key.lower() not in known_ids(exceptions=True):
            return False
        return _is_known(symbol.license_symbol)
    key: str = symbol.key.lower()
    return key in known_ids() or key.startswith("licenseref-")


def is_exempt(expression: str | None, linkage: str) -> bool:
    """Tell whether a copy's licence asks nothing of a wheel, not even a notice."""
    if expression is None:
        return False
    if expression in _NO_CONDITIONS:
        return True
    # GCC's runtime exception covers the pieces that the compiler links in, but no copied file.
    return linkage == "static" and expression.endswith(" WITH GCC-exception-3.1")


def every_choice_fits(expression: str, fits: Callable[[str, str], bool]) -> bool | None:
    """Tell whether every choice in an expression has a licence that fits. None if it is invalid.

    ``fits`` gets a licence's id, and the id of its exception or "".
    """
    if _SINGLE_ID.fullmatch(expression):  # the usual case needs no parser
        return fits(expression, "")
    tree = _parse(expression)
    if tree is None:
        return None
    return _every_choice_fits(tree, fits)


def _every_choice_fits(node: Any, fits: Callable[[str, str], bool]) -> bool:
    from license_expression import AND, OR, LicenseWithExceptionSymbol

    if isinstance(node, AND):
        # All parts apply together, so one part that fits is enough.
        return any(_every_choice_fits(part, fits) for part in node.args)
    if isinstance(node, OR):
        return all(_every_choice_fits(choice, fits) for choice in node.args)
    if isinstance(node, LicenseWithExceptionSymbol):
        return fits(node.license_symbol.key, node.exception_symbol.key)
    return fits(node.key, "")


@functools.cache
def _parse(expression: str) -> Any:
    """Return the tree of an expression, or None if the expression is malformed or too long."""
    from license_expression import ExpressionError, Licensing

    if len(expression) > _MAX_EXPRESSION_LENGTH:
        return None
    try:
        # Older crates write "MIT/Apache-2.0" for a choice.
        return Licensing().parse(expression.replace("/", " OR "), simple=True)
    except (ExpressionError, AssertionError, IndexError, TypeError, RecursionError):
        return None


def covers(wanted: str, license: str) -> bool:
    """Tell whether the id ``wanted`` includes a licence, at the version that the licence states.

    So ``GPL-2.0`` and ``GPL-2.0-only`` cover ``GPL-2.0-or-later``, but not ``GPL-3.0-only``, while
    ``GPL-2.0-or-later`` covers all three.
    """
    wanted_id = _VERSIONED_ID.fullmatch(wanted.lower())
    stated_id = _VERSIONED_ID.fullmatch(license.lower())
    if wanted_id is None or stated_id is None:
        return wanted.lower() == license.lower()
    if wanted_id["family"] != stated_id["family"]:
        return False
    if wanted_id["suffix"] in ("-or-later", "+"):
        return _version(stated_id) >= _version(wanted_id)
    return _version(stated_id) == _version(wanted_id)


def _version(versioned_id: re.Match[str]) -> tuple[int, ...]:
    return tuple(int(number) for number in versioned_id["version"].split("."))


@functools.cache
def known_ids(*, exceptions: bool = False) -> dict[str, str]:
    """Return the SPDX ids of licences, or of exceptions, by their spelling in lower case."""
    from license_expression import get_license_index

    ids = {}
    for entry in get_license_index():
        if bool(entry.get("is_exception")) != exceptions:
            continue
        keys = [entry.get("spdx_license_key"), *entry.get("other_spdx_license_keys", ())]
        for key in keys:
            if key and _is_spdx_id(key):
                ids[key.lower()] = key
    return ids


def _is_spdx_id(key: str) -> bool:
    # The index also has some common spellings that are no ids, such as "GPL 2.0" and "GPL".
    if " " in key or key in ("GPL", "LGPL"):
        return False
    return not key.startswith("LicenseRef-")
