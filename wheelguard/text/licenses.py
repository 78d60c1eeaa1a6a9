"""Read SPDX licence expressions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

_COPYLEFT = re.compile(
    r"\b(?:[AL]?GPL|MPL|EPL|CPL|CDDL|EUPL|OSL|SSPL|CECILL(?!-B)|Sleepycat)\b", re.IGNORECASE
)
_VERSIONED = re.compile(r"(.+?)-(\d{1,4}(?:\.\d{1,4})*)(-only|-or-later|\+)?", re.ASCII)
_LONGEST = 1000
_NO_CONDITIONS = ("LicenseRef-Public-Domain", "blessing", "0BSD", "CC0-1.0", "Unlicense", "MIT-0")


def is_copyleft(expression: str | None) -> bool:
    """Tell whether an expression leaves no choice but to accept a copyleft licence."""
    if not (expression and _COPYLEFT.search(expression)):
        return False
    return bool(requires(expression, lambda license, _: bool(_COPYLEFT.search(license))))


def is_valid(expression: str) -> bool:
    """Tell whether an expression is well formed, and has only the ids that SPDX allows."""
    from license_expression import LicenseWithExceptionSymbol

    def is_known(symbol: Any) -> bool:
        if isinstance(symbol, LicenseWithExceptionSymbol):
            is_exception = symbol.exception_symbol.key.lower() in known_ids(exceptions=True)
            return is_exception and is_known(symbol.license_symbol)
        key: str = symbol.key.lower()
        return key in known_ids() or key.startswith("licenseref-")

    tree = _parsed(expression)
    return tree is not None and all(map(is_known, tree.get_symbols()))


def is_exempt(expression: str | None, linkage: str) -> bool:
    """Tell whether a copy's licence asks nothing of a wheel, not even a notice.

    GCC's runtime exception covers the pieces that the compiler links in, but no copied file.
    """
    is_runtime = (expression or "").endswith(" WITH GCC-exception-3.1")
    return expression in _NO_CONDITIONS or (is_runtime and linkage == "static")


def requires(expression: str, fits: Callable[[str, str], bool]) -> bool | None:
    """Tell whether every choice in an expression has a licence that fits. None if it is invalid.

    ``fits`` gets a licence's id, and the id of its exception or "".
    """
    if re.fullmatch(r"[\w.+-]+", expression):  # the usual case needs no parser, which loads slowly
        return fits(expression, "")
    from license_expression import AND, OR, LicenseWithExceptionSymbol

    def holds(node: Any) -> bool:
        if isinstance(node, (AND, OR)):
            return (any if isinstance(node, AND) else all)(map(holds, node.args))
        if isinstance(node, LicenseWithExceptionSymbol):
            return fits(node.license_symbol.key, node.exception_symbol.key)
        return fits(node.key, "")

    tree = _parsed(expression)
    return None if tree is None else holds(tree)


@functools.cache
def _parsed(expression: str) -> Any:
    from license_expression import ExpressionError, Licensing

    try:
        # Older crates write "MIT/Apache-2.0" for a choice.
        tree = Licensing().parse(expression.replace("/", " OR "), simple=True)
        return tree if len(expression) <= _LONGEST else None
    except (ExpressionError, AssertionError, IndexError, TypeError, RecursionError):
        return None


def covers(wanted: str, license: str) -> bool:
    """Tell whether one id takes in another. A licence counts as the version that it states.

    So ``GPL-2.0`` and ``GPL-2.0-only`` cover ``GPL-2.0-or-later``, but not ``GPL-3.0-only``, while
    ``GPL-2.0-or-later`` covers all three.
    """
    ours, theirs = _VERSIONED.fullmatch(wanted.lower()), _VERSIONED.fullmatch(license.lower())
    if not (ours and theirs and ours[1] == theirs[1]):
        return wanted.lower() == license.lower()
    first, stated = (tuple(map(int, each[2].split("."))) for each in (ours, theirs))
    return stated >= first if ours[3] in ("-or-later", "+") else stated == first


@functools.cache
def known_ids(*, exceptions: bool = False) -> dict[str, str]:
    """Return the SPDX ids of licences, or of exceptions, by their spelling in lower case."""
    from license_expression import get_license_index

    entries = (each for each in get_license_index() if bool(each.get("is_exception")) == exceptions)
    keys = (
        key
        for each in entries
        for key in (each.get("spdx_license_key"), *each.get("other_spdx_license_keys", ()))
    )
    # The index also has some common spellings that are no ids, such as "GPL 2.0" and "GPL".
    ids = (key for key in keys if key and " " not in key and key not in ("GPL", "LGPL"))
    return {key.lower(): key for key in ids if not key.startswith("LicenseRef-")}
