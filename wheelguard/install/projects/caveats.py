"""Say where a project's own installer would take other packages than a file gives."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.text import toml
from wheelguard.text.prose import listing

#: The keys of ``[tool.uv]`` that change which releases uv chooses.
_UV_RESOLVER_SETTINGS = (
    "override-dependencies",
    "constraint-dependencies",
    "exclude-dependencies",
    "exclude-newer",
)


def caveats(file: Path) -> list[str]:
    """Return sentences on a lock that is out of date, or on settings that only a lock applies."""
    kind = kind_of(str(file))
    if kind in ("requirements", "pylock"):
        return []
    pyproject = Pyproject.in_folder(file.parent)
    if pyproject is None:
        return []

    with reading(pyproject.file):
        settings = _resolver_settings(pyproject)
        if kind == "pyproject":
            return [
                f"tool.{tool}.{key} was NOT applied. To check its result, run: {tool} lock"
                for tool, key in settings
            ]
        if settings:
            # With an override or an exclusion, a current lock may differ from what is declared.
            return []
        missing = _missing_from_lock(file, pyproject)

    if not missing:
        return []
    return [f"{file} is out of date, so {listing(missing)} was NOT checked. Run: {kind} lock"]


def _resolver_settings(pyproject: Pyproject) -> list[tuple[str, str]]:
    """Return the tool and the key of each setting that changes which releases are chosen."""
    settings = [("uv", key) for key in _UV_RESOLVER_SETTINGS if pyproject.uv.get(key)]
    if pyproject.pdm.get("resolution"):
        settings.append(("pdm", "resolution"))
    return settings


def _missing_from_lock(lock_file: Path, pyproject: Pyproject) -> list[str]:
    """Return the dependencies that hold on every system, and that no locked release meets."""
    packages = toml.load(lock_file).get("package", ())
    missing = []
    for line in pyproject.direct_dependencies:
        requirement = Requirement(line)
        if requirement.marker:
            # The lock may be for other systems or versions of Python than the marker.
            continue
        if canonicalize_name(requirement.name) == pyproject.name:
            # The project names itself only to include its own extras.
            continue
        if not _is_locked(requirement, packages):
            missing.append(f"{requirement.name}{requirement.specifier}")
    return missing


def _is_locked(requirement: Requirement, packages: Sequence[dict[str, Any]]) -> bool:
    """Say whether a lock file's packages include a release that meets a requirement."""
    name = canonicalize_name(requirement.name)
    for package in packages:
        if canonicalize_name(package["name"]) != name:
            continue
        version = package.get("version")
        # A source tree may be locked without a version.
        if not version or requirement.specifier.contains(version, prereleases=True):
            return True
    return False
