"""Cache results on an object, and keep track of what each result was computed from."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])
Subject = TypeVar("Subject", bound="Memo")
Result = TypeVar("Result")

_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


def depend_on(name: str) -> None:
    """Record that the running computation has used an input, such as a file."""
    if (inputs := _inputs.get()) is not None:
        inputs.add(name)


@contextlib.contextmanager
def tracking_inputs() -> Iterator[set[str]]:
    """Collect the inputs of the enclosed computation, with those of the cached results it uses."""
    previous = _inputs.set(inputs := set[str]())
    try:
        yield inputs
    finally:
        _inputs.reset(previous)


def cached_method(method: Method) -> Method:
    """Cache a method's results by its positional arguments, separately for each instance."""

    @functools.wraps(method)
    def cached(self: object, *arguments: Hashable) -> Any:
        results, key = vars(self).setdefault("_results", {}), (method, arguments)
        if (found := results.get(key)) is None:
            outer, previous = _inputs.get(), _inputs.set(inputs := set[str]())
            try:
                found = results[key] = method(self, *arguments), tuple(inputs)
            finally:
                _inputs.reset(previous)
                if outer is not None:  # also what led to an exception
                    outer |= inputs
        elif found[1] and (outer := _inputs.get()) is not None:
            outer.update(found[1])
        return found[0]

    return cast(Method, cached)


class Memo:
    """A record that caches analyses of itself, so that several rules can share them."""

    @cached_method
    def shared(self: Subject, analysis: Callable[[Subject], Result]) -> Result:
        """Return the result of an analysis of this record. The analysis runs only once."""
        return analysis(self)
