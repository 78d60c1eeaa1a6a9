"""Say what a repaired wheel leaves open: other Pythons, other platforms and later releases."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard import guard
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.environment.wheels import PythonTag, Wheel
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.required_python import RequiredPython, pinned_pythons
from wheelguard.model import Host
from wheelguard.text.prose import listing

_FILES_WITH_CONSTRAINTS = ("pyproject.toml", "uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
#: A range with no upper end is spelled out up to this release, and then ends in "and later".
_NEWEST_NAMED_MINOR = 14
#: Poetry and uv accept "any Python 3" with an upper bound, so this release tells an open range.
_DISTANT_VERSION = "3.99"


def describe_limits(paths: Sequence[Path], chosen: Selection, host: Host) -> Iterator[str]:
    """Yield the sentences for each repaired wheel among the wheels that were written."""
    for path in paths:
        wheel = wheels.parse_wheel_path(path)
        if wheel.name == guard.NAME:
            continue
        own = ".".join(host.python.split(".")[:2])
        pythons = "the Pythons of its tag" if fits_many_pythons(wheel) else f"Python {own}"
        yield (
            f"The repaired {wheel.name} covers only {pythons} on Linux {host.machine}. "
            f"Other Pythons and platforms get the original {wheel.name}."
        )
        others = _uncovered_pythons(wheel, own, chosen)
        if others:
            yield (
                f"The project also allows Python {listing(others, len(others))}, where "
                f"{wheel.name} remains broken if its wheel has the same fault. "
                "Run fix for each Python that you use, with --python."
            )
        yield (
            f"The repaired wheel stops upgrades: {wheel.name} stays at {wheel.version}, and gets "
            "no security fixes. To upgrade, remove the wheel from your project and run fix again."
        )


def fits_many_pythons(wheel: Wheel) -> bool:
    """Tell whether a wheel is for more than one version of Python."""
    return any(tag.startswith("py") or abi == "abi3" for tag, abi in wheel.pythons)


def _uncovered_pythons(wheel: Wheel, own: str, chosen: Selection) -> list[str]:
    """Name the project's Pythons that cannot install a wheel, the oldest first."""
    folder = project_folder(chosen)
    versions = set(pinned_pythons(folder))
    allowed, is_open = _allowed_pythons(folder, chosen)
    versions.update(allowed)
    versions.discard(own)
    minors = sorted(int(version.split(".")[1]) for version in versions)
    uncovered = [minor for minor in minors if not _covers(wheel, minor)]
    if not is_open or fits_many_pythons(wheel):
        return [f"3.{minor}" for minor in uncovered]

    last_named = max(_NEWEST_NAMED_MINOR, int(own.split(".")[1]) + 1)
    return [*(f"3.{minor}" for minor in uncovered if minor <= last_named), "later releases"]


def _covers(wheel: Wheel, minor: int) -> bool:
    return wheel.fits(PythonTag(f"cp3{minor}", abi=f"cp3{minor}"))


def _allowed_pythons(folder: Path, chosen: Selection) -> tuple[list[str], bool]:
    """Return the versions that the project's files allow, and whether there is no upper end."""
    files = [str(folder / name) for name in _FILES_WITH_CONSTRAINTS]
    files = [file for file in [*files, *chosen.requirement_files] if os.path.isfile(file)]
    try:
        required = RequiredPython(files)
        if not required.describe():
            return [], False
        return required.allowed_versions(), required.allows_any_patch(_DISTANT_VERSION)
    except WheelguardError:
        # The wheels are written, and a file that the check did not need must not hide that.
        return [], False
