"""Plan the steps for each group of a scan, and hand their results to the analysis."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections import defaultdict
from collections.abc import Sequence

from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import FoundHazard, Readers
from wheelguard.analysis.suspect_pairs import suspect_pairs
from wheelguard.commands.scan.inputs import Group, Inputs
from wheelguard.commands.scan.report_cache import CacheFile
from wheelguard.commands.scan.step_runner import Call, StepRunner
from wheelguard.commands.scan.steps import Alone, Audited, Steps
from wheelguard.environment.destination import names_of
from wheelguard.environment.distribution import Dist
from wheelguard.model import Host, Note, Report
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.guarded import SiteGuard, accepted_by_all
from wheelguard.reporting.wheel_labels import Occurrences
from wheelguard.rules import missing_capability
from wheelguard.rules.hazard import Scope

_MUSL = (
    "The model of the loader does not cover musl, so no conflict of symbols or sonames was "
    "predicted for musl builds."
)
_SAMPLED = (
    "Many packages export just the same names. Each was modelled with a few of the others, so not "
    "every pair of them has its own finding."
)


def analyse(
    inputs: Inputs,
    host: Host,
    require: Sequence[str],
    has_targets: bool,
    cache: CacheFile | None = None,
    hashes: bool = False,
) -> Report:
    """Analyse each group in turn, so that only one is in memory, and return the report."""
    require = missing_capability.validate(require)
    groups = [group for group in inputs.groups if group.targets]
    names = {target.dist.name for group in groups for target in group.targets if target.dist}
    named = names - inputs.unnamed if has_targets else set()
    readers = Readers(named=named, published=named)
    analysis = Analysis()
    report = ReportBuilder(
        skipped=inputs.skipped,
        is_complete=bool(groups) and not inputs.is_incomplete,
        named=named,
        hashes=hashes,
    )
    occurrences = Occurrences()
    for group in groups:
        runner = StepRunner(steps := Steps(group, host), cache)
        own = Analysis()
        with runner.running():
            _analyse(group, runner, own, report)
        own.add_from_files(missing_capability.required(require, _dists(group), steps.catalog))
        analysis.add_predicted(own.predicted)
        if len(groups) > 1:
            occurrences.add(
                own.findings(readers), {dist.name: dist.wheel for dist in _dists(group)}
            )
    guards = [SiteGuard(group.site) for group in groups]
    for conclusion in analysis.conclusions(readers):
        finding = occurrences.told(conclusion.finding, report.distributions)
        accepted = accepted_by_all(conclusion, guards)
        report.findings.append(dataclasses.replace(finding, accepted=accepted))
    for site_guard in guards:
        report.notes += site_guard.notes
    return report.build(
        _host_of(groups, host),
        "Nothing was run: each target was modelled alone, and each suspect pair in order."
        if groups
        else "Nothing was scanned: no wheel or distribution with native code matched.",
    )


def _host_of(groups: Sequence[Group], host: Host) -> Host:
    """Name the wheels' system in place of this host, if all are for one Windows or one Mac."""
    dists = [dist for group in groups for dist in _dists(group)]
    platforms = {dist.platform for dist in dists}
    if len(platforms) != 1 or (platform := platforms.pop()).system == "linux":
        return host
    name, machine = names_of(platform)
    if host.libc.startswith(name):
        return host
    tags = (re.search(r"-cp3(\d+)-", dist.wheel or "") for dist in dists)
    minor = max((int(found[1]) for found in tags if found), default=None)
    return Host(host.interpreter, f"3.{minor}" if minor else "3", name, machine)


def _dists(group: Group) -> list[Dist]:
    return list(dict.fromkeys(target.dist for target in group.targets if target.dist))


def _analyse(group: Group, runner: StepRunner, analysis: Analysis, report: ReportBuilder) -> None:
    site, dists = group.site, _dists(group)
    owners = [[target.dist] if target.dist else [] for target in group.targets]
    calls = [
        Call(Steps.alone, (target.module, target.dist and target.dist.name, target.whole), own)
        for target, own in zip(group.targets, owners, strict=True)
    ]
    alone: list[Alone] = runner.run("Reading the packages", calls)

    suspects = suspect_pairs([each.exposure for each in alone], names_every_party=True)
    calls = [
        Call(Steps.together, (alone[one].loads, alone[other].loads), owners[one] + owners[other])
        for one, other in suspects.pairs
    ]
    loaded = _loaded_files(group, alone)
    others = sorted({name for each in alone for name in each.loaded} - {d.name for d in dists})
    described = [*dists, *map(site.distributions.__getitem__, others)]
    calls += (
        Call(Steps.audit, (dist.name, loaded.get(dist), report.hashes), [dist])
        for dist in described
    )
    results = runner.run("Modelling the loader", calls)
    together: list[list[FoundHazard]] = results[: len(suspects.pairs)]
    audited: list[Audited] = results[len(suspects.pairs) :]

    is_musl = any(tag.startswith("musllinux") for dist in dists for tag in dist.platforms)
    python = group.interpreter
    is_musl |= python is not None and python.system == "linux" and not python.is_glibc
    for sightings in (*(each.sightings for each in alone), *together):
        analysis.add_predicted(
            f for f in sightings if not is_musl or f.hazard.scope is not Scope.LOADER
        )
    analysis.add_from_files(hazard for each in audited for hazard in each.hazards)
    descriptions = {dist: each.description for dist, each in zip(described, audited, strict=True)}
    report.is_complete &= report.add_distributions(site, descriptions, runner.unreadable)
    assumptions = filter(None, (each.assumptions for each in audited[: len(dists)]))
    report.notes += (Note(_MUSL if is_musl else text) for text in assumptions)
    report.notes += [Note(_SAMPLED)] * (not suspects.is_exhaustive)
    for target in group.targets:
        if target.dist is None and target.module.partition(".")[0] not in sys.stdlib_module_names:
            text = f"{target.module} belongs to no installed distribution, so scan did not read it."
            report.notes.append(Note(text, "untested"))
            report.is_complete &= bool(dists)


def _loaded_files(group: Group, alone: Sequence[Alone]) -> dict[Dist, list[str]]:
    """For each target, list what its own import loads, and its files that any import loads."""
    paths: dict[Dist | None, set[str]] = defaultdict(set)
    for target, result in zip(group.targets, alone, strict=True):
        paths[target.dist].update(result.paths)
        for path in result.paths:
            paths[group.site.owner(path)].add(path)
    return {dist: sorted(paths[dist]) for dist in _dists(group)}
