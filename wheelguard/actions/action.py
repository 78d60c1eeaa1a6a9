"""The interface of a fix, and the one order of fixes from the least invasive to the most."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import ClassVar

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import Order
from wheelguard.experiments.experiment import Experiment
from wheelguard.model import Apply, FixKind


class Cost(IntEnum):
    """How much a fix changes. Reports list the cheapest first, and ``fix`` tries it first."""

    #: Nothing else cures a missing library, and the packages stay as they are.
    INSTALLS_A_SYSTEM_PACKAGE = auto()
    #: The user moves a line in the program, which loads nothing new.
    MOVES_AN_IMPORT = auto()
    #: One package no longer changes the process: it loads locally, or its setting is restored.
    CONTAINS_A_PACKAGE = auto()
    LOADS_A_LIBRARY = auto()
    LOADS_A_LIBRARY_GLOBALLY = auto()
    #: A guard can keep an order only by importing the first package, needed or not.
    IMPORTS_A_PACKAGE = auto()
    CHANGES_A_SETTING = auto()
    #: RTLD_DEEPBIND also bypasses a preloaded allocator or sanitizer.
    BINDS_DEEPLY = auto()
    #: Every program that the process starts inherits LD_PRELOAD.
    PRELOADS = auto()
    CHANGES_A_RELEASE = auto()
    REMOVES_A_PACKAGE = auto()
    REPAIRS_A_WHEEL = auto()
    #: Such a guard changes little, but any other import of the package still fails.
    GUARDS_ONE_IMPORTER = auto()
    NEEDS_A_NEW_RELEASE = auto()


@dataclass(frozen=True)
class Hook:
    """Python source that a guard runs before and after the import of a module."""

    module: str
    before: str
    after: str = ""


@dataclass(frozen=True)
class OrderHook(Hook):
    """A hook that imports another module first."""

    first: str = field(kw_only=True)


@dataclass(frozen=True)
class WheelFix:
    """A fix in the form that ``fix`` can install: the guard's hooks, a repaired wheel, or pins."""

    cost: Cost
    advice: str = field(compare=False)
    hooks: tuple[Hook, ...] = ()
    #: The name of the distribution to repair.
    repaired: str = ""
    #: Requirements of the form ``name==version``.
    pins: tuple[str, ...] = ()
    #: The fix takes RTLD_GLOBAL away, and so removes every finding with the same cause.
    removes_cause: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class ErrorContext:
    """What an action has to know of an error in order to make a wheel for it."""

    site: Site
    #: The distributions that the error names, the one at fault first.
    parties: Sequence[Dist]
    #: The imports after which the error shows.
    imports: Order


@dataclass(frozen=True)
class FixAction(ABC):
    """One thing to do about a finding.

    The advice, the code to paste, the experiment and the guard's hooks are all made from the
    action's fields. Nothing is read back from them.
    """

    kind: ClassVar[FixKind]
    cost: ClassVar[Cost]
    #: A remark for every result of the experiment, if that differs from the real fix.
    caveat: ClassVar[str] = ""

    #: The imports with which to try the action. If empty, those of the failing run are used.
    order: Order = field(default=(), kw_only=True, compare=False)

    @abstractmethod
    def advice(self) -> str:
        """Say what to do, in one line."""

    def code(self) -> Sequence[str]:
        """Return the lines to paste."""
        return ()

    def code_for(self, system: System) -> Sequence[str]:
        """Return the lines to paste on a system. Only commands for a shell depend on it."""
        return self.code()

    def publisher(self) -> str | None:
        """Name the distribution whose publisher has to act: "" for any, and None for users."""
        return None

    def experiment(self) -> Experiment | None:
        """Return the change to a run that tries the action. None if it cannot be tried."""
        return None

    def replay(self) -> Apply | None:
        """Return the data with which another program can repeat the experiment."""
        return None

    def hooks(self) -> tuple[Hook, ...]:
        """Return the hooks that make the action work for any import order."""
        return ()

    def cost_in_a_guard(self) -> Cost:
        """Return how much the hooks change, in every program that imports their modules."""
        return self.cost

    def wheel_fixes(self, context: ErrorContext) -> list[WheelFix]:
        """Return the ways in which an installed wheel can carry the action."""
        hooks = self.hooks()
        if not hooks:
            return []
        return [WheelFix(self.cost_in_a_guard(), self.advice(), hooks)]

    def is_tried_by(self, other: FixAction) -> bool:
        """Say whether the experiment of another action makes the very change of this one."""
        return False
