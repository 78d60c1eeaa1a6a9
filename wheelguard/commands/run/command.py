"""``run``: watch the user's own command, and explain how it ended."""

from __future__ import annotations

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.commands.run.options import RunOptions
from wheelguard.execution.command.session import watch
from wheelguard.host.disk import require_room, scratch_folder
from wheelguard.model import Report

if TYPE_CHECKING:
    from wheelguard.commands.run.explain import CommandExplainer

__all__ = ["RunOptions", "RunResult", "run"]

#: The analysis keeps nearly all that it allocates, so frequent collections would free nothing.
_GC_THRESHOLD = 2_000_000
#: How long the command has the processor to itself as it starts.
_HEAD_START_SECONDS = 0.05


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
    if options.require:
        from wheelguard.rules import missing_capability  # slow to import

        # A misspelled capability is refused before a long command starts.
        missing_capability.validate(options.require)
    gc.set_threshold(_GC_THRESHOLD)
    has_ended = threading.Event()
    with scratch_folder() as scratch, ThreadPoolExecutor(max_workers=1) as pool:
        journal_folder = scratch / "command"
        journal_folder.mkdir()
        require_room(scratch)

        preparation = pool.submit(_prepare_explainer, options, scratch, has_ended)
        reading = pool.submit(lambda: preparation.result().read_ahead(journal_folder, has_ended))
        # No progress is logged here, since it would mix with the command's own output.
        try:
            session = watch(options.command, journal_folder, options.timeout)
        finally:
            has_ended.set()

        explainer = preparation.result()
        report = explainer.explain(session, reading)
        return RunResult(
            report, is_interrupted=explainer.is_interrupted, command_status=session.shell_status
        )


def _prepare_explainer(
    options: RunOptions, scratch: Path, has_ended: threading.Event
) -> CommandExplainer:
    """Import the analysis while the command runs."""
    has_ended.wait(_HEAD_START_SECONDS)
    # At the top of the file, this slow import would delay the start of the command.
    from wheelguard.commands.run.explain import CommandExplainer

    return CommandExplainer(options, scratch)
