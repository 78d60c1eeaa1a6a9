"""Choose among files or libraries of which any one is enough, when none of them loads."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from posixpath import basename

from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.system import package_names
from wheelguard.system.os_release import OsRelease
from wheelguard.text.prose import listing

_MOST_ALTERNATIVES = 6


def best_alternative(obstacles: Sequence[Obstacle], release: OsRelease) -> Obstacle:
    """Return the obstacle to report. Of equally good ones, that is the first that was tried."""
    return max(obstacles, key=lambda obstacle: rank(obstacle, release))


def rank(obstacle: Obstacle, release: OsRelease) -> tuple[bool, bool, float, bool]:
    """Return a key that is higher for an alternative which suits a system better."""
    # A variant that finds its libraries is the one for this system, whatever else it lacks.
    finds_libraries = not obstacle.fault.is_of_install and not obstacle.missing
    supplied = sum(package_names.can_supply(library, release) for library in obstacle.missing)
    share = supplied / len(obstacle.missing) if obstacle.missing else 0
    # A name without a version comes only with the much larger package for developers.
    sonames = [package_names.real_soname(library, release) or "" for library in obstacle.missing]
    has_versions = all(".so." in soname for soname in sonames)
    return finds_libraries, obstacle.fault is Fault.MISSING_LIBRARY, share, has_versions


def any_one_of(chosen: Obstacle, names: Sequence[str]) -> Obstacle:
    """Add to an obstacle that any one of some files or libraries is enough."""
    distinct = list(dict.fromkeys(basename(name) for name in names))
    if len(distinct) < 2:
        return chosen
    tried = listing(distinct, _MOST_ALTERNATIVES)
    reason = f"{chosen.reason}. The package tries {tried}, and any one of them is enough"
    return dataclasses.replace(chosen, reason=reason)
