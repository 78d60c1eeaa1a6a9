"""Scratch environments, made with uv. They follow uv's own index settings."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.tools import run_tool

#: What uv prints when it cannot make its cache, or may not write to the cache that is there.
#: Error 13 is EACCES, and error 30 is EROFS.
_CACHE_ERRORS = ("Failed to initialize cache", "(os error 13)", "(os error 30)")
_MOST_SECONDS = 3600


def uv(
    *arguments: str | Path,
    failure: str,
    env: Mapping[str, str] | None = None,
    home: Path | None = None,
    project: Path | None = None,
    settings: Mapping[str, object] | None = None,
    deadline: float = math.inf,
) -> str:
    """Run the uv that is installed with wheelguard, and return its output.

    If uv fails, the error's message starts with ``failure``. Unless uv is to read a ``project``,
    it gets only the index settings of ``home``, which is the working folder by default, and
    the further keys of a ``uv.toml`` in ``settings``. uv is stopped at the ``deadline``, which
    is a value of ``time.monotonic``.
    """
    from uv import find_uv_bin

    seconds = min(_MOST_SECONDS, deadline - time.monotonic())
    with _project_option(home, project, settings or {}) as project_option:
        command = [find_uv_bin(), "--quiet", "--color=never", project_option]
        if _has_place_for_cache():
            try:
                return run_tool([*command, *arguments], failure, env, seconds)
            except WheelguardError as error:
                if not any(text in str(error) for text in _CACHE_ERRORS):
                    raise

        # With --no-cache, uv still makes a cache, in the folder for temporary files.
        with disk.scratch_folder() as cache:
            variables = dict(env or os.environ)
            variables["TMPDIR"] = str(cache)
            variables["TMP"] = str(cache)
            return run_tool([*command, "--no-cache", *arguments], failure, variables, seconds)


@contextlib.contextmanager
def _project_option(
    home: Path | None, project: Path | None, further_settings: Mapping[str, object]
) -> Iterator[str]:
    """Yield the option that tells uv in which folder to look for a project's settings."""
    from wheelguard.install.uv_settings import index_settings

    if project:
        yield f"--directory={project}"
        return

    settings = index_settings(home or Path.cwd(), further_settings)
    if not settings:
        # Otherwise uv would search the working folder, and the folders above it.
        yield "--project=/"
        return

    with disk.scratch_folder() as folder:
        (folder / "uv.toml").write_text(settings, "utf-8")
        yield f"--project={folder}"


def _has_place_for_cache() -> bool:
    """Say whether uv has a place for its cache, other than the working folder."""
    if "UV_CACHE_DIR" in os.environ or "XDG_CACHE_HOME" in os.environ:
        return True
    # expanduser leaves the tilde as it is if the user has no home folder.
    return os.path.expanduser("~") != "~"


def create(folder: Path, python: str) -> None:
    """Make an empty virtual environment on an interpreter."""
    failure = f"could not make a scratch environment on {python}"
    uv("venv", "--no-project", "--python", python, folder, failure=failure)


def install(folder: Path, requirements: Sequence[str]) -> None:
    """Install requirements and wheel files into a scratch environment."""
    if not requirements:
        return
    failure = f"could not install {', '.join(requirements)}"
    python = folder / layout.PYTHON
    uv("pip", "install", "--python", python, "--", *map(for_uv, requirements), failure=failure)


def for_uv(requirement: str) -> str:
    """Return a requirement unchanged, and the absolute path of a wheel as ``NAME @ URL``.

    uv reads a path as a requirement, in which a ``#`` or a ``;`` ends the path.
    """
    path = Path(requirement)
    if path.suffix != ".whl" or not path.is_absolute():
        return requirement
    name, _, _ = path.name.partition("-")
    return f"{name} @ {path.as_uri()}"
