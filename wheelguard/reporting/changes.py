"""Find what came, went or changed in each distribution since a baseline."""

from __future__ import annotations

import dataclasses
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from wheelguard.model import Change, ChangeKind, Distribution, Library, Report
from wheelguard.reporting import wheel_labels
from wheelguard.text.prose import file_size

#: Every rebuild changes a size a little. A change counts from this share, or from so many bytes.
_LEAST_SHARE, _LEAST_BYTES = 0.05, 500_000
_UNKNOWN = "version unknown"

_Facts = dict[tuple[ChangeKind, str], str]


def changes(baseline: Report, report: Report) -> list[Change]:
    """List the changes in the distributions that both have. A new hash in a name is none."""
    compared: dict[str, list[Distribution]] = defaultdict(list)
    found: dict[Change, list[Distribution]] = defaultdict(list)
    for dist in report.distributions:
        compared[dist.name].append(dist)
        if (earlier := counterparts(baseline, dist)) and _share_a_system(earlier[0], dist):
            old = _with_current_names(earlier[0], dist)
            for change in (*_changed_facts(old, dist), *_changed_sizes(old, dist)):
                found[change].append(dist)
    return [
        dataclasses.replace(change, platforms=wheel_labels.labels(dists, every))
        if len(dists) < len(every := compared[change.distribution])
        else change
        for change, dists in found.items()
    ]


def counterparts(baseline: Report, dist: Distribution) -> list[Distribution]:
    """Return the baseline's wheels of a distribution that are most like one wheel."""
    earlier = [each for each in baseline.distributions if each.name == dist.name]
    best = max((_likeness(each, dist) for each in earlier), default=())
    return [each for each in earlier if _likeness(each, dist) == best]


def _with_current_names(earlier: Distribution, dist: Distribution) -> Distribution:
    """Rename the libraries that went by their files' names, and have gained a signature since."""
    from wheelguard.inventory.signature import for_file, stem  # a cached scan needs no inventory

    current = {each.name for each in dist.libraries}

    def renamed(library: Library) -> Library:
        went_by_file = library.linkage == "vendored" and library.name == stem(library.file)
        if went_by_file and library.name not in current and (known := for_file(library.file)):
            return dataclasses.replace(library, name=known.name)
        return library

    return dataclasses.replace(earlier, libraries=tuple(map(renamed, earlier.libraries)))


def _share_a_system(one: Distribution, other: Distribution) -> bool:
    ours, theirs = wheel_labels.systems(one), wheel_labels.systems(other)
    return bool(ours & theirs) or not (ours and theirs)


def _likeness(one: Distribution, other: Distribution) -> tuple[bool, ...]:
    """Compare two wheels' systems, machines, C libraries, platform tags and Pythons."""
    ours, theirs = wheel_labels.platform_tags(one), wheel_labels.platform_tags(other)
    return (
        _share_a_system(one, other),
        wheel_labels.machines(one) == wheel_labels.machines(other),
        any("musl" in tag for tag in ours) == any("musl" in tag for tag in theirs),
        not set(ours).isdisjoint(theirs),
        wheel_labels.python(one) == wheel_labels.python(other),
    )


def _changed_facts(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    old, new = _facts(earlier), _facts(dist)
    for key in sorted(old.keys() | new.keys()):
        (kind, name), before, after = key, old.get(key), new.get(key)
        if before == after or (kind == "capability" and "present" not in (before, after)):
            continue
        if earlier.platform is None and _is_better_reading(key, before, new):
            continue
        yield Change(dist.name, kind, name, before, after)


def _is_better_reading(key: tuple[ChangeKind, str], before: str | None, new: _Facts) -> bool:
    """Tell whether an older report differs only because it has no crates, and fewer versions."""
    if ("crate", key[1]) in new:
        return True
    forms = (set(re.findall(r"\(.*?\)", text or "")) for text in (before, new.get(key)))
    versions = set(re.findall(r"(?:^|\), )(.*?) \(", before or "")) - {_UNKNOWN}
    are_kept = all(f"{version} (" in new.get(key, "") for version in versions)
    return _UNKNOWN in (before or "") and are_kept and operator.eq(*forms)


def _changed_sizes(earlier: Distribution, dist: Distribution) -> Iterator[Change]:
    if wheel_labels.machines(earlier) != wheel_labels.machines(dist):
        return
    old, new = _sizes(earlier), _sizes(dist)
    for name in sorted(old.keys() & new.keys()):
        before, after = file_size(old[name]), file_size(new[name])
        least = min(old[name] * _LEAST_SHARE, _LEAST_BYTES)
        if before != after and abs(new[name] - old[name]) >= least:
            yield Change(dist.name, "size", name, before, after)


def _sizes(dist: Distribution) -> Counter[str]:
    """Add up the vendored files of each library."""
    sizes: Counter[str] = Counter()
    for library in dist.libraries:
        if library.size:
            sizes[library.name] += library.size
    return sizes


def _facts(dist: Distribution) -> _Facts:
    from wheelguard.inventory.signature import stem, unhashed  # a cached scan needs no inventory

    facts: dict[tuple[ChangeKind, str], set[str]] = defaultdict(set)
    for library in dist.libraries:
        if library.is_crate:
            facts["crate", library.name].add(library.version or _UNKNOWN)
        elif library.linkage != "system":
            form = library.linkage + ("" if library.exported else ", hidden")
            facts["library", library.name].add(f"{library.version or _UNKNOWN} ({form})")
    for name, presence in dist.capabilities.items():
        if presence != "absent":
            facts["capability", name].add(presence)
    for soname in dist.needs:
        facts["system-library", stem(soname)].add(unhashed(soname))
    return {key: ", ".join(sorted(values)) for key, values in facts.items()}
