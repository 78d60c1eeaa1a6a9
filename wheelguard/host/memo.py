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

#: The inputs that the running computation has used so far. None if nobody is collecting them.
_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)


def depend_on(name: str) -> None:
    """Record that the running computation has used an input, such as a file."""
    inputs = _inputs.get()
    if inputs is not None:
        inputs.add(name)


@contextlib.contextmanager
def tracking_inputs() -> Iterator[set[str]]:
    """Collect the inputs of the enclosed computation, with those of the cached results it uses."""
    inputs: set[str] = set()
    token = _inputs.set(inputs)
    try:
        yield inputs
    finally:
        _inputs.reset(token)


def cached_method(method: Method) -> Method:
    """Cache a method's results by its positional arguments, separately for each instance.

    The inputs that a result was computed from count as inputs of every caller that gets the result.
    """

    # This wrapper runs very often, so it repeats tracking_inputs() instead of calling it.
    @functools.wraps(method)
    def cached(self: object, *arguments: Hashable) -> Any:
        try:
            result, recorded_inputs = self.__dict__["_results"][method, arguments]
        except KeyError:
            pass
        else:
            if recorded_inputs and (caller_inputs := _inputs.get()) is not None:
                caller_inputs.update(recorded_inputs)
            return result

        caller_inputs = _inputs.get()
        inputs: set[str] = set()
        token = _inputs.set(inputs)
        try:
            result = method(self, *arguments)
        finally:
            _inputs.reset(token)
            # The caller also depends on the inputs that led to an exception.
            if caller_inputs is not None:
                caller_inputs.update(inputs)
        # Going through __dict__ also lets a frozen dataclass have a cache.
        results = self.__dict__.setdefault("_results", {})
        results[method, arguments] = (result, tuple(inputs))
        return result

    return cast(Method, cached)


class Memo:
    """A record that caches analyses of itself, so that several rules can share them."""

    @cached_method
    def shared(self: Subject, analysis: Callable[[Subject], Result]) -> Result:
        """Return the result of an analysis of this record. The analysis runs only once."""
        return analysis(self)
