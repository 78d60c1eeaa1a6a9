"""Detect which system facilities this host has, so that modules can choose an implementation."""

from __future__ import annotations

import os
import sys
from typing import Literal

from wheelguard.errors import WheelguardError

#: ``posix`` uses only what the POSIX standard has. It serves macOS, and Linux without ``/proc``.
Facilities = Literal["linux", "posix", "windows"]


def _detect() -> Facilities:
    if os.name == "nt":
        return "windows"
    if sys.platform == "linux" and os.path.isdir("/proc/self"):
        return "linux"
    return "posix"


FACILITIES = _detect()


def require_linux(command: str, instead: str) -> None:
    """Raise unless this host is Linux with ``/proc``. ``instead`` says what works on this host."""
    if FACILITIES == "linux":
        return
    required = "Linux with /proc" if sys.platform == "linux" else "Linux"
    raise WheelguardError(f"{command} works on {required} only. {instead}")


def processor_count() -> int:
    """Count the processors that this process may use."""
    if FACILITIES == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
