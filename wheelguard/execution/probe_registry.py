"""Choose the built-in probes for the modules under test."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import pkgutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from wheelguard import probes
from wheelguard.execution.records import Step
from wheelguard.execution.samples import Sample


class _ProbeTable(enum.Enum):
    """A table of probes that a probe file may define. The value is the variable's name."""

    DECODE = "PROBES"
    PLAIN = "PLAIN_PROBES"
    FORK = "FORK_PROBES"
    CALL = "CALL_PROBES"
    GPU_START = "GPU_START"
    GPU = "GPU_PROBES"


#: The groups of tables that run one after the other. Neither a pool of OpenMP threads nor CUDA
#: survives a fork, so the probes that start those come after the probes that fork.
_STAGES = (
    (_ProbeTable.DECODE, _ProbeTable.PLAIN),
    (_ProbeTable.FORK,),
    (_ProbeTable.CALL,),
    (_ProbeTable.GPU_START,),
    (_ProbeTable.GPU,),
)
#: The probes of the other tables get only the plain sample of each format.
_TABLES_FOR_ALL_SAMPLES = (_ProbeTable.DECODE, _ProbeTable.GPU)


@dataclass(frozen=True, eq=False)
class _ProbeFile:
    """What one file in ``wheelguard/probes/`` declares."""

    path: str | None
    #: The packages that the file tests. A file with no packages is part of every run.
    packages: tuple[str, ...]
    #: The modules whose import loads the code that the probes call.
    modules: tuple[str, ...]
    tables: Mapping[_ProbeTable, Mapping[str, Any]]
    snippets: Mapping[str, Sequence[str]]

    @classmethod
    def from_module(cls, module: ModuleType) -> _ProbeFile:
        variables = vars(module)
        packages = tuple(variables["PACKAGES"])
        tables = {
            table: variables[table.value] for table in _ProbeTable if table.value in variables
        }
        return cls(
            path=module.__file__,
            packages=packages,
            modules=(variables["MODULE"],) if "MODULE" in variables else packages,
            tables=tables,
            snippets=variables.get("SNIPPETS", {}),
        )

    def tests(self, module: str) -> bool:
        """Say whether a module belongs to a package that this file tests."""
        return any(_is_within(module, package) for package in self.packages)

    def tests_any(self, top_level_names: Collection[str]) -> bool:
        """Say whether this file tests one of some top-level packages, or a part of one."""
        return any(package.partition(".")[0] in top_level_names for package in self.packages)


@functools.cache
def _probe_files() -> list[_ProbeFile]:
    """Read every probe file. They are discovered, so that a new probe needs only its own file."""
    files = []
    for found in pkgutil.iter_modules(probes.__path__):
        module = importlib.import_module(f"{probes.__name__}.{found.name}")
        files.append(_ProbeFile.from_module(module))
    return files


def _is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def decoding_module(package: str) -> str | None:
    """Return the module that a package's decode probes need, if the package has such probes.

    This is a submodule where importing the package itself loads no decoder.
    """
    for file in _probe_files():
        if _ProbeTable.DECODE not in file.tables:
            continue
        for module in file.modules:
            if _is_within(module, package):
                return module
    return None


def snippet_of(probe: str) -> str | None:
    """Return Python that sends the bytes ``data`` down the same path as a probe, if any exists."""
    for file in _probe_files():
        lines = file.snippets.get(probe)
        if lines:
            return "\n".join(lines)
    return None


def steps_for(
    order: Sequence[str], samples: Sequence[Sample], others: Collection[str] = ()
) -> tuple[Step, ...]:
    """Return the probes for an import order.

    Each stage has the probes of each module in turn, and then the probes that every run gets.
    ``others`` are further top-level packages. Their probes run only if the order imports them.
    """
    targets = _target_of_each_file(order)
    optional = [file for file in _probe_files() if file not in targets and file.tests_any(others)]
    always = [file for file in _probe_files() if not file.packages]

    steps: list[Step] = []
    for stage in _STAGES:
        for file in (*targets, *optional, *always):
            needs = file.modules if file in optional else ()
            for table in stage:
                steps.extend(_steps(file, table, samples, target=targets.get(file), needs=needs))
    return tuple(steps)


def _target_of_each_file(order: Sequence[str]) -> dict[_ProbeFile, str]:
    """Map each probe file that an order needs to the first module that the file tests."""
    targets: dict[_ProbeFile, str] = {}
    for module in order:
        for file in _probe_files():
            if file.tests(module):
                targets.setdefault(file, module)
    return targets


def _steps(
    file: _ProbeFile,
    table: _ProbeTable,
    samples: Sequence[Sample],
    *,
    target: str | None,
    needs: tuple[str, ...],
) -> Iterator[Step]:
    """Yield the steps for one table of a probe file."""
    for name, entry in file.tables.get(table, {}).items():
        step = Step("probe", name, target=target, file=file.path, needs=needs)
        if table is _ProbeTable.CALL:
            yield dataclasses.replace(step, function=entry.__name__, compares=True)
            continue

        function, formats = entry
        if not formats:
            yield dataclasses.replace(step, function=function.__name__)
            continue

        for sample in _samples_for(table, formats, samples):
            yield dataclasses.replace(
                step,
                name=f"{name}:{sample.name}",
                function=function.__name__,
                sample=sample,
                forks=table is _ProbeTable.FORK,
            )


def _samples_for(
    table: _ProbeTable, formats: Collection[str], samples: Sequence[Sample]
) -> list[Sample]:
    accepted = [sample for sample in samples if sample.format in formats]
    if table in _TABLES_FOR_ALL_SAMPLES:
        return accepted
    return [sample for sample in accepted if sample.is_plain]
