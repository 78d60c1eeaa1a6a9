"""The options of ``check``, and what is the same in every environment of one check."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.analysis.budget import Budget
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import Readers
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.probe_files import script_steps
from wheelguard.commands.check.workspace import Workspace, prepare
from wheelguard.commands.selection import Selection
from wheelguard.environment.distribution import Dist
from wheelguard.execution.order_executor import DEFAULT_TIMEOUT, OrderExecutor
from wheelguard.execution.samples import make_samples, read_samples
from wheelguard.host.facilities import processor_count
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of


@dataclass(frozen=True)
class CheckOptions(Selection):
    """The options of ``wheelguard check``."""

    requirements: Sequence[str] = ()
    probes: Sequence[str] = ()
    samples: Sequence[str] = ()
    require: Sequence[str] = ()
    orders: str = "auto"
    timeout: float | None = None
    jobs: int | None = None
    repeat: int = 1
    diagnose: bool = True
    budget: float | None = None
    try_pins: bool = False
    hashes: bool = False
    #: Variables to add to the environment of the runs.
    env: Mapping[str, str] = field(default_factory=dict)
    #: The folder whose files the user's probes can reach by relative paths.
    workdir: Path | None = field(default_factory=Path.cwd)
    #: The environment is wheelguard's own, even if nothing is to be installed.
    is_scratch: bool = False
    with_popular: bool = False


class CheckSetup:
    """The probes, the samples and the diagnosis, which all environments of one check share."""

    def __init__(self, options: CheckOptions, folder: Path) -> None:
        self.options = options
        self._scripts = script_steps(options.probes)
        self._samples = [*make_samples(folder), *read_samples(options.samples, folder)]
        self.diagnosis = Diagnosis(Budget(options.budget), try_pins=options.try_pins)

    def prepare(self, folder: Path) -> Workspace:
        """Get the environment ready that the options describe. A scratch one goes in the folder."""
        options = self.options
        return prepare(options, options.requirements, folder / "env", options.is_scratch)

    def order_runs(
        self, workspace: Workspace, modules: Mapping[str, Dist | None], folder: Path
    ) -> OrderRuns:
        """Set up the runs of one environment."""
        options, environment = self.options, workspace.environment
        jobs = options.jobs or processor_count()
        executor = OrderExecutor(
            environment.with_variables({**environment.variables, **options.env}),
            search_of(environment.interpreter, Catalog(environment.site)),
            folder,
            dict(modules),
            self._scripts,
            self._samples,
            options.timeout or DEFAULT_TIMEOUT,
            options.workdir,
            workspace.is_scratch,
            slots=threading.Semaphore(jobs),
        )
        named = {dist.name for dist in modules.values() if dist and options.targets}
        analysis = Analysis(self.diagnosis, is_parallel=jobs > 1)
        readers = Readers(named=named, published=workspace.published)
        return OrderRuns(executor, analysis, readers, parallel=jobs, repeat=options.repeat)
