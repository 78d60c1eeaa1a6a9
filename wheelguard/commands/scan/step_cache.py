"""Keep the results of a scan's single steps from one scan to the next."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.storage.codecs import READ_ERRORS, Codec, codec_for
from wheelguard.commands.scan.storage.tables import ReadTables, WrittenTables, exactly
from wheelguard.model import Skipped

_NAMES = codec_for(list[str])
_STATES = codec_for(dict[str, str])


@dataclass(frozen=True)
class FinishedStep:
    """A step's result, with the state of every input that the step has used."""

    #: The method that was called. Its return annotation says how the result is stored.
    method: Callable[..., Any]
    result: Any
    inputs: dict[str, str]
    unreadable: dict[str, Skipped]


class CachedSteps:
    """The steps of the last scan, by the digests of their calls.

    Steps share most of their inputs, so the file has the state of each input only once.
    """

    def __init__(self, file: CacheFile | None, state_of: Callable[[str], str]) -> None:
        self._tables: ReadTables | None = None
        self._steps: dict[str, Any] = {}
        #: The state of each input that has not changed since the last scan.
        self._unchanged: dict[str, str] = {}
        content = file.load() if file else None
        if not content:
            return
        try:
            tables = ReadTables(content)
            state_data, step_data = tables.root
            states = _STATES.read(state_data, tables)
            self._steps = exactly(dict, step_data)
        except READ_ERRORS:
            return
        self._tables = tables
        for name, state in states.items():
            if state_of(name) == state:
                self._unchanged[name] = state

    def get(self, key: str, method: Callable[..., Any]) -> FinishedStep | None:
        """Return a step, or None if it is missing, damaged or out of date."""
        tables = self._tables
        if tables is None:
            return None
        try:
            name_data, result_data = self._steps[key]
            # An input that has changed raises KeyError.
            inputs = {name: self._unchanged[name] for name in _NAMES.read(name_data, tables)}
            return FinishedStep(
                method=method,
                result=_result_codec(method).read(result_data, tables),
                inputs=inputs,
                unreadable={},
            )
        except READ_ERRORS:
            return None

    def updated(self, steps: Mapping[str, FinishedStep]) -> bytes:
        """Return the content of a file that has just these steps, new ones and cached ones."""
        states: dict[str, str] = {}
        for step in steps.values():
            states.update(step.inputs)

        tables = WrittenTables.extending(self._tables) if self._tables else WrittenTables()
        step_data = {}
        for key, step in steps.items():
            # If a file has changed during the scan, two steps may have seen different states.
            if not step.inputs.items() <= states.items():
                continue
            # The cause, such as a lack of memory, may be gone next time or on another machine.
            if step.unreadable:
                continue
            step_data[key] = (
                _NAMES.write(list(step.inputs), tables),
                _result_codec(step.method).write(step.result, tables),
            )
        return tables.document((_STATES.write(states, tables), step_data))


@functools.cache
def _result_codec(method: Callable[..., Any]) -> Codec:
    return codec_for(typing.get_type_hints(method)["return"])
