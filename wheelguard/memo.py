"""Let any number of rules share one analysis of a record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Subject = TypeVar("Subject", bound="Memo")
Result = TypeVar("Result")


class Memo:
    """Results live as long as the record does, unlike those of ``functools.cache``."""

    def shared(self: Subject, analysis: Callable[[Subject], Result]) -> Result:
        """The result of an analysis of this record, worked out once."""
        results: dict[Any, Result] = vars(self).setdefault("_results", {})
        if analysis not in results:
            results[analysis] = analysis(self)
        return results[analysis]
