"""Find the misfits that a real process shows, apart from the files that it cannot load."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure, ObservedRecord
from wheelguard.rules.dependencies import complaints
from wheelguard.rules.dependencies.complaints import ToolComplaint
from wheelguard.rules.dependencies.conditional_names import is_defined_on_condition
from wheelguard.rules.dependencies.misfit import Misfit
from wheelguard.rules.dependencies.requirements import Requirements
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk

_NOT_CERTAIN = "That is the likely cause, but not a certain one:"
#: What code raises when a dependency lacks a name. Other exceptions may be about its arguments.
_ABOUT_NAMES = frozenset({"AttributeError", "ImportError"})


def find(
    record: ObservedRecord, requirements: Requirements, known: Iterable[Hazard]
) -> list[Hazard]:
    """Return one hazard for each pair of distributions that no ``known`` hazard is about."""
    process = _Process(record, requirements)
    found = [*process.complaints(), *process.absent_names(), *process.unmet_requirements()]
    # The sort is stable, so among equals the most direct evidence stays first.
    found.sort(key=lambda hazard: (not hazard.signs.is_decisive, not hazard.signs.failed_steps))
    by_id: dict[str, Hazard] = {}
    for hazard in found:
        by_id.setdefault(hazard.id, hazard)
    for hazard in known:
        by_id.pop(hazard.id, None)
    return list(by_id.values())


class _Process:
    """Ties the misfits of one process to its failures."""

    def __init__(self, record: ObservedRecord, requirements: Requirements) -> None:
        self._record = record
        self._requirements = requirements
        self._site = requirements.site

    def complaints(self) -> Iterator[Hazard]:
        """Yield a hazard for each complaint of a binding tool."""
        for found in complaints.find(self._record.complaints, self._site):
            complaint = found.complaint
            misfit = Misfit.of(found.dist, found.dependency, self._requirements)
            stating = [failure for failure in self._record.failures if _states(failure, found)]
            evidence = (
                f"While {self._site.label(complaint.file)} started, {found.tool} "
                f"{'raised' if complaint.is_raised else 'warned'}: {complaint.text.rstrip('.')}."
            )
            if stating:
                hazard = self._hazard(misfit, evidence, stating, is_decisive=found.is_certain)
            elif complaint.is_raised and found.is_certain:
                evidence += " The program went on without that module."
                following = self._failures_in(misfit)
                doubt = "the failure came later, and its message is another."
                hazard = self._hazard(misfit, evidence, following, doubt=doubt)
            elif found.is_certain:
                evidence += (
                    " The import passes, but code that relies on the old layout can crash or give "
                    "wrong results."
                )
                hazard = self._hazard(misfit, evidence, self._damage_in(misfit), is_likely=True)
            else:
                continue
            yield hazard

    def absent_names(self) -> Iterator[Hazard]:
        """Yield a hazard where a package has asked a native dependency for a name in vain."""
        for failure in self._record.failures:
            absent = failure.absent
            if absent is None:
                continue
            dist = self._owner(absent.asker)
            dependency = self._owner(absent.origin)
            if dist is None or dependency is None or dependency is dist:
                continue
            if not dependency.native_files or dependency.missing_files:
                continue
            if absent.is_of_instance and not self._is_during_import_of(dist, failure):
                continue
            if failure.missing is not None and self._may_be_another_wheels(dist, dependency):
                continue
            if is_defined_on_condition(absent.name, absent.origin):
                continue  # this release has the name, and something else kept it from being set
            misfit = Misfit.of(dist, dependency, self._requirements)
            evidence = (
                f"{self._site.label(self._site.resolve(absent.asker))} uses {absent.name}, which "
                f"{misfit.installed} does not have: it was removed, or it came in a later release."
            )
            yield self._hazard(misfit, evidence, [failure])

    def unmet_requirements(self) -> Iterator[Hazard]:
        """Yield a hazard for each unmet requirement of a package that the process may have used."""
        used = [dist for dist in self._record.targets.values() if dist] + self._record.loaded
        for failure in self._record.failures:
            used += self._running(failure)
        dists = dict.fromkeys(used)
        for dist in list(dists):
            dependencies, _absent = self._site.dependencies(dist)
            dists.update(dict.fromkeys(dependencies))

        for dist in dists:
            for dependency in self._requirements.unmet(dist):
                if dist not in used and dependency not in used:
                    continue
                misfit = Misfit.of(dist, dependency, self._requirements)
                doubt = "the failure involves these packages, but does not name the requirement."
                failures = [*self._failures_in(misfit), *self._damage_in(misfit)]
                yield self._hazard(misfit, "", failures, doubt=doubt)

    def _hazard(
        self,
        misfit: Misfit,
        evidence: str,
        failures: list[Failure],
        *,
        is_decisive: bool = False,
        is_likely: bool = False,
        doubt: str = "",
    ) -> Hazard:
        """Return a hazard that explains some failures, and no others."""
        signs = FailureSigns(
            affects=frozenset(self._record.targets),
            failed_steps=frozenset(failure.step.name for failure in failures),
            is_stated=True,
            is_decisive=is_decisive,
            # Another fault, such as a library of the wrong wheel, can have the same signs.
            is_last_resort=not is_decisive and not is_likely,
            doubt=f"{_NOT_CERTAIN} {doubt}" if doubt else "",
        )
        risk = Risk.LIKELY if is_decisive or is_likely else Risk.POSSIBLE
        hazard = misfit.hazard(evidence, risk, self._record.order)
        return dataclasses.replace(hazard, signs=signs)

    def _failures_in(self, misfit: Misfit) -> list[Failure]:
        """List the exceptions of a distribution's code that its dependency may have caused."""
        failures = []
        for failure in self._record.failures:
            running = self._running(failure)
            if not failure.classes or failure.site.is_users_message or misfit.dist not in running:
                continue
            if failure.missing is not None:
                is_tied = failure.missing.partition(".")[0] in misfit.dependency.top_names
            elif running[-1] is misfit.dist and self._is_during_import_of(misfit.dist, failure):
                is_tied = True
            else:
                is_tied = self._points_at(misfit, failure, running)
            if is_tied:
                failures.append(failure)
        return failures

    def _points_at(self, misfit: Misfit, failure: Failure, running: list[Dist]) -> bool:
        """Say whether an exception comes from a dependency, names it, or is about a name."""
        if running[-1] is misfit.dependency:
            return True
        if running[-1] is not misfit.dist:
            return False
        if any(failure.mentions(name) for name in misfit.dependency.modules):
            return True
        return failure.absent is None and not _ABOUT_NAMES.isdisjoint(failure.classes)

    def _damage_in(self, misfit: Misfit) -> list[Failure]:
        """List the crashes and the wrong results of either package's code."""
        parties = {misfit.dist, misfit.dependency}
        failures = []
        for failure in self._record.failures:
            if failure.outcome == "crash":
                running = self._running(failure)
                # A crash with no place, as at the exit, may come from any corrupted memory.
                is_tied = misfit.dist in running or not running or running[-1] in parties
            else:
                is_wrong = "AssertionError" in failure.classes or "SystemError" in failure.classes
                is_tied = is_wrong and misfit.dist in failure.site.used | failure.site.called
            if is_tied:
                failures.append(failure)
        return failures

    def _running(self, failure: Failure) -> list[Dist]:
        """List the distributions whose code was running, the innermost last."""
        frames = failure.worker_frames or failure.frames
        owners = [
            *(self._owner(frame.file) for frame in frames),
            *sorted(failure.site.called, key=lambda owner: owner.name),
            *reversed(list(failure.site.native.values())),
        ]
        dists = [owner for owner in owners if isinstance(owner, Dist)]
        if not dists and (target := self._record.targets.get(failure.step.target or "")):
            return [target]
        return dists

    def _is_during_import_of(self, dist: Dist, failure: Failure) -> bool:
        """Say whether the innermost import is a distribution's, so that no user chose a value."""
        for frame in reversed(failure.frames):
            if frame.function == "<module>" or frame.function.startswith("init "):  # Cython's
                return self._owner(frame.file) is dist
        return failure.step.kind == "import"

    def _may_be_another_wheels(self, dist: Dist, dependency: Dist) -> bool:
        """Say whether a module that is missing may be an add-on which is not installed."""
        if dependency.name not in dist.may_require:
            return True
        return any(
            name.startswith(dependency.name) and self._site.distribution(name) is None
            for name in dist.may_require
        )

    def _owner(self, file: str) -> Dist | None:
        dist = self._site.owner(self._site.resolve(file))
        return dist if dist and dist.kind == "distribution" else None


def _states(failure: Failure, found: ToolComplaint) -> bool:
    """Say whether a complaint is the failure's exception. A filter can make a warning one."""
    if not failure.classes:
        return found.complaint.is_raised and found.complaint.text in failure.output
    return found.complaint.text in f"{failure.detail}\n{failure.causes}"
