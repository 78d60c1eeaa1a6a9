"""Scratch environments, made with uv. They follow uv's own index settings."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.tools import run_tool

#: uv cannot make its cache, or may not write to one that is there.
_NO_CACHE = ("Failed to initialize cache", "(os error 13)", "(os error 30)")


def uv(
    *arguments: str | Path,
    failure: str,
    env: Mapping[str, str] | None = None,
    home: Path | None = None,
    project: Path | None = None,
) -> str:
    """Run the uv that is installed with wheelguard. If uv's cache is unusable, run without it.

    Unless uv is to read a ``project``, it gets only the index settings of ``home``, which is the
    working folder by default.
    """
    from uv import find_uv_bin

    from wheelguard.install.uv_settings import index_settings

    with contextlib.ExitStack() as stack:
        place = f"--directory={project}" if project else "--project=/"
        if not project and (settings := index_settings(home or Path.cwd())):
            folder = stack.enter_context(disk.scratch_folder())
            (folder / "uv.toml").write_text(settings, "utf-8")
            place = f"--project={folder}"
        command = [find_uv_bin(), "--quiet", "--color=never", place]
        # With no home at all, uv would put its cache into the working folder.
        if os.path.expanduser("~") != "~" or {"UV_CACHE_DIR", "XDG_CACHE_HOME"} & os.environ.keys():
            try:
                return run_tool([*command, *arguments], failure, env)
            except WheelguardError as error:
                if not any(sign in str(error) for sign in _NO_CACHE):
                    raise
        cache = stack.enter_context(disk.scratch_folder())  # for the cache that uv makes instead
        env = {**(env or os.environ), **dict.fromkeys(("TMPDIR", "TMP"), str(cache))}
        return run_tool([*command, "--no-cache", *arguments], failure, env)


def create(folder: Path, python: str) -> None:
    """Make an empty virtual environment on an interpreter."""
    failure = f"could not make a scratch environment on {python}"
    uv("venv", "--no-project", "--python", python, folder, failure=failure)


def install(folder: Path, requirements: Sequence[str]) -> None:
    """Install requirements and wheel files into a scratch environment."""
    if requirements:
        failure = f"could not install {', '.join(requirements)}"
        python = folder / layout.PYTHON
        uv("pip", "install", "--python", python, "--", *requirements, failure=failure)
