"""Log the start and the end of each process that wheelguard runs. ``--debug`` shows these lines."""

from __future__ import annotations

import logging
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wheelguard.text.escapes import shell_word

logger = logging.getLogger(__name__)

_URL_USER = re.compile(r"://[^/\s]*@")
_URL_QUERY = re.compile(r"(://[^?\s]*\?)\S+")


class ProcessLog:
    """A context manager that logs one process. Enter it first, so that it ends after the process.

    The environment is never logged, because it often holds secrets.
    """

    def __init__(self, command: Sequence[str | Path]) -> None:
        self._command = command
        self._start_time = time.monotonic()
        self._process: subprocess.Popen[Any] | None = None

    def __enter__(self) -> ProcessLog:
        return self

    def started(self, process: subprocess.Popen[Any]) -> None:
        """Log the id and the command line of the process, which has just started."""
        self._process = process
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("process %d started: %s", process.pid, command_line(self._command))

    def __exit__(self, *exception: object) -> None:
        if self._process is None:  # the program could not be started
            return
        logger.debug(
            "process %d ended with status %s after %.2f s",
            self._process.pid,
            self._process.returncode,
            time.monotonic() - self._start_time,
        )


def run_logged(
    command: Sequence[str], timeout: float, cwd: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program as ``subprocess.run`` does, capture its output, and log the process.

    This is for small programs that start no other process. ``tools.run_tool`` is for the rest.
    """
    with (
        ProcessLog(command) as log,
        subprocess.Popen(
            command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process,
    ):
        try:
            log.started(process)
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def command_line(command: Sequence[str | Path]) -> str:
    """Return a command as a line for the log, without the credentials in its URLs."""
    return " ".join(shell_word(mask_credentials(os.fspath(word))) for word in command)


def mask_credentials(text: str) -> str:
    """Hide the user, the password and the query of each URL. Any of them may be a token."""
    text = _URL_USER.sub("://****@", text)
    return _URL_QUERY.sub(r"\1****", text)
