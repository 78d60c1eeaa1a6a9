"""The list of rules that apply to a process, each with the systems on which it applies.

Each rule is a module with a function ``find(process)``. A rule that can predict a conflict from
what two targets load alone also has a function ``stakes(process)``.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from types import ModuleType

from wheelguard.binary.native_file import System
from wheelguard.model import BINDING_RULES
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.stakes import Stake

#: None stands for every system. Of two rules that explain a failure equally well, the earlier wins.
_RULES: dict[str, System | None] = {
    **{f"linux.{name}": "linux" for name in BINDING_RULES},
    "windows.dll-clash": "windows",  # reported as soname-clash
    "macos.install-name-clash": "macos",  # reported as soname-clash
    "macos.weak-definitions": "macos",  # reported as unique-symbol
    "macos.flat-lookup": "macos",  # reported as split-library or interposed-library
    "macos.duplicate-class": "macos",
    "linux.static-tls": "linux",
    "linux.executable-stack": "linux",  # its findings have the rule unsafe-binary
    "threading-runtime": None,
    "binding-registry": None,
    "numpy-abi": None,
    "linux.changed-soname": "linux",  # reported as missing-library
    "version-mismatch": None,
    "file-overlap": None,
    "process-state": None,
    "missing-capability": None,
    "linux.global-load": "linux",
}


@functools.cache
def _rules_for(system: System) -> dict[str, ModuleType]:
    return {
        name: importlib.import_module(f"wheelguard.rules.{name.replace('-', '_')}")
        for name, only in _RULES.items()
        if only in (None, system)
    }


_rules_for("linux")  # imported now, so that the workers of a scan inherit the modules


def find_hazards(process: ProcessView) -> tuple[Hazard, ...]:
    """Return the hazards that the rules of its system find in one process."""
    rules = _rules_for(process.system).values()
    return tuple(hazard for rule in rules for hazard in rule.find(process))


def find_stakes(process: ProcessView) -> Iterator[tuple[str, Stake]]:
    """Yield the stakes that the rules find in the process of one target, each with its rule."""
    for name, rule in _rules_for(process.system).items():
        for stake in rule.stakes(process) if hasattr(rule, "stakes") else ():
            if stake.names:
                yield name, stake
