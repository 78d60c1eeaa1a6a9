"""A simulated executor, so that the analysis can be tried on thousands of checks."""

import random

from wheelguard.actions.process import ExportVariable
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.severity import Readers
from wheelguard.analysis.statistics import RandomizedTest
from wheelguard.environment.distribution import Dist
from wheelguard.execution.executor import RunOverrides
from wheelguard.execution.records import EXIT, Failure, Job, OrderRecord, Step, StepResult
from wheelguard.experiments.process import SetVariable
from wheelguard.rules.hazard import Hazard, Risk

PROBE = Step("script", "probe.py")
BAD_ORDER = ("old", "new")
DISTS = {name: Dist(name, "1.0", "/nowhere", ()) for name in BAD_ORDER}


class UselessFix(ExportVariable):
    kind = "deepbind"


def hazard(library):
    """One that the variable UNDO_<library> undoes. One of its fixes works, and one does not."""
    fixes = (
        ExportVariable(f"undo {library}", f"UNDO_{library}", "fix", order=BAD_ORDER),
        UselessFix("do nothing", "USELESS", library, order=BAD_ORDER),
    )
    return Hazard(
        rule="split-library",
        risk=Risk.LIKELY,
        summary=f"{library} is split",
        explanation="",
        distributions=BAD_ORDER,
        library=library,
        fixes=fixes,
        reorder=("new", "old"),
        undo=SetVariable(f"UNDO_{library}", "1"),
    )


class SimulatedExecutor:
    """``behaviour`` gets the libraries that are split in a run, and gives a symptom or None."""

    def __init__(self, scratch, behaviour, libraries):
        self.scratch, self.behaviour = scratch, behaviour
        self.hazards = {library: hazard(library) for library in libraries}
        self.present = {}

    def job(self, order):
        return Job(order, (PROBE,) * (len(order) > 1))

    def run(self, job, overrides, deadline=None, *, traced=False):
        split = {name for name in self.hazards if f"UNDO_{name}" not in overrides.env}
        split = split if job.order == BAD_ORDER else set()
        results = [StepResult(Step.importing(name)) for name in job.order]
        if job.probes:
            symptom = self.behaviour(split)
            results.append(StepResult(PROBE, Failure(PROBE, *symptom) if symptom else None))
        results.append(StepResult(EXIT))
        record = OrderRecord(
            targets={n: DISTS[n] for n in job.order}, results=tuple(results), job=job
        )
        self.present[record] = tuple(self.hazards[name] for name in sorted(split))
        return [record]


def simulate(scratch, behaviour, seed, *, repeat=1, libraries="a"):
    """Collect the records that `check old new` would, and give the findings of the analysis."""
    executor = SimulatedExecutor(scratch, behaviour, libraries)
    analysis = Analysis(diagnosis=Diagnosis(test=RandomizedTest(random.Random(f"coin {seed}"))))
    analysis.find_hazards = executor.present.__getitem__
    for order in (("old",), ("new",), BAD_ORDER, BAD_ORDER[::-1]):
        for _ in range(repeat):
            analysis.add(*executor.run(executor.job(order), RunOverrides()))
    analysis.diagnose(executor)
    return analysis.findings(Readers())


def proven(findings):
    return {each.library for each in findings if each.evidence == "proven"}


def verified(findings):
    return {fix.kind for each in findings for fix in each.fixes if fix.status == "verified"}
