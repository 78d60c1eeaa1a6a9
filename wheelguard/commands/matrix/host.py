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
from wheelguard.host.process_log import ProcessLog
from wheelguard.install.pythons import installed_pythons
from wheelguard.install.scratch import uv
from wheelguard.inventory.signature import stem
from wheelguard.system.linux_system import LinuxSystem

_XVFB_SECONDS = 30


class UnfitHostError(Exception):
    """This host lacks something that the case needs."""


def require(case: ScenarioCase) -> None:
    """Raise ``UnfitHostError`` if this host lacks something that the case needs."""
    if sys.platform != "linux":
        raise UnfitHostError("needs Linux")
    machines = case.needs.machines
    if machines and platform.machine() not in machines:
        raise UnfitHostError(f"needs {' or '.join(machines)}; this is {platform.machine()}")
    programs = list(case.needs.programs)
    if case.conda:
        programs.append("micromamba")
    for program in programs:
        if not shutil.which(program):
            raise UnfitHostError(f"needs the program {program}")
    for library in case.needs.libraries:
        if library not in LinuxSystem.of_host().cache:
            raise UnfitHostError(f"needs the system library {library}")
    for library in case.needs.lacks:
        if library in LinuxSystem.of_host().cache:
            raise UnfitHostError(f"needs a system without {library}")
    if case.needs.display and not (os.environ.get("DISPLAY") or shutil.which("Xvfb")):
        raise UnfitHostError("needs an X display, or the program Xvfb")


@contextlib.contextmanager
def display(case: ScenarioCase) -> Iterator[dict[str, str]]:
    """Yield the variables that give a case an X display. Xvfb is started if there is none."""
    if not case.needs.display or os.environ.get("DISPLAY"):
        yield {}
        return
    # With -displayfd, Xvfb chooses a free display, and prints its number when it is ready.
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with (
        ProcessLog(command) as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            log.started(server)
            yield {"DISPLAY": f":{_read_display_number(server)}"}
        finally:
            server.terminate()


def _read_display_number(server: subprocess.Popen[bytes]) -> str:
    assert server.stdout is not None
    readable, _, _ = select.select([server.stdout], [], [], _XVFB_SECONDS)
    number = server.stdout.readline().decode().strip() if readable else ""
    if not number:
        raise UnfitHostError("needs an X display, and Xvfb did not start")
    return number


@functools.cache
def interpreter_for(version: str | None, unlinked: tuple[str, ...]) -> Interpreter:
    """Find an interpreter of a version that loads no ``unlinked`` library at start-up."""
    unwanted_stems = {stem(library) for library in unlinked}
    unsuitable = []
    for candidate in _candidates(version):
        try:
            interpreter = find_interpreter(candidate)
        except WheelguardError:  # pyenv has a shim for every version, active or not
            continue
        if version is not None and not interpreter.version.startswith(f"{version}."):
            continue
        if unwanted_stems.isdisjoint(stem(path) for path in interpreter.mapped):
            return interpreter
        unsuitable.append(candidate)

    wanted = f"needs Python {version}" if version else "needs a Python"
    if unsuitable:
        raise UnfitHostError(
            f"{wanted} that does not link {', '.join(unlinked)}, as {unsuitable[0]} does"
        )
    raise UnfitHostError(f"{wanted}, which is not installed and which uv could not download")


def _candidates(version: str | None) -> Iterator[str]:
    """Yield the interpreters to try. A download starts only when all others were refused."""
    yield getattr(sys, "_base_executable", sys.executable)
    if version is None:
        return
    yield from installed_pythons(version)

    downloads = cache_folder("pythons")
    if not any(downloads.glob(f"cpython-{version}.*")):
        try:
            uv("python", "install", "--no-bin", "--install-dir", downloads, version, failure="")
        except WheelguardError:
            return  # the caller says that this version could not be downloaded
    for executable in sorted(downloads.glob(f"cpython-{version}.*/bin/python")):
        yield str(executable)
