"""The plugin's options: from a marker, else the command line, else the ini file."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from wheelguard.errors import WheelguardError
from wheelguard.host import paths

if TYPE_CHECKING:  # the worker reads these options too, and does not need pytest
    import pytest

_ORDER_MODES = ("auto", "all", "given")
_MARKER_KEYWORDS = frozenset({"orders", "python"})


@dataclass(frozen=True)
class PluginOptions:
    """The plugin's options. Paths are absolute, because a test may change the working folder."""

    python: str
    timeout: float | None
    targets: tuple[str, ...] = ()
    #: Empty for the project's setting.
    orders: str = ""
    scenarios: tuple[str, ...] = ()
    slow: bool = False
    #: pytest's root folder, where the search for the project's settings starts.
    root: str = ""

    def __post_init__(self) -> None:
        if self.orders and self.orders not in _ORDER_MODES:
            raise WheelguardError(f"orders must be auto, all or given, not {self.orders!r}")


class _OptionValue(NamedTuple):
    """What the command line or the ini file gives for one option."""

    value: Any
    #: The folder that a path in the value is relative to.
    folder: Path


def read_options(config: pytest.Config) -> PluginOptions:
    """Read the options from the command line and the ini file."""
    target_words = _look_up(config, "wheelguard").value
    targets = _split_targets(target_words)
    if target_words and not targets:
        raise WheelguardError("--wheelguard needs targets, as in --wheelguard=decord,mxnet")

    python = _look_up(config, "wheelguard_python")
    scenarios = _look_up(config, "wheelguard_scenarios")
    scenario_paths = [scenarios.folder / os.path.expanduser(path) for path in scenarios.value]
    return PluginOptions(
        targets=targets,
        python=_resolve_python(python.value, python.folder) if python.value else sys.executable,
        orders=_look_up(config, "wheelguard_orders").value or "",
        timeout=_parse_timeout(_look_up(config, "wheelguard_timeout").value),
        scenarios=tuple(str(path) for path in scenario_paths),
        slow=_look_up(config, "wheelguard_slow").value,
        root=str(config.rootpath),
    )


def _look_up(config: pytest.Config, name: str) -> _OptionValue:
    """Return an option's value from the command line, or else from the ini file."""
    value = config.getoption(name)
    if value:
        return _OptionValue(value, config.invocation_params.dir)
    ini_folder = config.inipath.parent if config.inipath else config.rootpath
    return _OptionValue(config.getini(name), ini_folder)


def with_marker(options: PluginOptions, marker: pytest.Mark) -> PluginOptions:
    """Return the options, overridden by those that a marker gives."""
    unknown_keywords = marker.kwargs.keys() - _MARKER_KEYWORDS
    if unknown_keywords:
        raise WheelguardError(f"the marker takes orders and python, not {min(unknown_keywords)}")
    for target in marker.args:
        if not isinstance(target, str):
            raise WheelguardError(f"the marker takes each target as a string, not {target!r}")

    python = options.python
    if marker.kwargs.get("python"):
        python = _resolve_python(str(marker.kwargs["python"]), Path(options.root))
    return replace(
        options,
        targets=_split_targets(marker.args) or options.targets,
        orders=marker.kwargs.get("orders") or options.orders,
        python=python,
    )


def _split_targets(words: Iterable[str]) -> tuple[str, ...]:
    """Split words at commas and white space."""
    targets = []
    for word in words:
        targets += word.replace(",", " ").split()
    return tuple(targets)


def _resolve_python(python: str, folder: Path) -> str:
    """Resolve an interpreter against a folder. A bare name that is not there is for ``PATH``."""
    path = folder / os.path.expanduser(python)
    if "/" in paths.slashed(python) or os.path.exists(path):
        return str(path)
    return python


def _parse_timeout(text: str | None) -> float | None:
    if not text:
        return None
    message = f"the timeout must be a positive number of seconds, not {text!r}"
    try:
        seconds = float(text)
    except ValueError:
        raise WheelguardError(message) from None
    if seconds <= 0 or not math.isfinite(seconds):
        raise WheelguardError(message)
    return seconds
