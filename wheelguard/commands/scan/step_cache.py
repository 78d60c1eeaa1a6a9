"""Keep the results of a scan's single steps from one scan to the next."""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Callable, Mapping
from typing import Any

from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.storage.codecs import READ_ERRORS, Codec, codec_for
from wheelguard.commands.scan.storage.tables import ReadTables, WrittenTables, exactly
from wheelguard.host.lazy_dataclass import dataclass
from wheelguard.model import Skipped

_INPUTS = codec_for(dict[str, str])
_UNREADABLE = codec_for(dict[str, Skipped])


@dataclass(frozen=True)
class FinishedStep:
    """A step's result, with the state of every input that the step has used."""

    #: The method that was called. Its return annotation says how the result is stored.
    method: Callable[..., Any]
    result: Any
    inputs: dict[str, str]
    unreadable: dict[str, Skipped]


class CachedSteps:
    """The steps of the last scan, by the digests of their calls."""

    def __init__(self, file: CacheFile | None, state_of: Callable[[str], str]) -> None:
        self._state_of = state_of
        self._tables: ReadTables | None = None
        content = file.load() if file else None
        if content:
            with contextlib.suppress(*READ_ERRORS):
                self._tables = ReadTables(content)

    def get(self, key: str, method: Callable[..., Any]) -> FinishedStep | None:
        """Return a step, or None if it is missing, damaged or out of date."""
        tables = self._tables
        if tables is None:
            return None
        try:
            input_data, result_data, unreadable_data = exactly(dict, tables.root)[key]
            inputs = _INPUTS.read(input_data, tables)
            if any(self._state_of(name) != state for name, state in inputs.items()):
                return None
            return FinishedStep(
                method=method,
                result=_result_codec(method).read(result_data, tables),
                inputs=inputs,
                unreadable=_UNREADABLE.read(unreadable_data, tables),
            )
        except READ_ERRORS:
            return None


def steps_document(steps: Mapping[str, FinishedStep]) -> bytes:
    """Return the content of a file that :class:`CachedSteps` can read."""
    tables = WrittenTables()
    root = {}
    for key, step in steps.items():
        root[key] = (
            _INPUTS.write(step.inputs, tables),
            _result_codec(step.method).write(step.result, tables),
            _UNREADABLE.write(step.unreadable, tables),
        )
    return tables.document(root)


@functools.cache
def _result_codec(method: Callable[..., Any]) -> Codec:
    return codec_for(typing.get_type_hints(method)["return"])
