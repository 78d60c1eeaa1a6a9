"""Unpack the wheels that a project's files ask for, and list the packages that have none.

uv stops at the first package that it cannot get as a wheel, so that package is left out and uv runs
again. Any other failure is an error: nothing is skipped on a guess.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.no_build_installer import REFUSAL, NoBuildInstaller
from wheelguard.install.projects.batches import Batch, batches
from wheelguard.install.projects.install import keeping_versions, require_packages
from wheelguard.install.projects.markers import Parts
from wheelguard.model import Skipped
from wheelguard.text.prose import listing

_NAME = r"([A-Za-z0-9][\w.-]*)"
_SUBJECT = rf"(?<!\S){_NAME}(?:\{{[^}}]*\}}|[\[<>=!~]\S*)*"
_HAS_NO_WHEEL = re.compile(
    rf"{_SUBJECT} ha(?:s|ve) no (?:usable wheels|wheels with a matching)"
    rf"|Package `{_NAME}` (?:can't be installed because|must include one of)"
    rf"|Failed to (?:download and )?build `{_NAME}(?=.*(?:is disabled|{REFUSAL}))"
)
_HAS_WHEEL = re.compile(rf"{_SUBJECT} depends? on")


@dataclass(frozen=True)
class Fetched:
    """An environment that holds the wheels and nothing else."""

    interpreter: Interpreter
    site_packages: Path
    skipped: tuple[Skipped, ...]


def fetch(
    files: Sequence[str],
    parts: Parts,
    interpreter: Interpreter,
    folder: Path,
    given: Collection[str],
    destination: Destination,
) -> Fetched:
    """Unpack the wheels into ``folder``. Distributions in ``given`` are not reported as skipped."""
    installer = NoBuildInstaller(folder, interpreter.executable, destination)
    imagined = destination.imagined(interpreter)
    reason = f"it has no wheel for {destination.describe() or 'this interpreter'}"
    skipped: list[Skipped] = []
    for batch in batches(files, parts, imagined, folder, builds=False):
        if batch.lock and destination.python:
            batch.lock.allow_any_python()
        with keeping_versions(installer.environment, batch.files), batch.naming_originals():
            without = _install_available(batch, installer) if batch.files else []
            skipped += _left_out(batch, without, reason)
    if not skipped:
        require_packages(installer.environment, files)
    return Fetched(
        find_interpreter(str(installer.environment), isolated=True, inert=True),
        installer.site_packages,
        tuple(each for each in skipped if each.file not in given),
    )


def _left_out(batch: Batch, without: Sequence[str], no_wheel: str) -> Iterator[Skipped]:
    sources = {name: batch.lock and batch.lock.source(name) for name in without}
    for name, source in {**sources, **batch.lines.named}.items():
        cause = f"it comes from {source}" if source else no_wheel
        yield Skipped(name, f"{cause}, and scan builds nothing")
    for place in batch.lines.unnamed:
        yield Skipped(place, "it is source code, and scan builds nothing")


def _install_available(batch: Batch, installer: NoBuildInstaller) -> list[str]:
    """Retry an install without the packages that have no wheel, and return their names."""
    without: list[str] = []
    failure = f"could not fetch the wheels of {listing(batch.files)}"
    while True:
        try:
            installer.install(*batch.wheels_only(without), failure=failure, home=batch.home)
        except WheelguardError as error:
            if not (names := _without_wheels(str(error)).difference(without)):
                raise
            without += names
        else:
            return sorted(without)


def _without_wheels(message: str) -> set[str]:
    """Return the packages that have no wheel at all, according to an error message of uv."""
    message = " ".join(message.replace("│", " ").split())
    lacking = {canonicalize_name("".join(groups)) for groups in _HAS_NO_WHEEL.findall(message)}
    # If uv has read a package's dependencies, some release of the package has a wheel.
    having = {canonicalize_name(name) for name in _HAS_WHEEL.findall(message)}
    return set(map(str, lacking - having))
