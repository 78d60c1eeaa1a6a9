"""Read the start of a mangled C++ name. This is much faster than demangling the whole name."""

from __future__ import annotations

import re

#: Every mangled name starts with this.
CXX_PREFIX = "_Z"
#: ``operator new``, ``operator new[]``, ``operator delete`` and ``operator delete[]``.
ALLOCATORS = ("_Znw", "_Zna", "_Zdl", "_Zda")

#: What stands before the outermost name: tables, guards, thunks, local scopes and qualifiers.
_BEFORE_NAME = r"_Z(?:T[VISTCHW]P?K?|G[VR]|GTt|T[hvc][hvn\d_]+_|Z)*N?[rVK]*[RO]?"
_OUTERMOST = re.compile(_BEFORE_NAME + r"(?P<length>\d{1,4})")
_STANDARD_NAMESPACE = _BEFORE_NAME + r"(?:S[tabsiod]|9__gnu_cxx|10__cxxabiv1)"
_BUILTIN_TYPE_INFO = r"_ZT[IS]P?K?D?[a-z]$"
_STANDARD = re.compile(f"{_STANDARD_NAMESPACE}|{_BUILTIN_TYPE_INFO}")
_STANDARD_PREFIXES = ("__cxa_", "__gxx_", *ALLOCATORS)


def is_standard(name: str) -> bool:
    """Tell whether a name belongs to the C++ standard library."""
    return _STANDARD.match(name) is not None or name.startswith(_STANDARD_PREFIXES)


def outermost(name: str) -> str:
    """Return the first namespace, class or function in a C++ name, or "" if there is none."""
    match = _OUTERMOST.match(name)
    if match is None:
        return ""
    start = match.end()
    return name[start : start + int(match["length"])]
