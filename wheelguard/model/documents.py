"""Convert the report's records to plain data and back."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any

from wheelguard.model.findings import Fix

_type_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def to_plain(value: Any) -> Any:
    """Work like ``dataclasses.asdict``, whose deep copy of every string slows a large scan."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple | list):
        return type(value)(map(to_plain, value))
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, Fix):
        return _fix_to_plain(value)
    names = [field.name for field in dataclasses.fields(value)]
    return {name: to_plain(getattr(value, name)) for name in names}


def from_plain(annotation: Any, value: Any) -> Any:
    """Rebuild a value of the annotated type. Keys that a later release has added are skipped."""
    if isinstance(value, list):
        item_type = typing.get_args(annotation)[0]
        return tuple(from_plain(item_type, item) for item in value)
    if not isinstance(value, dict):
        return value
    record_type = _record_type(annotation)
    if record_type is None:
        return value
    if record_type is Fix:
        value = _with_advice_and_code(value)
    hints = _type_hints(record_type)
    fields = {key: from_plain(hints[key], item) for key, item in value.items() if key in hints}
    return record_type(**fields)


def _record_type(annotation: Any) -> type | None:
    """Return the dataclass in an annotation such as ``Location | None``."""
    for candidate in (annotation, *typing.get_args(annotation)):
        if isinstance(candidate, type) and dataclasses.is_dataclass(candidate):
            return candidate
    return None


def _fix_to_plain(fix: Fix) -> dict[str, Any]:
    return {
        "kind": fix.kind,
        "audience": fix.audience,
        "text": fix.text,
        "status": fix.status,
        "apply": to_plain(fix.apply),
        "distribution": fix.distribution,
    }


def _with_advice_and_code(fix: dict[str, Any]) -> dict[str, Any]:
    """Split a fix's ``text``. The format has the advice in the first line, and the code below."""
    advice, _, code = fix["text"].partition("\n")
    if code:
        advice = advice.removesuffix(":")
    return {**fix, "advice": advice, "code": code}
