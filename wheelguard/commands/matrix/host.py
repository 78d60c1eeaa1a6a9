"""Decide whether this host can run a case, and find an interpreter for it."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import select
import shutil
import subprocess
import sys
from collections.abc import Iterator

from wheelguard.commands.matrix.scenario import ScenarioCase
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host.cache import cache_folder
from wheelguard.install.pythons import installed_pythons
from wheelguard.install.scratch import uv
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.search import system_cache

_XVFB_SECONDS = 30


class CannotRunError(Exception):
    """This host lacks something that the case needs."""


def require(case: ScenarioCase) -> None:
    """Raise ``CannotRunError`` if this host lacks something that the case needs."""
    if sys.platform != "linux":
        raise CannotRunError("needs Linux")
    if case.needs.machines and platform.machine() not in case.needs.machines:
        raise CannotRunError(
            f"needs {' or '.join(case.needs.machines)}; this is {platform.machine()}"
        )
    for program in (*case.needs.programs, *(["micromamba"] if case.conda else [])):
        if not shutil.which(program):
            raise CannotRunError(f"needs the program {program}")
    for library in case.needs.libraries:
        if library not in system_cache():
            raise CannotRunError(f"needs the system library {library}")
    if case.needs.display and not (os.environ.get("DISPLAY") or shutil.which("Xvfb")):
        raise CannotRunError("needs an X display, or the program Xvfb")


@contextlib.contextmanager
def display(case: ScenarioCase) -> Iterator[dict[str, str]]:
    """Yield the variables that give a case an X display. Xvfb is started if there is none."""
    if not case.needs.display or os.environ.get("DISPLAY"):
        yield {}
        return
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout is not None
            is_ready = select.select([server.stdout], [], [], _XVFB_SECONDS)[0]
            if not (is_ready and (number := server.stdout.readline().decode().strip())):
                raise CannotRunError("needs an X display, and Xvfb did not start")
            yield {"DISPLAY": f":{number}"}
        finally:
            server.terminate()


@functools.cache
def interpreter_for(version: str | None, unlinked: tuple[str, ...]) -> Interpreter:
    """Find an interpreter of a version that loads no ``unlinked`` library at start-up."""
    masked = []
    for candidate in _candidates(version):
        try:
            interpreter = find_interpreter(candidate)
        except WheelguardError:  # pyenv has a shim for every version, active or not
            continue
        if version is None or interpreter.version.startswith(f"{version}."):
            if set(map(stem, unlinked)).isdisjoint(map(stem, interpreter.mapped)):
                return interpreter
            masked.append(candidate)
    wanted = f"needs Python {version}" if version else "needs a Python"
    if masked:
        raise CannotRunError(
            f"{wanted} that does not link {', '.join(unlinked)}, as {masked[0]} does"
        )
    raise CannotRunError(f"{wanted}, which is not installed and which uv could not download")


def _candidates(version: str | None) -> Iterator[str]:
    yield getattr(sys, "_base_executable", sys.executable)
    if version is None:
        return
    yield from installed_pythons(version)
    own = cache_folder("pythons")
    if not any(own.glob(f"cpython-{version}.*")):
        with contextlib.suppress(WheelguardError):
            uv("python", "install", "--no-bin", "--install-dir", own, version, failure="")
    yield from map(str, sorted(own.glob(f"cpython-{version}.*/bin/python")))
