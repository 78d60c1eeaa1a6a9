"""Scan each group in turn, and put one report together from all of them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.analysis.fix_hint import FixHint
from wheelguard.analysis.fixes import Conclusion
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import Readers
from wheelguard.binary.native_file import System
from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.group_scan import GroupScan
from wheelguard.commands.scan.inputs import ScanGroup, ScanInputs
from wheelguard.commands.scan.report_paths import with_paths_replaced
from wheelguard.commands.scan.step_runner import StepRunner
from wheelguard.commands.scan.steps import GroupSteps
from wheelguard.environment.destination import system_and_machine
from wheelguard.environment.distribution import Dist
from wheelguard.environment.platforms import HOST
from wheelguard.imports.wrappers import has_wrapper
from wheelguard.model import Host, Report
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.guarded import SiteGuard, accepted_by_all
from wheelguard.reporting.wheel_labels import Occurrences
from wheelguard.rules import missing_capability
from wheelguard.system.linux_system import ROOT_PREFIX

_COVERAGE = "Nothing was run: each target was modelled alone, and each suspect pair in order."
_NO_COVERAGE = "Nothing was scanned: no wheel or distribution with native code matched."
_CPYTHON_TAG = re.compile(r"-cp3(?P<minor>\d+)-")


@dataclass(frozen=True)
class ScanResult:
    """A scan's report, with what the cache needs in order to tell when it is out of date."""

    report: Report
    #: The stamp of each file of no distribution that a step has used, such as a system library.
    outside_stamps: dict[str, str]


def analyse(
    inputs: ScanInputs,
    host: Host,
    *,
    require: Sequence[str],
    has_targets: bool,
    cache: CacheFile | None = None,
    hashes: bool = False,
    is_brief: bool = False,
    check_arguments: tuple[str, ...] | None = None,
) -> ScanResult:
    """Analyse each group in turn, so that the files of only one group are in memory."""
    require = missing_capability.validate(require)
    groups = [group for group in inputs.groups if group.targets]
    if not groups and not has_targets:
        groups = [group for group in inputs.groups if has_wrapper(group.site)]
    dists: list[Dist] = []
    for group in groups:
        dists += group.distributions
    named: set[str] = set()
    if has_targets:
        named = {dist.name for dist in dists} - inputs.unnamed
    hint = FixHint(check_arguments or (), names_packages=check_arguments is not None)
    systems: dict[str, set[System]] = {}
    readers = Readers(named=named, published=named, fix_hint=hint, systems=systems)

    report = ReportBuilder(named=named, hashes=hashes, is_brief=is_brief)
    report.add_skipped(inputs.skipped)
    if inputs.is_incomplete or not groups:
        report.mark_incomplete()

    analysis = Analysis()
    occurrences = Occurrences()
    outside_stamps: dict[str, str] = {}
    for group in groups:
        steps = GroupSteps(group, host)
        runner = StepRunner(steps, cache)
        with runner.running():
            group_analysis = GroupScan(group, runner, report).run(with_wrappers=not has_targets)
        outside_stamps.update(runner.outside_stamps)

        missing = missing_capability.find_required(require, group.distributions, steps.catalog)
        group_analysis.add_from_files(missing)
        analysis.add_predicted(group_analysis.predicted)
        system = _system_of(group)
        for found in group_analysis.predicted:
            systems.setdefault(found.hazard.id, set()).add(system)
        # Making findings is slow, and with one group every finding is in all of the wheels.
        if len(groups) > 1:
            wheels = {dist.name: dist.wheel for dist in group.distributions}
            occurrences.add(group_analysis.findings(readers), wheels)

    _add_findings(report, analysis.conclusions(readers), occurrences, groups)
    report.add_system_libraries(analysis.system_libraries())
    coverage = _COVERAGE if groups else _NO_COVERAGE
    result = report.build(_host_to_report(dists, host), coverage)
    if host.root:
        result = with_paths_replaced(result, {ROOT_PREFIX: ""})
    return ScanResult(result, outside_stamps)


def _system_of(group: ScanGroup) -> System:
    """Return the system that a group's native code is for."""
    for dist in group.distributions:
        if dist.native_files:
            return dist.system
    return HOST


def _add_findings(
    report: ReportBuilder,
    conclusions: Sequence[Conclusion],
    occurrences: Occurrences,
    groups: Sequence[ScanGroup],
) -> None:
    """Add the findings, with the wheels that each is in and the guard's fix that removes it."""
    guards = [SiteGuard(group.site, group.interpreter) for group in groups]
    descriptions = report.distributions
    findings = []
    for conclusion in conclusions:
        finding = occurrences.with_wheel_names(conclusion.finding, descriptions)
        accepted = accepted_by_all(conclusion, guards)
        findings.append(dataclasses.replace(finding, accepted=accepted))
    report.add_findings(findings)
    for site_guard in guards:
        report.add_notes(site_guard.notes)


def _host_to_report(dists: Sequence[Dist], host: Host) -> Host:
    """Name the wheels' system in place of this host, if all are for one Windows or one Mac."""
    platforms = {dist.platform for dist in dists}
    if len(platforms) != 1:
        return host
    [platform] = platforms
    if platform.system == "linux":
        return host
    system_name, machine = system_and_machine(platform)
    if host.libc.startswith(system_name):  # the host is such a system already
        return host
    return Host(
        interpreter=host.interpreter,
        python=_newest_python(dists),
        libc=system_name,
        machine=machine,
    )


def _newest_python(dists: Sequence[Dist]) -> str:
    """Return the newest Python that the wheels' file names have, or ``3`` if they have none."""
    minors = []
    for dist in dists:
        tag = _CPYTHON_TAG.search(dist.wheel or "")
        if tag:
            minors.append(int(tag["minor"]))
    return f"3.{max(minors)}" if minors else "3"
