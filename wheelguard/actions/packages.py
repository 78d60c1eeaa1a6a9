"""The fixes that change which releases or wheels are installed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from wheelguard.actions import snippets
from wheelguard.actions.action import Cost, ErrorContext, FixAction, WheelFix
from wheelguard.binary.native_file import System
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.model import Apply
from wheelguard.text import shells
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import listing, versioned


@dataclass(frozen=True)
class Pin(FixAction):
    """Install exact releases."""

    kind = "pin"
    cost = Cost.CHANGES_A_RELEASE

    #: The exact pins to write into a project.
    requirements: tuple[str, ...]
    #: The pins of what those releases require. An installer moves these by itself.
    along: tuple[str, ...] = ()
    #: The requirement of a package that stays rules these releases out.
    needs_override: bool = field(default=False, kw_only=True, compare=False)

    @property
    def is_only_pins(self) -> bool:
        """Whether constraints alone bring about what was tested."""
        return not self.needs_override

    def advice(self) -> str:
        return f"pin {listing(self.requirements, len(self.requirements))}"

    def code_for(self, system: System) -> Sequence[str]:
        if self.needs_override:
            return snippets.override(*self.requirements, system=system)
        return snippets.constraint(*self.requirements, system=system)

    def experiment(self) -> Experiment:
        return InstallWheels((*self.requirements, *self.along))

    def replay(self) -> Apply:
        return Apply(self.order, requirements=self.requirements)


@dataclass(frozen=True)
class PinWithinBound(FixAction):
    """Install any release within a bound. ``--try-pins`` looks for an exact one, nearest first."""

    kind = "pin"
    cost = Cost.CHANGES_A_RELEASE

    #: A name with its bounds, such as ``numpy<2`` or ``numpy>=1.22,<2``.
    requirement: str
    #: Advice that says more than the requirement does.
    description: str = ""

    def advice(self) -> str:
        return self.description or f"pin {self.requirement}"

    def code_for(self, system: System) -> Sequence[str]:
        return snippets.constraint(self.requirement, system=system)

    def replay(self) -> Apply | None:
        if not self.order:  # a publisher's rule has seen no process
            return None
        return Apply(self.order, requirements=(self.requirement,))


@dataclass(frozen=True)
class PinAnotherRelease(FixAction):
    """Install another release of one of some distributions, where no bound is known."""

    kind = "pin"
    cost = Cost.CHANGES_A_RELEASE

    names: tuple[str, ...]
    #: What the release has to achieve, as it fits after the words "so that".
    goal: str

    def advice(self) -> str:
        return f"pin {' or '.join(self.names)} to another release, so that {self.goal}"


@dataclass(frozen=True)
class LoosenRequirement(FixAction):
    """Change a requirement of the project, since only releases outside it were seen to pass."""

    kind = "pin"
    cost = Cost.CHANGES_A_RELEASE

    #: The project's requirements that are in the way.
    required: tuple[str, ...]
    #: The pins with which the job has passed.
    passing: tuple[str, ...]

    def advice(self) -> str:
        return (
            f"change your requirement {listing(self.required)}: no release that it allows was "
            f"seen to help, but the run passes with {listing(self.passing, len(self.passing))}"
        )


@dataclass(frozen=True)
class Reinstall(FixAction):
    """Write a distribution's files again. Only ``--try-pins`` tries this, since it downloads."""

    kind = "reinstall"
    cost = Cost.CHANGES_A_RELEASE

    name: str
    version: str
    #: The distribution that has overwritten some of the files, if any.
    overwritten_by: str = ""
    #: The file or folder that the distribution was installed from, if that was no index.
    origin: str = ""
    #: False if the name may belong to an unrelated project on an index.
    is_on_indexes: bool = True
    #: The paths of leftover files that no installer removes, because no ``RECORD`` lists them.
    stray_files: tuple[str, ...] = ()

    def advice(self) -> str:
        if self.overwritten_by:
            return (
                f"install {self.name} again, so that all its files are from one build; then check "
                f"that {self.overwritten_by} works with those files"
            )
        advice = f"install {versioned(self.name, self.version)} again"
        if self.origin or not self.is_on_indexes:
            advice += " from where it came"
        advice += ", with the interpreter that runs it"
        if self.stray_files:
            return f"delete the leftover files, and {advice}"
        return advice

    def code_for(self, system: System) -> Sequence[str]:
        lines = [shells.remove_file(path, system) for path in self.stray_files]
        if self.origin:
            lines += snippets.reinstall_from(self.origin, system)
        elif self.is_on_indexes:
            lines += snippets.reinstall(self.name, self.version, system)
        return lines

    def experiment(self) -> Experiment | None:
        if self.origin:
            # A source tree would have to be built, and a build runs its code.
            return InstallWheels((self.origin,)) if self.origin.endswith(".whl") else None
        if not self.is_on_indexes or not snippets.reinstall(self.name, self.version):
            return None
        return InstallWheels((f"{self.name}=={self.version}",))


@dataclass(frozen=True)
class KeepOnlyOne(FixAction):
    """Remove one of two distributions that install the same package."""

    kind = "uninstall"
    cost = Cost.REMOVES_A_PACKAGE

    kept: str
    unwanted: str
    #: The distributions that require the unwanted one.
    required_by: tuple[str, ...] = ()

    def advice(self) -> str:
        advice = f"uninstall both, install {self.kept} again, and block {self.unwanted}"
        if self.required_by:
            advice += f" (which is required by {listing(self.required_by)})"
        return advice

    def code_for(self, system: System) -> Sequence[str]:
        return snippets.removal(self.unwanted, self.kept, system)


@dataclass(frozen=True)
class RepairWheel(FixAction):
    """Install a copy of a wheel whose libraries have private names."""

    kind = "repair"
    cost = Cost.REPAIRS_A_WHEEL

    name: str

    def advice(self) -> str:
        return f"give {self.name}'s libraries private names"

    def code(self) -> Sequence[str]:
        return [f"wheelguard repair {shell_word(self.name)} --wheel-dir DIR"]

    def goal(self) -> str:
        """Say what the repair achieves, as it fits after the words "so that"."""
        return "its libraries have private names"

    def wheel_fixes(self, context: ErrorContext) -> list[WheelFix]:
        if self.name not in context.site.distributions:  # no wheel has installed its files
            return []
        advice = f"repair {self.name}, so that {self.goal()}"
        return [WheelFix(self.cost, advice, repaired=self.name)]


@dataclass(frozen=True)
class ClearExecutableStack(RepairWheel):
    """Install a copy of a wheel whose files do not ask for an executable stack."""

    def advice(self) -> str:
        return f"clear the flag in a copy of {self.name}'s wheel"

    def code(self) -> Sequence[str]:
        return ["wheelguard repair WHEEL --wheel-dir DIR"]

    def goal(self) -> str:
        return "it asks for no executable stack"
