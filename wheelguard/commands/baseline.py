"""Read what a report is compared with: a saved report, or the previous release's wheels."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence

from wheelguard.environment import wheels
from wheelguard.errors import WheelguardError
from wheelguard.model import Report, Skipped

Job = Callable[[Sequence[str]], Report]


class Baseline:
    """A saved report, or old wheels for ``scan`` to read. A bad file is refused at once."""

    def __init__(self, file: str, scan: Job) -> None:
        self._file, self._scan = file, scan
        self.is_wheels = file.endswith(".whl") or os.path.isdir(file)
        self._report: Report | None = None
        if self.is_wheels:
            wheels.wheels_at(file)
        else:
            from wheelguard.reporting import saved

            self._report = saved.load(file)

    def run_both(self, job: Job, targets: Sequence[str]) -> Report:
        """Return a job's report, and repeat the job with the old wheels in place of the new."""
        if not self.is_wheels:
            return job(targets)
        earlier = _earlier_targets(targets, self._file)
        report = job(targets)
        try:
            self._report = job(earlier)
        except WheelguardError as error:
            return with_note(report, f"The baseline was only scanned: {str(error).splitlines()[0]}")
        return report

    def read(self, tolerated: Sequence[Skipped] = ()) -> Report:
        """Return the old report. Raise if an old file is unreadable and not ``tolerated``."""
        old = self._report = self._report or self._scan([self._file])
        unread = [each for each in old.skipped if each not in tolerated]
        if self.is_wheels and unread and not old.is_complete:
            first = unread[0]
            raise WheelguardError(f"the baseline cannot be read: {first.file}: {first.reason}")
        return old

    def pair(self, report: Report) -> tuple[Report, Report]:
        """Return the new report and the old. A note says if they share no distribution."""
        old = self.read(report.skipped)
        names = {dist.name for dist in report.distributions}
        if names and names.isdisjoint(dist.name for dist in old.distributions):
            note = f"The baseline {self._file} has none of these distributions."
            report = with_note(report, note)
        return report, old


def with_note(report: Report, note: str) -> Report:
    """Return the report with one more note."""
    return dataclasses.replace(report, notes=(*report.notes, note))


def _earlier_targets(targets: Sequence[str], baseline: str) -> list[str]:
    """Replace new wheels with old wheels. Other targets stay, so old conflicts with them show."""
    given = {each: wheels.wheels_at(each, []) for each in targets if wheels.is_path(each)}
    new = [wheel for found in given.values() for wheel in found]
    old = [
        wheel
        for wheel in wheels.wheels_at(baseline)
        if not any(wheel.path.samefile(each.path) for each in new)
    ]
    if not old:
        raise WheelguardError(f"the baseline {baseline} has no wheel but the targets themselves")
    if {wheel.name for wheel in old}.isdisjoint(wheel.name for wheel in new):
        return [str(wheel.path) for wheel in old]
    chosen = []
    for target in targets:
        if target not in given:
            chosen.append(target)
        for wheel in given.get(target, ()):
            releases = [each for each in old if each.name == wheel.name] or [wheel]
            chosen += [str(each.path) for each in releases]
    return list(dict.fromkeys(chosen))
