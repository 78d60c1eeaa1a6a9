"""The options of ``check``, and what is the same in every environment of one check."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.analysis.budget import Budget
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.fix_hint import FixHint, option
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import Readers
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.probe_files import script_steps
from wheelguard.commands.check.workspace import Workspace, prepare
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.environment.distribution import Dist
from wheelguard.execution.order_executor import DEFAULT_TIMEOUT, OrderExecutor
from wheelguard.execution.samples import make_samples, read_samples
from wheelguard.host.facilities import processor_count
from wheelguard.install.projects.release_limits import ProjectFiles
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.reporting.settings import OrdersSetting


@dataclass(frozen=True)
class CheckOptions(Selection):
    """The options of ``wheelguard check``."""

    #: The requirements of ``--with``, to install beside the targets.
    requirements: Sequence[str] = ()
    #: The files of ``--probe`` and ``--sample``.
    probes: Sequence[str] = ()
    samples: Sequence[str] = ()
    #: The capabilities that the targets' builds must have.
    require: Sequence[str] = ()
    orders: OrdersSetting = "auto"
    timeout: float | None = None
    jobs: int | None = None
    repeat: int = 1
    diagnose: bool = True
    #: The seconds that the experiments may take.
    budget: float | None = None
    try_pins: bool = False
    hashes: bool = False
    #: The report will be shown as brief text, and compared with no baseline. So it needs no advice
    #: for a leaked library, which is slow to work out.
    is_brief: bool = False
    #: Variables to add to the environment of the runs.
    env: Mapping[str, str] = field(default_factory=dict)
    #: The folder whose files the user's probes can reach by relative paths.
    workdir: Path | None = field(default_factory=Path.cwd)
    #: The environment is wheelguard's own, even if nothing is to be installed.
    is_scratch: bool = False
    with_popular: bool = False
    #: The options as the user gave them, before a project or its settings completed them.
    given: CheckOptions | None = None
    #: The last probe is a temporary file, which no later command can be given.
    has_temporary_probe: bool = False
    #: The lock file or requirements file of ``--baseline``, for the command that is suggested.
    baseline: str | None = None

    def fix_arguments(self) -> tuple[str, ...]:
        """Return the targets, and the options with which ``fix`` repeats this check."""
        words = []
        for target in self.targets:
            words.append(f"./{target}" if target.startswith("-") else target)
        if self.python:
            words += option("--python", self.python)
        if self.baseline:
            words += option("--baseline", self.baseline)

        repeatable = {
            "--with": self.requirements,
            "--requirement": self.requirement_files,
            "--extra": self.extras,
            "--group": self.groups,
            "--probe": self.probes,
            "--sample": self.samples,
        }
        for name, values in repeatable.items():
            for value in values:
                words += option(name, value)

        if not self.dev:
            words.append("--no-dev")
        if self.orders != "auto":
            words += ["--orders", self.orders]
        if self.repeat > 1:
            words += ["--repeat", str(self.repeat)]
        numbers = {"--timeout": self.timeout, "--budget": self.budget, "--jobs": self.jobs}
        for name, number in numbers.items():
            if number is not None:
                words += [name, f"{number:g}"]
        if self.try_pins:
            words.append("--try-pins")
        return tuple(words)


class CheckSetup:
    """The probes, the samples and the diagnosis, which all environments of one check share."""

    def __init__(self, options: CheckOptions, folder: Path) -> None:
        self.options = options
        self._scripts = script_steps(options.probes)
        self._samples = [*make_samples(folder), *read_samples(options.samples, folder)]
        self.diagnosis = Diagnosis(
            Budget(options.budget),
            try_pins=options.try_pins,
            project=_project_files(options) if options.try_pins else None,
        )
        #: Is called when a run has failed, before the experiments and outside their budget.
        self.before_diagnosis: Callable[[], None] | None = None
        #: By their exact requirements, the releases of an earlier lock, once those are installed.
        self.releases_at_hand: dict[str, Dist] = {}

    def prepare(self, folder: Path) -> Workspace:
        """Prepare the environment under test. A scratch environment is made in ``folder``."""
        options = self.options
        return prepare(options, options.requirements, folder / "env", is_scratch=options.is_scratch)

    def fix_hint(self) -> FixHint:
        """Say how ``fix`` can repeat this check."""
        options = self.options
        # fix completes the given options in the same way, except for the orders of the settings.
        given = dataclasses.replace(options.given or options, orders=options.orders)
        if options.has_temporary_probe:
            given = dataclasses.replace(given, probes=given.probes[:-1])
        return FixHint(
            given.fix_arguments(),
            lacks_probe=options.has_temporary_probe,
            is_for_plain_folder=bool(options.package_folder),
            names_packages=True,
            can_apply_pins=_can_apply_pins(options),
        )

    def order_runs(
        self, workspace: Workspace, modules: Mapping[str, Dist | None], folder: Path
    ) -> OrderRuns:
        """Set up the runs of some modules in one environment. Nothing runs yet."""
        options = self.options
        environment = workspace.environment
        jobs = options.jobs or processor_count()
        executor = OrderExecutor(
            environment=environment.with_variables({**environment.variables, **options.env}),
            search=search_of(environment.interpreter, Catalog(environment.site)),
            scratch=folder,
            targets=dict(modules),
            scripts=self._scripts,
            samples=self._samples,
            timeout=options.timeout or DEFAULT_TIMEOUT,
            workdir=options.workdir,
            is_scratch=workspace.is_scratch,
            releases_at_hand=self.releases_at_hand,
            slots=threading.Semaphore(jobs),
        )
        named: set[str] = set()
        if options.targets:
            named = {dist.name for dist in modules.values() if dist}
        return OrderRuns(
            executor=executor,
            analysis=Analysis(self.diagnosis, is_parallel=jobs > 1, is_brief=options.is_brief),
            readers=Readers(named=named, published=workspace.published, fix_hint=self.fix_hint()),
            parallel=jobs,
            repeat=options.repeat,
        )


def _can_apply_pins(options: CheckOptions) -> bool:
    if not (options.try_pins or options.baseline):
        return False  # no pin is verified
    if options.package_folder or options.requirements:
        return False
    if any(wheels.is_wheels(target) for target in options.targets):
        return False
    from wheelguard.commands.fix.project.finding import has_editable_project  # slow to import

    return has_editable_project(options)


def _project_files(options: CheckOptions) -> ProjectFiles:
    typed = [*options.requirements, *(name for name in options.targets if wheels.is_path(name))]
    return ProjectFiles(project_folder(options), options.requirement_files, typed)
