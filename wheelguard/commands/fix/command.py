"""``fix``: find wheels that remove every error, check them as installed, and write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard import guard
from wheelguard.commands.check.command import CheckOptions, check_workspace
from wheelguard.commands.check.setup import CheckSetup
from wheelguard.commands.check.workspace import Workspace
from wheelguard.commands.fix.plan_search import Checked, PlanSearch
from wheelguard.commands.fix.wheel_sets import FixPlan, WheelSets
from wheelguard.commands.selection import project_folder
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix, installed_fixes
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Finding, Report
from wheelguard.repair import delivery
from wheelguard.reporting.finish import Provenance, finish
from wheelguard.reporting.settings import Settings


@dataclass(frozen=True)
class InstalledGuard:
    """The guard that the environment has already, if any."""

    #: The fixes that go into a new guard unchanged. They may be for other targets or probes.
    kept: Sequence[GuardFix] = ()
    #: Those whose packages have other releases now and are all checked, so the search starts anew.
    retried: Sequence[GuardFix] = ()
    is_damaged: bool = False

    @classmethod
    def of(cls, workspace: Workspace) -> InstalledGuard:
        """Read a workspace's guard."""
        site = workspace.environment.site
        try:
            fixes = installed_fixes(site)
        except WheelguardError:
            return cls(is_damaged=True)
        targets = [each.dist for each in workspace.targets if each.dist]
        checked = {d.name for dist in targets for d in (dist, *site.dependencies(dist)[0])}
        # Without being a target, a pure-Python package that opens a library is checked too.
        others = {name for name, d in site.distributions.items() if d.native_files} - checked
        retried = [
            each for each in fixes if each.changes(site) and others.isdisjoint(each.releases)
        ]
        return cls([each for each in fixes if each not in retried], retried)

    @property
    def is_current(self) -> bool:
        """Whether the environment has just the fixes that are kept."""
        return not (self.retried or self.is_damaged)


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
    #: The environment's interpreter, unless that was a scratch environment.
    python: str | None

    @property
    def exit_status(self) -> int:
        """0 if no error is left, 1 if one is, and 2 if the check was incomplete."""
        return 1 if self.remaining else 0 if self.after.is_complete else 2


def fix(
    options: CheckOptions, wheel_dir: Path, settings: Settings, provenance: Provenance
) -> FixResult:
    """Run the whole job."""
    delivery.destination(Path(guard.NAME), wheel_dir)
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        sets = WheelSets(workspace := setup.prepare(folder), folder, project_folder(options))
        old = InstalledGuard.of(workspace)
        sets.kept = old.kept

        def check(files: Sequence[Path], where: Workspace | None = None) -> Checked:
            where = where or sets.workspace_with(files)
            report, runs = check_workspace(setup, where, sets.new_folder())
            return Checked(files, finish(report, settings, provenance=provenance), runs)

        actual = check(sets.wheels({}), workspace)
        first = actual if old.is_current else check(sets.wheels({}))
        search = PlanSearch(sets, check, setup.diagnosis.budget)
        plan, last = search.run(first)

        removed = {each.id for errors in plan.values() for each in errors}
        errors = (*search.unaccounted(plan), *(e for e in actual.errors if e.id not in removed))
        drafts = last.wheels if plan or not old.is_current else ()
        paths = [delivery.destination(each, wheel_dir) for each in drafts]
        for draft, path in zip(drafts, paths, strict=True):
            delivery.deliver(draft, path)
        return FixResult(
            before=first.report,
            after=last.report,
            written=paths,
            plan=plan,
            remaining=list({each.id: each for each in (*errors, *last.errors)}.values()),
            rejected=search.rejected,
            old_guard=old,
            dropped=[each for each in old.retried if removed.isdisjoint(each.findings)],
            is_out_of_time=search.is_out_of_time,
            python=None if workspace.is_scratch else workspace.environment.interpreter.executable,
        )
