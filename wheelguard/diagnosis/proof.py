"""Find the hazards that cause a failure, by undoing them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from wheelguard.diagnosis.bench import Bench
from wheelguard.prose import counted
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.names import interface
from wheelguard.rules.undo import Undo
from wheelguard.runner.runner import Job
from wheelguard.runner.steps import Result

_MOST_GROUPS = 4


@dataclass
class Cause:
    """The run passes with all causes undone, and fails like this with only this one left in."""

    hazard: Hazard
    failure: Result
    #: The fewest of its symbols that were seen to be enough; none if it was not narrowed down.
    symbols: frozenset[str] = frozenset()


@dataclass
class Proof:
    """What the experiments on one order showed. It fills up as they go."""

    job: Job
    causes: list[Cause] = field(default_factory=list)
    #: The run passed with these left in.
    innocent: list[Hazard] = field(default_factory=list)
    #: The run passed when it was merely repeated.
    is_flaky: bool = False


def prove(bench: Bench, proof: Proof, suspects: Sequence[Hazard], others: Sequence[Hazard]) -> None:
    """The control comes first: nothing is concluded unless the run passes with hazards undone."""
    job = proof.job
    if not bench.undoing("Repeating the failure", job, Undo()):
        proof.is_flaky = True
        return
    likely = [hazard for hazard in suspects if hazard.undo]
    everything = [*likely, *(hazard for hazard in others if hazard.undo)]
    # Undoing what is harmless can do harm, so the suspects are tried by themselves first.
    for undone in (likely, everything):
        title = f"Undoing {counted(len(undone), 'hazard')}"
        if undone and bench.undoing(title, job, _undo(undone)) == []:
            _find_causes(bench, proof, undone, undone)
            return


def narrow(bench: Bench, proof: Proof) -> None:
    """Look for one interface of each cause that is enough.

    Only whole interfaces are left in, and the symptom must stay the same: undoing a part of one
    would make a new split.
    """
    for cause in proof.causes:
        hazard, groups = cause.hazard, defaultdict(set)
        if hazard.undo is None or not hazard.undo.unbinds:
            continue
        for symbol in hazard.symbols:
            groups[interface(symbol)].add(symbol)
        rest = _undo([each.hazard for each in proof.causes if each is not cause])
        ranked = sorted(
            groups, key=lambda name: (name not in hazard.interfaces, -len(groups[name]), name or "")
        )
        for name in ranked[:_MOST_GROUPS] if len(groups) > 1 else ():
            undo = Undo.combined([rest, hazard.undo.without(groups[name])])
            failures = bench.undoing(f"Leaving in one interface: {hazard.summary}", proof.job, undo)
            symptoms = [(each.step, each.symptom) for each in failures or ()]
            if (cause.failure.step, cause.failure.symptom) in symptoms:
                cause.symbols = frozenset(groups[name])
                break


def _find_causes(bench: Bench, proof: Proof, undone: list[Hazard], group: list[Hazard]) -> None:
    """Leave a group in and undo the rest. Halve it for as long as the run fails."""
    what = group[0].summary if len(group) == 1 else counted(len(group), "hazard")
    rest = [hazard for hazard in undone if hazard not in group]
    failures = bench.undoing(f"Leaving in: {what}", proof.job, _undo(rest))
    if failures == []:
        proof.innocent += group
    elif failures and len(group) == 1:
        # A built-in probe says more about what broke than the user's script does.
        telling = min(failures, key=lambda failure: failure.step.kind == "script")
        proof.causes.append(Cause(group[0], telling))
    elif failures:
        _find_causes(bench, proof, undone, group[: len(group) // 2])
        _find_causes(bench, proof, undone, group[len(group) // 2 :])


def _undo(hazards: Sequence[Hazard]) -> Undo:
    return Undo.combined(hazard.undo for hazard in hazards if hazard.undo)
