"""Decide the severity of a hazard or a failure. No rule does that itself."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

from wheelguard.actions.publishers import HideSymbols
from wheelguard.analysis.cases import Case
from wheelguard.analysis.fix_hint import FixHint
from wheelguard.analysis.fixes import ProposedFix
from wheelguard.binary.native_file import System
from wheelguard.environment.platforms import HOST
from wheelguard.execution.records import Order
from wheelguard.model import Severity
from wheelguard.rules.hazard import CrossingHazard, Hazard, Risk


@dataclass(frozen=True)
class Readers:
    """Whom a report is for, as far as that decides a severity or the advice."""

    #: The distributions that the user named, and those of them that the user may publish.
    named: Container[str] = ()
    published: Container[str] = ()
    #: Says whether a conflict between these distributions is someone else's concern.
    is_foreign: Callable[[Sequence[str]], bool] = lambda names: False
    #: The user's command succeeded, so the program has coped with whatever failed in it.
    has_coped: bool = False
    #: The modules that nobody named, and whose own package goes on if their import fails.
    optional: Container[str] = ()
    #: The distributions that were added because they are known to load libraries globally, and
    #: the distributions whose publishers the report is for.
    global_loaders: Container[str] = ()
    publishers: Container[str] = ()
    #: How they can have ``fix`` collect the same records as the command that they ran.
    fix_hint: FixHint = field(default_factory=FixHint)
    #: The systems that each finding is about, by its id. Any other finding is about this host.
    systems: Mapping[str, Collection[System]] = field(default_factory=dict)

    def shell_system(self, finding_id: str) -> System:
        """Return the system into whose shells they paste the commands for a finding."""
        systems = self.systems.get(finding_id, [HOST])
        if HOST in systems:
            return HOST
        return min(systems)


@dataclass(frozen=True)
class FoundHazard:
    """A hazard, and the imports that bring it about."""

    hazard: Hazard
    order: Order = ()
    #: A real process had the hazard. It is then an error only if a failure is put down to it.
    is_observed: bool = False
    #: The imports alone load the files, and no later call is needed.
    is_reached: bool = True
    #: The files were really loaded, but only the loader's model says how they were bound.
    is_modelled: bool = False

    @property
    def is_from_files(self) -> bool:
        """Whether the hazard was read from a distribution's files, apart from any process."""
        return not self.order


def failure_severity(case: Case, parties: Sequence[str], readers: Readers) -> Severity:
    """Decide the severity of a failure that was seen."""
    if readers.is_foreign(parties):
        return "note"
    if readers.has_coped:
        return "warning"
    # Parallel runs can fail of each other's files, ports and locks, and then pass alone.
    if case.may_collide and case.is_flaky:
        return "warning"
    for failure in case.failures:
        if failure.outcome != "error" or failure.step.target not in readers.optional:
            return "error"
    return "warning"


def hazard_severity(found: FoundHazard, readers: Readers) -> Severity:
    """Decide the severity of a hazard that no failure confirms."""
    hazard = found.hazard
    concerned = readers.published if found.is_from_files else readers.named
    if hazard.for_publisher and hazard.distributions[0] not in concerned:
        return "note"
    if hazard.risk is Risk.LIKELY and _is_certain(found):
        return "error"
    # The runs passed, and the publisher could do nothing about a failure either.
    if hazard.risk < Risk.LIKELY:
        fixes = [ProposedFix(action) for action in hazard.fixes]
        if why_the_loader_must_fix(hazard, fixes, readers):
            return "note"
    return "warning" if hazard.is_serious else "note"


def why_the_loader_must_fix(
    hazard: Hazard, fixes: Sequence[ProposedFix], readers: Readers
) -> str | None:
    """Explain why a known global loader has to fix a failure. None if the publisher can fix it.

    The publisher can if there is a static copy to hide, unless hiding it failed in an experiment.
    """
    loader = hazard.identity.global_loader
    if loader is None or loader not in readers.global_loaders:
        return None
    hiding = [fix for fix in fixes if _hides_own_copy(fix, readers)]
    if not hiding:
        reason = "you have no static copy to hide"
    elif all(fix.ruling.is_refuted for fix in hiding):
        reason = "hiding your static copy did not help"
    else:
        return None
    return (
        f"This is a warning because {loader} has to fix it: it makes the global load, and {reason}."
    )


def _hides_own_copy(fix: ProposedFix, readers: Readers) -> bool:
    action = fix.action
    if not isinstance(action, HideSymbols):
        return False
    return action.patch is not None and action.distribution in readers.publishers


def _is_certain(found: FoundHazard) -> bool:
    """Say whether a prediction is enough to call a likely hazard an error."""
    if found.is_observed:  # the process has run, and has not failed of the hazard
        return False
    if isinstance(found.hazard, CrossingHazard) and found.hazard.is_opaque:
        return False
    return found.is_reached
