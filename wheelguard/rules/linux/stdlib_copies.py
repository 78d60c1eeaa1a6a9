"""Find the modules of the standard library that run on a wheel's copy of a system library.

That can pass every probe and still do harm: on a wheel's OpenSSL, ``ssl`` trusts no certificate.
"""

from __future__ import annotations

from pathlib import PurePath

from wheelguard.execution.records import ProcessRecord


def describe_moved_module(
    before: ProcessRecord, after: ProcessRecord, *, is_strict: bool = False
) -> str:
    """Return a sentence on the module that a fix puts on a wheel's copy, or "" if there is none.

    A module that was never loaded without the fix counts only if ``is_strict``.
    """
    used_before = _wheel_files_by_module(before)
    for module, files in _wheel_files_by_module(after).items():
        if module not in used_before and not is_strict:
            continue
        for owner, file in files.items():
            if owner not in used_before.get(module, {}):
                return f"the standard library's {module} then runs on {owner}'s {file}"
    return ""


def _wheel_files_by_module(record: ProcessRecord) -> dict[str, dict[str, str]]:
    """Return the wheels' files that each module of the standard library uses, by their owners."""
    if not record.bindings or not record.search:
        return {}
    site = record.search.catalog.site
    by_module = {}
    for user, providers in record.bindings.bound.items():
        path = PurePath(user)
        if path.parent.name != "lib-dynload":
            continue
        files = {}
        for provider in providers:
            owner = site.owner(provider)
            if owner is not None:
                files[owner.name] = PurePath(provider).name
        module = path.name.partition(".")[0]
        by_module[module] = files
    return by_module
