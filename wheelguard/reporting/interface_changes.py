"""Find the names that a wheel has begun to export, and the newer runtimes that it needs."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from wheelguard.model import Change, Distribution
from wheelguard.text.prose import counted

#: The library that defines the symbol versions with each prefix.
_RUNTIMES = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}


def newer_runtimes(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    """Yield the symbol versions that have risen. A wholly new need is a change of another kind."""
    for prefix, runtime in _RUNTIMES.items():
        before = (earlier.symbol_versions or {}).get(prefix)
        after = (dist.symbol_versions or {}).get(prefix)
        if before and after and Version(after) > Version(before):
            yield Change(
                dist.name,
                "symbol-version",
                runtime,
                before=f"{prefix}_{before}",
                after=f"{prefix}_{after}",
            )


def new_exports(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    """Yield a change for each file that exports names which the earlier wheel did not export."""
    if earlier.exports is None or dist.exports is None:
        return
    old_files = {file.name: file for file in earlier.exports}
    old_names: set[str] = set()
    for file in earlier.exports:
        old_names.update(file.names)
    # That a library is new is a change already, and says more than a list of all its names.
    new_libraries = {copy.name for copy in dist.bundled} - {copy.name for copy in earlier.bundled}

    for file in dist.exports:
        old = old_files.get(file.name)
        if old is None and file.name in new_libraries:
            continue
        if file.names and (old is None or old.names):
            added = tuple(name for name in file.names if name not in old_names)
            if added:
                after = counted(len(added), "new name")
                yield Change(dist.name, "exports", file.name, None, after, symbols=added)
            continue
        # One of the reports has only the number of the names.
        old_count = old.count if old else 0
        if file.count > old_count:
            before = counted(old_count, "name")
            yield Change(dist.name, "exports", file.name, before, counted(file.count, "name"))
