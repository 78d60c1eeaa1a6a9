"""The hashes by which Poetry and PDM tell that a ``pyproject.toml`` has not changed.

What is hashed differs between releases, so another hash alone never makes a lock stale.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from wheelguard.install.projects.pyproject import Pyproject, merge_by_name

_STANDARD_KEYS = ("requires-python", "dependencies", "optional-dependencies")
_POETRY_1_KEYS = ("dependencies", "source", "extras", "dev-dependencies")


def of_poetry(pyproject: Pyproject) -> str:
    """Return the hash that a current ``poetry.lock`` has."""
    content: dict[str, Any] = {}
    project = {key: pyproject.project[key] for key in _STANDARD_KEYS if key in pyproject.project}
    if project:
        content["project"] = project
    if pyproject.data.get("dependency-groups"):
        content["dependency-groups"] = pyproject.data["dependency-groups"]

    keys = (*_POETRY_1_KEYS, "group")
    own_tables = {key: pyproject.poetry[key] for key in keys if key in pyproject.poetry}
    if content:
        return _digest({**content, "tool": {"poetry": own_tables}})
    return _digest({**dict.fromkeys(_POETRY_1_KEYS), **own_tables})


def pdm_has_changed(pyproject: Pyproject, locked_hash: str | None) -> bool:
    """Say whether a ``pdm.lock`` has the hash of other contents."""
    if not locked_hash:
        return False
    groups = merge_by_name(
        pyproject.data.get("dependency-groups", {}), pyproject.pdm.get("dev-dependencies", {})
    )
    content = {
        "sources": pyproject.pdm.get("source", []),
        "dependencies": pyproject.project.get("dependencies", []),
        "dev-dependencies": groups,
        "optional-dependencies": pyproject.project.get("optional-dependencies", {}),
        "requires-python": pyproject.project.get("requires-python", ""),
    }
    resolution = pyproject.pdm.get("resolution", {})
    # Older releases of PDM hash only the overrides.
    variants = [{"resolution": resolution}, {"overrides": resolution.get("overrides", {})}]
    return all(locked_hash != f"sha256:{_digest({**content, **more})}" for more in variants)


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
