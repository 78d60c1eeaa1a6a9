"""The lines that make a project's own tool install the verified wheels and releases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelguard.commands.fix.project.change import Change
from wheelguard.commands.fix.project.edit import Instruction
from wheelguard.commands.fix.project.finding import find_project
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.model import Host


def instructions(
    paths: Sequence[Path],
    chosen: Selection,
    host: Host,
    python: str | None,
    pins: Mapping[str, str] | None = None,
) -> list[Instruction]:
    """Say how to install some wheels and pins, for the project or the checked ``python``."""
    # Only the pins depend on the markers of the checked Python.
    interpreter = find_interpreter(chosen.python if pins else None, inert=True)
    project = find_project(chosen, interpreter)
    change = Change(host, paths, pins or {})
    try:
        return project.instructions(change, python)
    except WheelguardError as error:
        if not change.pins:
            raise
        # An index that gives no hashes must not hide what was verified.
        lines = [change.pin_line(name) for name in change.pins]
        pinning = Instruction(f"Pin these releases ({' '.join(str(error).split())})", lines)
        return [*project.instructions(Change(host, paths), python), pinning]
