"""Build the hazard of a split or an interposed library."""

from __future__ import annotations

from wheelguard.experiments.bindings import EditCopy, Unbind
from wheelguard.experiments.experiment import NO_CHANGE, Experiment, combine
from wheelguard.model import RuleName
from wheelguard.rules.hazard import (
    CrossingHazard,
    FailureSigns,
    Hazard,
    Identity,
    Risk,
)
from wheelguard.rules.linux.crossing_description import CrossingDescription
from wheelguard.rules.linux.crossing_fixes import fixes_for
from wheelguard.rules.linux.interpositions import Interposition
from wheelguard.rules.process_view import ProcessView


def crossing_hazard(
    description: CrossingDescription, *, rule: RuleName, risk: Risk, summary: str, explanation: str
) -> Hazard:
    """Build the hazard. The explanation follows the sentences that every crossing has."""
    process = description.process
    crossing = description.crossing
    example = description.example
    load = description.global_load
    opener = process.opener(load) if load else None
    caller = process.caller(load) if load else None

    parties = (opener, crossing.culprit, crossing.victim)
    distributions = tuple(dict.fromkeys(dist.name for dist in parties if dist))
    subjects: tuple[str, ...] = ()
    if caller is not None and caller.name not in distributions:
        # Whoever opens a system library from native code is a party, but no part of the id.
        subjects = distributions
        distributions = (caller.name, *distributions)
    source: tuple[str, ...] = ()
    global_loader = None
    if caller is not None and crossing.route == "global":
        global_loader = caller.name
        source = ("global-load", global_loader)

    used = description.copy(example.provider, crossing.crossed)
    expected = description.copy(example.intended, crossing.stayed)
    users = [interposition.user.path for interposition in crossing.interpositions]
    undos = [_unbinding(process, interposition) for interposition in crossing.interpositions]
    return CrossingHazard(
        rule=rule,
        risk=risk,
        summary=summary,
        explanation=f"{description.background()} {explanation}",
        distributions=distributions,
        library=description.reported_library,
        symbols=used.symbols,
        copies=(used, expected),
        location=load.cause.location if load else None,
        fixes=tuple(fixes_for(description)),
        reorder=_reorder(description),
        undo=combine(undos),
        interfaces=example.split_interfaces,
        is_opaque=example.user.native.packed or example.provider.native.packed,
        identity=Identity(
            subjects=subjects,
            source=source,
            global_loader=global_loader,
            variant=f"{description.victim} {example.provider.path}",
        ),
        signs=FailureSigns(
            affects=process.targets_using(users),
            through_stdlib=crossing.victim is None,
            clues=description.clues,
            formats=description.formats,
        ),
    )


def _unbinding(process: ProcessView, interposition: Interposition) -> Experiment:
    """Return the undo that keeps the user from finding the crossed symbols in the provider."""
    provider = interposition.provider
    user = process.bindings.objects[interposition.user.path]
    if process.bindings.objects[provider.path].root == user.root:
        # One dlopen loads both files, so the provider is not in memory early enough to change it.
        if provider.owner is None:
            return NO_CHANGE
        return EditCopy(provider, "hide", interposition.crossed)

    opened = user.cause.opened
    unbinds = [Unbind(opened, provider, interposition.crossed)]
    # A lazy reference is bound at its first call, which may come after the load.
    if user.is_lazy and opened is not None:
        unbinds.append(Unbind(None, provider, interposition.crossed))
    return combine(unbinds)


def _reorder(description: CrossingDescription) -> tuple[str, str] | None:
    """Return the advice to import the victim before the culprit's copy becomes global."""
    process = description.process
    load = description.global_load
    if load is None:
        return None
    victim = description.crossing.victim
    if victim is not None:
        first = process.module_of(victim)
    else:
        first = process.module_for(description.example.user.path)

    second = load.cause.target
    # One target can bring in both parties, and the user's script can make the load.
    if second is None or second == first:
        caller = process.caller(load)
        second = process.module_of(caller) if caller else None
    return process.reordering(first, second)
