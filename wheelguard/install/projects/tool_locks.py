"""Read ``poetry.lock`` and ``pdm.lock``, and list the releases that their tools would install."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects import poetry_syntax
from wheelguard.install.projects.declared import Declared, Listing
from wheelguard.install.projects.markers import Parts, applies, normalized
from wheelguard.text import toml

_POETRY_SOURCES = {"git": "git", "directory": "path", "file": "path", "url": "url"}


@dataclass(frozen=True, eq=False)
class _Locked:
    """One package of a lock file."""

    name: str
    version: str
    python: str
    #: For each group that it is in, the marker under which it is installed. Old formats have none.
    groups: dict[str, str]
    requires: list[str]
    #: The extras that its requirements are for. PDM has a separate entry for those.
    extras: frozenset[str]
    hashes: list[str]
    url: str | None
    index: dict[str, str] | None = None


def from_poetry(file: Path, parts: Parts, interpreter: Interpreter) -> Listing:
    """List what ``poetry install`` takes: the main group, and each group that is not optional."""
    data, declared = _load(file), Declared.beside(file)
    packages = [_poetry_package(each, data, file.absolute().parent) for each in data["package"]]
    groups = {name for each in packages for name in each.groups}
    groups |= declared.groups if declared else set()
    parts.require_known(file, data.get("extras", {}), groups)
    chosen = {"main", *groups - (declared.optional_groups if declared else set()), *parts.groups}
    return _listing(_chosen(packages, declared, parts.extras, normalized(chosen), interpreter))


def from_pdm(file: Path, parts: Parts, interpreter: Interpreter) -> Listing:
    """List what ``pdm install`` takes: the default group, and the groups for development."""
    data, declared = _load(file), Declared.beside(file)
    packages = [_pdm_package(each, declared, file.absolute().parent) for each in data["package"]]
    own = declared.groups if declared else set()
    # PDM calls an extra a group too.
    locked = normalized(
        data["metadata"].get("groups") or (declared and own | declared.extras) or ()
    )
    parts.require_known(file, locked, locked)
    chosen = normalized(["default", *own & locked, *parts.groups, *parts.extras])
    extras = sorted(chosen & declared.extras) if declared else []
    listing = _listing(_chosen(packages, declared, extras, chosen, interpreter))
    listing.lines += declared.index_options() if declared else []
    return listing


def requires_python(file: Path) -> str:
    """Return the versions of Python that a lock file of any kind is for."""
    data = toml.load(file)
    about = data.get("metadata", {})
    targets = (each["requires_python"] for each in about.get("targets", ()))
    return str(data.get("requires-python") or about.get("python-versions") or "||".join(targets))


def _load(file: Path) -> dict[str, Any]:
    data = toml.load(file)
    if "metadata" not in data:
        raise WheelguardError(f"{file} is not a whole lock file: it has no [metadata] table")
    return {"package": [], **data}


def _poetry_package(entry: dict[str, Any], data: dict[str, Any], home: Path) -> _Locked:
    name, source, markers = entry["name"], entry.get("source", {}), entry.get("markers", "")
    files = entry.get("files") or data["metadata"].get("files", {}).get(name, [])
    place = {_POETRY_SOURCES.get(source.get("type"), "index"): source.get("url")}
    place.update(rev=source.get("resolved_reference"), subdirectory=source.get("subdirectory"))
    is_on_index = source.get("type") == "legacy"
    return _Locked(
        canonicalize_name(name),
        entry["version"],
        entry.get("python-versions", "*"),
        {
            canonicalize_name(each): markers.get(each, "") if isinstance(markers, dict) else markers
            for each in entry.get("groups", ())
        },
        [
            poetry_syntax.requirement(other, table, home)
            for other, table in poetry_syntax.dependencies(entry.get("dependencies", {}))
        ],
        frozenset(),
        [each["hash"] for each in files],
        poetry_syntax.location(place, home),
        {"name": source["reference"], "url": source["url"]} if is_on_index else None,
    )


def _pdm_package(entry: dict[str, Any], declared: Declared | None, home: Path) -> _Locked:
    expand = declared.expand if declared else str
    url = poetry_syntax.location(entry, home)
    return _Locked(
        canonicalize_name(entry["name"]),
        entry.get("version", "0"),
        entry.get("requires_python", "*"),
        dict.fromkeys(normalized(entry.get("groups", ())), entry.get("marker", "")),
        [expand(each) for each in entry.get("dependencies", ()) if not each.startswith("-e ")],
        frozenset(normalized(entry.get("extras", ()))),
        [each["hash"] for each in entry.get("files", ())],
        url and expand(url),
    )


def _chosen(
    packages: Sequence[_Locked],
    declared: Declared | None,
    extras: Sequence[str],
    groups: Collection[str],
    interpreter: Interpreter,
) -> Iterable[_Locked]:
    if all(each.groups for each in packages):
        return (
            each
            for each in packages
            for name, marker in each.groups.items()
            if name in groups and applies(marker, interpreter, extras)
        )
    if declared:
        own = tuple(name for name in declared.groups if name in groups)
        roots = declared.listing(Parts(tuple(extras), own)).lines
    else:
        needed = normalized(Requirement(line).name for each in packages for line in each.requires)
        roots = [each.name for each in packages if each.name not in needed]
    return _reached(packages, [line for line in roots if not line.startswith("-")], interpreter)


def _reached(
    packages: Sequence[_Locked], roots: list[str], interpreter: Interpreter
) -> Iterator[_Locked]:
    """Follow the dependencies. Older formats do not say where each package applies."""
    usable = [each for each in packages if poetry_syntax.allows(each.python, interpreter.version)]
    pending = [(line, frozenset[str]()) for line in roots]
    seen: set[tuple[_Locked, frozenset[str]]] = set()
    for line, extras in pending:
        wanted = Requirement(line)
        if not applies(str(wanted.marker or ""), interpreter, extras):
            continue
        own = frozenset(normalized(wanted.extras))
        named = [p for p in usable if p.name == canonicalize_name(wanted.name) and p.extras <= own]
        fitting = [p for p in named if wanted.specifier.contains(p.version, prereleases=True)]
        for each in fitting or named:
            if (each, own) not in seen:
                seen.add((each, own))
                pending += ((line, own) for line in each.requires)
                yield each


def _listing(packages: Iterable[_Locked]) -> Listing:
    """Pin each package once. Of two releases that both apply, the newer is taken."""
    listing = Listing()
    by_name = {each.name: each for each in sorted(packages, key=lambda p: Version(p.version))}
    for name, each in sorted(by_name.items()):
        pin = f"{name} @ {each.url}" if each.url else f"{name}=={each.version}"
        hashes = [] if each.url else [f"--hash={digest}" for digest in each.hashes]
        listing.lines.append(" ".join([pin, *hashes]))
        listing.indexes.update({pin: each.index} if each.index else {})
    return listing
