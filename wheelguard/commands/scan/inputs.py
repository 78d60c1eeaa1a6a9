"""Sort the inputs of ``scan`` into groups that could share a process."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wheelguard.commands.scan import root
from wheelguard.commands.scan.request import ScanRequest
from wheelguard.environment import targets
from wheelguard.environment.archive import Archive
from wheelguard.environment.destination import Destination
from wheelguard.environment.distribution import Dist
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import HOST, Platform
from wheelguard.environment.site import Site
from wheelguard.environment.targets import Target
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.environment.wheels import Wheel
from wheelguard.model import Skipped
from wheelguard.system.linux_system import path_in_root


@dataclass(frozen=True)
class ScanGroup:
    """Targets that can be installed together. With no interpreter, all of them are wheels."""

    site: Site
    targets: list[Target]
    interpreter: Interpreter | None

    @property
    def distributions(self) -> list[Dist]:
        """The distributions of the targets, each once."""
        return list(dict.fromkeys(target.dist for target in self.targets if target.dist))


@dataclass
class ScanInputs:
    """All groups, and what was left out of them."""

    groups: list[ScanGroup] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    #: Something that was asked for could not be read.
    is_incomplete: bool = False
    #: Targets that the user did not name. The rules for publishers give only notes for them.
    unnamed: frozenset[str] = frozenset()


def gather(request: ScanRequest) -> ScanInputs:
    """Find the named targets in the interpreter's packages, and group the wheels with them."""
    interpreter = request.interpreter
    if interpreter is None:
        return arrange(request, named=[], base=Site([]), interpreter=None)

    base = installed(interpreter, request.linux)
    is_foreign = bool(request.options.package_folder) and interpreter.system != HOST
    if is_foreign:
        base = for_platform(base, interpreter.platform)
    named = []
    # With no names, every native package is a target, unless wheels were given.
    if request.names or not request.wheels:
        named = targets.resolve(request.names, base, interpreter, _place_in_root(request))
    if request.linux.is_root and not root.can_run(request.linux, interpreter):
        root.refuse_other_environment(request.linux, base, interpreter)
        return arrange(request, named=named, base=base, interpreter=None)
    if is_foreign:
        interpreter = None  # the system's libraries must not be looked for on this host
    return arrange(request, named=named, base=base, interpreter=interpreter)


def _place_in_root(request: ScanRequest) -> str | None:
    """Describe the environment for an error, if it is one of the root's."""
    path = path_in_root(request.interpreter.executable) if request.interpreter else None
    return f"{path} of {request.linux.tree.name}" if path else None


def for_platform(site: Site, platform: Platform | None) -> Site:
    """Mark every distribution, pure Python too, as one for a platform."""
    if platform is None:
        return site
    dists = [
        dataclasses.replace(dist, scanned_for=platform) for dist in site.distributions.values()
    ]
    return Site(dists, site.skipped, site.linux, site.access)


def arrange(
    request: ScanRequest, *, named: list[Target], base: Site, interpreter: Interpreter | None
) -> ScanInputs:
    """Group the wheels, and add each group to ``base``, which has the ``named`` targets."""
    destination = request.options.destination
    inputs = ScanInputs(skipped=list(request.misnamed), is_incomplete=bool(request.misnamed))
    base.linux = request.linux
    archives = _open_archives(_wheels_for_system(request, inputs), destination, inputs)

    for platform in _platforms(archives, destination):
        for members in _compatible_sets(archives, platform):
            # The packages of an interpreter never share a process with another system's wheels.
            if interpreter and platform and platform.system != interpreter.system:
                site = WheelSite(members, Site([]), platform)
                inputs.groups.append(
                    ScanGroup(site, _wheel_targets(site, members), interpreter=None)
                )
            else:
                site = WheelSite(members, base, platform)
                others = [target for target in named if not _is_replaced(target, site)]
                group_targets = [*_wheel_targets(site, members), *others]
                inputs.groups.append(ScanGroup(site, group_targets, interpreter))

    has_interpreters_group = any(group.interpreter for group in inputs.groups)
    are_named_left_out = bool(named and interpreter) and not has_interpreters_group
    if not archives or are_named_left_out:
        inputs.groups.append(ScanGroup(base, named, interpreter))
    return inputs


def _wheels_for_system(request: ScanRequest, inputs: ScanInputs) -> list[Wheel]:
    """Return the wheels to scan, and record in ``inputs`` those that are not for the root."""
    if not request.linux.is_root:
        return request.wheels
    left_out = root.wheels_left_out(request.linux, request.wheels)
    for wheel in left_out:
        reason = f"it is not a wheel for the root {root.describe(request.linux)}"
        inputs.skipped.append(Skipped(str(wheel.path), reason))
    return [wheel for wheel in request.wheels if wheel not in left_out]


def _open_archives(
    wheels: Sequence[Wheel], destination: Destination, inputs: ScanInputs
) -> list[Archive]:
    """Open the wheels that can be scanned, and record in ``inputs`` what is left out."""
    archives = []
    for wheel in wheels:
        reason = _reason_to_skip(wheel, destination)
        if reason:
            inputs.skipped.append(Skipped(str(wheel.path), reason))
            continue
        try:
            archives.append(Archive(wheel))
        except OSError as error:
            inputs.skipped.append(Skipped(str(wheel.path), error.strerror or str(error)))
            inputs.is_incomplete = True
    for archive in archives:
        if archive.unsafe:
            inputs.skipped += archive.unsafe
            inputs.is_incomplete = True
    return archives


def _reason_to_skip(wheel: Wheel, destination: Destination) -> str | None:
    if not (wheel.systems or wheel.runs_on_linux):
        return "it is not a wheel for Linux, Windows or macOS"
    if not destination.takes(wheel):
        return f"it is not a wheel for {destination.describe()}"
    return None


def _wheel_targets(site: Site, members: Sequence[Archive]) -> list[Target]:
    return [targets.for_distribution(site.distributions[archive.wheel.name]) for archive in members]


def _is_replaced(target: Target, site: Site) -> bool:
    """Tell whether a wheel has taken the place of an installed target's distribution."""
    return target.dist is not None and site.distributions[target.dist.name] is not target.dist


def _platforms(archives: Sequence[Archive], destination: Destination) -> list[Platform | None]:
    """List the platforms to scan for. None stands for any, if no wheel names a platform."""
    if destination.platform:
        return [destination.platform]
    named = [archive.wheel.system for archive in archives if archive.wheel.system]
    if not named:
        return [None]
    return list(dict.fromkeys(named))


def _compatible_sets(
    archives: Sequence[Archive], platform: Platform | None
) -> Iterator[list[Archive]]:
    """Yield sets of wheels for one platform and one Python, with one wheel of each distribution."""
    on_platform = [archive for archive in archives if archive.wheel.runs_on(platform)]
    for fitting in _sets_by_python(on_platform):
        alternatives: dict[str, list[Archive]] = defaultdict(list)
        for archive in fitting:
            alternatives[archive.wheel.name].append(archive)
        yield from _sets_covering_all_pairs(list(alternatives.values()))


def _sets_by_python(archives: Sequence[Archive]) -> list[tuple[Archive, ...]]:
    """List the largest sets of wheels that one Python can install."""
    pythons = dict.fromkeys(
        itertools.chain.from_iterable(archive.wheel.oldest() for archive in archives)
    )
    if not pythons:
        return [tuple(archives)]

    sets = []
    for python in pythons:
        fitting = tuple(archive for archive in archives if archive.wheel.fits(python))
        if fitting not in sets:
            sets.append(fitting)
    largest = []
    for fitting in sets:
        if not any(set(fitting) < set(other) for other in sets):
            largest.append(fitting)
    return largest


def _sets_covering_all_pairs(choices: list[list[Archive]]) -> list[list[Archive]]:
    """Choose one wheel of each distribution per set, so that every pair shares a set."""
    if not choices:
        return []
    sets = [[alternatives[0] for alternatives in choices]]
    # A distribution with only one wheel is in every set.
    with_alternatives = [alternatives for alternatives in choices if len(alternatives) > 1]
    for first, second in _pairs_to_cover(with_alternatives):
        if not any(first in chosen and second in chosen for chosen in sets):
            sets.append([_prefer(alternatives, first, second) for alternatives in choices])
    return sets


def _pairs_to_cover(choices: list[list[Archive]]) -> Iterator[tuple[Archive, Archive]]:
    """Yield each wheel with itself, and with each wheel of the later distributions."""
    for index, alternatives in enumerate(choices):
        for archive in alternatives:
            yield archive, archive
        for others in choices[index + 1 :]:
            yield from itertools.product(alternatives, others)


def _prefer(alternatives: Sequence[Archive], *wanted: Archive) -> Archive:
    """Return the wheel of a distribution that is wanted, or else its first wheel."""
    for archive in alternatives:
        if archive in wanted:
            return archive
    return alternatives[0]
