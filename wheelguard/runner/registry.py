"""Choose the built-in probes for the modules under test."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from wheelguard import probes
from wheelguard.runner.samples import Sample
from wheelguard.runner.steps import Step


@functools.cache
def _probe_files() -> list[ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(probes.__path__)]
    return [importlib.import_module(f"{probes.__name__}.{name}") for name in names]


def _within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def decoding_module(package: str) -> str | None:
    """The submodule that a probe needs, for a package whose own import loads no decoder."""
    modules = (file.MODULE for file in _probe_files() if file.MODULE)
    return next((module for module in modules if _within(module, package)), None)


def steps_for(order: Sequence[str], samples: Sequence[Sample]) -> tuple[Step, ...]:
    """The probes of each module in turn, and then those that every run gets."""
    chosen: dict[ModuleType, str | None] = {}
    for target in order:
        for file in _probe_files():
            if file.MODULE and (_within(target, file.MODULE) or _within(file.MODULE, target)):
                chosen.setdefault(file, target)
    chosen.update((file, None) for file in _probe_files() if file.MODULE is None)
    return tuple(
        Step("probe", f"{name}:{sample.name}", target, file.__file__, function.__name__, sample)
        for file, target in chosen.items()
        for name, (function, formats) in file.PROBES.items()
        for sample in samples
        if sample.format in formats
    )
