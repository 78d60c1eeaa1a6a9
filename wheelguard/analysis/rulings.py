"""What the judge decides about a fix."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from wheelguard.execution.records import Order
from wheelguard.model import FixStatus


@dataclass(frozen=True)
class Ruling:
    """The result of trying one fix. The default stands for a fix that has not run."""

    status: FixStatus = "untested"
    #: The reasons for the status, for the reader.
    remarks: tuple[str, ...] = ()
    #: The error's own failure stayed, a step broke, or the cause was only moved. No second fix
    #: can make up for that.
    is_refuted: bool = False
    #: The experiment has side effects that decide the result, so no fix of its kind can be tested.
    is_inconclusive: bool = False
    #: The imports that ran with the fix.
    order: Order | None = None

    @property
    def is_verified(self) -> bool:
        """Whether the fix may be called verified."""
        return self.status == "verified"


class Comparison(enum.Enum):
    """What it means that a step fails in a check with changed wheels."""

    #: The step passed with the original wheels.
    BROKEN = enum.auto()
    #: The order did not run with the original wheels.
    UNKNOWN = enum.auto()
    #: It failed before too, in an order that has both changed and other packages.
    NOT_CURED = enum.auto()
    #: It failed before too, and a changed package cannot even be imported alone.
    CANNOT_BE_CHECKED = enum.auto()
    #: It failed before too, and needs no second package.
    UNRELATED = enum.auto()


@dataclass(frozen=True)
class FailedStep:
    """A step that fails in a check with changed wheels."""

    order: Order
    name: str
    detail: str
    comparison: Comparison

    @property
    def imports(self) -> str:
        """The order, as a message names it."""
        return ", ".join(self.order)

    @property
    def failure(self) -> str:
        """The step and what happened in it."""
        return f"{self.name}: {self.detail}"
