"""Get the environment under test ready: the user's own, or a scratch one with their wheels."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.commands.selection import Selection
from wheelguard.environment import targets, wheel_selection, wheels
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.environment.platforms import SYSTEM_NAMES
from wheelguard.environment.site import Site
from wheelguard.install import scratch
from wheelguard.install.folder_python import environment_for_folder
from wheelguard.install.projects.batches import InstallBatch, batches
from wheelguard.install.projects.install import install
from wheelguard.install.transplant import add_missing
from wheelguard.model import Skipped
from wheelguard.text.prose import counted, listing

_MOST_NAMES_IN_A_NOTE = 6


@dataclass(frozen=True)
class Workspace:
    """An environment, and the targets in it."""

    environment: Environment
    targets: tuple[targets.Target, ...]
    #: The environment is wheelguard's own, so bytecode may be written, and PYTHONPATH is ignored.
    is_scratch: bool = False
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    #: By distribution, the wheel files that were given, presumably by their publisher.
    published: Mapping[str, wheels.Wheel] = field(default_factory=dict)
    #: For a scratch environment made here, the requirements that keep what the user chose for it.
    held: tuple[str, ...] = ()

    @property
    def target_dists(self) -> list[Dist]:
        """The distributions of the targets, each once."""
        return _distributions_of(self.targets)


@dataclass
class _GivenTargets:
    """The targets as the user gave them, with each path replaced by the wheels that it holds."""

    #: The modules and distributions to look for in the environment.
    names: list[str] = field(default_factory=list)
    #: By distribution, the wheels for the interpreter's system.
    offered: dict[str, list[wheels.Wheel]] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)


def prepare(
    selection: Selection,
    requirements: Sequence[str],
    folder: Path,
    *,
    is_scratch: bool,
    own_projects: Sequence[Dist] = (),
) -> Workspace:
    """Find the targets in the user's environment, or in a new one in ``folder``.

    A new environment is made if there are wheels, requirements or lock files to install. It also
    gets the ``own_projects`` of another environment, since no lock file lists those.
    """
    if selection.package_folder:
        interpreter = environment_for_folder(selection.package_folder, selection.python, folder)
    else:
        interpreter = find_interpreter(selection.python, isolated=is_scratch)
    given = _read_targets(selection.targets, interpreter)
    if selection.targets and not given.names:
        return _empty_workspace(interpreter, given.skipped)

    chosen_wheels = {}
    for name, offered in given.offered.items():
        chosen_wheels[name] = wheel_selection.best_wheel(offered, interpreter)
    # One wheel may need another, so no wheel is installed if any is bad.
    refused = _find_problems([*chosen_wheels.values(), *wheels.from_requirements(requirements)])
    if refused:
        return _empty_workspace(interpreter, [*given.skipped, *refused])

    has_installed = bool(chosen_wheels or requirements or selection.requirement_files)
    if has_installed:
        interpreter = _install(folder, interpreter, selection, chosen_wheels, requirements)
        is_scratch = True
        if own_projects:
            add_missing(own_projects, folder)
            interpreter = find_interpreter(str(folder), isolated=True)
    site = installed(interpreter)

    option = "-r" if selection.requirement_files else "--with"
    place = None
    if is_scratch:
        place = (
            f"the scratch environment, which holds only the wheels and the {option} requirements"
        )
    if selection.earlier_file:  # a target may have come after the baseline
        given.names = targets.among_installed(given.names, site, interpreter)
    found = targets.resolve(given.names, site, interpreter, place)
    found = [_whole_if_from_wheel(target, chosen_wheels, selection.targets) for target in found]

    required = _names_in(requirements)
    notes = _notes_on_unchecked_wheels(given.offered, chosen_wheels)
    if given.names:
        # With both wheels and files, the user may expect the files' packages to be checked too.
        expected = set(required)
        if selection.requirement_files and chosen_wheels:
            expected.update(name for name, dist in site.distributions.items() if dist.native_files)
        notes += _notes_on_unused_packages(expected, found, option)

    held_names: set[str] = set()
    if selection.requirement_files:
        held_names = set(site.distributions)
    elif has_installed:
        held_names = required | {dist.name for dist in _distributions_of(found)}

    return Workspace(
        environment=Environment(interpreter, site),
        targets=tuple(found),
        is_scratch=is_scratch,
        skipped=tuple(given.skipped),
        notes=tuple(notes),
        published=chosen_wheels,
        held=_exact_requirements(site, held_names, chosen_wheels),
    )


def _read_targets(arguments: Sequence[str], interpreter: Interpreter) -> _GivenTargets:
    given = _GivenTargets()
    for argument in arguments:
        if not wheels.is_path(argument):
            given.names.append(argument)
            continue
        for wheel in wheels.wheels_at(argument):
            if wheel_selection.is_for_system_of(wheel, interpreter):
                given.offered.setdefault(wheel.name, []).append(wheel)
                given.names.append(wheel.name)
            else:
                reason = f"it is not a wheel for {SYSTEM_NAMES[interpreter.system]}"
                given.skipped.append(Skipped(str(wheel.path), reason))
    return given


def _empty_workspace(interpreter: Interpreter, skipped: Sequence[Skipped]) -> Workspace:
    return Workspace(Environment(interpreter, Site([])), targets=(), skipped=tuple(skipped))


def _find_problems(given: Sequence[wheels.Wheel]) -> list[Skipped]:
    if not given:
        return []
    # A check of an installed environment does not need the reader of archives.
    from wheelguard.environment.archive import find_problems

    problems: list[Skipped] = []
    for wheel in dict.fromkeys(given):
        problems += find_problems(wheel)
    return problems


def _install(
    folder: Path,
    interpreter: Interpreter,
    selection: Selection,
    chosen_wheels: Mapping[str, wheels.Wheel],
    requirements: Sequence[str],
) -> Interpreter:
    """Make a scratch environment in ``folder``, and return its interpreter."""
    scratch.create(folder, interpreter.executable)
    from_files = batches_of(selection, interpreter, folder.parent)
    wheel_paths = [str(wheel.path.absolute()) for wheel in chosen_wheels.values()]
    install(folder, from_files, [*wheel_paths, *requirements], replaced=chosen_wheels)
    return find_interpreter(str(folder), isolated=True)


def batches_of(selection: Selection, interpreter: Interpreter, folder: Path) -> list[InstallBatch]:
    """Read the files of a selection. uv's copies of them are written below ``folder``."""
    found = batches(
        selection.requirement_files,
        selection.parts,
        interpreter,
        folder,
        builds=True,
        earlier=selection.earlier_file,
    )
    for batch in found:
        batch.home = batch.home or selection.home
    return found


def _whole_if_from_wheel(
    target: targets.Target, from_wheels: Collection[str], typed: Collection[str]
) -> targets.Target:
    """Let a wheel stand for its whole distribution, even where a module has the same name."""
    if target.dist and target.dist.name in from_wheels and target.module not in typed:
        return dataclasses.replace(target, is_typed=False, whole=True)
    return target


def _names_in(requirements: Sequence[str]) -> set[str]:
    names = [wheels.requirement_name(requirement) for requirement in requirements]
    return {name for name in names if name}


def _distributions_of(chosen: Sequence[targets.Target]) -> list[Dist]:
    return list(dict.fromkeys(target.dist for target in chosen if target.dist))


def _notes_on_unchecked_wheels(
    offered: Mapping[str, Sequence[wheels.Wheel]], chosen_wheels: Mapping[str, wheels.Wheel]
) -> list[str]:
    notes = []
    for name, chosen in chosen_wheels.items():
        others = {wheel.path.name for wheel in offered[name]} - {chosen.path.name}
        if others:
            notes.append(
                f"{chosen.path.name} fits this interpreter best, so "
                f"{counted(len(others), 'other wheel')} of {name} went unchecked. "
                "scan reads them all."
            )
    return notes


def _notes_on_unused_packages(
    expected: Collection[str], chosen: Sequence[targets.Target], option: str
) -> list[str]:
    """Say which of the ``expected`` distributions is neither a target nor required by one."""
    unused = set(expected)
    for dist in _distributions_of(chosen):
        unused.discard(dist.name)
        unused.difference_update(dist.requires)
    if not unused:
        return []
    names = listing(sorted(unused), _MOST_NAMES_IN_A_NOTE)
    return [
        f"{option} installed {names}, but only targets are imported and permuted. "
        "Name a package as a target to test it."
    ]


def _exact_requirements(
    site: Site, names: Collection[str], chosen_wheels: Mapping[str, wheels.Wheel]
) -> tuple[str, ...]:
    """Return requirements that only the installed release of each named distribution meets."""
    requirements = []
    for name, dist in site.distributions.items():
        if name not in names:
            continue
        if name in chosen_wheels:
            requirements.append(str(chosen_wheels[name].path.absolute()))
        else:
            requirements.append(f"{name}=={dist.version}")
    return tuple(requirements)
