"""Read what a report is compared with: a saved report, old wheels or an earlier lock file."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Sequence

from wheelguard.commands.selection import AnySelection
from wheelguard.environment import wheels
from wheelguard.environment.wheels import Wheel
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import FileKind
from wheelguard.model import Change, Report, Skipped
from wheelguard.reporting.finish import Provenance, finish
from wheelguard.reporting.settings import Settings


class Baseline:
    """The file of ``--baseline``. Create it before the job, so a bad file is refused at once."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.is_wheels = file.endswith(".whl") or os.path.isdir(file)
        #: The kind of a lock file or a requirements file. None for wheels and for a saved report.
        self.list_kind: FileKind | None = None
        self.changed_releases: Sequence[Change] = ()
        self._report: Report | None = None
        if self.is_wheels:
            wheels.wheels_at(file)  # raises if there are none
        else:
            self._read_file()

    def _read_file(self) -> None:
        # These are slow to import.
        from wheelguard.install.projects.earlier_file import kind_by_contents
        from wheelguard.reporting import saved

        data = saved.read_bytes(self.file)
        text = data.decode(json.detect_encoding(data), errors="replace")
        is_json = text.lstrip().startswith("{") or self.file.lower().endswith(".json")
        if is_json:
            self._report = saved.parse(data, self.file)
        elif not text.strip():  # as the shell leaves it when "git show" has failed
            raise WheelguardError(f"the baseline {self.file} is empty")
        elif not os.path.isfile(self.file):
            raise WheelguardError(
                f"the baseline {self.file} is a pipe, and holds no report in JSON. "
                "Save a lock file or requirements in a file first."
            )
        else:
            self.list_kind = kind_by_contents(self.file, text)

    @property
    def is_unused(self) -> bool:
        """Whether this lists packages, on which the job was not repeated."""
        return self.list_kind is not None and self._report is None

    def use_report(self, report: Report) -> None:
        """Take a job's report on the old packages, so that they need not be scanned."""
        self._report = report

    def read(self, tolerated: Sequence[Skipped] = ()) -> Report:
        """Return the old report. Raise if an old file is unreadable and not ``tolerated``."""
        if self._report is None:
            from wheelguard.commands.scan.command import ScanOptions, scan

            self._report = scan(ScanOptions(targets=[self.file]))

        if self.is_wheels and not self._report.is_complete:
            unread = [skipped for skipped in self._report.skipped if skipped not in tolerated]
            if unread:
                first = unread[0]
                raise WheelguardError(f"the baseline cannot be read: {first.file}: {first.reason}")
        return self._report


def run_with_baseline(
    command: Callable[[AnySelection], Report], options: AnySelection, baseline: Baseline | None
) -> Report:
    """Return the report of ``check`` or ``scan``. A baseline of wheels gets the same job."""
    if baseline is None or not baseline.is_wheels:
        return command(options)

    # This comes first, because it refuses a baseline that has no other wheels than the targets.
    earlier_targets = _earlier_targets(options.targets, baseline.file)
    report = command(options)
    try:
        baseline.use_report(command(dataclasses.replace(options, targets=earlier_targets)))
    except WheelguardError as error:
        reason = str(error).splitlines()[0]
        return _with_note(report, f"The baseline was only scanned: {reason}")
    return report


def finish_with_baseline(
    report: Report,
    settings: Settings,
    baseline: Baseline | None,
    provenance: Provenance | None = None,
    targets: Sequence[str] = (),
) -> Report:
    """Return the report as the user gets it, compared with the baseline if there is one.

    Only ``check`` and ``scan`` have a ``provenance``, and only they review what is bundled.
    If the ``targets`` are a publisher's wheel files, the advice for that publisher comes first.
    """
    old_report = None
    if baseline and not baseline.is_unused:
        old_report = baseline.read(tolerated=report.skipped)
        names = {dist.name for dist in report.distributions}
        if names and names.isdisjoint(dist.name for dist in old_report.distributions):
            note = f"The baseline {baseline.file} has none of these distributions."
            report = _with_note(report, note)
        if (
            baseline.is_wheels or baseline.list_kind
        ):  # a saved report was finished before it was saved
            old_report = finish(old_report, settings, reviews_bundling=True)
    return finish(
        report,
        settings,
        provenance=provenance,
        baseline=old_report,
        changed_releases=baseline.changed_releases if baseline else (),
        reviews_bundling=provenance is not None,
        given_wheels=_names_of_wheels(targets),
    )


def _names_of_wheels(targets: Sequence[str]) -> set[str]:
    """Return the distributions of the targets that are wheel files, or folders of them."""
    names: set[str] = set()
    for target in filter(wheels.is_wheels, targets):
        try:
            names.update(wheel.name for wheel in wheels.wheels_at(target, skipped=[]))
        except WheelguardError:
            continue  # the report already says what is wrong with the file
    return names


def _with_note(report: Report, note: str) -> Report:
    return dataclasses.replace(report, notes=(*report.notes, note))


def _earlier_targets(targets: Sequence[str], baseline: str) -> list[str]:
    """Replace new wheels with old wheels. Other targets stay, so old conflicts with them show."""
    wheels_by_target: dict[str, list[Wheel]] = {}
    new_wheels: list[Wheel] = []
    for target in targets:
        if wheels.is_path(target):
            # The job itself reports the misnamed files, so that list is thrown away.
            wheels_by_target[target] = wheels.wheels_at(target, [])
            new_wheels += wheels_by_target[target]

    old_wheels = [wheel for wheel in wheels.wheels_at(baseline) if not _is_among(wheel, new_wheels)]
    if not old_wheels:
        raise WheelguardError(f"the baseline {baseline} has no wheel but the targets themselves")
    if {wheel.name for wheel in old_wheels}.isdisjoint(wheel.name for wheel in new_wheels):
        return [str(wheel.path) for wheel in old_wheels]

    earlier_targets = []
    for target in targets:
        if target not in wheels_by_target:
            earlier_targets.append(target)
            continue
        for new_wheel in wheels_by_target[target]:
            old_paths = [str(wheel.path) for wheel in old_wheels if wheel.name == new_wheel.name]
            earlier_targets += old_paths or [str(new_wheel.path)]
    return list(dict.fromkeys(earlier_targets))


def _is_among(wheel: Wheel, others: Sequence[Wheel]) -> bool:
    return any(wheel.path.samefile(other.path) for other in others)
