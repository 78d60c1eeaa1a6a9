"""``scan --baseline`` with an earlier lock file: scan both sides, and compare their releases."""

from __future__ import annotations

import dataclasses

from wheelguard.commands.baseline import Baseline
from wheelguard.commands.earlier_selection import comparable, earlier_selection, only_wheels_error
from wheelguard.commands.scan.command import scan
from wheelguard.commands.scan.request import ScanOptions, ScanRequest
from wheelguard.commands.scan.requirements import scan_requirements
from wheelguard.environment.installed import installed
from wheelguard.errors import WheelguardError
from wheelguard.model import Report
from wheelguard.reporting.changes import release_changes


def scan_since(options: ScanOptions, baseline: Baseline) -> Report:
    """Return the report on the targets, and give the baseline its own report and the changes."""
    request = ScanRequest.of(options)
    if request.interpreter is None:
        raise only_wheels_error(baseline)

    earlier = earlier_selection(options, baseline)
    if options.image_python or options.package_folder:
        # That Python may not run here, so the wheels are chosen for its version.
        version = ".".join(request.interpreter.version.split(".")[:2])
        earlier = dataclasses.replace(
            earlier, python=None, image_python=None, python_version=version
        )
    try:
        old_report, old_releases = scan_requirements(ScanRequest.of(earlier))
    except WheelguardError as error:
        raise WheelguardError(f"the baseline cannot be scanned: {error}") from None

    if options.requirement_files:
        report, releases = scan_requirements(request)
    else:
        report = scan(options)
        site = installed(request.interpreter, request.linux)
        dists = comparable(site.distributions.values(), old_releases)
        releases = {name: dist.version for name, dist in dists.items()}
    baseline.use_report(old_report)
    baseline.changed_releases = release_changes(old_releases, releases)
    return report
