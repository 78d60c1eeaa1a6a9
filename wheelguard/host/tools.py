"""Run another program, such as uv or patchelf, within a time limit."""

from __future__ import annotations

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
    cwd: Path | None = None,
) -> str:
    """Run a program and return its output. If it fails, the error starts with ``failure``."""
    try:
        result = _capture(command, env, cwd, deadline=time.monotonic() + seconds)
    except TimeoutError:
        raise WheelguardError(f"{failure}: no answer in {seconds:g} seconds") from None
    except OSError as error:
        raise WheelguardError(f"{failure}: {error.strerror}: {command[0]}") from None
    if result.returncode != 0:
        raise WheelguardError(_failure_message(failure, result))
    return result.stdout.decode(errors="replace").strip()


def _failure_message(failure: str, result: subprocess.CompletedProcess[bytes]) -> str:
    output = result.stderr or result.stdout
    details = output.decode(errors="replace").rstrip()
    if not details:
        return f"{failure}:\nit ended with status {result.returncode}"
    if disk.mentions_full_disk(details):
        return f"{failure}, since a disk is full:\n{details}"
    return f"{failure}:\n{details}"


def _capture(
    command: Sequence[str | Path], env: Mapping[str, str] | None, cwd: Path | None, deadline: float
) -> subprocess.CompletedProcess[bytes]:
    """Run a program and collect its output. Raise ``TimeoutError`` at the deadline."""
    with started(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as (process, tree):
        while time.monotonic() < deadline:
            try:
                output, errors = process.communicate(timeout=_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                if process.poll() is not None:
                    # The program has ended, but one of its descendants keeps the pipes open.
                    tree.kill()
            else:
                return subprocess.CompletedProcess(command, process.returncode, output, errors)
    raise TimeoutError
