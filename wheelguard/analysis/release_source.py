"""Get other releases for the searches of one environment, within the time that is left."""

from __future__ import annotations

import contextlib
import datetime
import enum
import time
from collections.abc import Collection, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelguard.analysis.judge import Judge
from wheelguard.analysis.release_lines import ReleaseLine
from wheelguard.errors import WheelguardError
from wheelguard.execution.executor import CancelledError
from wheelguard.host import disk, progress
from wheelguard.install.other_releases import (
    PinSet,
    ReleaseInstaller,
    pinned_version,
    requirement_name,
)
from wheelguard.install.projects.release_limits import ProjectFiles, ReleaseLimits
from wheelguard.install.release_index import Release, ReleaseIndex, Resolution
from wheelguard.text.prose import listing


class Freedom(enum.IntEnum):
    """Whose requirements a search keeps to. It takes more freedom only if less gave no cure."""

    ALLOWED_BY_ALL = enum.auto()
    ALLOWED_BY_PROJECT = enum.auto()
    ANY_RELEASE = enum.auto()


class ReleaseSource:
    """An index that cannot be asked gives no release, and a note. Only the deadline raises."""

    def __init__(self, judge: Judge, project: ProjectFiles) -> None:
        #: The last thing that went wrong, other than that there is no such release.
        self.trouble: str | None = None
        self._stand_ins = judge.executor.stand_ins()
        environment = self._stand_ins.environment
        self.installed = environment.site.distributions
        self.limits = ReleaseLimits(project, environment)
        folder = judge.executor.scratch / "pins"
        self._index = ReleaseIndex(project, environment.interpreter, folder)
        self._index.deadline = judge.deadline
        self._stand_ins.index = self._index
        self.installer = ReleaseInstaller(self._stand_ins, self._index, self.limits)
        self._unreachable: set[str] = set()

    @property
    def seconds_left(self) -> float:
        """The time until the deadline."""
        return self._index.deadline - time.monotonic()

    def check_time(self) -> None:
        """Raise ``CancelledError`` if the deadline has passed."""
        if self.seconds_left <= 0:
            raise CancelledError

    @contextlib.contextmanager
    def for_at_most(self, seconds: float) -> Iterator[None]:
        """End the enclosed work quietly when it has taken some time."""
        deadline = self._index.deadline
        self._index.deadline = min(deadline, time.monotonic() + seconds)
        try:
            with contextlib.suppress(CancelledError):
                yield
        finally:
            self._index.deadline = deadline

    def version_of(self, name: str) -> Version | None:
        """Return the installed version of a package, if an index may have other ones."""
        dist = self.installed.get(name)
        if dist is None or not dist.is_on_indexes:
            return None
        try:
            return Version(dist.version)
        except InvalidVersion:
            return None

    def is_upgrade(self, release: Release) -> bool:
        """Say whether a release is newer than the installed one."""
        installed = self.version_of(release.name)
        return installed is None or release.version > installed

    def upgrades_dependency(self, pins: PinSet) -> bool:
        """Say whether an installed package was upgraded because a pinned release requires that."""
        for pin in pins.along:
            installed = self.version_of(requirement_name(pin))
            if installed and Version(pinned_version(pin)) > installed:
                return True
        return False

    def line(
        self, name: str, freedom: Freedom, *, is_up: bool, moved: Collection[str] = ()
    ) -> ReleaseLine:
        """Return the newer or the older releases of a package that :meth:`version_of` knows."""
        start = self.version_of(name)
        assert start is not None
        bounds = self.limits.allowed(name)
        if freedom is Freedom.ALLOWED_BY_ALL:
            for specifier in self.installer.required_of(name, moved).values():
                bounds &= specifier
        elif freedom is Freedom.ANY_RELEASE:
            # A release that the project rules out by name may be harmful, and is never run.
            bounds = SpecifierSet(",".join(str(one) for one in bounds if one.operator == "!="))
        return ReleaseLine(self.find, name, start, is_up=is_up, bounds=bounds)

    def find(self, name: str, specifier: str, resolution: Resolution) -> Release | None:
        """Return the highest or the lowest release within some bounds."""
        if name in self._unreachable:
            return None
        with self._asking():
            progress.show(f"Looking for other releases of {name}")
            return self._index.find(name, specifier, resolution)
        self._unreachable.add(name)  # uv has retried, and each further question is as slow
        return None

    def is_reachable(self, name: str) -> bool:
        """Say whether each question about a package has had an answer."""
        return name not in self._unreachable

    def published(self, name: str) -> datetime.datetime | None:
        """Return when the installed release of a package was published, if its index tells."""
        version = self.version_of(name)
        release = self.find(name, f"=={version.public}", "highest") if version else None
        return release.wheel.published if release else None

    def current_at(self, name: str, date: datetime.datetime) -> Version | None:
        """Return the highest version of a package that was published before a date."""
        with self._asking():
            return self._index.current_at(name, date)
        return None

    def install(
        self, chosen: Sequence[Release], *, most_bytes: float, stays_near: bool
    ) -> PinSet | None:
        """Make a copy of the environment with some releases, if they can be installed.

        Raises ``TooLargeError`` for a wheel of more than ``most_bytes``, before its download.
        """
        with self._asking():
            progress.show(f"Installing {listing([release.pin for release in chosen])} in a copy")
            return self.installer.install(chosen, most_bytes=most_bytes, stays_near=stays_near)
        return None

    def discard(self, pins: PinSet) -> None:
        """Free the disk of a copy that is of no more use."""
        self._stand_ins.discard(pins.wheels)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        self.check_time()
        try:
            with disk.reporting_full_disk():
                yield
        except ValueError:
            return  # a version or a requirement is malformed, so the release is of no use
        except (WheelguardError, OSError) as error:
            self.check_time()
            self.trouble = " ".join(str(error).split()).lstrip(":, ")
