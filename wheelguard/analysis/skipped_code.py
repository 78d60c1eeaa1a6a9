"""Notice when other releases end a failure only because the failing code no longer runs."""

from __future__ import annotations

import os

from wheelguard.analysis.cases import Case
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.analysis.release_suspects import failing_code
from wheelguard.execution.records import ObservedRecord


def describe_skip(case: Case, passing: ObservedRecord) -> str:
    """Say what a traced run that passes has left out. Empty if it ran what had failed."""
    for ranked in case.ranked_failures:
        step = ranked.failure.step
        if step.kind in ("import", "probe", "script") and step.name not in passing.passed:
            if any(failure.step.name == step.name for failure in passing.failures):
                continue  # it has run, and the judge has ruled on that failure
            return f"with it, {step.name} is only skipped"
        if skip := _describe_unloaded_code(ranked, passing):
            return skip
    return ""


def _describe_unloaded_code(ranked: RankedFailure, passing: ObservedRecord) -> str:
    if passing.bindings is None or passing.environment is None:
        return ""
    refused = _refused_files(ranked.record)
    # Only a file that the message names is known to be the reason for the failure.
    owners = [owner for file, owner in refused.items() if file in ranked.failure.text]
    still_refused = set(_refused_files(passing).values())
    for owner in owners:
        has_more = _loaded_count(passing, owner) > _loaded_count(ranked.record, owner)
        # A package may try several alternatives, of which one is enough.
        if owner in still_refused and not has_more:
            return f"with it, native code of {owner} still cannot be loaded, and is only skipped"

    failing = failing_code(ranked)
    if failing and _loaded_count(ranked.record, failing[0].name):
        owners.append(failing[0].name)
    for owner in owners:
        release = passing.environment.site.distributions.get(owner)
        if release and release.native_files and not _loaded_count(passing, owner):
            return f"with it, the native code of {owner} is only skipped"
    return ""


def _refused_files(record: ObservedRecord) -> dict[str, str]:
    """Map the name of each file that the loader refused or missed to the package that needs it."""
    if record.bindings is None or record.environment is None:
        return {}
    refused = {}
    for attempt in record.bindings.attempts:
        if not attempt.has_failed or attempt.path is None:
            continue
        if owner := record.environment.site.owner(attempt.path):
            refused[os.path.basename(attempt.path)] = owner.name
            if attempt.unfound:
                refused[attempt.unfound] = owner.name
    return refused


def _loaded_count(record: ObservedRecord, name: str) -> int:
    """Count the native files of a distribution that a process has loaded."""
    if record.bindings is None or record.environment is None:
        return 0
    owners = [record.environment.site.owner(path) for path in record.bindings.objects]
    return sum(1 for owner in owners if owner and owner.name == name)
