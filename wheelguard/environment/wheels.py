"""Wheel files that were named as targets."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from wheelguard.environment.layout import is_package_folder
from wheelguard.environment.platforms import Platform, platforms_of
from wheelguard.errors import WheelguardError
from wheelguard.model import Skipped

#: The stable ABIs. ``abi3t`` is for the free-threaded build, and ``abi3`` for the normal build.
_STABLE_ABIS = ("abi3", "abi3t")


class PythonTag(NamedTuple):
    """The first two parts of a wheel's tag, such as ``cp313`` and ``cp313t``."""

    interpreter: str
    abi: str


@dataclass(frozen=True)
class Wheel:
    """A wheel, as its file name describes it. The ``WHEEL`` file is less reliable."""

    path: Path
    name: str
    version: str
    platforms: frozenset[str] = field(repr=False)
    #: The interpreter and the ABI of each of its tags.
    pythons: tuple[PythonTag, ...]

    def fits(self, python: PythonTag) -> bool:
        """Tell whether the wheel can be installed for a Python, as :meth:`oldest` names one."""
        return any(_allows(tag, python) for tag in self.pythons)

    def oldest(self) -> list[PythonTag]:
        """Return the oldest Python that each of the tags allows. Pure Python names none."""
        pythons = []
        for interpreter, abi in self.pythons:
            if interpreter.startswith("py"):
                continue
            if abi in ("abi3", "none"):
                pythons.append(PythonTag(interpreter, abi=interpreter))
            elif abi == "abi3t":
                pythons.append(PythonTag(interpreter, abi=f"{interpreter}t"))
            else:
                pythons.append(PythonTag(interpreter, abi))
        return pythons

    @cached_property
    def systems(self) -> tuple[Platform, ...]:
        """The platforms of the tags. A universal2 wheel has two, and a pure wheel has none."""
        return platforms_of(self.platforms)

    @property
    def system(self) -> Platform | None:
        """The platform to assume when nothing else decides. For a universal2 wheel, that is Arm."""
        return self.systems[0] if self.systems else None

    def runs_on(self, platform: Platform | None) -> bool:
        """Tell whether the wheel has a tag for a platform, or names no platform."""
        return not self.systems or platform in self.systems

    @property
    def runs_on_linux(self) -> bool:
        """Whether the wheel is for Linux or for any platform."""
        return any(platform == "any" or "linux" in platform for platform in self.platforms)


def is_wheels(target: str) -> bool:
    """Tell whether a target is a wheel, or a folder that holds wheels."""
    if target.endswith(".whl"):
        return True
    if not os.path.isdir(target) or not any(Path(target).glob("*.whl")):
        return False
    return not is_package_folder(target)  # a package may have installed a wheel as data


def is_path(target: str) -> bool:
    """Tell whether a target is a path, and not the name of a module or distribution."""
    if "/" in target or os.sep in target:
        return True
    return target in (".", "..") or is_wheels(target)


def wheels_at(target: str, skipped: list[Skipped] | None = None) -> list[Wheel]:
    """Return the named wheel, or a folder's wheels.

    A badly named file in a folder is added to ``skipped``. Without that list, it is an error.
    """
    path = Path(target)
    if not path.exists():
        raise WheelguardError(f"there is no such file or folder: {target}")
    if not path.is_dir():
        return [parse_wheel_path(path)]

    files = sorted(path.glob("*.whl"))
    if not files:
        raise WheelguardError(f"there are no wheels in {target}")
    wheels = []
    for file in files:
        try:
            wheels.append(parse_wheel_path(file))
        except WheelguardError:
            if skipped is None:
                raise
            skipped.append(Skipped(str(file), "the file is not named like a wheel"))
    return wheels


def from_requirements(requirements: Iterable[str]) -> list[Wheel]:
    """Return the wheels for the requirements that are paths of wheel files."""
    paths = [Path(line) for line in requirements if line.endswith(".whl")]
    return [parse_wheel_path(path) for path in paths if os.path.exists(path)]


def requirement_name(requirement: str) -> str | None:
    """Return the distribution that a requirement or a wheel's path names, if it names one."""
    # A wheel's bare file name would also parse as a requirement, so paths are tested first.
    if requirement.endswith(".whl") and "@" not in requirement:
        if not os.path.exists(requirement):
            return None
        return wheels_at(requirement)[0].name

    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        # This may still be the path of a wheel, with an @ in a folder's name.
        wheels = from_requirements([requirement])
        return wheels[0].name if wheels else None


def parse_wheel_path(path: Path) -> Wheel:
    """Return the wheel that a path names. The file need not exist."""
    try:
        name, version, _build, tags = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise WheelguardError(f"{path} is not named like a wheel: {error}") from None
    pythons = {PythonTag(tag.interpreter, tag.abi) for tag in tags}
    return Wheel(
        path=path,
        name=name,
        version=str(version),
        platforms=frozenset(tag.platform for tag in tags),
        pythons=tuple(sorted(pythons)),
    )


def _allows(tag: PythonTag, python: PythonTag) -> bool:
    """Tell whether a wheel with a tag can be installed for a Python."""
    if tag.abi == "none":
        return tag.interpreter.startswith("py") or tag.interpreter == python.interpreter
    if tag.abi not in _STABLE_ABIS:
        return tag.abi.removesuffix("m") == python.abi.removesuffix("m")  # 3.7 has an m in its ABI

    # A stable ABI is for CPython from the tag's release on, and for one kind of build.
    if not python.interpreter.startswith("cp"):
        return False
    if _release_order(python.interpreter) < _release_order(tag.interpreter):
        return False
    is_free_threaded = "t" in python.abi
    return tag.abi == ("abi3t" if is_free_threaded else "abi3")


def _release_order(interpreter: str) -> tuple[int, str]:
    """Return a sort key that puts ``cp39`` before ``cp310``."""
    return len(interpreter), interpreter
