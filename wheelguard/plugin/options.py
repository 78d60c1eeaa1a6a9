"""The plugin's options: from a marker, else the command line, else the ini file."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from wheelguard.errors import WheelguardError

_MODES = ("auto", "all", "given")


@dataclass(frozen=True)
class Options:
    """Paths are absolute, since a test may change the working folder."""

    targets: tuple[str, ...]
    python: str
    orders: str
    timeout: float | None
    scenarios: tuple[str, ...]
    slow: bool
    #: pytest's root folder, from which the project's settings are looked for.
    root: str

    def __post_init__(self) -> None:
        if self.orders not in _MODES:
            raise WheelguardError(f"orders must be auto, all or given, not {self.orders!r}")


def read(config: pytest.Config) -> Options:
    """A path in the ini file is relative to that file."""

    def setting(name: str) -> tuple[Any, Path]:
        if value := config.getoption(name):
            return value, config.invocation_params.dir
        return config.getini(name), config.inipath.parent if config.inipath else config.rootpath

    words, _ = setting("wheelguard")
    if words and not _names(words):
        raise WheelguardError("--wheelguard needs targets, as in --wheelguard=decord,mxnet")
    scenarios, folder = setting("wheelguard_scenarios")
    return Options(
        targets=_names(words),
        python=_located(*setting("wheelguard_python")) or sys.executable,
        orders=setting("wheelguard_orders")[0] or "auto",
        timeout=_seconds(setting("wheelguard_timeout")[0]),
        scenarios=tuple(str(folder / os.path.expanduser(each)) for each in scenarios),
        slow=setting("wheelguard_slow")[0],
        root=str(config.rootpath),
    )


def marked(options: Options, marker: pytest.Mark, root: Path) -> Options:
    """What a marker leaves out stays as it is."""
    if unknown := sorted(marker.kwargs.keys() - {"orders", "python"}):
        raise WheelguardError(f"the marker takes orders and python, not {unknown[0]}")
    if wrong := [each for each in marker.args if not isinstance(each, str)]:
        raise WheelguardError(f"the marker takes each target as a string, not {wrong[0]!r}")
    return replace(
        options,
        targets=_names(marker.args) or options.targets,
        orders=marker.kwargs.get("orders") or options.orders,
        python=_located(str(marker.kwargs.get("python") or ""), root) or options.python,
    )


def _names(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for word in words for name in word.replace(",", " ").split())


def _located(python: str, folder: Path) -> str:
    """A bare name that is not in the folder is left to be found on ``PATH``."""
    path = folder / os.path.expanduser(python)
    return str(path) if python and (os.sep in python or os.path.exists(path)) else python


def _seconds(text: str) -> float | None:
    if not text:
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise WheelguardError(f"the timeout must be a positive number of seconds, not {text!r}")
    return value
