"""The fixes of a finding: which are proposed, in which order they stand, and how they are shown."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from wheelguard.actions.action import Cost, FixAction
from wheelguard.actions.imports import ImportFirst
from wheelguard.actions.packages import RepairWheel
from wheelguard.actions.system import InstallSystemPackage, installations
from wheelguard.analysis import reorder
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.rulings import Ruling
from wheelguard.binary.native_file import System
from wheelguard.execution.records import Order
from wheelguard.host.facilities import FACILITIES
from wheelguard.model import BINDING_RULES, Finding, Fix, FixStatus, Severity
from wheelguard.rules.hazard import Hazard
from wheelguard.text.prose import listing

_BEST_STATUS_FIRST: tuple[FixStatus, ...] = ("verified", "untested", "failed")


@dataclass(frozen=True)
class ProposedFix:
    """An action, with the judge's ruling on it."""

    action: FixAction
    ruling: Ruling = dataclasses.field(default_factory=Ruling)

    @property
    def is_for_users(self) -> bool:
        """Whether a user of the packages can apply the fix."""
        return self.action.publisher() is None

    def for_report(self, system: System = "linux") -> Fix:
        """Return the fix as the report has it, with its commands for the shells of a system."""
        advice = self.action.advice()
        if self.ruling.remarks:
            advice += f" ({'; '.join(self.ruling.remarks)})"
        replay = self.action.replay()
        if replay and self.ruling.order is not None:  # the report has exactly what was run
            replay = dataclasses.replace(replay, order=self.ruling.order)
        return Fix.of(
            self.action.kind,
            advice,
            self.action.code_for(system),
            status=self.ruling.status,
            apply=replay,
            publisher=self.action.publisher(),
        )


@dataclass(frozen=True)
class Conclusion:
    """A finding, with the actions behind its fixes for the code that acts on them."""

    finding: Finding
    fixes: Sequence[ProposedFix]
    #: The wheels whose repair may help. The finding names at most one, and only as a last resort.
    repairs: Sequence[FixAction] = ()


def with_one_install_line(conclusions: Sequence[Conclusion]) -> list[Conclusion]:
    """Give all errors that lack system libraries the same line, which installs everything."""
    of_errors = []
    for conclusion in conclusions:
        if conclusion.finding.severity == "error":
            of_errors += installations(fix.action for fix in conclusion.fixes)

    joined = []
    for conclusion in conclusions:
        others = of_errors if conclusion.finding.severity == "error" else []
        fixes = [_joined(fix, others) for fix in conclusion.fixes]
        joined.append(dataclasses.replace(conclusion, fixes=fixes))
    return joined


def _joined(fix: ProposedFix, others: Sequence[InstallSystemPackage]) -> ProposedFix:
    if not isinstance(fix.action, InstallSystemPackage):
        return fix
    action = fix.action.joined_with(others)
    ruling = fix.ruling
    # The line that was tried lacks the errors that came too rarely to be tested.
    if ruling.is_verified and action.experiment() != fix.action.experiment():
        tried = listing([library.name for library in fix.action.all_libraries])
        ruling = dataclasses.replace(ruling, remarks=(*ruling.remarks, f"tried with {tried}"))
    return ProposedFix(action, ruling)


def with_best_fixes_first(
    conclusions: Sequence[Conclusion], shell_system: Callable[[str], System]
) -> list[Conclusion]:
    """Sort each conclusion's fixes, and put them into its finding.

    Fixes for users come first, then the better status, then the fix that clears more findings of
    the same cause and severity, and then the least invasive. Every format shows this order, and
    "What to do" names the first fix that has not failed.
    """
    reach: dict[tuple[str, Severity], Counter[FixAction]] = defaultdict(Counter)
    for conclusion in conclusions:
        finding = conclusion.finding
        usable = {fix.action for fix in conclusion.fixes if fix.ruling.status != "failed"}
        reach[finding.cause, finding.severity].update(usable)

    finished = []
    for conclusion in conclusions:
        finding = conclusion.finding
        fixes = _best_first(conclusion.fixes, reach[finding.cause, finding.severity])
        system = shell_system(finding.id)
        finding = dataclasses.replace(finding, fixes=tuple(fix.for_report(system) for fix in fixes))
        finished.append(Conclusion(finding, fixes, conclusion.repairs))
    return finished


def _best_first(fixes: Iterable[ProposedFix], reach: Counter[FixAction]) -> list[ProposedFix]:
    def rank(fix: ProposedFix) -> tuple[bool, int, bool, int, Cost]:
        status = _BEST_STATUS_FIRST.index(fix.ruling.status)
        # An order that only moves the conflict has not failed, but any untried fix is better.
        return (
            not fix.is_for_users,
            status,
            fix.ruling.is_refuted,
            -reach[fix.action],
            fix.action.cost,
        )

    return sorted(fixes, key=rank)


def propose(attribution: Attribution, passed: Sequence[Order]) -> list[ProposedFix]:
    """List an error's fixes before any is tried. ``passed`` are the orders that did not fail."""
    actions: list[FixAction] = []
    if other_order := _other_order(attribution, passed):
        actions.append(other_order)
    if attribution.hazard:
        actions += attribution.hazard.fixes
    return [ProposedFix(action) for action in actions]


def repairs(hazard: Hazard) -> list[RepairWheel]:
    """Propose private names, where the loader has mixed up a wheel's library with another copy."""
    if FACILITIES != "linux" or hazard.rule not in BINDING_RULES:
        return []
    owners = dict.fromkeys(copy.distribution for copy in hazard.copies)
    return [RepairWheel(owner) for owner in owners if owner]


def _other_order(attribution: Attribution, passed: Sequence[Order]) -> ImportFirst | None:
    case = attribution.case
    if case.is_flaky:
        return None
    if attribution.ranked.lacking and not attribution.ranked.passes_elsewhere:
        return None
    pair = attribution.hazard.reorder if attribution.hazard else None
    order = case.job.order
    if case.record.is_command:
        # A command's job has only the modules that were suspected before the experiments.
        modules = {*case.job.order, *(pair or ())}
        order = tuple(name for name in case.holder.order if name in modules)
    if pair:
        return reorder.put_right(pair, order, passed)
    # With no rule to advise one, another order is worth a try only if the step can pass at all.
    if attribution.ranked.passes_elsewhere or case.record.is_command:
        return reorder.any_other_order(order, passed)
    return None
