"""Fit the inputs of ``scan`` to the system that ``--root`` names."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Sequence

from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import Interpreter, loader_variables
from wheelguard.environment.platforms import Platform, glibc_of, platforms_of
from wheelguard.environment.site import Site
from wheelguard.environment.wheels import Wheel
from wheelguard.errors import WheelguardError
from wheelguard.model import Host
from wheelguard.system.linux_system import LinuxSystem
from wheelguard.text.prose import listing

_MOST_NAMES_LISTED = 4


def describe(root: LinuxSystem) -> str:
    """Return words such as ``slim.tar (glibc 2.36, x86_64)``."""
    return f"{root.tree.name} ({root.libc}, {root.machine})"


def host_in(root: LinuxSystem, host: Host) -> Host:
    """Return the facts that a report states, with the root in place of this host."""
    return dataclasses.replace(
        host,
        libc=root.libc,
        machine=root.machine,
        environment=loader_variables(root.tree.variables),
        root=root.tree.name,
    )


def refuse_other_platform(root: LinuxSystem, given: Destination) -> None:
    """Raise if ``--platform`` names wheels that cannot be installed in the root."""
    if given.tag and not _is_installable(root, [given.tag]):
        raise WheelguardError(
            f"--platform {given.tag} does not fit the root {describe(root)}. "
            "Leave out --platform: the wheels are then chosen for the root."
        )


def destination_in(root: LinuxSystem, given: Destination) -> Destination:
    """Return the destination for which the wheels of a lock file are chosen."""
    if given.tag:
        return given
    major, minor = _release(root) or (1, 2)
    policy = "musllinux" if root.is_musl else "manylinux"
    try:
        return dataclasses.replace(given, tag=f"{policy}_{major}_{minor}_{root.machine}")
    except WheelguardError:
        raise WheelguardError(
            f"scan cannot choose wheels for the root {describe(root)}. It can for x86_64 and "
            "aarch64, with musl or with glibc 2.17 or later. Download the wheels, and name them."
        ) from None


def can_run(root: LinuxSystem, interpreter: Interpreter) -> bool:
    """Tell whether an interpreter of this host is of the kind that runs in the root."""
    platform = Platform(interpreter.system, interpreter.machine, is_musl=not interpreter.is_glibc)
    return platform == _platform(root)


def refuse_other_environment(root: LinuxSystem, site: Site, interpreter: Interpreter) -> None:
    """Raise if an environment has native packages for its own Python, which is of another kind."""
    names = []
    for dist in site.distributions.values():
        if dist.native_files and not _is_for_machine(root, dist.platforms):
            names.append(dist.name)
    if names:
        raise WheelguardError(
            f"the environment of {interpreter.executable} is for {interpreter.libc}, "
            f"{interpreter.machine}, so {listing(sorted(names), _MOST_NAMES_LISTED)} cannot be "
            f"imported in the root {describe(root)}. Name a lock file or a requirements file "
            "instead: the wheels are then chosen for the root."
        )


def wheels_left_out(root: LinuxSystem, wheels: Sequence[Wheel]) -> list[Wheel]:
    """List the wheels that are not for the root. Raise if a distribution has no other."""
    left_out = []
    for name in dict.fromkeys(wheel.name for wheel in wheels):
        builds = [wheel for wheel in wheels if wheel.name == name]
        fitting = [wheel for wheel in builds if _is_installable(root, wheel.platforms)]
        if not fitting:
            # A wheel for a newer glibc is read, so that the report names the files that need it.
            fitting = [wheel for wheel in builds if _is_for_machine(root, wheel.platforms)]
        if not fitting:
            files = listing([wheel.path.name for wheel in builds], _MOST_NAMES_LISTED)
            raise WheelguardError(
                f"no wheel of {name} fits the root {describe(root)}. There is only {files}."
            )
        left_out += [wheel for wheel in builds if wheel not in fitting]
    return left_out


def _platform(root: LinuxSystem) -> Platform:
    return Platform("linux", root.machine, root.is_musl)


def _release(root: LinuxSystem) -> tuple[int, int] | None:
    numbers = re.search(r"(\d+)\.(\d+)", root.libc)
    return (int(numbers[1]), int(numbers[2])) if numbers else None


def _is_for_machine(root: LinuxSystem, tags: Iterable[str]) -> bool:
    """Tell whether some tags allow the root's machine and its C library, in whatever release."""
    for tag in tags:
        # A plain linux tag says nothing about the C library.
        if tag in ("any", f"linux_{root.machine}") or _platform(root) in platforms_of([tag]):
            return True
    return False


def _is_installable(root: LinuxSystem, tags: Iterable[str]) -> bool:
    release = _release(root)
    for tag in tags:
        oldest = glibc_of([tag])
        is_too_new = oldest is not None and release is not None and oldest > release
        if _is_for_machine(root, [tag]) and not is_too_new:
            return True
    return False
