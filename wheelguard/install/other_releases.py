"""Ask uv for other releases of a package, and install them into a stand-in environment."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.install.scratch import uv
from wheelguard.install.stand_in_cache import StandIns

#: Which of the releases that meet a requirement uv chooses.
Resolution = Literal["highest", "lowest"]

#: The most packages that one fix may move or add.
_MOST_PINS = 12
_PIN_LINE = re.compile(r"^[\w.-]+==\S+", re.MULTILINE)
#: What uv prints when no release meets a requirement.
_NO_SUCH_RELEASE = "No solution found"


class ReleaseInstaller:
    """Finds and installs other releases for one environment, as wheels only.

    A pin is a requirement of the form ``name==version``.
    """

    def __init__(self, stand_ins: StandIns, folder: Path, check_time: Callable[[], None]) -> None:
        """``check_time`` is called before each use of uv, and raises if the time is over."""
        #: The last thing that went wrong, other than that there is no such release.
        self.trouble: str | None = None
        self._stand_ins = stand_ins
        self._environment = stand_ins.environment
        self._folder = folder
        self._check_time = check_time

    def resolve(self, requirement: str, resolution: Resolution) -> str | None:
        """Return the pin of the highest or the lowest release that meets a requirement."""
        self._check_time()
        self._folder.mkdir(exist_ok=True)
        input_file = self._folder / "wanted.in"
        input_file.write_text(requirement, "utf-8")
        # uv would prefer the version that it finds in an existing output file.
        output_file = self._folder / "wanted.txt"
        output_file.unlink(missing_ok=True)

        options = (
            f"--resolution={resolution}",
            "--no-deps",
            "--only-binary=:all:",
            f"--python={self._environment.interpreter.executable}",
        )
        try:
            uv("pip", "compile", input_file, "--output-file", output_file, *options, failure="")
        except WheelguardError as error:
            self._note_trouble(error)
            return None
        match = _PIN_LINE.search(output_file.read_text("utf-8"))
        return match[0] if match else None

    def install(self, pins: Sequence[str]) -> tuple[str, ...] | None:
        """Make a stand-in environment with some pins. Return None if they cannot be installed.

        Whatever the releases require is moved or added too, so that a user's pip has nothing to
        add. The result has the given pins first, and then the pins of those further packages.
        """
        try:
            with disk.reporting_full_disk():
                return self._install_with_dependencies(pins)
        except ValueError:
            # A version or a requirement is malformed, so the release is of no use.
            return None
        except (WheelguardError, OSError) as error:
            self._note_trouble(error)
            return None

    def broken_requirements(self, pins: Sequence[str]) -> list[str]:
        """Say which requirements of the packages that stay are not met by some pins."""
        versions = _pinned_versions(pins)
        broken = []
        for dist in self._environment.site.distributions.values():
            if dist.name in versions or dist.requires.isdisjoint(versions):
                continue
            for requirement in self._applicable(dist.requirements):
                version = versions.get(canonicalize_name(requirement.name))
                if version and not _meets(version, requirement):
                    broken.append(f"{dist.name} requires {requirement.name}{requirement.specifier}")
        return broken

    def _install_with_dependencies(self, chosen: Sequence[str]) -> tuple[str, ...] | None:
        builder = self._stand_ins.start()
        pins = list(chosen)
        waiting = deque(chosen)
        requirements: list[Requirement] = []
        while waiting:
            self._check_time()
            dist = builder.install(waiting.popleft())
            # The earlier requirements are checked again, since a later pin may break one of them.
            requirements += self._applicable(dist.requirements)
            added = self._pins_to_add(requirements, pins)
            if added is None:
                return None
            pins += added
            waiting.extend(added)

        self._stand_ins.keep(pins, builder.finish(_pinned_versions(pins)))
        return tuple(pins)

    def _pins_to_add(
        self, requirements: Iterable[Requirement], pins: Sequence[str]
    ) -> list[str] | None:
        """Return the further pins that some requirements need, or None if one cannot be met."""
        added: list[str] = []
        for requirement in requirements:
            name = canonicalize_name(requirement.name)
            pinned = _pinned_versions([*pins, *added])
            version = pinned.get(name) or self._installed_version(name)
            if version and _meets(version, requirement):
                continue
            if name in pinned:
                # A package moves only once.
                return None
            if len(pins) + len(added) >= _MOST_PINS:
                return None
            pin = self._nearest_release(requirement, version)
            if pin is None:
                return None
            added.append(pin)
        return added

    def _installed_version(self, name: str) -> str | None:
        dist = self._environment.site.distributions.get(name)
        return dist.version if dist else None

    def _nearest_release(self, requirement: Requirement, installed: str | None) -> str | None:
        """Find the release that meets a requirement and is closest to the installed version."""
        wanted = f"{requirement.name}{requirement.specifier}"
        if installed is None:
            return self.resolve(wanted, "highest")
        if older := self.resolve(f"{wanted},<{installed}", "highest"):
            return older
        return self.resolve(wanted, "lowest")

    def _applicable(self, lines: Iterable[str]) -> list[Requirement]:
        """Parse requirements, and keep those that apply to the environment's interpreter."""
        full_version = self._environment.interpreter.version
        marker_values = {
            "extra": "",
            "python_version": ".".join(full_version.split(".")[:2]),
            "python_full_version": full_version,
        }
        requirements = []
        for line in lines:
            try:
                requirement = Requirement(line)
                applies = requirement.marker is None or requirement.marker.evaluate(marker_values)
            except (ValueError, KeyError):
                # The line is malformed, or its marker cannot be evaluated.
                continue
            if applies:
                requirements.append(requirement)
        return requirements

    def _note_trouble(self, error: Exception) -> None:
        message = str(error)
        if _NO_SUCH_RELEASE not in message:
            # uv is run with an empty ``failure``, so its message starts with punctuation.
            self.trouble = " ".join(message.split()).lstrip(":, ")


def requirement_name(requirement: str) -> str:
    """Return the normalized name in a pin, or in a requirement with one bound."""
    return canonicalize_name(re.split("[<>=]", requirement)[0])


def pinned_version(pin: str) -> str:
    """Return the version in a pin."""
    return pin.partition("==")[2]


def _pinned_versions(pins: Iterable[str]) -> dict[str, str]:
    return {requirement_name(pin): pinned_version(pin) for pin in pins}


def _meets(version: str, requirement: Requirement) -> bool:
    return requirement.specifier.contains(version, prereleases=True)
