"""Choose which fixes of one error the judge is to try."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import Pin, Reinstall
from wheelguard.actions.system import InstallSystemPackage, installations
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.fixes import ProposedFix, propose
from wheelguard.analysis.joint_fixes import joint_fixes
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Ruling
from wheelguard.install.other_releases import requirement_name
from wheelguard.rules.fixes import reinstall


class FixSearch:
    """The fixes of one error. ``fixes`` is kept current, since the budget can end at any time."""

    def __init__(self, error: Attribution, judge: Judge) -> None:
        self.error = error
        self.fixes = propose(error, judge.history.passing_orders)
        #: How many sets of other releases have run.
        self.pins_tried = 0
        #: The search for other releases has come to its end within the budget.
        self.has_tried_all_pins = False
        self._judge = judge

    @property
    def actions(self) -> list[FixAction]:
        """The actions of the fixes."""
        return [fix.action for fix in self.fixes]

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
                self.fixes.append(self.tried(action))

    def try_system_packages(self, of_all_errors: Sequence[InstallSystemPackage]) -> None:
        """Try the line that installs what this error lacks, and what the other errors lack."""
        for index, fix in enumerate(self.fixes):
            if not isinstance(fix.action, InstallSystemPackage) or not fix.action.experiment():
                continue
            tried = self.tried(fix.action.joined_with(of_all_errors))
            ruling = tried.ruling
            # ALSA, for example, does not start without its configuration in /usr/share.
            if ruling.order is not None and not ruling.is_verified:
                remarks = (*ruling.remarks, "the trial lacked the packages' data files")
                ruling = dataclasses.replace(ruling, remarks=remarks)
            self.fixes[index] = ProposedFix(tried.action, ruling)

    def needs_other_releases(self) -> bool:
        """Try what changes less than a pin does, and say whether a pin is still worth a search."""
        if any(action.is_known_to_exist for action in self.installations):
            return False  # an older release with its own copy of the library is the worse advice
        if self._try_reinstalling():
            return False
        if any(isinstance(fix.action, Pin) and fix.ruling.is_verified for fix in self.fixes):
            return False
        if not self.error.case.is_up_to_the_system:
            return True
        # Another release can help only if some change to a package can.
        return any(action.kind in ("pin", "rebuild") for action in self.actions)

    def try_reinstalling_for(self, pin: Pin) -> bool:
        """Try the same releases, where a pin may pass only because it replaces damaged files."""
        stand_ins = self._judge.executor.stand_ins()
        for requirement in pin.requirements:
            dist = stand_ins.environment.site.distributions.get(requirement_name(requirement))
            if dist is None or stand_ins.is_intact(dist):
                continue
            action = reinstall(dist)
            if action.experiment() and (fix := self.tried(action)).ruling.is_verified:
                self.fixes.append(fix)
                return True
        return False

    def _try_reinstalling(self) -> bool:
        """Try the same release first, where a rule advises that. Say whether it was enough."""
        for index, fix in enumerate(self.fixes):
            if isinstance(fix.action, Reinstall) and fix.action.experiment():
                self.fixes[index] = self.tried(fix.action)
                if self.fixes[index].ruling.is_verified:
                    return True
        return False

    def _try_proposed(self, *, for_users: bool) -> None:
        for index, fix in enumerate(self.fixes):
            if isinstance(fix.action, Reinstall | InstallSystemPackage):
                continue  # it downloads something, which needs --try-pins
            if fix.is_for_users == for_users and fix.action.experiment():
                self.fixes[index] = self.tried(fix.action)

    def tried(self, action: FixAction) -> ProposedFix:
        """Return an action with the judge's ruling on it."""
        ruling = self._judge.verify(self.error.case, self.error.failures(), action)
        return ProposedFix(action, ruling)
