"""Find the modules of the standard library that run on a wheel's copy of a system library.

That can pass every probe and still do harm: on a wheel's OpenSSL, ``ssl`` trusts no certificate.
"""

from __future__ import annotations

from pathlib import PurePath

from wheelguard.execution.records import ProcessRecord


def on_wheel_copies(record: ProcessRecord) -> dict[str, dict[str, str]]:
    """For each loaded module of the standard library, give the wheels' files that it uses."""
    found: dict[str, dict[str, str]] = {}
    if record.bindings and record.search:
        site = record.search.catalog.site
        for user, providers in record.bindings.bound.items():
            if (path := PurePath(user)).parent.name == "lib-dynload":
                owners = ((site.owner(each), PurePath(each).name) for each in providers)
                found[path.name.partition(".")[0]] = {o.name: file for o, file in owners if o}
    return found


def moved_by_fix(before: ProcessRecord, after: ProcessRecord, *, is_strict: bool = False) -> str:
    """Say which module a fix puts on a wheel's copy. Empty if there is none.

    A module that was never loaded without the fix counts only if ``is_strict``.
    """
    old = on_wheel_copies(before)
    for module, files in on_wheel_copies(after).items():
        for owner, file in files.items():
            if owner not in old.get(module, ()) and (is_strict or module in old):
                return f"the standard library's {module} then runs on {owner}'s {file}"
    return ""
