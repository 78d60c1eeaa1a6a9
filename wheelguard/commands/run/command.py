"""``run``: watch the user's own command, and explain how it ended."""

from __future__ import annotations

import gc
import importlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.execution.command.session import watch
from wheelguard.host.disk import require_room, scratch_folder
from wheelguard.model import Report

if TYPE_CHECKING:
    from wheelguard.execution.command.executor import CommandExecutor


@dataclass(frozen=True)
class RunOptions:
    """The options of ``wheelguard run``."""

    command: Sequence[str]
    timeout: float | None = None
    rerun: bool = False
    budget: float | None = None
    hashes: bool = False


@dataclass(frozen=True)
class RunResult:
    """The report, and how the job ended."""

    report: Report
    #: Ctrl-C or another request to stop cut the command or the analysis short.
    is_interrupted: bool
    #: The command's exit status, as a shell gives it.
    command_status: int


def run(options: RunOptions) -> RunResult:
    """Run the command and explain how it ended."""
    gc.set_threshold(200_000)  # the stages keep nearly all that they allocate
    has_ended = threading.Event()
    with (
        scratch_folder() as folder,
        ThreadPoolExecutor(1) as pool,
    ):
        (first := folder / "command").mkdir()
        require_room(folder)
        ahead = pool.submit(_get_ready, options, first, has_ended)
        try:
            session = watch(options.command, first, options.timeout)
        finally:
            has_ended.set()
        executor = ahead.result()
        from wheelguard.commands.run.explain import explain

        explained = explain(
            session, executor, options.budget, rerun=options.rerun, hashes=options.hashes
        )
        return RunResult(*explained, session.shell_status)


def _get_ready(options: RunOptions, folder: Path, has_ended: threading.Event) -> CommandExecutor:
    """Import the stages and read the libraries while the command starts, and not before."""
    has_ended.wait(0.05)
    importlib.import_module("wheelguard.commands.run.explain")
    from wheelguard.execution.command.executor import CommandExecutor

    executor = CommandExecutor(options.command, folder.parent, options.timeout)
    executor.environments.read_ahead(folder, has_ended)
    return executor
