"""Read what Linux says about a process. Any system can import this module."""

from __future__ import annotations

import os
from pathlib import Path


def read_proc(pid: int, name: str) -> str:
    """Read one of a process's files in ``/proc``. It is empty if the process is gone."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""
