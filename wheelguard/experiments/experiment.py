"""The interface of an experiment, and the experiment that is made of several others."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from wheelguard.execution.executor import CannotRunError, Executor, RunOverrides
from wheelguard.experiments.run_setup import RunSetup
from wheelguard.host import disk


class Experiment(ABC):
    """A change to a job.

    Each kind is a frozen dataclass, because experiments with equal parts share their runs.
    """

    @abstractmethod
    def apply(self, run: RunSetup) -> None:
        """Add this change to a run that is being prepared."""

    def placebo(self) -> Experiment:
        """Return the side effects of this change, without the change itself.

        Corrupt memory can come and go with one more import or with another path. So a pass
        counts only if the job still fails with the placebo.
        """
        return NO_CHANGE

    def effect(self) -> str:
        """Say what the change does, as it fits into the sentence "When ..., the run passes"."""
        return "wheelguard prevents this"

    def described_as(self, effect: str) -> Experiment:
        """Return the same change with other words for its effect."""
        return Combined(self.parts(), effect)

    def parts(self) -> tuple[Experiment, ...]:
        """Return the single changes that this experiment consists of."""
        return (self,)

    def hides_symbols(self) -> bool:
        """Say whether the bindings of single symbols change, so that a search can narrow them."""
        return False

    def without_symbols(self, symbols: Collection[str]) -> Experiment:
        """Return the same change, except that the bindings of some symbols stay as they are."""
        return self

    def needs_symbol_trace(self) -> bool:
        """Say whether only a trace of the loader can confirm that the change has worked."""
        return False

    def loads_scratch_files(self) -> bool:
        """Say whether the run loads copies of files. A trace cannot show who owns such a copy."""
        return False


@dataclass(frozen=True)
class Combined(Experiment):
    """Several changes in one run. Make one with :func:`combine`."""

    changes: tuple[Experiment, ...]
    description: str = ""

    def apply(self, run: RunSetup) -> None:
        for change in self.changes:
            change.apply(run)

    def placebo(self) -> Experiment:
        return combine(change.placebo() for change in self.changes)

    def effect(self) -> str:
        if self.description:
            return self.description
        if self.changes:
            return self.changes[0].effect()
        return super().effect()

    def parts(self) -> tuple[Experiment, ...]:
        return self.changes

    def hides_symbols(self) -> bool:
        return any(change.hides_symbols() for change in self.changes)

    def without_symbols(self, symbols: Collection[str]) -> Experiment:
        return combine(change.without_symbols(symbols) for change in self.changes)

    def needs_symbol_trace(self) -> bool:
        return any(change.needs_symbol_trace() for change in self.changes)

    def loads_scratch_files(self) -> bool:
        return any(change.loads_scratch_files() for change in self.changes)


NO_CHANGE: Experiment = Combined(())


def combine(experiments: Iterable[Experiment]) -> Experiment:
    """Return the experiment that makes all the changes, in the given order."""
    changes: list[Experiment] = []
    for experiment in experiments:
        changes += experiment.parts()
    return Combined(tuple(changes))


@contextlib.contextmanager
def prepared(experiment: Experiment, executor: Executor) -> Iterator[RunOverrides]:
    """Give the overrides for one run, and keep their scratch files for as long as the run takes.

    Raises ``CannotRunError`` if the executor refuses, or if the files cannot be made.
    """
    with contextlib.ExitStack() as cleanup:
        run = RunSetup(executor, cleanup)
        try:
            with disk.reporting_full_disk():
                experiment.apply(run)
                overrides = run.overrides()
        except OSError as error:
            raise CannotRunError(str(error)) from None
        yield overrides
