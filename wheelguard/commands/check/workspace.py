"""Get the environment under test ready: the user's own, or a scratch one with their wheels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.commands.selection import Selection
from wheelguard.environment import targets, wheel_selection, wheels
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.environment.platforms import SYSTEM_NAMES
from wheelguard.environment.site import Site
from wheelguard.install import scratch
from wheelguard.install.projects.batches import batches
from wheelguard.install.projects.install import install
from wheelguard.model import Skipped
from wheelguard.text.prose import counted, listing


@dataclass(frozen=True)
class Workspace:
    """An environment, and the targets in it."""

    environment: Environment
    targets: tuple[targets.Target, ...]
    #: It is wheelguard's own, so bytecode may be written into it, and PYTHONPATH is ignored.
    is_scratch: bool = False
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    #: The distributions that were given as wheel files, presumably by their publisher.
    published: frozenset[str] = frozenset()
    #: For a scratch environment made here, the requirements that keep what the user chose for it.
    held: tuple[str, ...] = ()


def prepare(
    selection: Selection, requirements: Sequence[str], folder: Path, is_scratch: bool
) -> Workspace:
    """Find the targets. Wheels, requirements and files' packages are installed into ``folder``."""
    names, listed = selection.targets, selection.requirement_files
    interpreter = find_interpreter(selection.python, isolated=is_scratch)
    wanted: list[str] = []
    offered: dict[str, list[wheels.Wheel]] = {}
    skipped = []
    for name in names:
        if not wheels.is_path(name):
            wanted.append(name)
            continue
        for wheel in wheels.wheels_at(name):
            if not wheel_selection.is_for_system_of(wheel, interpreter):
                reason = f"it is not a wheel for {SYSTEM_NAMES[interpreter.system]}"
                skipped.append(Skipped(str(wheel.path), reason))
            else:
                offered.setdefault(wheel.name, []).append(wheel)
                wanted.append(wheel.name)
    if names and not wanted:
        return Workspace(Environment(interpreter, Site([])), (), skipped=tuple(skipped))

    files = {name: wheel_selection.best_wheel(each, interpreter) for name, each in offered.items()}
    # One wheel may need another, so none is installed if one is bad.
    if refused := _find_problems([*files.values(), *wheels.from_requirements(requirements)]):
        return Workspace(Environment(interpreter, Site([])), (), skipped=(*skipped, *refused))
    notes = [
        f"{wheel.path.name} fits this interpreter best, so {counted(others, 'other wheel')} of "
        f"{name} went unchecked. scan reads them all."
        for name, wheel in files.items()
        if (others := len({each.path.name for each in offered[name]}) - 1)
    ]
    direct = [*(str(wheel.path.absolute()) for wheel in files.values()), *requirements]
    if direct or listed:
        is_scratch = True
        scratch.create(folder, interpreter.executable)
        steps = batches(listed, selection.parts, interpreter, folder.parent, builds=True)
        install(folder, steps, direct, replaced=files)
        interpreter = find_interpreter(str(folder), isolated=True)
    site = installed(interpreter)
    origin = "-r" if listed else "--with"
    place = f"the scratch environment, which holds only the wheels and the {origin} requirements"
    chosen = targets.resolve(wanted, site, interpreter, place if is_scratch else None)
    chosen = [
        dataclasses.replace(t, is_typed=False, whole=True)
        if t.dist and t.dist.name in files and t.module not in names
        else t
        for t in chosen
    ]
    required = set(filter(None, map(wheels.name_in, requirements)))
    idle = set(required)
    if listed and files:
        idle |= {name for name, dist in site.distributions.items() if dist.native_files}
    idle -= {target.dist.name for target in chosen if target.dist}
    idle -= {name for target in chosen if target.dist for name in target.dist.requires}
    if idle and wanted:
        notes.append(
            f"{origin} installed {listing(sorted(idle), 6)}, but only targets are imported and "
            "permuted. Name a package as a target to test it."
        )
    own = required | {target.dist.name for target in chosen if target.dist}
    held = [
        str(files[name].path.absolute()) if name in files else f"{name}=={dist.version}"
        for name, dist in site.distributions.items()
        if listed or (direct and name in own)
    ]
    about = tuple(skipped), tuple(notes), frozenset(files), tuple(held)
    return Workspace(Environment(interpreter, site), tuple(chosen), is_scratch, *about)


def _find_problems(given: Sequence[wheels.Wheel]) -> list[Skipped]:
    if not given:
        return []
    from wheelguard.environment.archive import find_problems

    return [each for wheel in dict.fromkeys(given) for each in find_problems(wheel)]
