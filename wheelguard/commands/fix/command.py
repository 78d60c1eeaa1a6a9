"""``fix``: find wheels that remove every error, check them as installed, and write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard import guard
from wheelguard.analysis.budget import Budget
from wheelguard.commands.check.command import CheckOptions, check_workspace
from wheelguard.commands.check.setup import CheckSetup
from wheelguard.commands.check.workspace import Workspace
from wheelguard.commands.fix.checked import Checked
from wheelguard.commands.fix.installed_guard import InstalledGuard
from wheelguard.commands.fix.plan_search import PlanSearch
from wheelguard.commands.fix.wheel_sets import FixPlan, WheelSets, removed_ids
from wheelguard.commands.selection import project_folder
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Finding, Report
from wheelguard.repair import delivery
from wheelguard.reporting.finish import Provenance, finish
from wheelguard.reporting.settings import Settings


@dataclass(frozen=True)
class FixResult:
    """What ``fix`` has found and written."""

    #: The checks without the wheels and with them.
    before: Report
    after: Report
    written: Sequence[Path]
    plan: FixPlan
    remaining: Sequence[Finding]
    #: By an error's id, what was tried in vain and why.
    rejected: dict[str, dict[str, str]]
    old_guard: InstalledGuard
    #: The fixes of that guard which the installed releases do not need.
    dropped: Sequence[GuardFix]
    is_out_of_time: bool
    #: False if something could not be checked, or if the project installs other packages.
    is_complete: bool
    #: The environment's interpreter, unless that was a scratch environment.
    python: str | None

    @property
    def exit_status(self) -> int:
        """0 if no error is left, 1 if one is, and 2 if the check was incomplete."""
        if self.remaining:
            return 1
        return 0 if self.is_complete else 2


def fix(
    options: CheckOptions, wheel_dir: Path, settings: Settings, provenance: Provenance
) -> FixResult:
    """Check the targets, search for fixes, and write their wheels into a folder."""
    if options.package_folder:
        raise WheelguardError(
            f"fix cannot work on {options.package_folder}, because Python would start no guard in "
            "such a folder. Name the requirements file or the lock file that it was made from."
        )
    delivery.destination(Path(guard.NAME), wheel_dir)  # refuse a bad folder before any work
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        workspace = setup.prepare(folder)
        old_guard = InstalledGuard.of(workspace)
        sets = WheelSets(
            workspace,
            folder,
            project=project_folder(options),
            kept=old_guard.kept,
            files=options.requirement_files,
        )

        def check(wheels: Sequence[Path], where: Workspace) -> Checked:
            report, runs = check_workspace(setup, where, sets.new_folder())
            return Checked(wheels, finish(report, settings, provenance=provenance), runs)

        def check_with(wheels: Sequence[Path]) -> Checked:
            return check(wheels, sets.workspace_with(wheels))

        if old_guard.is_outdated and old_guard.kept:
            # Earlier releases also verified fixes that move a conflict, or break another module.
            old_guard = old_guard.retrying({error.id for error in check_with([]).errors})
            sets.kept = old_guard.kept

        kept_wheels = sets.wheels({})
        as_installed = check(kept_wheels, workspace)
        first = as_installed if old_guard.is_current else check_with(kept_wheels)
        search = PlanSearch(sets, check_with, Budget(options.budget))
        plan, last = search.run(first)

        removed = removed_ids(plan)
        remaining = search.unaccounted(plan)
        remaining += [error for error in as_installed.errors if error.id not in removed]
        remaining += last.errors
        needed = removed | {error.id for error in remaining}
        has_new_wheels = bool(plan) or not old_guard.is_current
        return FixResult(
            before=first.report,
            after=last.report,
            written=_deliver(last.wheels, wheel_dir) if has_new_wheels else [],
            plan=plan,
            remaining=list({error.id: error for error in remaining}.values()),
            rejected=search.rejected,
            old_guard=old_guard,
            dropped=[old for old in old_guard.retried if needed.isdisjoint(old.findings)],
            is_out_of_time=search.is_out_of_time,
            # Status 0 says that the project has no error left, and a stale lock cannot show that.
            is_complete=last.report.is_complete and not provenance.doubts,
            python=None if workspace.is_scratch else workspace.environment.interpreter.executable,
        )


def _deliver(drafts: Sequence[Path], wheel_dir: Path) -> list[Path]:
    """Copy wheels into the folder. None is written unless each has a usable place."""
    paths = [delivery.destination(draft, wheel_dir) for draft in drafts]
    for draft, path in zip(drafts, paths, strict=True):
        delivery.deliver(draft, path)
    return paths
