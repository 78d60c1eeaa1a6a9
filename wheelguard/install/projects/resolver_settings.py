"""The settings in ``[tool.uv]`` that choose releases, for a project that has no lock file.

uv itself interprets the values, which it gets in a ``uv.toml``.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.install.projects.declared import RequirementList, only_uv_can_tell, uv_sources
from wheelguard.install.projects.pyproject import Pyproject

#: The settings that replace or remove a requirement.
REPLACING_KEYS = ("override-dependencies", "exclude-dependencies")
_KEYS = (
    *REPLACING_KEYS,
    "constraint-dependencies",
    "build-constraint-dependencies",
    "dependency-metadata",
    "exclude-newer",
    "exclude-newer-package",
    "prerelease",
    "prerelease-package",
    "resolution",
)


def resolver_settings(pyproject: Pyproject, declared: RequirementList) -> dict[str, Any]:
    """Return the settings with which ``uv lock`` would choose a project's releases."""
    root = pyproject.workspace_root
    settings = {key: root.uv[key] for key in _KEYS if key in root.uv}

    # ``uv lock`` gives an override or a constraint its source, but ``uv pip install`` does not.
    declared_names = names_in(line for line in declared.lines if not line.startswith("-"))
    names = names_in(settings.get("override-dependencies", ()))
    names |= names_in(settings.get("constraint-dependencies", ())) - declared_names
    for name in sorted(names):
        if uv_sources(root, name):
            raise only_uv_can_tell(name, root)
    return settings


def sparing(settings: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return settings that neither replace nor remove the requirements for some packages."""
    spared = dict(settings)
    for key in REPLACING_KEYS:
        if key in settings:
            spared[key] = [entry for entry in settings[key] if names_in([entry]).isdisjoint(names)]
    return spared


def requirements_in(entries: Iterable[object]) -> list[Requirement]:
    """Parse a setting's requirements, without the tables that hold for one dependent only."""
    return [Requirement(entry) for entry in entries if isinstance(entry, str)]


def names_in(entries: Iterable[object]) -> set[str]:
    """Return the packages that a setting's requirements name."""
    return {canonicalize_name(requirement.name) for requirement in requirements_in(entries)}
