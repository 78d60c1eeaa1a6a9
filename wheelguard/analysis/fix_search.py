"""Choose which fixes of one error the judge is to try."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import Pin, PinWithinBound, Reinstall
from wheelguard.actions.system import InstallSystemPackage, installations
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.fixes import ProposedFix, propose
from wheelguard.analysis.joint_fixes import joint_fixes
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.pins import PinSearch, PinSet
from wheelguard.analysis.rulings import Ruling
from wheelguard.analysis.series import Trial
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.rules import registry
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing


class FixSearch:
    """The fixes of one error. ``fixes`` is kept current, since the budget can end at any time."""

    def __init__(self, error: Attribution, judge: Judge) -> None:
        self.error = error
        self.fixes = propose(error, judge.history.passing_orders)
        #: How many sets of other releases have run.
        self.pins_tried = 0
        self._judge = judge

    @property
    def actions(self) -> list[FixAction]:
        """The actions of the fixes."""
        return [fix.action for fix in self.fixes]

    @property
    def has_inconclusive_pin(self) -> bool:
        """Whether the search for other releases has ended because no copy can test them."""
        return any(isinstance(fix.action, Pin) and fix.ruling.is_inconclusive for fix in self.fixes)

    @property
    def installations(self) -> list[InstallSystemPackage]:
        """The advice to install system packages, unless a run has spoken against it."""
        return installations(fix.action for fix in self.fixes if fix.ruling.status != "failed")

    def try_for_users(self) -> None:
        """Try each fix for users that has an experiment."""
        self._try_proposed(for_users=True)
        for tried in [fix for fix in self.fixes if fix.is_for_users]:
            for index, fix in enumerate(self.fixes):
                if fix.action.is_tried_by(tried.action):
                    ruling = Ruling(tried.ruling.status, is_refuted=tried.ruling.is_refuted)
                    self.fixes[index] = ProposedFix(fix.action, ruling)

    def try_for_publishers(self) -> None:
        """Try each fix for publishers for which an edited copy can stand in."""
        self._try_proposed(for_users=False)

    def try_together(self, of_all_errors: Sequence[FixAction]) -> None:
        """Try joint fixes, of the kinds of which no single fix was enough."""
        verified = {fix.action.kind for fix in self.fixes if fix.ruling.is_verified}
        open_kinds = {fix.action.kind for fix in self.fixes} - verified
        for action in joint_fixes(self.error.case, of_all_errors):
            if action.kind in open_kinds:
                self.fixes.append(self._tried(action))

    def try_system_packages(self, of_all_errors: Sequence[InstallSystemPackage]) -> None:
        """Try the line that installs what this error lacks, and what the other errors lack."""
        for index, fix in enumerate(self.fixes):
            if not isinstance(fix.action, InstallSystemPackage) or not fix.action.experiment():
                continue
            tried = self._tried(fix.action.joined_with(of_all_errors))
            ruling = tried.ruling
            # ALSA, for example, does not start without its configuration in /usr/share.
            if ruling.order is not None and not ruling.is_verified:
                remarks = (*ruling.remarks, "the trial lacked the packages' data files")
                ruling = dataclasses.replace(ruling, remarks=remarks)
            self.fixes[index] = ProposedFix(tried.action, ruling)

    def try_pins(self, pins: PinSearch) -> None:
        """Find the nearest release of any party that passes, with whatever must move along."""
        if any(action.is_known_to_exist for action in self.installations):
            return  # an older release with its own copy of the library is the worse advice
        if self._try_reinstalling():
            return
        # Another release can help only if some change to a package can.
        if not any(action.kind in ("pin", "rebuild") for action in self.actions):
            return
        for pin_set in pins.nearby(self._parties(), _bounds(self.actions), self._further_bounds):
            fix = self._tried(Pin(pin_set.requirements, order=self.error.case.job.order))
            if fix.ruling.is_inconclusive:  # every other release would run in such a copy too
                self.fixes.append(fix)
                return
            self.pins_tried += 1
            if not fix.ruling.is_verified:
                continue
            if broken := pins.broken_requirements(pin_set):
                remarks = (*fix.ruling.remarks, f"but {listing(broken)}")
                fix = ProposedFix(fix.action, dataclasses.replace(fix.ruling, remarks=remarks))
            self.fixes = [other for other in self.fixes if other.action.kind != "pin"]
            self.fixes.append(fix)
            return

    def _try_reinstalling(self) -> bool:
        """Try the same release first, where a rule advises that. Say whether it was enough."""
        for index, fix in enumerate(self.fixes):
            if isinstance(fix.action, Reinstall) and fix.action.experiment():
                self.fixes[index] = self._tried(fix.action)
                if self.fixes[index].ruling.is_verified:
                    return True
        return False

    def _try_proposed(self, *, for_users: bool) -> None:
        for index, fix in enumerate(self.fixes):
            if isinstance(fix.action, Reinstall | InstallSystemPackage):
                continue  # it downloads something, which needs --try-pins
            if fix.is_for_users == for_users and fix.action.experiment():
                self.fixes[index] = self._tried(fix.action)

    def _tried(self, action: FixAction) -> ProposedFix:
        ruling = self._judge.verify(self.error.case, self.error.failures(), action)
        return ProposedFix(action, ruling)

    def _parties(self) -> list[str]:
        """Name the hazard's distributions, and the one whose step has failed."""
        names = list(self.error.hazard.distributions) if self.error.hazard else []
        target = self.error.ranked.failure.step.target
        if victim := self.error.case.record.targets.get(target or ""):
            names.append(victim.name)
        return list(dict.fromkeys(names))

    def _further_bounds(self, pin_set: PinSet) -> list[str]:
        """Return requirements for what still fails with some pins, or fails only with them."""
        title = f"Tracing what fails with {listing(pin_set.requirements)}"
        job = self._judge.with_all_targets(self.error.case.job.order)
        trial = self._judge.trace(title, job, InstallWheels(pin_set.requirements))
        return self._moves_of_broken_targets(trial, pin_set) or _bounds(_advised_in(trial))

    def _moves_of_broken_targets(self, trial: Trial, pin_set: PinSet) -> list[str]:
        """A target that the pins break has to move along, in the same direction."""
        failing = {failure.step.name for failure in self._judge.unchanged(self.error.case).failures}
        passed_before = self._judge.history.passed_steps - failing
        requirements = []
        for record in trial:
            for failure in record.failures:
                dist = record.targets.get(failure.step.target or "")
                if dist and failure.step.name in passed_before:
                    requirements.append(f"{dist.name}{pin_set.direction}{dist.version}")
        return requirements


def _advised_in(trial: Trial) -> list[FixAction]:
    """Return the fixes of the hazards that the failures of a traced run name."""
    actions: list[FixAction] = []
    for record in trial:
        if not record.bindings or not record.search:
            continue
        for hazard in registry.find_hazards(record.shared(ProcessView.of)):
            for failure in record.failures:
                if any(failure.mentions(clue) for clue in hazard.signs.clues):
                    actions += hazard.fixes
                    break
    return actions


def _bounds(actions: Iterable[FixAction]) -> list[str]:
    """Return the requirements that the rules have reason to believe in."""
    return [
        action.requirement
        for action in actions
        if isinstance(action, PinWithinBound) and action.order
    ]
