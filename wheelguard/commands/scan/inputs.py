"""Sort the inputs of ``scan`` into groups that could share a process."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from wheelguard.environment import targets
from wheelguard.environment.archive import Archive
from wheelguard.environment.destination import Destination
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import Platform
from wheelguard.environment.site import Site
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import Wheel
from wheelguard.model import Skipped

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """Targets that can be installed together. With no interpreter, all of them are wheels."""

    site: Site
    targets: list[targets.Target]
    interpreter: Interpreter | None


@dataclass
class Inputs:
    """All groups, and what was left out of them."""

    groups: list[Group] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    #: Something that was asked for could not be read.
    is_incomplete: bool = False
    #: Targets that the user did not name. The rules for publishers give only notes for them.
    unnamed: frozenset[str] = frozenset()


def gather(
    wheels: Sequence[Wheel],
    names: Sequence[str],
    interpreter: Interpreter | None,
    misnamed: list[Skipped],
    destination: Destination,
) -> Inputs:
    """Find the named targets in the interpreter's packages, and group the wheels with them."""
    base = installed(interpreter) if interpreter else Site([])
    named = (
        targets.resolve(names, base, interpreter) if interpreter and (names or not wheels) else []
    )
    return arrange(wheels, named, base, interpreter, misnamed, destination)


def arrange(
    wheels: Sequence[Wheel],
    named: list[targets.Target],
    base: Site,
    interpreter: Interpreter | None,
    misnamed: list[Skipped],
    destination: Destination,
) -> Inputs:
    """Group the wheels, and add each group to ``base``, which has the ``named`` targets."""
    inputs = Inputs(skipped=list(misnamed), is_incomplete=bool(misnamed))
    archives = []
    for wheel in wheels:
        if reason := _reason_to_skip(wheel, destination):
            inputs.skipped.append(Skipped(str(wheel.path), reason))
            continue
        try:
            archives.append(Archive(wheel))
        except OSError as error:
            inputs.skipped.append(Skipped(str(wheel.path), error.strerror or str(error)))
            inputs.is_incomplete = True
    if unsafe := [each for archive in archives for each in archive.unsafe]:
        inputs.skipped += unsafe
        inputs.is_incomplete = True

    for platform, members in _compatible_groups(archives, destination.platform):
        # The packages of an interpreter never share a process with another system's wheels.
        is_apart = bool(interpreter and platform and platform.system != interpreter.system)
        site = WheelSite(members, Site([]) if is_apart else base, platform)
        own = [targets.whole(site.distributions[each.wheel.name]) for each in members]
        if is_apart:
            inputs.groups.append(Group(site, own, None))
            continue
        others = [t for t in named if t.dist is None or site.distributions[t.dist.name] is t.dist]
        inputs.groups.append(Group(site, [*own, *others], interpreter))
    is_left_out = named and interpreter and not any(each.interpreter for each in inputs.groups)
    if not archives or is_left_out:
        inputs.groups.append(Group(base, named, interpreter))
    return inputs


def _reason_to_skip(wheel: Wheel, destination: Destination) -> str | None:
    if not (wheel.systems or wheel.runs_on_linux):
        return "it is not a wheel for Linux, Windows or macOS"
    return None if destination.takes(wheel) else f"it is not a wheel for {destination.describe()}"


def _compatible_groups(
    archives: Sequence[Archive], only: Platform | None
) -> list[tuple[Platform | None, list[Archive]]]:
    """Group wheels by system and Python, with one wheel of each distribution in a group."""
    groups: list[tuple[Platform | None, list[Archive]]] = []
    for system in [only] if only else _distinct(archive.wheel.system for archive in archives):
        on_system = [each for each in archives if each.wheel.runs_on(system)]
        pythons = dict.fromkeys(python for each in on_system for python in each.wheel.oldest())
        fitting = [tuple(a for a in on_system if a.wheel.fits(python)) for python in pythons]
        for members in dict.fromkeys(fitting or [tuple(on_system)]):
            if any(set(members) < set(other) for other in fitting):
                continue
            alternatives = defaultdict(list)
            for archive in members:
                alternatives[archive.wheel.name].append(archive)
            groups += ((system, each) for each in _covering(list(alternatives.values())))
    return groups


def _distinct(values: Iterable[T | None]) -> list[T | None]:
    return [*dict.fromkeys(value for value in values if value)] or [None]


def _covering(choices: list[list[Archive]]) -> list[list[Archive]]:
    """Choose one wheel of each distribution per group, so that every pair shares a group."""
    groups = [[each[0] for each in choices]] if choices else []
    several = [each for each in choices if len(each) > 1]  # the others are in every group
    for ours, theirs in itertools.combinations_with_replacement(several, 2):
        for pair in (
            zip(ours, ours, strict=True) if ours is theirs else itertools.product(ours, theirs)
        ):
            if not any(pair[0] in group and pair[1] in group for group in groups):
                groups.append([next((a for a in each if a in pair), each[0]) for each in choices])
    return groups
