"""Tell a fix that removes a cause from one that only hands the cause to another package.

The package that gets the cause often passes, because no probe calls the function that would fail.
So the runs cannot decide this, and the hazards of a run with the fix have to.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.version import InvalidVersion, Version

from wheelguard.analysis.cases import Case
from wheelguard.analysis.series import Trial
from wheelguard.model import BINDING_RULES, Copy
from wheelguard.rules import registry
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.process_view import ProcessView


def movable_causes(case: Case) -> list[Hazard]:
    """List the causes of a case in which one package harms another, or else such suspects."""
    return [hazard for hazard in _likely_causes(case) if len(hazard.distributions) > 1]


def describe_move(causes: Sequence[Hazard], trial: Trial) -> str:
    """Say which cause a traced run still has, with the roles swapped. Empty if none."""
    for record in trial:
        if not record.bindings or not record.search:
            continue
        for hazard in registry.find_hazards(record.shared(ProcessView.of)):
            for cause in causes:
                if _has_swapped_roles(cause, hazard) and _is_as_harmful(cause, hazard):
                    return f"it only moves the conflict: with it, {hazard.summary}"
    return ""


def describe_blind_order(case: Case) -> str:
    """Say why nothing can show that another order removes a case's cause. Empty if a trace can.

    Native code of two packages can share state in ways that no trace shows. Whichever package
    comes second then gets the other's state, and may fail only at some later call.
    """
    if any(hazard.reorder for hazard in _likely_causes(case)):
        return ""  # a rule knows why the order matters
    if len(case.holder.loaded) < 2:
        return ""
    if key := _shared_registry(case):
        return f"it may only move the conflict: in every order, the packages share {key}"
    if not case.causes and any(failure.outcome != "error" for failure in case.failures):
        return "it passed, but the cause is not known, so the order may only move the conflict"
    return ""


def _likely_causes(case: Case) -> list[Hazard]:
    if case.causes:
        return [cause.hazard for cause in case.causes]
    if any(case.stays(failure) for failure in case.failures):
        # The failure stayed when the suspects were undone, as far as they can be.
        return [hazard for hazard in case.suspects if not hazard.undo]
    return case.suspects


def _has_swapped_roles(cause: Hazard, hazard: Hazard) -> bool:
    if cause.rule not in BINDING_RULES:
        return hazard.rule == cause.rule and hazard.distributions == cause.distributions[::-1]
    if hazard.rule not in BINDING_RULES or hazard.library != cause.library:
        return False
    if len(cause.copies) < 2 or len(hazard.copies) < 2:
        return False
    # The first copy is the one that the loader used, and the second is the one that was expected.
    displaced = cause.copies[1].distribution
    return hazard.copies[0].distribution == displaced != hazard.copies[1].distribution


def _is_as_harmful(cause: Hazard, swapped: Hazard) -> bool:
    """Say whether the reason for a failure still holds with the roles swapped."""
    if not swapped.is_serious:
        return False
    if swapped.risk is Risk.LIKELY:
        return True
    # One copy lacked something that its user needs, and the other copy lacks nothing.
    if cause.risk is Risk.LIKELY:
        return False
    return not _is_compatible_upgrade(swapped.copies)


def _is_compatible_upgrade(copies: Iterable[Copy]) -> bool:
    """Say whether the copy that is used is a later release in the series of the expected copy."""
    try:
        versions = [Version(copy.version or "") for copy in copies]
    except InvalidVersion:
        return False
    if len(versions) != 2:
        return False
    used, expected = versions
    return used > expected and used.major == expected.major


def _shared_registry(case: Case) -> str | None:
    """Return the key under which a binding tool keeps one state for two packages, if any."""
    record = case.holder
    if not record.bindings or not record.search:
        return None
    first_users = {}
    for file in record.shared(ProcessView.of).files:
        key = file.traits.registry
        if not key or file.owner is None:
            continue
        if key not in first_users:
            first_users[key] = file.owner
        elif first_users[key] is not file.owner:
            return key
    return None
