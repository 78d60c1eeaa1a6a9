"""Scratch environments, made with uv. They follow uv's own index settings."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from wheelguard.errors import WheelguardError

_SECONDS = 3600


def run_tool(command: Sequence[str | Path], failure: str) -> str:
    """Run a program and return what it printed; ``failure`` says what it means if it fails."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise WheelguardError(f"{failure}: {error}") from None
    if result.returncode:
        raise WheelguardError(f"{failure}:\n{(result.stderr or result.stdout).rstrip()}")
    return result.stdout.strip()


def uv(*arguments: str | Path, failure: str) -> str:
    """Run the uv that is installed with wheelguard."""
    return run_tool([find_uv_bin(), "--quiet", "--color=never", *arguments], failure)


def create(folder: Path, python: str) -> None:
    """Make an empty virtual environment on an interpreter."""
    failure = f"could not make a scratch environment on {python}"
    uv("venv", "--no-project", "--python", python, folder, failure=failure)


def install(folder: Path, requirements: Sequence[str]) -> None:
    """Install requirements and wheel files into a scratch environment."""
    if requirements:
        python, failure = folder / "bin/python", f"could not install {', '.join(requirements)}"
        uv("pip", "install", "--python", python, "--", *requirements, failure=failure)
