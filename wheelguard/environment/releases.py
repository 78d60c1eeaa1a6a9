"""Compare the releases that two environments or lock files have."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

#: The version of each distribution. None where only a build would tell it.
Releases = Mapping[str, str | None]


def changed_names(old: Releases, new: Releases) -> list[str]:
    """List the distributions that only one side has, or that are known to have another version."""
    names = set(old.keys() ^ new.keys())
    for name in old.keys() & new.keys():
        before, after = old[name], new[name]
        if before and after and (_parsed(before) or before) != (_parsed(after) or after):
            names.add(name)
    return sorted(names)


def describe_move(before: str | None, after: str | None) -> str:
    """Say what has happened to a distribution, as it fits after its name."""
    if before is None:
        return f"was added ({after})"
    if after is None:
        return f"was removed ({before})"
    old, new = _parsed(before), _parsed(after)
    if old is None or new is None:
        return f"changed from {before} to {after}"
    return f"was {'upgraded' if new > old else 'downgraded'} from {before} to {after}"


def _parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
