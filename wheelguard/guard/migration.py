"""Bring the fixes in a record of wheelguard 0.1 up to date. It stored them only as source."""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelguard.actions import snippets
from wheelguard.actions.action import Hook

_ORDER_HOOK = re.compile(r"import_first\('([^']+)'\)")
#: For each snippet that has been corrected since, a piece of its source in 0.1.
_CORRECTED_SNIPPETS = {
    "restore-floats-linux": r"libm\.so\.6'\)\.fesetenv",
    "restore-floats-macos": r"\._FE_DFL_ENV",
    "restore-floats-windows": r"\._fpreset\(",
    "restore-signal": r"signal\.getsignal\(signal\.(?P<name>\w+)\)",
    "restore-limit": r"resource\.getrlimit\(resource\.(?P<name>\w+)\)",
    "restore-variable": r"os\.environ\.pop\('(?P<name>\w+)', None\)",
    "ctypes": r"ctypes\._dlopen = lambda .*os\.RTLD_",
    "cffi": r"load_library = lambda .*os\.RTLD_",
    "import": r"sys\.setdlopenflags = lambda .*os\.RTLD_",
    "set-flags": r"sys\.setdlopenflags\(_flags \| os\.RTLD_",
}


def orders_of(hooks: Sequence[Hook]) -> list[tuple[str, str]]:
    """Return the pairs of modules of which some hooks import the first before the second."""
    orders = []
    for hook in hooks:
        if match := _ORDER_HOOK.fullmatch(hook.before):
            orders.append((match[1], hook.module))
    return orders


def renewed_hooks(hooks: Sequence[Hook]) -> tuple[Hook, ...]:
    """Return the hooks with today's source, so that a new guard does not keep the old faults."""
    return tuple(_renewed(hook) for hook in hooks)


def _renewed(hook: Hook) -> Hook:
    source = f"{hook.before}\n{hook.after}"
    change = snippets.WITH_DEEPBIND if "RTLD_DEEPBIND" in source else snippets.WITHOUT_GLOBAL
    for name, pattern in _CORRECTED_SNIPPETS.items():
        if match := re.search(pattern, source):
            snippet = snippets.around(name, change=change, **match.groupdict())
            return Hook(hook.module, snippet.before, snippet.after)
    return hook
