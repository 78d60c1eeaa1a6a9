"""The experiments that change how a process starts, or that run Python code in it."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.experiments.experiment import Experiment, combine
from wheelguard.experiments.run_setup import RunSetup


@dataclass(frozen=True)
class Snippet:
    """Python source to run before and after an import."""

    #: The modules that the source needs. They are kept apart, since a placebo imports them too.
    imports: tuple[str, ...] = ()
    setup: str = ""
    after: str = ""

    @property
    def before(self) -> str:
        """The import of those modules, and then the setup."""
        lines = []
        if self.imports:
            lines.append(f"import {', '.join(self.imports)}")
        if self.setup:
            lines.append(self.setup)
        return "\n".join(lines)


@dataclass(frozen=True)
class SetVariable(Experiment):
    """Sets an environment variable before the process starts."""

    name: str
    value: str

    def apply(self, run: RunSetup) -> None:
        run.set_variable(self.name, self.value)


@dataclass(frozen=True)
class RunFirst(Experiment):
    """Runs Python source before the job's imports."""

    source: str

    def apply(self, run: RunSetup) -> None:
        run.run_first(self.source)


@dataclass(frozen=True)
class RunAroundImport(Experiment):
    """Runs Python source around the import of a module, whoever imports it."""

    module: str
    snippet: Snippet
    #: What the placebo does, if the source has other side effects than its imports.
    side_effects: tuple[Experiment, ...] = ()

    def apply(self, run: RunSetup) -> None:
        run.run_around_import(self.module, self.snippet.before, self.snippet.after)

    def placebo(self) -> Experiment:
        only_imports = RunAroundImport(self.module, Snippet(self.snippet.imports))
        return combine([only_imports, *self.side_effects])


@dataclass(frozen=True)
class RecordState(Experiment):
    """Records all settings of the process. A plain run does not, since that loads ctypes."""

    def apply(self, run: RunSetup) -> None:
        run.record_state()
