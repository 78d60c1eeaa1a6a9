"""The releases in which two environments differ, and which mixtures of them are allowed.

A mixture is given by the names whose change it has. Every other name is as it was before.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.actions.earlier_releases import HoldBack, RestoreDependencies
from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.releases import changed_names, describe_move
from wheelguard.errors import WheelguardError
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.install.projects.markers import applies, extras_in

Names = frozenset[str]


class ChangedReleases:
    """The distributions that were added, removed, upgraded or downgraded."""

    def __init__(
        self, old: Mapping[str, Dist], new: Mapping[str, Dist], interpreter: Interpreter
    ) -> None:
        self.old = old
        self.new = new
        self.names = frozenset(changed_names(_versions(old), _versions(new)))
        #: For each name, the changes that must be made with its own.
        self._needs: dict[str, set[str]] = {name: set() for name in self.names}
        #: For each name, the changes that must be taken back with its own.
        self._needed_by: dict[str, set[str]] = {name: set() for name in self.names}

        for name in self.names & new.keys():
            for other in self._unmet(new[name], new, old, interpreter):
                self._tie(name, needs=other)
        for name in self.names & old.keys():
            for other in self._unmet(old[name], old, new, interpreter):
                self._tie(other, needs=name)

    def made_with(self, names: Iterable[str]) -> Names:
        """Return some changes, with all that the declared requirements then demand."""
        return _reachable(names, self._needs)

    def undone_with(self, names: Iterable[str]) -> Names:
        """Return some changes, with all that cannot stay when those are taken back."""
        return _reachable(names, self._needed_by)

    def describe(self, name: str) -> str:
        """Return words such as ``h5py was upgraded from 3.10.0 to 3.11.0``."""
        before = self.old[name].version if name in self.old else None
        after = self.new[name].version if name in self.new else None
        return f"{name} {describe_move(before, after)}"

    def old_releases(self) -> dict[str, Dist]:
        """Return the earlier releases of the changed names, by their exact requirements."""
        return {self._pin(name): self.old[name] for name in self.names & self.old.keys()}

    def undoing(self, names: Names) -> InstallWheels:
        """Return the experiment that takes some changes back in the new environment."""
        return InstallWheels(self._pins(names), removed=tuple(sorted(names - self.old.keys())))

    def fix_that_undoes(self, names: Names, order: tuple[str, ...]) -> HoldBack:
        """Return the fix that takes some changes back, and keeps all others."""
        experiment = self.undoing(names)
        # An installer adds or removes a package by itself only if a pinned release asks for that.
        lacking = [name for name in names - self.new.keys() if not self._needs[name] & names]
        unwanted = [name for name in experiment.removed if not self._needed_by[name] & names]
        if not lacking and not unwanted:
            return HoldBack(experiment.wheels, dropped=experiment.removed, order=order)
        return RestoreDependencies(
            experiment.wheels,
            dropped=experiment.removed,
            lacking=self._pins(frozenset(lacking)),
            unwanted=tuple(unwanted),
            order=order,
        )

    def _pins(self, names: Names) -> tuple[str, ...]:
        return tuple(self._pin(name) for name in sorted(names & self.old.keys()))

    def _pin(self, name: str) -> str:
        return f"{name}=={self.old[name].version}"

    def _tie(self, name: str, *, needs: str) -> None:
        self._needs[name].add(needs)
        self._needed_by[needs].add(name)

    def _unmet(
        self,
        dist: Dist,
        own_side: Mapping[str, Dist],
        other_side: Mapping[str, Dist],
        interpreter: Interpreter,
    ) -> Iterator[str]:
        """Yield the changed names whose release on the other side a distribution cannot use."""
        for requirement in _requirements_in_force(dist, own_side, interpreter):
            name = canonicalize_name(requirement.name)
            if name in self.names and name != dist.name and not _is_met(requirement, other_side):
                yield name


def _versions(side: Mapping[str, Dist]) -> dict[str, str]:
    return {name: dist.version for name, dist in side.items()}


def _requirements_in_force(
    dist: Dist, side: Mapping[str, Dist], interpreter: Interpreter
) -> list[Requirement]:
    """List the requirements that a distribution has and that its own environment meets.

    An environment does not say which extras were asked for. An extra counts if all of it is there.
    """
    declared = list(_parsed(dist.requirements))
    extras: set[str] = set()
    for requirement in declared:
        extras |= extras_in(str(requirement.marker or ""))

    always = [requirement for requirement in declared if _applies(requirement, interpreter, ())]
    # A requirement that is not met was overridden by the project, and so ties nothing together.
    in_force = [requirement for requirement in always if _is_met(requirement, side)]
    for extra in extras:
        of_extra = []
        for requirement in declared:
            if requirement not in always and _applies(requirement, interpreter, [extra]):
                of_extra.append(requirement)
        if all(_is_met(requirement, side) for requirement in of_extra):
            in_force += of_extra
    return in_force


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except ValueError:
            continue  # an installer has accepted the wheel without understanding this line


def _applies(requirement: Requirement, interpreter: Interpreter, extras: Sequence[str]) -> bool:
    try:
        return applies(str(requirement.marker or ""), interpreter, extras)
    except WheelguardError:
        return False


def _is_met(requirement: Requirement, side: Mapping[str, Dist]) -> bool:
    dist = side.get(canonicalize_name(requirement.name))
    try:
        return dist is not None and requirement.specifier.contains(dist.version, prereleases=True)
    except ValueError:
        return False  # the version is not valid


def _reachable(names: Iterable[str], edges: Mapping[str, set[str]]) -> Names:
    found = set(names)
    pending = list(found)
    while pending:
        further = edges[pending.pop()] - found
        found |= further
        pending += further
    return frozenset(found)
