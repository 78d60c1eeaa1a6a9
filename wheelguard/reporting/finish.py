"""Apply the settings and the baseline to a report. Every command's report goes through here."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wheelguard.model import Change, Report
from wheelguard.reporting.acceptance import accept
from wheelguard.reporting.policy.findings import with_denied, with_policy_notes
from wheelguard.reporting.settings import Settings
from wheelguard.reporting.subject import with_subject


@dataclass(frozen=True)
class Provenance:
    """Where the packages of a job were taken from."""

    #: The requirements and lock files that were read, as they were named.
    inputs: tuple[str, ...] = ()
    #: A sentence that says what was taken, if wheelguard has chosen that.
    source: str = ""
    #: Where those files differ from what the project's own installer would take.
    doubts: tuple[str, ...] = ()
    #: The targets are those of the settings, since the user named none.
    has_configured_targets: bool = False
    #: A sentence that says whose settings apply, if those are not the working folder's.
    settings_source: str = ""


def finish(
    report: Report,
    settings: Settings,
    *,
    provenance: Provenance | None = None,
    baseline: Report | None = None,
    changed_releases: Sequence[Change] = (),
    reviews_bundling: bool = False,
    given_wheels: Collection[str] = (),
) -> Report:
    """Return the report as the user gets it.

    ``reviews_bundling`` adds the notes on outdated and unlisted libraries. This step comes after
    the cache of ``scan``, so no cached report depends on the date or on the settings.
    ``given_wheels`` has the distributions whose wheel files are targets.
    """
    if reviews_bundling:
        report = with_policy_notes(report)
    report = with_denied(report, settings.deny)
    report = with_subject(report, given_wheels)
    if provenance:
        report = _with_provenance(report, provenance)
    report = dataclasses.replace(report, fail_on=settings.fail_on)
    report = accept(report, settings.ignores, baseline)
    if changed_releases:
        report = dataclasses.replace(report, changes=(*changed_releases, *report.changes))
    return report


def _with_provenance(report: Report, provenance: Provenance) -> Report:
    notes = list(report.notes)
    if provenance.settings_source:
        notes.append(provenance.settings_source)
    if provenance.has_configured_targets:
        notes.append("The targets are those of [tool.wheelguard] in pyproject.toml.")
    if provenance.source:
        notes.append(provenance.source)
    notes += provenance.doubts
    return dataclasses.replace(
        report,
        notes=tuple(notes),
        untested=report.untested + provenance.doubts,
        inputs=provenance.inputs,
        source=provenance.source,
    )
