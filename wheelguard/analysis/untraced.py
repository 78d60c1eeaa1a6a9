"""Limit the hazards of a real process whose bindings come only from the loader's model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.imports import BindDeeply
from wheelguard.actions.publishers import HideSymbols
from wheelguard.execution.records import ObservedRecord
from wheelguard.rules.hazard import Hazard, Scope


def as_suspects(hazards: Sequence[Hazard], record: ObservedRecord) -> tuple[Hazard, ...]:
    """Take away each experiment that changes a file or the memory, as no trace can confirm it."""
    if record.trace_level != "model":
        return tuple(hazards)
    if _is_musl(record):
        # The model for Linux is that of glibc. musl has neither unique symbols nor deep binding.
        hazards = [hazard for hazard in hazards if hazard.rule != "unique-symbol"]
    return tuple(_limited(hazard, record) for hazard in hazards)


def is_worth_reporting(hazard: Hazard, record: ObservedRecord) -> bool:
    """Say whether a hazard stands without a failure. On musl, most are only suspects."""
    if record.trace_level == "model" and _is_musl(record):
        return hazard.scope is not Scope.LOADER
    return True


def _limited(hazard: Hazard, record: ObservedRecord) -> Hazard:
    fixes: list[FixAction] = []
    for action in hazard.fixes:
        if isinstance(action, HideSymbols):
            fixes.append(dataclasses.replace(action, patch=None))
        elif not (isinstance(action, BindDeeply) and _is_musl(record)):
            fixes.append(action)
    undo = hazard.undo
    if undo and undo.needs_symbol_trace():
        undo = None
    if undo is hazard.undo and tuple(fixes) == hazard.fixes:
        return hazard  # the analysis knows the publishers' hazards by their identity
    return dataclasses.replace(hazard, undo=undo, fixes=tuple(fixes))


def _is_musl(record: ObservedRecord) -> bool:
    return record.environment is not None and record.environment.interpreter.libc == "musl"
