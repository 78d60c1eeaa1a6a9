"""Look up the releases of a package on the indexes of a project, and install their wheels."""

from __future__ import annotations

import datetime
import math
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.download import LocatedWheel, locate
from wheelguard.install.origins import OneFile, PackageOrigin, find_origins
from wheelguard.install.projects.release_limits import ProjectFiles
from wheelguard.install.uv_settings import date_settings

#: Which of the releases that meet a requirement uv chooses.
Resolution = Literal["highest", "lowest"]

#: What uv prints when no release meets a requirement.
_NO_SUCH_RELEASE = "No solution found"


@dataclass(frozen=True)
class Release:
    """A release that has a wheel for the interpreter."""

    name: str
    version: Version
    wheel: LocatedWheel = field(compare=False, repr=False)

    @property
    def pin(self) -> str:
        """The requirement that only this release meets."""
        return f"{self.name}=={self.version}"


class ReleaseIndex:
    """The releases that a project's indexes have for one interpreter, as wheels only."""

    def __init__(self, project: ProjectFiles, interpreter: Interpreter, folder: Path) -> None:
        #: When uv is stopped, as a value of ``time.monotonic``.
        self.deadline = math.inf
        self._project = project
        self._interpreter = interpreter
        self._folder = folder
        self._origins: dict[str, list[PackageOrigin]] = {}
        self._answers: dict[tuple[str, str, str, datetime.datetime | None], Release | None] = {}

    def find(
        self, name: str, specifier: str = "", resolution: Resolution = "highest"
    ) -> Release | None:
        """Return the highest or the lowest release within some bounds, if there is one.

        Raises ``WheelguardError`` if an index cannot be asked.
        """
        return self._find(name, specifier, resolution, None)

    def current_at(self, name: str, date: datetime.datetime) -> Version | None:
        """Return the highest version that was published before a date."""
        release = self._find(name, "", "highest", date)
        # The date takes the place of the project's own, so this release is not to be installed.
        return release.version if release else None

    def install(self, pin: str, python: Path) -> None:
        """Install one exact release into an environment, without its dependencies."""
        name, _, version = pin.partition("==")
        release = self.find(name, f"=={version}")
        if release is None:
            raise WheelguardError(f"no index has a wheel of {pin} for this Python")
        release.wheel.install(f"--python={python}", failure="", deadline=self.deadline)

    def _find(
        self, name: str, specifier: str, resolution: Resolution, date: datetime.datetime | None
    ) -> Release | None:
        key = (name, specifier, resolution, date)
        if key not in self._answers:
            release = self._ask(Requirement(name + specifier), resolution, date)
            self._answers[key] = release
            if release and date is None:
                self._answers[name, f"=={release.version}", "highest", None] = release
        return self._answers[key]

    def _ask(
        self, requirement: Requirement, resolution: Resolution, date: datetime.datetime | None
    ) -> Release | None:
        options = [f"--resolution={resolution}"]
        if not requirement.specifier.prereleases:
            options.append("--prerelease=disallow")
        settings = date_settings(self._project.home.absolute())
        if date:
            options.append(f"--exclude-newer={date.isoformat()}")

        errors = []
        for origin in self._origins_of(requirement.name):
            if isinstance(origin, OneFile) and not origin.location.endswith(".whl"):
                continue  # source code has no releases
            self._folder.mkdir(exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            try:
                wheel = locate(
                    origin,
                    requirement,
                    self._interpreter,
                    folder,
                    self._project.home,
                    options=options,
                    settings=settings,
                    deadline=self.deadline,
                )
            except WheelguardError as error:
                if _NO_SUCH_RELEASE not in str(error):
                    errors.append(error)
                continue
            version = Version(str(wheel.download.wheel.version))
            # A project that names one file gets that file, whatever the bounds are.
            if requirement.specifier.contains(version, prereleases=True):
                return Release(requirement.name, version, wheel)
        if errors and len(errors) == len(self._origins_of(requirement.name)):
            raise errors[0]
        return None

    def _origins_of(self, name: str) -> list[PackageOrigin]:
        if name not in self._origins:
            project = self._project
            self._origins[name] = find_origins(
                Requirement(name), self._interpreter, project.home, project.files
            )
        return self._origins[name]
