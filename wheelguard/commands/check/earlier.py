"""``--baseline`` with an earlier lock file, for ``check`` and ``fix``.

The earlier releases are installed and checked only when something has failed.
"""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelguard.analysis import promises
from wheelguard.analysis.changed_releases import ChangedReleases
from wheelguard.analysis.upgrade_search import UpgradeSearch
from wheelguard.commands.baseline import Baseline
from wheelguard.commands.check.command import check_workspace
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.commands.check.workspace import Workspace, batches_of, prepare
from wheelguard.commands.earlier_selection import (
    comparable,
    earlier_selection,
    is_own_project,
    only_wheels_error,
)
from wheelguard.environment.distribution import Dist
from wheelguard.environment.releases import Releases
from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Failure
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Report
from wheelguard.reporting.changes import release_changes
from wheelguard.reporting.finish import finish
from wheelguard.reporting.settings import Settings
from wheelguard.rules import missing_capability


def check_since(options: CheckOptions, baseline: Baseline, settings: Settings) -> Report:
    """Return the report of ``check``, and give the baseline its own report and the changes."""
    missing_capability.validate(options.require)
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        workspace = setup.prepare(folder)
        earlier = EarlierCheck(baseline, setup, workspace, folder)
        report, _ = check_workspace(setup, workspace, folder)
        return earlier.compare(report, settings)


@dataclass(frozen=True)
class _EarlierResult:
    """What the check of the earlier releases has shown."""

    report: Report
    distributions: dict[str, Dist]
    failures: list[Failure]


class EarlierCheck:
    """The same check on the releases of an earlier file. It runs at most once."""

    def __init__(
        self, baseline: Baseline, setup: CheckSetup, workspace: Workspace, folder: Path
    ) -> None:
        """Let the diagnosis of ``setup`` search the releases in which ``workspace`` differs."""
        options = setup.options
        if workspace.published and not (options.requirement_files or options.requirements):
            raise only_wheels_error(baseline)
        self._baseline = baseline
        self._setup = setup
        self._workspace = workspace
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._options = dataclasses.replace(
            earlier_selection(options, baseline),
            python=workspace.environment.interpreter.executable,
            # With no file, the requirements are the very thing that the baseline stands for.
            requirements=options.requirements if options.requirement_files else (),
        )
        self._trouble = ""
        self._is_installed = False
        setup.before_diagnosis = self._start_search

    def compare(self, report: Report, settings: Settings) -> Report:
        """Fill in the baseline for a report, and return the report with a note if that fails."""
        # With "never", the user still wants to know which errors are new.
        threshold = "warning" if settings.fail_on == "warning" else "error"
        finished = finish(report, settings, reviews_bundling=True)
        old: Releases | None = None
        if promises.failing_findings(finished, threshold) or self._is_installed:
            if self._result:
                self._baseline.use_report(self._result.report)
                old = {name: dist.version for name, dist in self._result.distributions.items()}
        else:
            old = self._listed_releases

        if old is None:
            note = f"Nothing was compared with the baseline {self._baseline.file}: {self._trouble}"
            return dataclasses.replace(
                report, notes=(*report.notes, note), untested=(*report.untested, note)
            )
        new = {name: dist.version for name, dist in self._new_distributions(old).items()}
        if not self._is_installed:
            # What the command line adds is on both sides, and a list of the file does not have it.
            new = {name: new[name] for name in new if name in old or self._is_from_files(name)}
        self._baseline.changed_releases = release_changes(old, new)
        if self._is_installed:
            return report
        note = f"Nothing failed, so the releases of {self._baseline.file} were not installed."
        return dataclasses.replace(report, notes=(*report.notes, note))

    def _is_from_files(self, name: str) -> bool:
        if not (self._options.requirements or self._workspace.published):
            return True
        return name in (self._versions_in(self._setup.options) or {})

    def _start_search(self) -> None:
        diagnosis = self._setup.diagnosis
        if diagnosis.release_step or self._result is None:
            return
        old = self._result.distributions
        interpreter = self._workspace.environment.interpreter
        changes = ChangedReleases(old, self._new_distributions(old), interpreter)
        self._setup.releases_at_hand.update(changes.old_releases())
        search = UpgradeSearch(changes, self._result.failures, self._baseline.file, diagnosis.notes)
        diagnosis.release_step = search.explain

    def _new_distributions(self, old: Collection[str]) -> dict[str, Dist]:
        distributions = self._workspace.environment.site.distributions
        if self._workspace.is_scratch:
            return dict(distributions)
        return comparable(distributions.values(), old)

    @cached_property
    def _listed_releases(self) -> Releases | None:
        return self._versions_in(self._options)

    def _versions_in(self, options: CheckOptions) -> Releases | None:
        """Read the releases of some files without installing them. None if that fails."""
        versions: dict[str, str | None] = {}
        try:
            for batch in batches_of(options, self._workspace.environment.interpreter, self._folder):
                versions.update(batch.versions())
        except WheelguardError as error:
            self._trouble = " ".join(str(error).split())
            return None
        return versions

    @cached_property
    def _result(self) -> _EarlierResult | None:
        """Install and check the earlier releases. None if that fails, and nothing is accepted."""
        progress.show("Preparing the baseline's environment")
        options = self._options
        own_projects = []
        if not self._workspace.is_scratch:
            installed = self._workspace.environment.site.distributions.values()
            own_projects = [dist for dist in installed if is_own_project(dist)]
        try:
            workspace = prepare(
                options,
                options.requirements,
                self._folder / "env",
                is_scratch=True,
                own_projects=own_projects,
            )
            setup = CheckSetup(options, self._folder)
            report, runs = check_workspace(setup, workspace, self._folder)
        except WheelguardError as error:
            self._trouble = " ".join(str(error).split())
            return None

        self._is_installed = True
        failures: list[Failure] = []
        for record in runs.records if runs else ():
            failures += record.failures
        return _EarlierResult(report, dict(workspace.environment.site.distributions), failures)
