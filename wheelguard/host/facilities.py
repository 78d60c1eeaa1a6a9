"""Say which set of facilities this host has. Other modules choose their implementation by that."""

from __future__ import annotations

import os
import sys
from typing import Literal

from wheelguard.errors import WheelguardError

#: ``posix`` uses only what the standard has. It serves macOS, and Linux without ``/proc``.
Facilities = Literal["linux", "posix", "windows"]


def _detect() -> Facilities:
    if os.name == "nt":
        return "windows"
    return "linux" if sys.platform == "linux" and os.path.isdir("/proc/self") else "posix"


FACILITIES = _detect()


def require_linux(command: str, instead: str) -> None:
    """Raise on another system. ``instead`` says what works there."""
    if FACILITIES != "linux":
        needs = " with /proc" * (sys.platform == "linux")
        raise WheelguardError(f"{command} works on Linux{needs} only. {instead}")


def processor_count() -> int:
    """Count the processors that this process may use."""
    return len(os.sched_getaffinity(0)) if FACILITIES == "linux" else os.cpu_count() or 1
