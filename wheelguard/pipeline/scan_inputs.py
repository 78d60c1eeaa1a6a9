"""Sort what ``scan`` was given into groups that could share a process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from wheelguard.model import Skipped
from wheelguard.sources import targets
from wheelguard.sources.archive import Archive
from wheelguard.sources.interpreter import Interpreter
from wheelguard.sources.site import Site, installed
from wheelguard.sources.wheel_site import WheelSite
from wheelguard.sources.wheels import Wheel


@dataclass(frozen=True)
class Group:
    """Neighbours. With no interpreter they are all wheels."""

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


def gather(
    wheels: Sequence[Wheel], names: Sequence[str], interpreter: Interpreter | None
) -> Inputs:
    """Wheels stand beside the interpreter's packages, if there is one."""
    inputs = Inputs()
    archives = []
    for wheel in wheels:
        if not wheel.runs_on_linux:
            inputs.skipped.append(Skipped(str(wheel.path), "it is not a wheel for Linux"))
            continue
        try:
            archives.append(Archive(wheel))
        except OSError as error:
            inputs.skipped.append(Skipped(str(wheel.path), error.strerror or str(error)))
            inputs.is_incomplete = True
    if unsafe := [each for archive in archives for each in archive.unsafe]:
        inputs.skipped += unsafe
        inputs.is_incomplete = True

    base = installed(interpreter) if interpreter else Site([])
    named = (
        targets.resolve(names, base, interpreter) if interpreter and (names or not wheels) else []
    )
    for neighbours in _neighbourhoods(archives):
        site = WheelSite(neighbours, beside=base)
        own = [targets.whole(site.distributions[each.wheel.name]) for each in neighbours]
        others = [t for t in named if t.dist is None or site.distributions[t.dist.name] is t.dist]
        inputs.groups.append(Group(site, [*own, *others], interpreter))
    if not archives:
        inputs.groups.append(Group(base, named, interpreter))
    return inputs


def _neighbourhoods(archives: Sequence[Archive]) -> list[list[Archive]]:
    """Wheels for different systems never meet, and neither do two wheels of one distribution."""
    anywhere = [archive for archive in archives if archive.wheel.system is None]
    systems = dict.fromkeys(archive.wheel.system for archive in archives if archive.wheel.system)
    groups = []
    for system in systems or [None]:
        alternatives = defaultdict(list)
        for archive in archives:
            if archive.wheel.system == system or archive in anywhere:
                alternatives[archive.wheel.name].append(archive)
        for turn in range(max(map(len, alternatives.values()), default=0)):
            groups.append([each[min(turn, len(each) - 1)] for each in alternatives.values()])
    return groups
