"""Find what came, went or changed in each distribution since a baseline."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wheelguard.environment.releases import Releases, changed_names
from wheelguard.inventory.signature import (
    is_grafted,
    plain_name,
    signature_for_file,
    stem,
    unhashed,
    version_in_name,
)
from wheelguard.model import Change, ChangeKind, Distribution, Library, Report
from wheelguard.reporting import wheel_labels
from wheelguard.reporting.interface_changes import new_exports, newer_runtimes
from wheelguard.text.prose import file_size

#: Every rebuild changes a size a little. A change counts from this share, or from so many bytes.
_LEAST_SHARE = 0.05
_LEAST_BYTES = 500_000
_UNKNOWN_VERSION = "version unknown"


class _Likeness(NamedTuple):
    """What two wheels have in common. In a comparison, an earlier field counts more."""

    system: bool
    machine: bool
    c_library: bool
    platform_tag: bool
    python: bool


def changes(baseline: Report, report: Report) -> list[Change]:
    """List the changes in the distributions that both reports have.

    A new hash in the name of a vendored file is no change.
    """
    wheels_by_name: dict[str, list[Distribution]] = defaultdict(list)
    wheels_by_change: dict[Change, list[Distribution]] = defaultdict(list)
    for dist in report.distributions:
        wheels_by_name[dist.name].append(dist)
        for change in _changes_in_wheel(baseline, dist):
            wheels_by_change[change].append(dist)

    found = []
    for change, changed_wheels in wheels_by_change.items():
        all_wheels = wheels_by_name[change.distribution]
        if len(changed_wheels) < len(all_wheels):
            platforms = wheel_labels.labels(changed_wheels, all_wheels)
            found.append(dataclasses.replace(change, platforms=platforms))
        else:
            found.append(change)
    return found


def release_changes(old: Releases, new: Releases) -> list[Change]:
    """List the distributions that were added, removed, upgraded or downgraded."""
    found = []
    for name in changed_names(old, new):
        before = (old[name] or _UNKNOWN_VERSION) if name in old else None
        after = (new[name] or _UNKNOWN_VERSION) if name in new else None
        found.append(Change(name, "release", name, before=before, after=after))
    return found


def counterparts(baseline: Report, dist: Distribution) -> list[Distribution]:
    """Return the baseline's wheels of a distribution that are most like the given wheel."""
    candidates = [earlier for earlier in baseline.distributions if earlier.name == dist.name]
    if not candidates:
        return []
    best = max(_likeness(earlier, dist) for earlier in candidates)
    return [earlier for earlier in candidates if _likeness(earlier, dist) == best]


def _likeness(first: Distribution, second: Distribution) -> _Likeness:
    first_tags = set(wheel_labels.platform_tags(first))
    second_tags = set(wheel_labels.platform_tags(second))
    return _Likeness(
        system=_share_a_system(first, second),
        machine=wheel_labels.machines(first) == wheel_labels.machines(second),
        c_library=_is_for_musl(first_tags) == _is_for_musl(second_tags),
        platform_tag=not first_tags.isdisjoint(second_tags),
        python=wheel_labels.python_tag(first) == wheel_labels.python_tag(second),
    )


def _is_for_musl(platform_tags: set[str]) -> bool:
    return any("musl" in tag for tag in platform_tags)


def _share_a_system(first: Distribution, second: Distribution) -> bool:
    first_systems = wheel_labels.systems(first)
    second_systems = wheel_labels.systems(second)
    # A wheel with the tag "any" names no system, and installs on all of them.
    if not first_systems or not second_systems:
        return True
    return not first_systems.isdisjoint(second_systems)


def _changes_in_wheel(baseline: Report, dist: Distribution) -> list[Change]:
    candidates = counterparts(baseline, dist)
    if not candidates or not _share_a_system(candidates[0], dist):
        return []
    earlier = _as_seen_today(candidates[0], dist)
    found = list(_changed_contents(earlier, dist))
    described = {change.name for change in found if change.kind == "library"}
    # Builds for different machines differ in these ways, even if their source is the same.
    if wheel_labels.machines(earlier) == wheel_labels.machines(dist):
        found += _changed_files(earlier, dist, described)
        found += _changed_sizes(earlier, dist)
        found += newer_runtimes(earlier, dist)
        found += new_exports(earlier, dist)
    return found


def _as_seen_today(earlier: Distribution, dist: Distribution) -> Distribution:
    """Remove the differences that come from wheelguard or its signatures, and not from a wheel."""
    libraries = [_with_current_name(library, dist) for library in earlier.libraries]
    if earlier.symbol_versions is None:
        # Release 0.1.0 left out many libraries that no repair tool had copied into the wheel.
        listed = {library.name for library in libraries}
        for library in dist.libraries:
            if library.is_unknown and library.name not in listed and not is_grafted(library.file):
                libraries.append(library)
    return dataclasses.replace(earlier, libraries=tuple(libraries))


def _with_current_name(library: Library, dist: Distribution) -> Library:
    """Give a library that was named after its file the name and version that it would get now."""
    if library.linkage != "vendored" or library.name != stem(library.file):
        return library
    vendored = [copy for copy in dist.libraries if copy.linkage == "vendored"]
    for copy in vendored:
        if copy.file != library.file:
            continue
        has_gained_signature = copy.name != library.name or (
            library.is_unknown and not copy.is_unknown
        )
        if has_gained_signature and copy.size == library.size:
            return copy
        # Release 0.1.0 took no version from a name, and recorded no soname.
        if copy.is_version_from_name and not library.is_unknown and not library.version:
            return dataclasses.replace(library, version=copy.version)

    signature = signature_for_file(library.file)
    if signature is None:
        return dataclasses.replace(
            library, version=library.version or version_in_name(library.file)
        )
    if any(copy.name == library.name and copy.is_unknown for copy in vendored):
        return library  # the file only has the name of a known library
    # The number in a name does not compare with the release that a signature reads.
    version = None if library.is_version_from_name else library.version
    return dataclasses.replace(library, name=signature.name, version=version)


def _changed_files(
    earlier: Distribution, dist: Distribution, described: set[str]
) -> Iterator[Change]:
    """Yield the files of a library that came, went or got another name.

    ``described`` are the libraries whose new version is listed, and explains the new names.
    """
    old_files = _file_names(earlier)
    new_files = _file_names(dist)
    for name in sorted(old_files.keys() & new_files.keys()):
        gone = old_files[name] - new_files[name]
        added = new_files[name] - old_files[name]
        if name in described:
            renamed = {stem(file) for file in gone} & {stem(file) for file in added}
            gone = {file for file in gone if stem(file) not in renamed}
            added = {file for file in added if stem(file) not in renamed}
        if gone or added:
            before = ", ".join(sorted(gone)) or None
            after = ", ".join(sorted(added)) or None
            yield Change(dist.name, "file", name, before=before, after=after)


def _file_names(dist: Distribution) -> dict[str, set[str]]:
    names = defaultdict(set)
    for library in dist.libraries:
        if library.linkage == "vendored":
            names[library.name].add(plain_name(library.file))
    return names


def _changed_contents(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    old_contents = _contents(earlier)
    new_contents = _contents(dist)
    for kind, name in sorted(old_contents.keys() | new_contents.keys()):
        before = old_contents.get((kind, name))
        after = new_contents.get((kind, name))
        if before == after:
            continue
        # Between "absent" and "unknown", no capability is known to have come or gone.
        if kind == "capability" and "present" not in (before, after):
            continue
        # Reports with no platform are older than the reading of crates and of many versions.
        if earlier.platform is None:
            if ("crate", name) in new_contents:
                continue
            if kind == "library" and _has_only_gained_versions(name, earlier, dist):
                continue
        yield Change(dist.name, kind, name, before=before, after=after)


def _contents(dist: Distribution) -> dict[tuple[ChangeKind, str], str]:
    """Describe each library, crate, capability and need of a wheel, by its kind and name."""
    descriptions: dict[tuple[ChangeKind, str], set[str]] = defaultdict(set)
    for library in dist.libraries:
        version = library.version or _UNKNOWN_VERSION
        if library.is_crate:
            descriptions["crate", library.name].add(version)
        elif library.linkage != "system":
            descriptions["library", library.name].add(f"{version} ({_linking(library)})")
    for name, presence in dist.capabilities.items():
        if presence != "absent":
            descriptions["capability", name].add(presence)
    for soname in dist.needs:
        descriptions["system-library", stem(soname)].add(unhashed(soname))
    return {key: ", ".join(sorted(texts)) for key, texts in descriptions.items()}


def _linking(library: Library) -> str:
    return library.linkage if library.exported else f"{library.linkage}, hidden"


def _has_only_gained_versions(name: str, earlier: Distribution, dist: Distribution) -> bool:
    """Tell whether a library's copies differ only in versions that were unknown before."""
    old_copies = _copies_named(name, earlier)
    new_copies = _copies_named(name, dist)
    if all(copy.version for copy in old_copies):
        return False

    old_versions = {copy.version for copy in old_copies if copy.version}
    new_versions = {copy.version for copy in new_copies if copy.version}
    if not old_versions <= new_versions:
        return False
    return {_linking(copy) for copy in old_copies} == {_linking(copy) for copy in new_copies}


def _copies_named(name: str, dist: Distribution) -> list[Library]:
    return [library for library in dist.bundled if library.name == name and not library.is_crate]


def _changed_sizes(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    old_sizes = _vendored_sizes(earlier)
    new_sizes = _vendored_sizes(dist)
    for name in sorted(old_sizes.keys() & new_sizes.keys()):
        least_difference = min(old_sizes[name] * _LEAST_SHARE, _LEAST_BYTES)
        if abs(new_sizes[name] - old_sizes[name]) < least_difference:
            continue
        before = file_size(old_sizes[name])
        after = file_size(new_sizes[name])
        if before != after:
            yield Change(dist.name, "size", name, before=before, after=after)


def _vendored_sizes(dist: Distribution) -> Counter[str]:
    """Add up the bytes of each library's vendored files."""
    sizes: Counter[str] = Counter()
    for library in dist.libraries:
        if library.size:
            sizes[library.name] += library.size
    return sizes
