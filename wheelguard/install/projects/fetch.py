"""Unpack the wheels that a project's files ask for, and list the packages that have none.

uv stops at the first package that it cannot get as a wheel, so that package is left out and uv runs
again. Any other failure is an error: nothing is skipped on a guess.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.no_build_installer import REFUSAL, NoBuildInstaller
from wheelguard.install.projects.batches import InstallBatch, batches
from wheelguard.install.projects.earlier_file import EarlierFile
from wheelguard.install.projects.install import keeping_versions, require_packages
from wheelguard.install.projects.markers import ProjectParts, normalized
from wheelguard.model import Skipped
from wheelguard.text.prose import listing

_NAME = r"([A-Za-z0-9][\w.-]*)"
#: A package in a sentence of uv's resolver, as in ``name{marker}`` or ``name[extra]>=1``.
_REQUIREMENT = rf"(?<!\S){_NAME}(?:\{{[^}}]*\}}|[\[<>=!~]\S*)*"
#: The ways in which uv says that a package has no wheel. The one group of each is the name.
_NO_WHEEL_MESSAGES = (
    # From the resolver.
    rf"{_REQUIREMENT} ha(?:s|ve) no (?:usable wheels|wheels with a matching)",
    # From the install of a pylock.toml.
    rf"Package `{_NAME}` (?:can't be installed because|must include one of)",
    # From a build that --no-build or the guarded interpreter has stopped.
    rf"Failed to (?:download and )?build `{_NAME}(?=.*(?:is disabled|{REFUSAL}))",
)
_HAS_NO_WHEEL = re.compile("|".join(_NO_WHEEL_MESSAGES))
#: If uv has read a package's dependencies, some release of the package has a wheel.
_HAS_WHEEL = re.compile(rf"{_REQUIREMENT} depends? on")


@dataclass(frozen=True)
class FetchedWheels:
    """An environment that holds the wheels and nothing else."""

    interpreter: Interpreter
    site_packages: Path
    skipped: tuple[Skipped, ...]
    #: The versions that the lock files state, also of the packages that were skipped.
    locked: dict[str, str | None]


def fetch(
    files: Sequence[str],
    parts: ProjectParts,
    interpreter: Interpreter,
    folder: Path,
    given: Collection[str],
    destination: Destination,
    home: Path | None = None,
    earlier: EarlierFile | None = None,
) -> FetchedWheels:
    """Unpack the wheels into ``folder``. Distributions in ``given`` are not reported as skipped."""
    installer = NoBuildInstaller(folder, interpreter.executable, destination)
    destination_python = destination.as_interpreter(interpreter)

    skipped: list[Skipped] = []
    locked: dict[str, str | None] = {}
    for batch in batches(files, parts, destination_python, folder, builds=False, earlier=earlier):
        if not batch.files:
            continue
        batch.home = batch.home or home
        if batch.lock and destination.python:
            batch.lock.allow_any_python()
        with keeping_versions(installer.environment, batch.files), batch.naming_originals():
            without_wheels = _install_available(batch, installer)
        skipped += _skipped_packages(batch, without_wheels, destination)
        locked.update(batch.locked_versions())

    if not skipped:
        require_packages(installer.environment, files)
    return FetchedWheels(
        interpreter=find_interpreter(str(installer.environment), isolated=True, inert=True),
        site_packages=installer.site_packages,
        skipped=tuple(package for package in skipped if package.file not in given),
        locked=locked,
    )


def _install_available(batch: InstallBatch, installer: NoBuildInstaller) -> list[str]:
    """Retry an install without the packages that have no wheel, and return their names."""
    failure = f"could not fetch the wheels of {listing(batch.files)}"
    left_out: set[str] = set()
    while True:
        try:
            arguments = batch.prepare_wheels_only(without=sorted(left_out))
            installer.install(*arguments, failure=failure, home=batch.home, settings=batch.settings)
        except WheelguardError as error:
            new_names = _names_without_wheels(str(error)) - left_out
            if not new_names:
                raise
            left_out |= new_names
        else:
            return sorted(left_out)


def _names_without_wheels(message: str) -> set[str]:
    """Return the packages that have no wheel at all, according to an error message of uv."""
    # uv wraps its sentences, and draws a line down their left side.
    message = " ".join(message.replace("│", " ").split())
    # Only the group of the alternative that has matched is not empty.
    lacking = normalized("".join(groups) for groups in _HAS_NO_WHEEL.findall(message))
    having = normalized(_HAS_WHEEL.findall(message))
    return lacking - having


def _skipped_packages(
    batch: InstallBatch, without_wheels: Sequence[str], destination: Destination
) -> list[Skipped]:
    """Return the packages of a batch that were not unpacked, each with the reason."""
    sources: dict[str, str | None] = {}
    for name in without_wheels:
        sources[name] = batch.lock.describe_source(name) if batch.lock else None
    sources.update(batch.copier.named_sources)

    skipped = []
    for name, source in sources.items():
        if source:
            cause = f"it comes from {source}"
        else:
            cause = f"it has no wheel for {destination.describe() or 'this interpreter'}"
        skipped.append(Skipped(name, f"{cause}, and scan builds nothing"))
    for location in batch.copier.unnamed_sources:
        skipped.append(Skipped(location, "it is source code, and scan builds nothing"))
    return skipped
