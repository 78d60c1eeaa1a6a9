"""Scratch environments, made with uv. They follow uv's own index settings."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from wheelguard.errors import WheelguardError

_SECONDS = 3600


def run_tool(
    command: Sequence[str | Path], failure: str, env: Mapping[str, str] | None = None
) -> str:
    """Run a program and return what it printed; ``failure`` says what it means if it fails."""
    try:
        result = subprocess.run(
            command,
            env=env,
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


def uv(*arguments: str | Path, failure: str, env: Mapping[str, str] | None = None) -> str:
    """Run the uv that is installed with wheelguard."""
    return run_tool([find_uv_bin(), "--quiet", "--color=never", *arguments], failure, env)


def create(folder: Path, python: str) -> None:
    """Make an empty virtual environment on an interpreter."""
    failure = f"could not make a scratch environment on {python}"
    uv("venv", "--no-project", "--python", python, folder, failure=failure)


def install(folder: Path, requirements: Sequence[str], files: Sequence[str] = ()) -> None:
    """Install requirements, wheel files and what ``files`` list into a scratch environment."""
    if requirements or files:
        failure = f"could not install {', '.join([*requirements, *files])}"
        options = [f"--requirement={Path(file).absolute()}" for file in files]
        python = folder / "bin/python"
        uv("pip", "install", "--python", python, *options, "--", *requirements, failure=failure)
