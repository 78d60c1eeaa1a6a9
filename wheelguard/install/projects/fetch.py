"""Get the wheels that a project's files ask for, and list the packages that have none.

A wheel that is in the cache is not downloaded.
"""

from __future__ import annotations

import functools
import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment.destination import Destination
from wheelguard.environment.fetched_files import WheelContents
from wheelguard.environment.file_access import HOST_FILES
from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host.cache import stamp
from wheelguard.host.disk import reporting_full_disk
from wheelguard.install.no_build_installer import NoBuildInstaller
from wheelguard.install.projects.batch_fetcher import BatchFetcher
from wheelguard.install.projects.batches import InstallBatch
from wheelguard.install.projects.hashed_pins import have_all_dependencies
from wheelguard.install.projects.install import (
    installed_versions,
    keeping_versions,
    require_packages,
)
from wheelguard.install.projects.locked_wheels import LockedWheels, WheelChoice
from wheelguard.install.unpacked_wheel import UnpackedWheel, overwritten, unpacked_wheels
from wheelguard.install.wheel_cache.folder import WheelCache
from wheelguard.install.wheel_cache.kept_wheel import KeptWheel
from wheelguard.model import Skipped

_THREADS = 4


@dataclass(frozen=True)
class FetchedWheels:
    """The wheels, in the order of their names."""

    wheels: list[WheelContents]
    #: The path of site-packages inside their environment.
    site_packages: str
    skipped: list[Skipped]
    #: The versions that the lock files state, also of the packages that were skipped.
    locked: dict[str, str | None]


class WheelFetcher:
    """Fetches the wheels for one scan. ``folder`` must stay for as long as they are read."""

    def __init__(
        self,
        folder: Path,
        interpreter: Interpreter,
        destination: Destination,
        cache: WheelCache | None,
    ) -> None:
        self._folder = folder
        self._interpreter = interpreter
        self._destination = destination
        self._cache = cache
        self._choice = WheelChoice(interpreter, destination)
        self._installer = self._new_installer()
        #: The packages whose wheels were known before any download, by name.
        self._locked: dict[str, LockedWheels] = {}
        #: The batch of each package that is unpacked or in the cache.
        self._batches: dict[str, BatchFetcher] = {}

    def fetch(self, batches: Sequence[InstallBatch]) -> FetchedWheels:
        """Return the wheels of all batches."""
        environment = self._installer.environment
        wheels: list[WheelContents] = []
        skipped: list[Skipped] = []
        versions: dict[str, str | None] = {}
        files: list[str] = []
        for batch in batches:
            files += batch.files
            fetcher = BatchFetcher(batch, self._folder)
            with keeping_versions(environment, batch.files):
                # uv resolves a batch against the packages of earlier ones, so it needs them all.
                if self._cache and len(batches) == 1:
                    wheels += self._fetch_missing(fetcher, self._cache)
                else:
                    fetcher.unpack_all(self._installer)
            for name in installed_versions(environment):
                self._batches.setdefault(name, fetcher)
            skipped += _skipped_packages(batch, sorted(fetcher.without_wheels), self._destination)
            versions.update(batch.locked_versions())

        if not skipped and not wheels:
            require_packages(environment, files)
        unpacked = self._unpacked_wheels()
        wheels += self._keep(unpacked)
        if self._cache and unpacked:
            self._cache.trim(in_use={wheel.key for wheel in wheels})
        return FetchedWheels(
            wheels=sorted(wheels, key=lambda wheel: wheel.name),
            site_packages=self._installer.site_packages.relative_to(environment).as_posix(),
            skipped=skipped,
            locked=versions,
        )

    def _new_installer(self) -> NoBuildInstaller:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return NoBuildInstaller(folder, self._interpreter.executable, self._destination)

    def _fetch_missing(self, fetcher: BatchFetcher, cache: WheelCache) -> list[KeptWheel]:
        """Return the batch's wheels that are in the cache, and unpack the others."""
        kept = []
        pins = fetcher.hashed_pins(self._choice.interpreter)
        if pins:
            pinned = {name: self._choice.pinned_package(pin) for name, pin in pins.items()}
            kept = self._find_or_unpack(pinned, fetcher, cache)
            if fetcher.batch.lists_dependencies:
                return kept
            wheels = [*kept, *unpacked_wheels(self._installer.environment)]
            left_out = {*fetcher.without_wheels, *fetcher.batch.copier.named_sources}
            if have_all_dependencies(wheels, pins, self._choice.interpreter, left_out):
                return kept

        locked = fetcher.locked_packages(self._installer, self._choice)
        if locked is None:
            fetcher.unpack_all(self._installer)
            return []
        others = {name: package for name, package in locked.items() if name not in self._locked}
        return kept + self._find_or_unpack(others, fetcher, cache)

    def _find_or_unpack(
        self, packages: Mapping[str, LockedWheels], fetcher: BatchFetcher, cache: WheelCache
    ) -> list[KeptWheel]:
        """Return the wheels of some packages that are in the cache, and unpack the others."""
        self._locked.update(packages)
        kept = []
        missing = {}
        for name, package in packages.items():
            wheel = None
            if package.identity is not None:
                fetch_later = functools.partial(self._unpack_during_scan, name)
                wheel = cache.find(name, package.identity, fetch_later)
            if wheel and _has_sound_local_files(package, wheel):
                kept.append(wheel)
                self._batches[name] = fetcher
            else:
                missing[name] = package.pin(name)

        others = self._locked.keys() - missing.keys()
        fetcher.unpack_some(self._installer, list(missing.values()), without=others)
        return kept

    def _unpacked_wheels(self) -> list[UnpackedWheel]:
        """Return the unpacked wheels, each with its own files even if another has the same."""
        wheels = unpacked_wheels(self._installer.environment)
        spoiled = overwritten(wheels)
        for index, wheel in enumerate(wheels):
            if wheel.name in spoiled:
                wheels[index] = self._unpack_alone(wheel.name, wheel)
        return wheels

    def _unpack_during_scan(self, name: str) -> UnpackedWheel:
        """Unpack a wheel of which the cache lacks something that the scan reads."""
        try:
            with reporting_full_disk():
                return self._unpack_alone(name)
        except OSError as error:
            # The reader would take this for a fault of its file, and go on without the file.
            raise WheelguardError(f"could not fetch the wheel of {name}: {error}") from None

    def _unpack_alone(self, name: str, earlier: UnpackedWheel | None = None) -> UnpackedWheel:
        """Unpack one wheel into an environment of its own."""
        package = self._locked.get(name)
        if package is None:
            assert earlier is not None, "a wheel is either locked or has been unpacked before"
            package = LockedWheels(earlier.version, url=earlier.url())
        installer = self._new_installer()
        others = {*self._batches, *self._locked} - {name}
        self._batches[name].unpack_some(installer, [package.pin(name)], without=others)
        for wheel in unpacked_wheels(installer.environment):
            if wheel.name == name:
                return wheel
        raise WheelguardError(f"could not fetch the wheel of {name} {package.version} again")

    def _keep(self, wheels: Sequence[UnpackedWheel]) -> list[WheelContents]:
        """Add wheels to the cache, and return them in the form that keeps what is read of them."""
        if self._cache is None:
            return list(wheels)
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(functools.partial(self._keep_one, self._cache), wheels))

    def _keep_one(self, cache: WheelCache, wheel: UnpackedWheel) -> KeptWheel:
        package = self._locked.get(wheel.name)
        if package is None or package.identity is None or not package.allows(wheel.version):
            return cache.add(wheel.content_hash(), wheel)
        # uv has checked the hash of what it has unpacked.
        kept = cache.add(package.identity, wheel)
        if len(package.files) == 1 and (path := package.files[0].local_path):
            kept.keep_answer(_soundness_of(path), b"")
        return kept


def _has_sound_local_files(package: LockedWheels, wheel: KeptWheel) -> bool:
    """Tell whether each wheel on this machine is there and fits the lock. If not, uv decides."""
    for file in package.files:
        path = file.local_path
        if not path:
            continue
        if not HOST_FILES.is_file(path):
            return False
        question = _soundness_of(path)
        if wheel.answer(question) is not None:
            continue
        try:
            if hashlib.sha256(HOST_FILES.map(path)).hexdigest() != file.sha256:
                return False
        except OSError:
            return False
        wheel.keep_answer(question, b"")
    return True


def _soundness_of(path: str) -> object:
    """Return the question that has an answer once a local wheel was seen to have the right hash."""
    return "sound", path, stamp(path)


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
