"""Compare the locks of uv or Poetry with each other, and with what was verified."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelguard.commands.fix.project.change import Change
from wheelguard.environment import wheels
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.pyproject import reading
from wheelguard.text import toml
from wheelguard.text.prose import listing


@dataclass(frozen=True, order=True)
class LockEntry:
    """One release in a lock, for any machine."""

    version: str
    #: The address of its index, or "" for Poetry's default. None if it comes from no index.
    index: str | None
    #: Its file, URL or commit, if it comes from no index.
    location: str = ""

    def describe(self) -> str:
        """Give the version, and the file where that is a wheel of the project's."""
        is_local_wheel = self.location.endswith(".whl") and "://" not in self.location
        return f"{self.version} from {self.location}" if is_local_wheel else self.version


#: The entries of each package. The project's own source trees are left out.
LockEntries = Mapping[str, Sequence[LockEntry]]


def read_entries(file: Path) -> LockEntries:
    """Read a ``uv.lock`` or a ``poetry.lock``. A file that does not exist has no entries."""
    entries: dict[str, list[LockEntry]] = {}
    if not file.exists():
        return entries
    with reading(file):
        for package in toml.load(file).get("package", []):
            source = package.get("source", {})
            kind = source.get("type")
            if kind == "directory" or source.keys() & {"editable", "virtual", "directory"}:
                continue
            if "registry" in source or kind == "legacy" or not source:
                entry = LockEntry(package["version"], source.get("registry", source.get("url", "")))
            else:
                location = source.get("path") or source.get("git") or source["url"]
                commit = source.get("resolved_reference", "")
                entry = LockEntry(package["version"], None, location + commit)
            entries.setdefault(canonicalize_name(package["name"]), []).append(entry)
    return entries


def describe_changes(old: LockEntries, new: LockEntries) -> list[str]:
    """Return a line for each package whose releases differ."""
    lines = []
    for name in sorted({*old, *new}):
        before = ", ".join(dict.fromkeys(entry.describe() for entry in old.get(name, ())))
        after = ", ".join(dict.fromkeys(entry.describe() for entry in new.get(name, ())))
        if not before:
            lines.append(f"{name} {after} (added)")
        elif not after:
            lines.append(f"{name} {before} (removed)")
        elif before != after:
            lines.append(f"{name} {before} -> {after}")
    return lines


def moved_indexes(old: LockEntries, new: LockEntries) -> dict[str, str]:
    """Return the old index of each package that now comes from another one."""
    moved = {}
    for name, entries in new.items():
        before = [entry.index for entry in old.get(name, ()) if entry.index is not None]
        after = {entry.index for entry in entries if entry.index is not None}
        if before and not after.issubset(before):
            moved[name] = before[0]
    return moved


def confirm(
    file: Path,
    old: LockEntries,
    change: Change,
    *,
    here: Mapping[str, str],
    verified: Mapping[str, str],
) -> None:
    """Raise unless a new lock has a change, and has no other change that was not verified.

    ``here`` are the releases that the lock gives to the checked Python.
    """
    new = read_entries(file)
    if moved := moved_indexes(old, new):
        raise WheelguardError(
            f"the new {file} would take {listing(sorted(moved))} from another index. "
            "Check the index settings of your shell and of your user."
        )

    problems = []
    for name, version in change.pins.items():
        locked = [here[name]] if name in here else [entry.version for entry in new.get(name, ())]
        if not any(is_same_version(version, other) for other in locked):
            problems.append(f"lack {name} {version}")
    changed = set(change.pins)
    for path in change.wheels:
        name = wheels.parse_wheel_path(path).name
        changed.add(name)
        locations = [os.path.realpath(file.parent / entry.location) for entry in new.get(name, ())]
        if os.path.realpath(path) not in locations:
            problems.append(f"lack {path.name}")

    for name, entries in new.items():
        for entry in entries:
            if name in changed or entry in old.get(name, ()):
                continue
            is_here = here.get(name) == entry.version
            if name in verified and is_same_version(verified[name], entry.version):
                continue
            # What only other machines or groups get cannot be verified here, so it may be added.
            if name in old or (is_here and (old or name in verified)):
                problems.append(f"have {name} {entry.version}, which was not verified")
    if problems:
        raise WheelguardError(f"the new {file} would {listing(problems)}.")


def is_same_version(one: str, other: str) -> bool:
    """Compare two versions, which may be spelled in different ways."""
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return one == other
