"""Describe a package that does not fit a dependency, and say what to do about it."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.actions.action import FixAction
from wheelguard.actions.builds import InstallMatchingBuild
from wheelguard.actions.packages import PinWithinBound
from wheelguard.environment.distribution import Dist
from wheelguard.rules import fixes
from wheelguard.rules.dependencies.requirements import Requirements, is_variant_build
from wheelguard.rules.hazard import Hazard, Risk, Scope
from wheelguard.text.prose import versioned


@dataclass(frozen=True)
class Misfit:
    """A distribution, and the dependency that it does not fit."""

    dist: Dist
    dependency: Dist
    #: The declared requirement, if that is not met.
    bound: str | None = None
    #: The release of the dependency is not at fault, but the way in which it was built.
    is_of_build: bool = False

    @classmethod
    def of(cls, dist: Dist, dependency: Dist, requirements: Requirements) -> Misfit:
        """Return the misfit of two releases."""
        return cls(dist, dependency, requirements.unmet_bound(dist, dependency))

    @classmethod
    def of_link(
        cls, dist: Dist, dependency: Dist, requirements: Requirements, *, lacks_library: bool
    ) -> Misfit:
        """Return the misfit for a symbol or a library that a dependency lacks."""
        if bound := requirements.unmet_bound(dist, dependency):
            return cls(dist, dependency, bound)
        # The variants of one release, such as those for CPUs and GPUs, differ in whole libraries.
        has_variants = is_variant_build(dist) or is_variant_build(dependency)
        is_exact = requirements.is_exactly_met(dist, dependency)
        return cls(dist, dependency, is_of_build=is_exact or (lacks_library and has_variants))

    @property
    def installed(self) -> str:
        """The name and the version of the dependency."""
        return versioned(self.dependency.name, self.dependency.version)

    def hazard(self, evidence: str, risk: Risk, order: tuple[str, ...] = ()) -> Hazard:
        """Return the hazard. Whatever the evidence is, two distributions have only one finding."""
        own = versioned(self.dist.name, self.dist.version)
        if self.bound:
            summary = f"{own} requires {self.bound}, and does not fit {self.installed}"
            if not evidence:
                summary = f"{own} requires {self.bound}, but gets {self.installed}"
                evidence = (
                    "An installer does not choose these two releases together unless it is told "
                    "to, or installs them one after the other."
                )
        elif self.is_of_build:
            summary = f"{own} was built for another build of {self.installed}"
            evidence += " It is the build that does not fit, so a pin of a release is not enough."
        else:
            summary = f"{own} was made for another release of {self.dependency.name}"
            if self.dependency.version:
                summary += f", not for {self.dependency.version}"
        return Hazard(
            rule="version-mismatch",
            risk=risk,
            summary=summary,
            explanation=evidence,
            distributions=(self.dependency.name, self.dist.name),
            fixes=tuple(self._fixes(order)),
            scope=Scope.PROCESS,
        )

    def _fixes(self, order: tuple[str, ...]) -> list[FixAction]:
        dist = self.dist
        dependency = self.dependency
        if self.bound:
            return [
                PinWithinBound(self.bound, order=order),
                *fixes.pin([dist], f"it accepts {self.installed}"),
            ]
        if self.is_of_build:
            return [InstallMatchingBuild(dist.name, dependency.name, dependency.version)]
        change = f"require only the releases of {dependency.name} that you support"
        return [
            *fixes.pin([dependency, dist], "the two releases match"),
            fixes.rebuild(dist, change),
        ]


def unmet_requirements(dist: Dist, requirements: Requirements) -> list[Hazard]:
    """Return a hazard for each dependency of a release that a distribution does not accept."""
    # Such a pair often works, and a user may have chosen it. So it takes a failure to be an error.
    return [
        Misfit.of(dist, dependency, requirements).hazard("", Risk.POSSIBLE)
        for dependency in requirements.unmet(dist)
    ]
