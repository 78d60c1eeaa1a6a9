"""``repair``: make a wheel's libraries private and loadable, check the result, and write it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.commands.repair.job import MOST_NAMES_LISTED, RepairJob
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import reporting_full_disk, scratch_folder
from wheelguard.install.download import Download, download, installed_wheel
from wheelguard.repair import delivery
from wheelguard.repair.building import find_tools
from wheelguard.repair.plan import RepairPlan
from wheelguard.text.prose import counted, listing

_ADVICE_TO_REBUILD = (
    "If you publish this wheel, rebuild it instead: wheelguard scan says what to change. "
    "A repair is for a wheel that nobody maintains."
)


@dataclass(frozen=True)
class RepairOptions:
    """The options of ``wheelguard repair``."""

    #: A path, or a requirement.
    wheel: str
    wheel_dir: str
    #: The packages beside which the repaired wheel is checked.
    requirements: Sequence[str] = ()
    python: str | None = None


def repair(options: RepairOptions) -> list[str]:
    """Write the repaired wheel and return lines that say what was done, or raise an error."""
    # Mistakes in the options are reported before any slow work.
    original = _local_wheel(options.wheel)
    wheel_dir = Path(options.wheel_dir)
    delivery.destination(Path(options.wheel), wheel_dir)
    names = [_name_of(requirement) for requirement in options.requirements]
    patchelf = find_tools()
    interpreter = find_interpreter(options.python, isolated=True)

    with scratch_folder() as folder:
        if original is None:
            original = _fetch(options.wheel, interpreter, folder / "download", options.python)
        wheel = original.wheel
        path = delivery.destination(wheel.path, wheel_dir)
        neighbours = [name for name in names if name != wheel.name]
        job = RepairJob(
            original=original,
            requirements=options.requirements,
            interpreter=interpreter,
            folder=folder,
        )
        draft = folder / wheel.path.name
        try:
            with reporting_full_disk():
                plan = job.build(patchelf, draft)
                results = job.verify(draft, neighbours)
        except OSError as error:
            raise WheelguardError(f"cannot repair {wheel.path.name}: {error.strerror}") from None
        except WheelguardError as error:
            raise WheelguardError(f"cannot repair {wheel.path.name}: {error}") from None
        delivery.deliver(draft, path)
    return [f"Wrote {path}", *_describe(plan), *results, _ADVICE_TO_REBUILD]


def _local_wheel(argument: str) -> Download | None:
    """Return the wheel at a path, or None if the argument is a requirement."""
    if os.path.isdir(argument) and wheels.is_path(argument):
        raise WheelguardError(f"{argument} is a folder. Name one wheel.")
    if wheels.requirement_name(argument) and not argument.endswith(".whl"):
        return None
    return Download(wheels.wheels_at(argument)[0])


def _name_of(requirement: str) -> str:
    """Return the name of the distribution that a value of ``--with`` stands for."""
    name = wheels.requirement_name(requirement)
    if name:
        return name
    if requirement.endswith(".whl"):
        wheels.wheels_at(requirement)  # raises, and says what is wrong with the path
    raise WheelguardError(
        f"--with takes a wheel, or a requirement with a name, and not {requirement!r}"
    )


def _fetch(
    requirement: str, interpreter: Interpreter, folder: Path, python: str | None
) -> Download:
    """Fetch a requirement's wheel. A bare name stands for the installed release, if any."""
    progress.show(f"Fetching the wheel of {requirement}")
    folder.mkdir()
    project = project_folder(Selection(python=python))
    dist = installed(interpreter).distributions.get(canonicalize_name(requirement))
    if dist:
        return installed_wheel(dist, interpreter, folder, project)
    return download(requirement, interpreter, folder, project)


def _describe(plan: RepairPlan) -> Iterator[str]:
    """Yield lines that say what a repair has changed, and what it has left as it was."""
    renamed_symbols: set[str] = set()
    renamed_files = []
    for edit in plan.edits:
        renamed_symbols.update(edit.symbols)
        if edit.name != edit.file.name or edit.soname != edit.file.native.soname:
            renamed_files.append(edit.file)
    if renamed_symbols or renamed_files:
        yield (
            f"Gave private names to {counted(len(renamed_symbols), 'symbol')} and "
            f"{counted(len(renamed_files), 'library file')}."
        )

    cleared = [edit.file.label for edit in plan.edits if edit.clears_stack_flag]
    if cleared:
        yield (
            f"Cleared the flag for an executable stack in {listing(cleared, MOST_NAMES_LISTED)}. "
            "Code that really runs on the stack will now crash. Such code is rare, but run your "
            "own tests."
        )

    for names in (plan.kept_files, plan.kept_symbols):
        if names:
            listed = listing(names, MOST_NAMES_LISTED)
            yield f"Left as they are, since code may look them up by name: {listed}."
