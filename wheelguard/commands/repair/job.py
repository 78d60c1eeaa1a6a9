"""Build a repaired wheel, and check it in a scratch environment."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelguard.analysis.exposed_libraries import library_jobs
from wheelguard.analysis.exposed_modules import exposed_modules
from wheelguard.analysis.history import History
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.statistics import RandomizedTest
from wheelguard.commands.check import command as check
from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.repair.failures import unrelated_failures
from wheelguard.environment import targets, wheels
from wheelguard.environment.archive import Archive, find_problems
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.environment.platforms import Platform
from wheelguard.errors import WheelguardError
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.host import progress
from wheelguard.install import scratch
from wheelguard.install.download import Download
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.model import Report, Run
from wheelguard.repair.building import build_repaired, check_contents
from wheelguard.repair.plan import RepairPlan
from wheelguard.text.prose import counted, listing

MOST_NAMES_LISTED = 6

#: Which wheel a scratch environment has. This is also the name of the environment's folder.
_WheelKind = Literal["original", "repaired"]
#: The letters after the version in an ABI tag, as in ``cp37m`` and ``cp313t``.
_ABI_FLAGS = "dmtu"


@dataclass(frozen=True)
class RepairJob:
    """The repair of one wheel. Call :meth:`build`, and then :meth:`verify`."""

    original: Download
    #: The packages that are installed beside the wheel.
    requirements: Sequence[str]
    interpreter: Interpreter
    #: A scratch folder for the environments.
    folder: Path

    def build(self, patchelf: str, draft: Path) -> RepairPlan:
        """Write the repaired wheel to ``draft``, and return the plan that it follows."""
        progress.show("Reading the wheel")
        wheel = self.original.wheel
        mismatch = _mismatch_with_host(wheel, self.interpreter)
        if mismatch:
            raise WheelguardError(
                f"it cannot run on this host, so a repair cannot be checked: {mismatch}."
            )
        _refuse_unsafe([wheel, *wheels.from_requirements(self.requirements)])
        check_contents(Archive(wheel))

        site = installed(self._install("original", wheel.path))
        progress.show("Renaming")
        return build_repaired(self.original, site, patchelf, draft)

    def verify(self, draft: Path, neighbours: Sequence[str]) -> list[str]:
        """Check the draft beside each other package separately, and return the result's lines."""
        interpreter = self._install("repaired", draft)
        environment = Environment(interpreter, installed(interpreter))
        own, *others = _modules_to_import(environment, [self.original.wheel.name, *neighbours])
        if not own:
            raise WheelguardError("it has no module to import, so a repair cannot be checked")

        module_sets = [(*own, *modules) for modules in dict.fromkeys(others) if modules]
        if not module_sets:
            module_sets = [own]

        # Several checks may run the same order, such as the import of the wheel alone.
        runs: dict[tuple[str, ...], Run] = {}
        lines: list[str] = []
        for modules in module_sets:
            report = self._check("repaired", modules)
            original_runs = functools.partial(self._original_runs, modules)
            lines += unrelated_failures(report.runs, original_runs, own)
            lines += report.notes
            for run in report.runs:
                runs[run.order] = run

        self._refuse_broken_modules(draft)

        passed = [run for run in runs.values() if run.outcome == "ok"]
        if passed:
            lines.insert(0, _describe_passed(passed))
        return list(dict.fromkeys(lines))

    def _refuse_broken_modules(self, draft: Path) -> None:
        """Raise unless all that loads with the original wheel loads with the draft."""
        interpreter = find_interpreter(str(self.folder / "original"), isolated=True)
        environment = Environment(interpreter, installed(interpreter))
        executor = OrderExecutor(
            environment=environment,
            search=search_of(interpreter, Catalog(environment.site)),
            scratch=self.folder,
            is_scratch=True,
        )
        judge = Judge(executor, History([]), RandomizedTest(), deadline=math.inf)
        changed = [self.original.wheel.name]
        repaired = InstallWheels((str(draft),))
        ruling = judge.verify_loading(exposed_modules(environment, changed), repaired)
        if ruling.is_verified:
            jobs = library_jobs(executor.search, changed, (), self.folder)
            ruling = judge.verify_opening(jobs, repaired)
        if not ruling.is_verified:
            raise WheelguardError(f"the repair is not safe: {ruling.remarks[0]}")

    def _install(self, kind: _WheelKind, wheel: Path) -> Interpreter:
        """Make an environment with a wheel and the other packages, and return its interpreter."""
        progress.show(f"Installing the {kind} wheel")
        folder = self.folder / kind
        scratch.create(folder, self.interpreter.executable)
        scratch.install(folder, [str(wheel.absolute()), *self.requirements])
        return find_interpreter(str(folder), isolated=True)

    def _check(self, kind: _WheelKind, modules: Sequence[str]) -> Report:
        options = check.CheckOptions(
            targets=modules,
            python=str(self.folder / kind),
            diagnose=False,
            workdir=None,
            is_scratch=True,
        )
        return check.check(options)

    def _original_runs(self, modules: Sequence[str]) -> Sequence[Run]:
        return self._check("original", modules).runs


def _mismatch_with_host(wheel: wheels.Wheel, interpreter: Interpreter) -> str | None:
    """Say why a wheel is for another system or Python. The installer judges finer points."""
    if not _is_for_machine(wheel, interpreter):
        return f"it is for {min(wheel.platforms)}. Repair it on such a machine"

    abis = [abi for _python, abi in wheel.pythons if abi.startswith("cp")]
    python = "cp" + "".join(interpreter.version.split(".")[:2])
    if abis and not any(abi.rstrip(_ABI_FLAGS) == python for abi in abis):
        return f"it is for {abis[0]}, not {python}. Name such an interpreter with --python"
    return None


def _is_for_machine(wheel: wheels.Wheel, interpreter: Interpreter) -> bool:
    if not wheel.runs_on_linux:
        return False
    if wheel.system is None:  # its tags name no machine
        return True
    if wheel.system == Platform("linux", interpreter.machine, is_musl=True):
        return not interpreter.is_glibc
    # A tag such as linux_x86_64 names no C library, so a host with musl is not refused here.
    return wheel.system == Platform("linux", interpreter.machine)


def _refuse_unsafe(to_install: Iterable[wheels.Wheel]) -> None:
    for wheel in to_install:
        problems = find_problems(wheel)
        if problems:
            raise WheelguardError(f"{problems[0].file} is refused: {problems[0].reason}")


def _modules_to_import(environment: Environment, names: Iterable[str]) -> list[tuple[str, ...]]:
    """Return the modules that a check imports for each of some distributions."""
    entry_points = EntryPoints(environment)
    modules: list[tuple[str, ...]] = []
    for name in names:
        dist = environment.site.distributions.get(name)
        if dist:
            modules.append(tuple(entry_points.predicted([targets.for_distribution(dist)])))
        else:  # a marker has left the distribution out
            modules.append(())
    return modules


def _describe_passed(runs: Sequence[Run]) -> str:
    imported: list[str] = []
    probes: set[str] = set()
    for run in runs:
        imported += run.order
        probes.update(probe.name for probe in run.probes if probe.outcome == "ok")
    modules = listing(list(dict.fromkeys(imported)), MOST_NAMES_LISTED)
    return (
        f"Checked {modules}: {counted(len(runs), 'import order')} passed, "
        f"with {counted(len(probes), 'probe')}."
    )
