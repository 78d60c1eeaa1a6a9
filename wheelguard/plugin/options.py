"""The plugin's options: from a marker, else the command line, else the ini file."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelguard.errors import WheelguardError
from wheelguard.host import paths

if TYPE_CHECKING:  # the worker reads these options too, and does not need pytest
    import pytest

_MODES = ("auto", "all", "given")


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
        if self.orders and self.orders not in _MODES:
            raise WheelguardError(f"orders must be auto, all or given, not {self.orders!r}")


def read(config: pytest.Config) -> PluginOptions:
    """Read the options from the command line and the ini file, whose paths are relative to it."""

    def setting(name: str) -> tuple[Any, Path]:
        if value := config.getoption(name):
            return value, config.invocation_params.dir
        return config.getini(name), config.inipath.parent if config.inipath else config.rootpath

    words, _ = setting("wheelguard")
    if words and not _names(words):
        raise WheelguardError("--wheelguard needs targets, as in --wheelguard=decord,mxnet")
    scenarios, folder = setting("wheelguard_scenarios")
    return PluginOptions(
        targets=_names(words),
        python=_resolve_python(*setting("wheelguard_python")) or sys.executable,
        orders=setting("wheelguard_orders")[0] or "",
        timeout=_seconds(setting("wheelguard_timeout")[0]),
        scenarios=tuple(str(folder / os.path.expanduser(each)) for each in scenarios),
        slow=setting("wheelguard_slow")[0],
        root=str(config.rootpath),
    )


def with_marker(options: PluginOptions, marker: pytest.Mark) -> PluginOptions:
    """Return the options, overridden by those that a marker gives."""
    if unknown := sorted(marker.kwargs.keys() - {"orders", "python"}):
        raise WheelguardError(f"the marker takes orders and python, not {unknown[0]}")
    if wrong := [each for each in marker.args if not isinstance(each, str)]:
        raise WheelguardError(f"the marker takes each target as a string, not {wrong[0]!r}")
    python = _resolve_python(str(marker.kwargs.get("python") or ""), Path(options.root))
    return replace(
        options,
        targets=_names(marker.args) or options.targets,
        orders=marker.kwargs.get("orders") or options.orders,
        python=python or options.python,
    )


def _names(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for word in words for name in word.replace(",", " ").split())


def _resolve_python(python: str, folder: Path) -> str:
    """Resolve an interpreter against a folder. Any other bare name is left for ``PATH``."""
    path = folder / os.path.expanduser(python)
    return (
        str(path) if python and ("/" in paths.slashed(python) or os.path.exists(path)) else python
    )


def _seconds(text: str) -> float | None:
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise WheelguardError(f"the timeout must be a positive number of seconds, not {text!r}")
