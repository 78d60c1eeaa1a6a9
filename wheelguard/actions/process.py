"""The fixes that change how the process starts, or how it starts its workers."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.actions import snippets
from wheelguard.actions.action import Cost, ErrorContext, FixAction, Hook, WheelFix
from wheelguard.actions.imports import ImportAction
from wheelguard.binary.native_file import System
from wheelguard.environment.site import Site
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import RunFirst, SetVariable
from wheelguard.model import Apply
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import listing

_SPAWN = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"
#: This also reaches a program that asks for "fork" by name.
_SPAWN_FOR_FORK = f"""{_SPAWN}\
multiprocessing.context._concrete_contexts['fork'] = multiprocessing.get_context('spawn')
multiprocessing.set_start_method = lambda method, force=False: None
"""


@dataclass(frozen=True)
class ExportVariable(FixAction):
    """Set an environment variable before Python starts."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    #: What the variable achieves, as advice.
    goal: str
    name: str
    value: str
    system: System = "linux"

    def advice(self) -> str:
        return self.goal

    def code(self) -> Sequence[str]:
        if self.system == "windows":
            return [f'$env:{self.name} = "{self.value}"  # in cmd: set {self.name}={self.value}']
        return [f"export {self.name}={shell_word(self.value)}"]

    def experiment(self) -> Experiment:
        return SetVariable(self.name, self.value)

    def replay(self) -> Apply:
        return Apply(self.order, {self.name: self.value})


@dataclass(frozen=True)
class Preload(FixAction):
    """Load libraries at start-up, with LD_PRELOAD."""

    kind = "preload"
    cost = Cost.PRELOADS

    goal: str
    #: Paths, or the sonames of the system's libraries.
    libraries: tuple[str, ...]

    def advice(self) -> str:
        return self.goal

    def code(self) -> Sequence[str]:
        return [f"export LD_PRELOAD={shell_word(self._value())}"]

    def experiment(self) -> Experiment:
        return SetVariable("LD_PRELOAD", self._value())

    def replay(self) -> Apply:
        return Apply(self.order, {"LD_PRELOAD": self._value()})

    def wheel_fixes(self, context: ErrorContext) -> list[WheelFix]:
        """Load the libraries when a party is imported. A local load is often enough."""
        modules = _party_modules(context)
        if not modules:
            return []
        names = listing([os.path.basename(library) for library in self.libraries], 4)
        moment = f"before {' or '.join(modules)} is imported"
        return [
            WheelFix(
                Cost.LOADS_A_LIBRARY,
                f"load {names} {moment}",
                self._loading_hooks(modules, "RTLD_LOCAL", context.site),
            ),
            WheelFix(
                Cost.LOADS_A_LIBRARY_GLOBALLY,
                f"load {names} with RTLD_GLOBAL {moment}",
                self._loading_hooks(modules, "RTLD_GLOBAL", context.site),
            ),
        ]

    def _value(self) -> str:
        return ":".join(self.libraries)

    def _loading_hooks(self, modules: Sequence[str], mode: str, site: Site) -> tuple[Hook, ...]:
        lines = ["import ctypes"]
        for library in self.libraries:
            lines.append(f"ctypes.CDLL({_portable_path(library, site)}, ctypes.{mode})")
        return tuple(Hook(module, "\n".join(lines)) for module in modules)


def _party_modules(context: ErrorContext) -> list[str]:
    """Name the parties' modules. Whichever of them is imported first has to load the library."""
    modules: set[str] = set()
    for party in context.parties:
        modules.update(party.modules)
    if not modules:
        stdlib = sys.stdlib_module_names
        modules = {name for name in context.imports if name.partition(".")[0] not in stdlib}
    return sorted(name for name in modules if snippets.is_module(name))


def _portable_path(library: str, site: Site) -> str:
    """Return a Python expression for a library that holds wherever the environment is."""
    if site.owner(library):
        return f"installed_file({site.label(library)!a})"
    return ascii(library)


@dataclass(frozen=True)
class PreloadOnceInstalled(FixAction):
    """Preload files of wheels that are not installed yet, and so have no path."""

    kind = "preload"
    cost = Cost.PRELOADS

    files: tuple[str, ...]

    def advice(self) -> str:
        return f"put the installed path of {listing(self.files, len(self.files))} in LD_PRELOAD"


@dataclass(frozen=True)
class SpawnWorkers(FixAction):
    """Start the workers of multiprocessing as new processes."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    def advice(self) -> str:
        return "start workers without fork"

    def code(self) -> Sequence[str]:
        return _SPAWN.splitlines()

    def experiment(self) -> Experiment:
        return RunFirst(_SPAWN)

    def replay(self) -> Apply:
        return Apply(self.order, prelude=_SPAWN)


@dataclass(frozen=True)
class ChangeStartMethod(FixAction):
    """Spawn the workers of multiprocessing, wherever the program has chosen to fork them."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    def advice(self) -> str:
        return 'start workers with "spawn" or "forkserver", not with "fork"'

    def code(self) -> Sequence[str]:
        return [*_SPAWN.splitlines(), "# and replace any 'fork' in your own calls with 'spawn'"]

    def experiment(self) -> Experiment:
        return RunFirst(_SPAWN_FOR_FORK)

    def replay(self) -> Apply:
        return Apply(self.order, prelude=_SPAWN_FOR_FORK)


@dataclass(frozen=True)
class PauseOpenMP(ImportAction):
    """Stop an OpenMP runtime's threads before each fork. They start again when needed."""

    kind = "environment"
    cost = Cost.CONTAINS_A_PACKAGE

    soname: str
    #: The modules whose code uses the runtime.
    users: tuple[str, ...]

    def advice(self) -> str:
        return "stop OpenMP's threads before each fork"

    def code(self) -> Sequence[str]:
        return snippets.lines("pause-openmp", name=self.soname)

    def experiment(self) -> Experiment:
        return RunFirst(f"{self._source()}\n")

    def replay(self) -> Apply:
        return Apply(self.order, prelude=f"{self._source()}\n")

    def hooks(self) -> tuple[Hook, ...]:
        return tuple(Hook(module, self._source()) for module in self.users)

    def _source(self) -> str:
        return "\n".join(self.code())


@dataclass(frozen=True)
class ManualStep(FixAction):
    """A change to the user's program or machine that wheelguard can only describe."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    description: str

    def advice(self) -> str:
        return self.description
