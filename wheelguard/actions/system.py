"""The fixes that change the system on which the packages run."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelguard.actions.action import Cost, FixAction
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.system_packages import OfferPackages
from wheelguard.system import package_names
from wheelguard.system.os_release import OsRelease
from wheelguard.system.package_managers import APT, DNF, PackageManager, managers_of
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class InstallSystemPackage(FixAction):
    """Install libraries with the system's own package manager."""

    kind = "system-package"
    cost = Cost.INSTALLS_A_SYSTEM_PACKAGE

    #: What the action's own finding lacks.
    libraries: tuple[WantedLibrary, ...]
    release: OsRelease
    #: As ``uname -m`` names it.
    machine: str
    #: What the report's other errors lack. One line installs it all.
    of_other_errors: tuple[WantedLibrary, ...] = ()

    @property
    def all_libraries(self) -> list[WantedLibrary]:
        """The libraries that the advice and the line are about."""
        return sorted({*self.libraries, *self.of_other_errors})

    @property
    def is_known_to_exist(self) -> bool:
        """Whether the distribution is known to have all that the action's own finding lacks."""
        return all(package_names.can_supply(library, self.release) for library in self.libraries)

    def joined_with(self, actions: Iterable[InstallSystemPackage]) -> InstallSystemPackage:
        """Return the action whose line also installs what other actions need on the same system."""
        others: set[WantedLibrary] = set()
        for action in actions:
            if (action.release, action.machine) == (self.release, self.machine):
                others.update(action.libraries)
        others.difference_update(self.libraries)
        return dataclasses.replace(self, of_other_errors=tuple(sorted(others)))

    def advice(self) -> str:
        managers = managers_of(self.release)
        installable, unknown, absent = [], [], []
        by_vendor = defaultdict(list)
        for library in self.all_libraries:
            if source := package_names.vendor_source(library):
                by_vendor[source].append(library)
            elif any(self._name(library, manager) for manager in managers):
                installable.append(library)
            elif package_names.is_absent(library, self.release):
                absent.append(library)
            else:
                unknown.append(library)

        parts = []
        if installable:
            parts.append(f"install {_listed(installable)} {self._how_to_install(managers)}")
        if unknown:
            parts.append(f"find the package that has {_listed(unknown)}, and install it")
            if managers == (APT,):
                parts[-1] += " (the search needs the package apt-file, and apt-file update)"
        if absent:
            parts.append(self._describe_absent(absent))
        for source, libraries in by_vendor.items():
            verb = "comes" if len(libraries) == 1 else "come"
            parts.append(f"{_listed(libraries)} {verb} {source}")
        return "; ".join(parts)

    def code(self) -> Sequence[str]:
        managers = managers_of(self.release)
        lines = []
        for manager in managers:
            if names := self._names(manager):
                lines += manager.install_lines(names)
            lines += self._search_lines(manager)
        return lines

    def experiment(self) -> Experiment | None:
        if managers_of(self.release) != (APT,) or not self.is_known_to_exist:
            return None
        sonames = (
            package_names.real_soname(library, self.release) for library in self.all_libraries
        )
        return OfferPackages(tuple(self._names(APT)), tuple(name for name in sonames if name))

    def _name(self, library: WantedLibrary, manager: PackageManager) -> str | None:
        names = package_names.installable_names(library, self.release, self.machine)
        return names.get(manager.name)

    def _names(self, manager: PackageManager) -> list[str]:
        """Return the names to install, each once: one package may have several libraries."""
        names = (self._name(library, manager) for library in self.all_libraries)
        return sorted({name for name in names if name})

    def _search_lines(self, manager: PackageManager) -> Iterator[str]:
        for library in self.all_libraries:
            if self._name(library, manager) or package_names.vendor_source(library):
                continue
            if not package_names.is_absent(library, self.release):
                yield manager.search_line(library)

    def _how_to_install(self, managers: Sequence[PackageManager]) -> str:
        if len(managers) > 1:
            return "with the system's package manager, such as apt, dnf or apk"
        if managers[0] is DNF:
            return "with dnf, or with microdnf in a minimal image"
        if managers[0] is APT and not package_names.own_table(self.release):
            table = package_names.nearest_table(self.release)
            system = self.release.name or "this system"
            return f"with apt; the names are those of Debian {table}, and may differ on {system}"
        return "with the system's package manager"

    def _describe_absent(self, libraries: Sequence[WantedLibrary]) -> str:
        text = f"Debian {package_names.own_table(self.release)} has no package with "
        text += _listed(libraries)
        others = []
        for library in libraries:
            others += package_names.sonames_in(self.release, library)
        if others:
            text += f" (only with {listing(list(dict.fromkeys(others)))})"
        return f"{text}, so use another system, or a build that fits this one"


@dataclass(frozen=True)
class RunLdconfig(FixAction):
    """Put libraries that were copied into the system, as by ``make install``, into the cache."""

    kind = "environment"
    cost = Cost.INSTALLS_A_SYSTEM_PACKAGE

    libraries: tuple[WantedLibrary, ...]

    def advice(self) -> str:
        names = _listed(self.libraries)
        return f"run ldconfig, since the system has {names} only outside the loader's cache"

    def code(self) -> Sequence[str]:
        return ["ldconfig"]


@dataclass(frozen=True)
class UseNewerSystem(FixAction):
    """Move to a system with a newer release of a library."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    #: The symbol versions that the system must have, such as ``GLIBC_2.34``.
    versions: tuple[str, ...]

    def advice(self) -> str:
        return f"use a newer system or base image, which has {listing(self.versions)}"


def installations(actions: Iterable[FixAction]) -> list[InstallSystemPackage]:
    """Return those of some actions that install system packages."""
    return [action for action in actions if isinstance(action, InstallSystemPackage)]


def _listed(libraries: Sequence[WantedLibrary]) -> str:
    return listing(list(dict.fromkeys(library.name for library in libraries)))
