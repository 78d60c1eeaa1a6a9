"""Plan the steps for one group of a scan, and collect their results."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import FoundHazard
from wheelguard.analysis.suspect_pairs import suspect_pairs
from wheelguard.commands.scan.inputs import ScanGroup
from wheelguard.commands.scan.step_runner import StepCall, StepRunner
from wheelguard.commands.scan.steps import (
    DistributionAudit,
    GroupSteps,
    TargetPrediction,
    WrapperAudit,
)
from wheelguard.environment.distribution import Dist
from wheelguard.environment.targets import Target
from wheelguard.model import Note
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.rules.hazard import Hazard, Scope
from wheelguard.rules.publisher import unread_dependencies

_MUSL_IS_NOT_MODELLED = (
    "The model of the loader does not cover musl, so no conflict of symbols or sonames was "
    "predicted for musl builds."
)
_PAIRS_WERE_SAMPLED = (
    "Many packages export just the same names. Each was modelled with a few of the others, so not "
    "every pair of them has its own finding."
)


class GroupScan:
    """Models each target of a group alone, then the suspect pairs, and audits the distributions."""

    def __init__(self, group: ScanGroup, runner: StepRunner, report: ReportBuilder) -> None:
        self._group = group
        self._runner = runner
        self._report = report
        self._target_dists = group.distributions
        self._is_musl = _is_for_musl(group)

    def run(self, *, with_wrappers: bool) -> Analysis:
        """Return the group's hazards, and add its distributions and notes to the report.

        ``with_wrappers`` also looks at the pure-Python packages that open a library.
        """
        targets = self._group.targets
        target_calls = [_call_for_target(target, has_others=len(targets) > 1) for target in targets]
        predictions: list[TargetPrediction] = self._runner.run("Reading the packages", target_calls)

        exposures = [prediction.exposure for prediction in predictions]
        suspects = suspect_pairs(exposures, names_every_party=True)
        pair_calls = self._calls_for_pairs(suspects.pairs, predictions)
        audit_calls = self._calls_for_audits(predictions)
        wrapper_calls = self._calls_for_wrappers(
            predictions, audit_calls, are_targets=with_wrappers
        )
        requirement_calls = _calls_for_requirements([*audit_calls, *wrapper_calls])
        # All the rest goes in one batch, so that no worker is idle between its parts.
        calls = [*pair_calls, *audit_calls.values(), *wrapper_calls.values()]
        calls += requirement_calls.values()
        results = iter(self._runner.run("Modelling the loader", calls))
        hazards_of_pairs: list[list[FoundHazard]] = [next(results) for _ in pair_calls]
        audits: dict[Dist, DistributionAudit] = {dist: next(results) for dist in audit_calls}
        wrappers: dict[Dist, WrapperAudit] = {dist: next(results) for dist in wrapper_calls}
        unmet: dict[Dist, list[Hazard]] = {dist: next(results) for dist in requirement_calls}

        analysis = Analysis()
        for prediction in predictions:
            analysis.add_predicted(self._covered_by_model(prediction.hazards))
        for hazards in hazards_of_pairs:
            analysis.add_predicted(self._covered_by_model(hazards))
        for dist, audit in audits.items():
            analysis.add_from_files([*audit.hazards, *unmet.get(dist, ())])
            self._report.add_system_libraries(audit.system_libraries)
            self._report.add_notes(unread_dependencies.untested_notes(audit.hazards))

        for dist, wrapper in wrappers.items():
            analysis.add_from_files([*wrapper.hazards, *unmet.get(dist, ())])
            self._report.add_system_libraries(wrapper.system_libraries)

        self._report_distributions(audits)
        if not suspects.is_exhaustive:
            self._report.add_notes([Note(_PAIRS_WERE_SAMPLED)])
        self._report_unread_modules()
        return analysis

    def _calls_for_pairs(
        self, pairs: Iterable[tuple[int, int]], predictions: Sequence[TargetPrediction]
    ) -> list[StepCall]:
        """Return a call for each pair of indexes of targets."""
        targets = self._group.targets
        calls = []
        for first, second in pairs:
            arguments = (predictions[first].loads, predictions[second].loads)
            dists = [target.dist for target in (targets[first], targets[second]) if target.dist]
            calls.append(StepCall(GroupSteps.predict_pair, arguments, dists))
        return calls

    def _calls_for_audits(self, predictions: Sequence[TargetPrediction]) -> dict[Dist, StepCall]:
        """Return a call for each distribution that is a target, or that a target loads."""
        imports: dict[str, set[str]] = defaultdict(set)
        for target, prediction in zip(self._group.targets, predictions, strict=True):
            reached = [*prediction.loaded_distributions, *prediction.suspect_distributions]
            if target.dist:
                reached.append(target.dist.name)
            for name in reached:
                imports[name].update(target.imports)
        other_names = imports.keys() - {dist.name for dist in self._target_dists}
        others = [self._group.site.distributions[name] for name in sorted(other_names)]

        loaded_files = self._loaded_files(predictions)
        calls = {}
        for dist in [*self._target_dists, *others]:
            arguments = (
                dist.name,
                dist in self._target_dists,
                sorted(loaded_files[dist]),
                sorted(imports[dist.name]),
                self._report.hashes,
                self._report.is_brief,
            )
            calls[dist] = StepCall(GroupSteps.audit, arguments, [dist])
        return calls

    def _calls_for_wrappers(
        self,
        predictions: Sequence[TargetPrediction],
        audited: Container[Dist],
        *,
        are_targets: bool,
    ) -> dict[Dist, StepCall]:
        """Return a call for each other imported distribution, and maybe each pure-Python one."""
        imports: dict[str, set[str]] = defaultdict(set)
        for target, prediction in zip(self._group.targets, predictions, strict=True):
            for name in prediction.imported_distributions:
                imports[name].update(target.imports)
        calls = {}
        for name, dist in sorted(self._group.site.distributions.items()):
            is_target = are_targets and not dist.native_files and dist not in self._target_dists
            if is_target or (name in imports and dist not in audited):
                arguments = (name, sorted(imports[name]), is_target)
                calls[dist] = StepCall(GroupSteps.audit_wrapper, arguments, [dist])
        return calls

    def _loaded_files(self, predictions: Sequence[TargetPrediction]) -> dict[Dist | None, set[str]]:
        """For each distribution, give its files that any import loads, and what its own loads."""
        paths: dict[Dist | None, set[str]] = defaultdict(set)
        for target, prediction in zip(self._group.targets, predictions, strict=True):
            paths[target.dist].update(prediction.required_paths)
            for path in prediction.required_paths:
                paths[self._group.site.owner(path)].add(path)
        return paths

    def _covered_by_model(self, hazards: list[FoundHazard]) -> list[FoundHazard]:
        """For musl, leave out the hazards that depend on how glibc's loader works."""
        if not self._is_musl:
            return hazards
        return [found for found in hazards if found.hazard.scope is not Scope.LOADER]

    def _report_distributions(self, audits: Mapping[Dist, DistributionAudit]) -> None:
        """Add the descriptions, and what the model has assumed for the targets."""
        descriptions = {dist: audit.description for dist, audit in audits.items()}
        were_all_read = self._report.add_distributions(
            self._group.site, descriptions, self._runner.unreadable
        )
        if not were_all_read:
            self._report.mark_incomplete()

        for dist in self._target_dists:
            assumptions = audits[dist].assumptions
            if assumptions:
                text = _MUSL_IS_NOT_MODELLED if self._is_musl else assumptions
                self._report.add_notes([Note(text)])

    def _report_unread_modules(self) -> None:
        """Add a note for each target that is in no distribution, nor in the standard library."""
        for target in self._group.targets:
            if target.dist or target.module.partition(".")[0] in sys.stdlib_module_names:
                continue
            text = f"{target.module} belongs to no installed distribution, so scan did not read it."
            self._report.add_notes([Note(text, "untested")])
            if not self._target_dists:  # nothing at all was read
                self._report.mark_incomplete()


def _call_for_target(target: Target, *, has_others: bool) -> StepCall:
    dist = target.dist
    arguments = (target.module, dist.name if dist else None, target.whole, has_others)
    return StepCall(GroupSteps.predict_alone, arguments, [dist] if dist else [])


def _calls_for_requirements(dists: Iterable[Dist]) -> dict[Dist, StepCall]:
    calls = {}
    for dist in dists:
        if dist.requirements:
            calls[dist] = StepCall(GroupSteps.compare_requirements, (dist.name,))
    return calls


def _is_for_musl(group: ScanGroup) -> bool:
    """Tell whether a group's root or interpreter, or one of its targets, was built for musl."""
    if group.site.linux.is_root:
        return group.site.linux.is_musl
    interpreter = group.interpreter
    if interpreter and interpreter.system == "linux" and not interpreter.is_glibc:
        return True
    for dist in group.distributions:
        if any(tag.startswith("musllinux") for tag in dist.platforms):
            return True
    return False
