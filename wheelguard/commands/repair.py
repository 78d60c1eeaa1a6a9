"""``repair``: make a wheel's libraries private and loadable, check the result, and write it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Comparison
from wheelguard.commands.check import command as check
from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import targets, wheels
from wheelguard.environment.archive import Archive, find_problems
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import reporting_full_disk, scratch_folder
from wheelguard.install import scratch
from wheelguard.install.download import Download, download, installed_wheel
from wheelguard.model import Report, Run
from wheelguard.repair import delivery
from wheelguard.repair.building import build_repaired, check_contents, find_tools
from wheelguard.repair.plan import RepairPlan
from wheelguard.text.prose import counted, listing

_REFUSALS = {
    Comparison.BROKEN: "the repair would break import {imports}",
    Comparison.UNKNOWN: "the repair would break import {imports}",
    Comparison.NOT_CURED: "the repair does not cure import {imports}",
    Comparison.CANNOT_BE_CHECKED: (
        "it cannot run on this host, so a repair cannot be checked: import {imports} fails with "
        "the original too"
    ),
}
_REBUILD = (
    "If you publish this wheel, rebuild it instead: wheelguard scan says what to change. "
    "A repair is for a wheel that nobody maintains."
)


@dataclass(frozen=True)
class RepairOptions:
    """The options of ``wheelguard repair``."""

    wheel: str
    wheel_dir: str
    requirements: Sequence[str] = ()
    python: str | None = None


def repair(options: RepairOptions) -> list[str]:
    """Write the repaired wheel and return lines that say what was done, or raise an error."""
    if os.path.isdir(options.wheel) and wheels.is_path(options.wheel):
        raise WheelguardError(f"{options.wheel} is a folder. Name one wheel.")
    is_file = options.wheel.endswith(".whl") or not wheels.name_in(options.wheel)
    given = Download(wheels.wheels_at(options.wheel)[0]) if is_file else None
    delivery.destination(Path(options.wheel), Path(options.wheel_dir))
    names = list(map(_name_of, options.requirements))
    program = find_tools()
    interpreter = find_interpreter(options.python, isolated=True)
    with scratch_folder() as folder:
        original = given or _fetch(options.wheel, interpreter, folder / "download")
        wheel = original.wheel
        path = delivery.destination(wheel.path, Path(options.wheel_dir))
        neighbours = [name for name in names if name != wheel.name]
        job = _RepairJob(original, options.requirements, interpreter, folder)
        draft = folder / wheel.path.name
        try:
            with reporting_full_disk():
                plan = job.build(program, draft)
                checked = list(job.verify(draft, neighbours))
        except (WheelguardError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise WheelguardError(f"cannot repair {wheel.path.name}: {reason}") from None
        delivery.deliver(draft, path)
    return [f"Wrote {path}", *_describe(plan), *dict.fromkeys(checked), _REBUILD]


def _fetch(requirement: str, interpreter: Interpreter, folder: Path) -> Download:
    """Fetch a requirement's wheel. A bare name stands for the installed release, if any."""
    progress.show(f"Fetching the wheel of {requirement}")
    folder.mkdir()
    home = project_folder(Selection())
    if dist := installed(interpreter).distributions.get(canonicalize_name(requirement)):
        return installed_wheel(dist, interpreter, folder, home)
    return download(requirement, interpreter, folder, home)


@dataclass(frozen=True)
class _RepairJob:
    original: Download
    requirements: Sequence[str]
    interpreter: Interpreter
    folder: Path

    @property
    def wheel(self) -> wheels.Wheel:
        return self.original.wheel

    def build(self, program: str, draft: Path) -> RepairPlan:
        """Write the repaired wheel to ``draft``, and return the plan that it follows."""
        progress.show("Reading the wheel")
        _check_host(self.wheel, self.interpreter)
        for wheel in (self.wheel, *wheels.from_requirements(self.requirements)):
            for skipped in find_problems(wheel):
                raise WheelguardError(f"{skipped.file} is refused: {skipped.reason}")
        check_contents(Archive(self.wheel))
        site = installed(self._install("original", self.wheel.path))
        progress.show("Renaming")
        return build_repaired(self.original, site, program, draft)

    def verify(self, draft: Path, neighbours: Sequence[str]) -> Iterator[str]:
        """Check the draft beside each other package separately, and yield the result's lines."""
        interpreter = self._install("repaired", draft)
        site = installed(interpreter)
        entry_points = EntryPoints(Environment(interpreter, site))

        def modules(name: str) -> list[str]:
            dist = site.distributions.get(name)  # a marker may have left it out
            return list(entry_points.predicted([targets.whole(dist)])) if dist else []

        if not (own := modules(self.wheel.name)):
            raise WheelguardError("it has no module to import, so a repair cannot be checked")
        groups = dict.fromkeys(tuple(modules(name)) for name in neighbours)
        runs: dict[tuple[str, ...], Run] = {}
        notes = []
        for group in list(filter(None, groups)) or [()]:
            report = self._check("repaired", [*own, *group])
            original = functools.partial(self._original_runs, [*own, *group])
            notes += [*unrelated_failures(report.runs, original, own), *report.notes]
            runs.update((run.order, run) for run in report.runs)
        passed = [run for run in runs.values() if run.outcome == "ok"]
        probes = {probe.name for run in passed for probe in run.probes if probe.outcome == "ok"}
        imported = list(dict.fromkeys(name for run in passed for name in run.order))
        if passed:
            yield (
                f"Checked {listing(imported, 6)}: {counted(len(passed), 'import order')} "
                f"passed, with {counted(len(probes), 'probe')}."
            )
        yield from notes

    def _install(self, name: str, wheel: Path) -> Interpreter:
        progress.show(f"Installing the {name} wheel")
        scratch.create(self.folder / name, self.interpreter.executable)
        scratch.install(self.folder / name, [str(wheel.absolute()), *self.requirements])
        return find_interpreter(str(self.folder / name), isolated=True)

    def _check(self, name: str, modules: Sequence[str]) -> Report:
        python = str(self.folder / name)
        options = check.CheckOptions(modules, python, diagnose=False, workdir=None, is_scratch=True)
        return check.check(options)

    def _original_runs(self, modules: Sequence[str]) -> Sequence[Run]:
        return self._check("original", modules).runs


def unrelated_failures(
    after: Sequence[Run], original: Callable[[], Sequence[Run]], modules: Collection[str]
) -> list[str]:
    """Describe the failures that are unrelated to the repair, and raise for any other failure.

    ``modules`` are the wheel's own. ``original`` repeats the runs, and is called only if needed.
    """
    if not any(run.failed_steps() for run in after):
        return []
    unrelated: dict[str, str] = {}
    for step in Judge.compare_checks(original(), after, modules):
        if step.name in unrelated:  # a shorter order has shown that it needs no second package
            continue
        if step.comparison is Comparison.UNRELATED:
            text = f"{step.imports} fails alone, with or without the repair ({step.failure})."
            unrelated[step.name] = text
        else:
            reason = _REFUSALS[step.comparison]
            raise WheelguardError(f"{reason.format(imports=step.imports)} ({step.failure})")
    return list(unrelated.values())


def _name_of(requirement: str) -> str:
    if name := wheels.name_in(requirement):
        return name
    if requirement.endswith(".whl"):
        wheels.wheels_at(requirement)  # raises, and says what is wrong with the path
    raise WheelguardError(
        f"--with takes a wheel, or a requirement with a name, and not {requirement!r}"
    )


def _check_host(wheel: wheels.Wheel, interpreter: Interpreter) -> None:
    """Refuse a wheel for another system. The installer judges finer points, such as glibc."""
    abis = [abi for _, abi in wheel.pythons if abi.startswith("cp")]
    python = "cp" + "".join(interpreter.version.split(".")[:2])
    if not wheel.runs_on_linux or wheel.system not in (
        None,
        ("linux", interpreter.machine, not interpreter.is_glibc),
        ("linux", interpreter.machine, False),
    ):
        problem = f"it is for {min(wheel.platforms)}. Repair it on such a machine"
    elif abis and python not in (abi.rstrip("dmtu") for abi in abis):
        problem = f"it is for {abis[0]}, not {python}. Name such an interpreter with --python"
    else:
        return
    raise WheelguardError(f"it cannot run on this host, so a repair cannot be checked: {problem}.")


def _describe(plan: RepairPlan) -> Iterator[str]:
    symbols = {name for edit in plan.edits for name in edit.symbols}
    moved = [e for e in plan.edits if (e.name, e.soname) != (e.file.name, e.file.native.soname)]
    if symbols or moved:
        yield (
            f"Gave private names to {counted(len(symbols), 'symbol')} and "
            f"{counted(len(moved), 'library file')}."
        )
    if cleared := [edit.file.label for edit in plan.edits if edit.clears_stack_flag]:
        yield (
            f"Cleared the flag for an executable stack in {listing(cleared, 6)}. Code that really "
            "runs on the stack will now crash. Such code is rare, but run your own tests."
        )
    for names in (plan.fixed_files, plan.fixed_symbols):
        if names:
            yield f"Left as they are, since code may look them up by name: {listing(names, 6)}."
