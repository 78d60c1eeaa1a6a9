"""Have uv resolve one batch of packages, and unpack all of them or only some.

uv stops at the first package that it cannot get as a wheel, so that package is left out and uv runs
again. Any other failure is an error: nothing is skipped on a guess.
"""

from __future__ import annotations

import dataclasses
import re
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.no_build_installer import REFUSAL, NoBuildInstaller
from wheelguard.install.projects.batches import InstallBatch
from wheelguard.install.projects.hashed_pins import HashedPin, allowed_hashes, hashed_pins
from wheelguard.install.projects.locked_wheels import LockedWheels, WheelChoice
from wheelguard.install.projects.markers import ProjectParts, normalized
from wheelguard.install.projects.pylock import Pylock
from wheelguard.install.uv_overrides import user_overrules_requirements
from wheelguard.text import toml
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


class BatchFetcher:
    """Runs uv for one batch."""

    def __init__(self, batch: InstallBatch, folder: Path) -> None:
        #: The packages that have turned out to have no wheel.
        self.without_wheels: set[str] = set()
        self.batch = batch
        self._folder = folder
        self._failure = f"could not fetch the wheels of {listing(batch.files)}"

    def hashed_pins(self, interpreter: Interpreter) -> dict[str, HashedPin] | None:
        """Return the batch's pins if they fix every wheel, though the batch is no lock."""
        batch = self.batch
        if batch.lock or batch.settings or self._has_unseen_requirements():
            return None
        return hashed_pins(batch.copier.lines, interpreter)

    def locked_packages(
        self, installer: NoBuildInstaller, choice: WheelChoice
    ) -> dict[str, LockedWheels] | None:
        """Return all packages with their wheels, or None if only an install can tell them."""
        batch = self.batch
        if batch.lock:
            return choice.packages(batch.lock)
        if self._has_unseen_requirements():
            return None
        try:
            lock = self._resolve(installer)
        except WheelguardError:
            return None  # if the install fails too, its error is the one to show

        packages = choice.packages(lock, allowed_hashes(batch.copier.lines, choice.interpreter))
        for name, package in packages.items():
            # uv has downloaded such a wheel in order to resolve it. The install checks the hash
            # that the user has given, and must not get another.
            if package.url:
                packages[name] = dataclasses.replace(package, files=(), identity=None)
        return packages

    def _has_unseen_requirements(self) -> bool:
        """Tell whether uv reads releases or hashes that are not in the copies of the files."""
        return self.batch.copier.has_remote_file or user_overrules_requirements()

    def _resolve(self, installer: NoBuildInstaller) -> Pylock:
        batch = self.batch
        output = self._new_folder() / "pylock.toml"

        def resolve() -> None:
            arguments = batch.prepare_wheels_only(self._new_folder(), sorted(self.without_wheels))
            installer.resolve(
                *arguments,
                output=output,
                failure=self._failure,
                home=batch.home,
                settings=batch.settings,
            )

        self._leaving_out_sources(resolve)
        return Pylock(output, toml.load(output), ProjectParts())

    def unpack_all(self, installer: NoBuildInstaller) -> None:
        """Unpack every package that has a wheel."""
        self._unpack(installer, pins=None, without=())

    def unpack_some(
        self, installer: NoBuildInstaller, pins: Sequence[str], without: Collection[str]
    ) -> None:
        """Unpack the packages that ``pins`` name. ``without`` has the names of all the others."""
        # uv reads a lock even if it has nothing to unpack, since it may refuse the lock as a whole.
        if pins or self.batch.lock:
            self._unpack(installer, pins, without)

    def _unpack(
        self, installer: NoBuildInstaller, pins: Sequence[str] | None, without: Collection[str]
    ) -> None:
        batch = self.batch

        def install() -> None:
            left_out = sorted({*self.without_wheels, *without})
            arguments = batch.prepare_wheels_only(self._new_folder(), left_out, pins)
            installer.install(
                *arguments, failure=self._failure, home=batch.home, settings=batch.settings
            )

        self._leaving_out_sources(install)

    def _new_folder(self) -> Path:
        """Return a folder for one run of uv. The workers of a scan may start runs at once."""
        return Path(tempfile.mkdtemp(dir=self._folder))

    def _leaving_out_sources(self, run_uv: Callable[[], None]) -> None:
        """Repeat a run of uv, each time without the packages that it has found no wheel for."""
        while True:
            try:
                with self.batch.naming_originals():
                    run_uv()
            except WheelguardError as error:
                new_names = _names_without_wheels(str(error)) - self.without_wheels
                if not new_names:
                    raise
                self.without_wheels |= new_names
            else:
                return


def _names_without_wheels(message: str) -> set[str]:
    """Return the packages that have no wheel at all, according to an error message of uv."""
    # uv wraps its sentences, and draws a line down their left side.
    message = " ".join(message.replace("│", " ").split())
    # Only the group of the alternative that has matched is not empty.
    lacking = normalized("".join(groups) for groups in _HAS_NO_WHEEL.findall(message))
    having = normalized(_HAS_WHEEL.findall(message))
    return lacking - having
