"""Run another program, such as uv or patchelf, within a time limit."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.process_tree import started

_POLL_SECONDS = 0.5


def run_tool(
    command: Sequence[str | Path],
    failure: str,
    env: Mapping[str, str] | None = None,
    seconds: float = 3600,
) -> str:
    """Run a program and return its output. If it fails, the error starts with ``failure``."""
    try:
        status, output, errors = _capture(command, env, time.monotonic() + seconds)
    except TimeoutError:
        raise WheelguardError(f"{failure}: no answer in {seconds:g} seconds") from None
    except OSError as error:
        raise WheelguardError(f"{failure}: {error.strerror}: {command[0]}") from None
    if status:
        said = (errors or output).decode(errors="replace").rstrip()
        cause = ", since a disk is full" if disk.mentions_full_disk(said) else ""
        raise WheelguardError(f"{failure}{cause}:\n{said or f'it ended with status {status}'}")
    return output.decode(errors="replace").strip()


def _capture(
    command: Sequence[str | Path], env: Mapping[str, str] | None, deadline: float
) -> tuple[int, bytes, bytes]:
    pipe = subprocess.PIPE
    with started(command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as (
        process,
        tree,
    ):
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=_POLL_SECONDS)
                return process.returncode, output, errors
            if process.poll() is not None:  # something that it started holds the pipes
                tree.kill()
    raise TimeoutError
