"""Find what came, went or changed in each distribution since a baseline."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wheelguard.environment.releases import Releases, changed_names
from wheelguard.model import Change, ChangeKind, Distribution, Library, Report
from wheelguard.reporting import wheel_labels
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
    earlier = _with_current_names(candidates[0], dist)
    return [*_changed_contents(earlier, dist), *_changed_sizes(earlier, dist)]


def _with_current_names(earlier: Distribution, dist: Distribution) -> Distribution:
    """Rename the libraries that were named after their files, and have a signature by now."""
    # Imported here because a cached scan does not need the inventory.
    from wheelguard.inventory.signature import signature_for_file, stem

    current_names = {library.name for library in dist.libraries}

    def renamed(library: Library) -> Library:
        is_named_after_file = library.linkage == "vendored" and library.name == stem(library.file)
        if not is_named_after_file or library.name in current_names:
            return library
        signature = signature_for_file(library.file)
        if signature is None:
            return library
        return dataclasses.replace(library, name=signature.name)

    libraries = tuple(renamed(library) for library in earlier.libraries)
    return dataclasses.replace(earlier, libraries=libraries)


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
    # Imported here because a cached scan does not need the inventory.
    from wheelguard.inventory.signature import stem, unhashed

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
    # The same source gives files of different sizes on different machines.
    if wheel_labels.machines(earlier) != wheel_labels.machines(dist):
        return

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
