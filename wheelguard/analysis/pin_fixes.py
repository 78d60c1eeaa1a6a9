"""For ``--try-pins``: search for releases that cure each error, prove them, and offer the pin."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.actions.packages import LoosenRequirement, Pin
from wheelguard.analysis.attribution import attributions
from wheelguard.analysis.fix_search import FixSearch
from wheelguard.analysis.fixes import ProposedFix
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.pins import Cure, PinSearch
from wheelguard.analysis.release_causes import prove_release
from wheelguard.analysis.release_source import ReleaseSource
from wheelguard.analysis.release_suspects import release_suspects
from wheelguard.analysis.release_trials import Choice, ReleaseTrials, TrialEnd, bounds_in
from wheelguard.analysis.rulings import Ruling
from wheelguard.text.prose import listing

#: About how many runs a proof takes, with some to spare. The search leaves time for them.
_RUNS_FOR_A_PROOF = 20
_RUNS_TO_VERIFY = 4
#: What a run costs besides its steps.
_SECONDS_TO_START = 0.5
_SECONDS_FOR_A_BETTER_CURE = 45
_NOT_YET_VERIFIED = "it passed, but the budget ended before chance was ruled out"


class PinFixes:
    """The searches for other releases in one environment."""

    def __init__(self, judge: Judge, source: ReleaseSource) -> None:
        self._judge = judge
        self._source = source
        #: The choices that have cured an error. One bad release often breaks several packages.
        self._cures: list[Choice] = []

    def try_pins(self, fixes: FixSearch) -> None:
        """Add the best pin to an error's fixes. The error is then that of the proven cause."""
        error = fixes.error
        trials = ReleaseTrials(error, self._judge, self._source)
        search = PinSearch(trials, self._source, release_suspects(error), bounds_in(fixes.actions))
        try:
            if not self._judge.fails_in_a_copy(error.case) and self._is_untestable(
                fixes, search, trials
            ):
                return
            search.find_any(self._cures)
            fixes.has_tried_all_pins = True
            if search.best is None:
                _show_rejected(trials, fixes)
                return
            self._improve(search, fixes)
        finally:
            fixes.pins_tried = trials.run_count
        self._cures.append(search.best.choice)
        self._offer(search, trials.pin(search.best.pins), fixes)

    def _is_untestable(self, fixes: FixSearch, search: PinSearch, trials: ReleaseTrials) -> bool:
        """Try one pin. If the copy decides its result, that holds for every other release too."""
        trial = search.first_trial()
        if trial is None or trial.pins is None:
            return False
        fix = fixes.tried(trials.pin(trial.pins))
        if fix.ruling.is_inconclusive:
            fixes.fixes.append(fix)
        return fix.ruling.is_inconclusive

    def _improve(self, search: PinSearch, fixes: FixSearch) -> None:
        """Improve the cure for as long as enough time is left for the proof."""
        case = fixes.error.case
        runs = _RUNS_TO_VERIFY if case.failing else _RUNS_FOR_A_PROOF
        trials = self._judge.unchanged(case).trials
        seconds = min(sum(result.seconds for result in trial[0].results) for trial in trials)
        spare = self._source.seconds_left - 2 * runs * (seconds + _SECONDS_TO_START)
        # The other errors need time too.
        with self._source.for_at_most(spare / 2):
            search.shrink()
            with self._source.for_at_most(_SECONDS_FOR_A_BETTER_CURE):
                search.find_better()
                if fixes.error.hazard is None:
                    search.find_partner()

    def _offer(self, search: PinSearch, pin: Pin, fixes: FixSearch) -> None:
        assert search.best is not None
        cure = search.best
        case = fixes.error.case
        remarks = _remarks(cure)
        earlier = list(fixes.fixes)
        if not cure.pins.outside:
            fixes.fixes.append(ProposedFix(pin, Ruling(remarks=(_NOT_YET_VERIFIED, *remarks))))

        boundary = search.boundary()
        # With a move too many, a proof would blame a release that has no part in the failure.
        if case.causes or not search.is_each_move_needed():
            if boundary:
                remarks = (boundary.rstrip("."), *remarks)
        elif prove_release(case, self._judge, pin, boundary, partner=search.partner()):
            [[proven, *_]] = attributions([case])
            if proven.cause_id != fixes.error.cause_id:
                # The fixes of a suspect that was not the cause stay only if they have worked.
                earlier = [fix for fix in earlier if fix.ruling.is_verified]
            fixes.error = proven
        else:
            fixes.fixes = earlier
            if fixes.try_reinstalling_for(pin):
                return

        ruling = fixes.tried(pin).ruling
        if ruling.is_verified:
            earlier = [fix for fix in earlier if fix.action.kind != "pin"]
        if not cure.pins.outside:
            ruling = dataclasses.replace(ruling, remarks=(*ruling.remarks, *remarks))
            earlier.append(ProposedFix(pin, ruling))
        elif ruling.is_verified:
            # Only the user can give up a requirement, so this is no pin for a program to write.
            earlier.append(ProposedFix(LoosenRequirement(cure.pins.outside, pin.requirements)))
        fixes.fixes = earlier


def _show_rejected(trials: ReleaseTrials, fixes: FixSearch) -> None:
    """Add the first pin that ends the failure and is no cure, so that the user learns why."""
    for trial in trials.done.values():
        if trial.end is TrialEnd.REJECTED and trial.pins:
            fix = fixes.tried(trials.pin(trial.pins))
            if fix.ruling.status == "failed":
                fixes.fixes.append(fix)
            return


def _remarks(cure: Cure) -> Sequence[str]:
    remarks = []
    if cure.pins.along:
        remarks.append(f"that also installs {listing(cure.pins.along)}")
    if cure.pins.broken:
        remarks.append(f"but {listing(cure.pins.broken)}")
    return remarks
