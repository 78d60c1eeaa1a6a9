"""Tie a failure to the forked workers that hung for lack of their parent's threads."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.records import Failure, LostThreads, Spawning
from wheelguard.execution.stuck_forks import StuckFork
from wheelguard.text.python_source import parse_source

_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


def with_lost_threads(failure: Failure, stuck: Sequence[StuckFork], log: EventLog) -> Failure:
    """Add some workers that never woke to a failure that such a worker can cause."""
    if not stuck or failure.outcome == "crash" or failure.missing is not None:
        return failure
    spawning = _spawning(log.all("fork"))
    files = sorted({fork.file for fork in stuck})
    lost = tuple(LostThreads(file, spawning) for file in files)
    return dataclasses.replace(failure, lost_threads=lost)


def _spawning(forks: Sequence[Event]) -> Spawning:
    """Say whether another start method would replace all forks of a process."""
    if not forks or not all(fork["has_start_method"] for fork in forks):
        return Spawning.NO_START_METHOD
    for fork in forks:
        if fork["main_line"] and not _is_guarded(*fork["main_line"]):
            return Spawning.NEEDS_MAIN_GUARD
    return Spawning.POSSIBLE


def _is_guarded(file: str, line: int) -> bool:
    """Say whether a line of the main module is skipped when a spawned worker imports that."""
    try:
        module = parse_source(Path(file).read_bytes())
    except OSError:
        return False
    if module is None:
        return False
    for node in ast.walk(module):
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS:
            last_line = node.body[-1].end_lineno or 0
            if node.lineno <= line <= last_line:
                return True
    return False
