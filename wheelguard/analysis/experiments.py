"""Run variants of a failing job within a time budget, and remember how each run ended."""

from __future__ import annotations

import dataclasses
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis.mirror import mirrored
from wheelguard.analysis.promises import Tally
from wheelguard.execution.executor import CancelledError, Executor, HiddenSymbols, RunOverrides
from wheelguard.execution.records import Failure, Job, ProcessRecord
from wheelguard.host import progress
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import ExperimentRun
from wheelguard.rules.undo import Edit, Undo

#: The processes of one run. An import order has one, and a command may have several.
Trial = Sequence[ProcessRecord]


@dataclass(frozen=True)
class Variant:
    """A job with some changes. Variants with the same changes share their runs."""

    title: str
    job: Job
    overrides: RunOverrides = field(default_factory=RunOverrides)
    edits: Sequence[Edit] = ()

    @classmethod
    def undoing(cls, title: str, job: Job, undo: Undo) -> Variant:
        """Make the variant in which some hazards are undone."""
        names: dict[tuple[str | None, BinaryFile], set[str]] = defaultdict(set)
        for each in undo.unbinds:
            names[each.root, each.provider] |= each.symbols
        hidden = tuple(
            HiddenSymbols(root, provider.path, offsets)
            for (root, provider), symbols in names.items()
            if (offsets := provider.elf.symbols.visibility_offsets(symbols))
        )
        overrides = RunOverrides(undo.env, around=undo.around, hidden=hidden)
        return cls(title, job, overrides, undo.edits)

    @property
    def key(self) -> str:
        """Equal for variants that run alike."""
        changes = [(edit.file.path, edit.action, sorted(edit.names)) for edit in self.edits]
        return repr(
            (self.job.order, [each.name for each in self.job.probes], self.overrides, changes)
        )


@dataclass
class ExperimentRunner:
    """Makes the experiments on one executor. At the deadline it raises ``CancelledError``."""

    executor: Executor
    deadline: float
    #: Each run is added to this list, for the report.
    experiments: list[ExperimentRun]
    _trials: dict[str, list[Trial]] = field(default_factory=dict)

    def check_time(self) -> None:
        """Raise if nothing more may be started."""
        if time.monotonic() >= self.deadline:
            raise CancelledError

    def trials(self, variant: Variant) -> list[Trial]:
        """Return the runs of a variant so far. Runs made before the diagnosis may be added."""
        return self._trials.setdefault(variant.key, [])

    def run(self, variant: Variant, *, traced: bool = False) -> Trial:
        """Run a variant once more."""
        self.check_time()
        progress.show(variant.title)
        with mirrored(variant.edits, self.executor.scratch) as mirrors:
            overrides = dataclasses.replace(variant.overrides, mirrors=mirrors)
            trial = self.executor.run(variant.job, overrides, self.deadline, traced=traced)
        self.trials(variant).append(trial)
        experiment = ExperimentRun(variant.title, variant.job.order, "ok")
        for first in [failure for record in trial for failure in record.failures][:1]:
            experiment = dataclasses.replace(
                experiment, outcome=first.outcome, step=first.step.name, detail=first.summary
            )
        self.experiments.append(experiment)
        return trial


@dataclass(frozen=True)
class Arm:
    """The runs of one variant, without the failures that have nothing to do with the case."""

    runner: ExperimentRunner
    variant: Variant
    #: The keys of the failures that a target has alone, and of others that do not count.
    excused: frozenset[Hashable] = frozenset()
    ignored: frozenset[Hashable] = frozenset()

    @property
    def trials(self) -> list[Trial]:
        """Its runs. One that an excused failure has cut short says nothing, and is left out."""
        return [
            trial
            for trial in self.runner.trials(self.variant)
            if self._of(trial) or not any(self._is_cut_short(record) for record in trial)
        ]

    @property
    def failures(self) -> list[Failure]:
        """Those of all its runs."""
        return [each for trial in self.trials for each in self._of(trial)]

    @property
    def tally(self) -> Tally:
        """How its runs have ended so far."""
        failed = [bool(self._of(trial)) for trial in self.trials]
        return Tally(sum(failed), len(failed) - sum(failed))

    def run(self) -> bool:
        """Run it once more, and say whether it failed."""
        return bool(self._of(self.runner.run(self.variant)))

    def _of(self, trial: Trial) -> list[Failure]:
        found = (failure for record in trial for failure in record.failures)
        return [each for each in found if each.key not in self.excused | self.ignored]

    def _is_cut_short(self, record: ProcessRecord) -> bool:
        return record.last_step != "exit" and any(f.key in self.excused for f in record.failures)
