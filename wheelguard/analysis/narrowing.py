"""Narrow a proven cause down to the fewest interfaces that give the same symptom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.judge import Judge
from wheelguard.experiments.experiment import combine
from wheelguard.rules.hazard import CrossingHazard, Hazard, undo_of
from wheelguard.rules.names import interface

_MOST_HALVINGS = 6


def narrow(judge: Judge, case: Case, cause: Cause) -> None:
    """Record in a cause the fewest of its symbols that are enough for the failure.

    Only whole interfaces are left in, because undoing a part of one would make a new split.
    """
    undo = cause.hazard.undo
    if undo is None or not undo.hides_symbols():
        return
    other_causes = undo_of(other.hazard for other in case.causes if other is not cause)
    step = cause.failure.step
    # Corrupt memory can end one run with SIGSEGV and the next with SIGABRT.
    symptoms = {failure.symptom for failure in cause.left_in.failures if failure.step == step}

    def is_enough(interfaces: Sequence[set[str]]) -> bool:
        symbols: set[str] = set()
        for group in interfaces:
            symbols |= group
        experiment = combine([other_causes, undo.without_symbols(symbols)])
        title = f"Leaving in some interfaces: {cause.hazard.summary}"
        series = judge.series(case, title, experiment)
        if not series.tally.runs:
            series.run()
        for failure in series.failures:
            if failure.step == step and failure.symptom in symptoms:
                cause.symbols = frozenset(symbols)
                return True
        return False

    interfaces = _likeliest_first(cause.hazard)
    if len(interfaces) < 2 or is_enough([interfaces[0]]):
        return
    for _ in range(_MOST_HALVINGS):
        middle = len(interfaces) // 2
        if middle == 0:
            return
        if is_enough(interfaces[:middle]):
            interfaces = interfaces[:middle]
        elif is_enough(interfaces[middle:]):
            interfaces = interfaces[middle:]
        else:
            return


def _likeliest_first(hazard: Hazard) -> list[set[str]]:
    """Group a hazard's symbols by interface: the split interfaces first, and then the largest."""
    groups: dict[str | None, set[str]] = defaultdict(set)
    for symbol in hazard.symbols:
        groups[interface(symbol)].add(symbol)
    split = hazard.interfaces if isinstance(hazard, CrossingHazard) else frozenset()

    def rank(name: str | None) -> tuple[bool, int, str]:
        return name not in split, -len(groups[name]), name or ""

    return [groups[name] for name in sorted(groups, key=rank)]
